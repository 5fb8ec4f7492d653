"""A smoothed loss with a penalty: proximal Newton on a working set, from the unsmoothed fit."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dqr.engine.dataset import Dataset
from dqr.engine.rows import collect, pilot_rows
from dqr.losses import SmoothCheck
from dqr.passes.columns import OnColumns
from dqr.passes.expansion import Expand, Expansion
from dqr.penalties.penalty import Penalty
from dqr.solvers import widths
from dqr.solvers.batch import Solution, Steps, run_batch
from dqr.solvers.descent import Gauge, descend, in_passes
from dqr.solvers.penalised.task import Task
from dqr.solvers.penalised.working_set import check_size, wanted
from dqr.solvers.problem import TIE_MARGIN
from dqr.solvers.proximal import newton_step
from dqr.solvers.sample import Sample
from dqr.typing import Floats, Indices


class ProximalRule(NamedTuple):
    basis: Floats
    term: Penalty

    def penalty(self, params: Floats) -> float:
        return self.term.value(params)

    def step(self, params: Floats, gradient: Floats, hessian: Floats) -> tuple[Floats, float]:
        pull, linear = -gradient @ self.basis, self.term.linearised(params)
        new, step = newton_step(hessian, pull, self.basis, params, linear)
        gain = (pull - hessian @ step / 2) @ step + linear.value(params) - linear.value(new)
        return new - params, float(gain)


def solve(
    data: Dataset,
    tasks: Sequence[Task],
    starts: Sequence[Solution],
    smoothing: float | str,
    max_iter: int,
    seed: int,
) -> tuple[list[Solution], Floats]:
    """The fits, and the widths that they were smoothed by."""
    census = tasks[0].census
    used = np.any([start.params for start in starts], axis=0)
    used[0] = True
    rows = pilot_rows(census.moments.n_rows, widths.PILOT_ROWS, seed)
    pilot = Sample.whole(collect(data, rows, np.flatnonzero(used)))
    pilot = pilot._replace(chance=np.full(len(rows), len(rows) / census.moments.n_rows))

    fits, solvers, chosen = [Solution(start.params.copy()) for start in starts], [], []
    for task, fit in zip(tasks, fits, strict=True):
        params, rounding = fit.params[used], census.rounding(fit.params)
        if smoothing == "auto":
            residuals = pilot.y - pilot.X @ params
            off = np.abs(residuals) > TIE_MARGIN * rounding
            n = census.moments.weight**2 / census.moments.weight_squares
            sizes = widths.Pilot(residuals[off], pilot.w[off])
            width = widths.smoothing_width(sizes, task.tau, n, int(np.count_nonzero(params)))
        else:
            width = float(smoothing)
        chosen.append(max(width, 10 * rounding))
        loss = SmoothCheck(np.array([task.tau]), np.array(chosen[-1:]))
        narrow = census.take(np.flatnonzero(used))
        gauge = Gauge.of(narrow, pilot, loss, params, min(task.tau, 1 - task.tau))
        solvers.append((_steps(task, loss, gauge, fit), fit))
    run_batch(data, solvers, max_iter)
    return fits, np.array(chosen)


def _steps(task: Task, loss: SmoothCheck, gauge: Gauge, fit: Solution) -> Steps:
    working = np.zeros(len(fit.params), dtype=bool)
    inner = Solution(fit.params)
    while not working.all():
        here: Expansion = yield Expand(fit.params, loss)
        gradient = -task.census.centred(here.gradient)
        if working.any() and (task.penalty.pressure(gradient)[~working] <= 1).all():
            break
        fit.loss = here.loss + task.penalty.value(fit.params)
        working = wanted(task.penalty, fit.params, gradient, working)
        columns = np.flatnonzero(working)
        narrow, inner = task.take(columns), Solution(fit.params[columns])
        check_size(narrow.penalty, len(columns))
        basis = narrow.census.standardising()
        descent = descend(inner, ProximalRule(basis, narrow.penalty), gauge, task.tol)
        for_pass = partial(_request, loss, basis, columns)
        yield from in_passes(descent, for_pass)
        fit.params[columns] = inner.params
    fit.loss, fit.gap, fit.converged = inner.loss, inner.gap, inner.converged


def _request(loss: SmoothCheck, basis: Floats, columns: Indices, centre: Floats) -> OnColumns:
    return OnColumns(Expand(centre, loss, basis), columns)
