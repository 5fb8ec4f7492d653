"""A smoothed loss with a penalty: proximal Newton on a working set, from the unsmoothed fit."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dqr.engine.dataset import Dataset
from dqr.engine.numbering import collect, pilot_rows
from dqr.losses import SmoothCheck
from dqr.passes.columns import OnColumns
from dqr.passes.expansion import Expand, Expansion
from dqr.penalties.penalty import Penalty
from dqr.solvers import tuning
from dqr.solvers.batch import Steps, run_batch, wrapped
from dqr.solvers.exact.working_set import check_size, wanted
from dqr.solvers.problem import Problem, Solution
from dqr.solvers.proximal import newton_step
from dqr.solvers.sample import Sample
from dqr.solvers.smooth import widths
from dqr.solvers.smooth.descent import Scales, descend
from dqr.typing import Floats, Indices


class ProximalRule(NamedTuple):
    basis: Floats
    term: Penalty

    def penalty(self, params: Floats) -> float:
        return self.term.value(params)

    def step(self, params: Floats, gradient: Floats, hessian: Floats) -> tuple[Floats, float]:
        descent, linear = -gradient @ self.basis, self.term.linearised(params)
        new, step = newton_step(hessian, descent, self.basis, params, linear)
        gain = (descent - hessian @ step / 2) @ step + linear.value(params) - linear.value(new)
        return new - params, float(gain)


def solve(
    data: Dataset,
    problems: Sequence[Problem],
    starts: Sequence[Solution],
    smoothing: float | str,
    max_iter: int,
) -> tuple[list[Solution], Floats]:
    """The fits, and the widths that they were smoothed by."""
    summary = problems[0].summary
    used = np.any([start.params for start in starts], axis=0)
    used[0] = True
    rows = pilot_rows(summary.moments.n_rows, tuning.WIDTH_PILOT_ROWS, problems[0].seed)
    pilot = Sample.whole(collect(data, rows, np.flatnonzero(used)))
    pilot = pilot._replace(chance=np.full(len(rows), len(rows) / summary.moments.n_rows))

    fits, solvers, chosen = [Solution(start.params.copy()) for start in starts], [], []
    for problem, fit in zip(problems, fits, strict=True):
        params, rounding = fit.params[used], summary.rounding(fit.params)
        if smoothing == "auto":
            residuals = pilot.y - pilot.X @ params
            off = np.abs(residuals) > summary.noise(fit.params)
            sizes = widths.Pilot(residuals[off], pilot.w[off])
            width = widths.smoothing_width(
                sizes, problem.tau, summary.n_effective, int(np.count_nonzero(params))
            )
        else:
            width = float(smoothing)
        chosen.append(max(width, 10 * rounding))
        loss = SmoothCheck(np.array([problem.tau]), np.array(chosen[-1:]))
        narrow = summary.take(np.flatnonzero(used))
        scales = Scales.of(narrow, pilot, loss, params, problem.tail)
        solvers.append((_steps(problem, loss, scales, fit), fit))
    run_batch(data, solvers, max_iter)
    return fits, np.array(chosen)


def _steps(problem: Problem, loss: SmoothCheck, scales: Scales, fit: Solution) -> Steps:
    working = np.zeros(len(fit.params), dtype=bool)
    inner = Solution(fit.params)
    while not working.all():
        here: Expansion = yield Expand(fit.params, loss)
        gradient = -problem.summary.centred(here.gradient)
        if working.any() and (problem.penalty_or_zero.kkt_ratio(gradient)[~working] <= 1).all():
            break
        fit.objective = here.loss + problem.penalty_or_zero.value(fit.params)
        working = wanted(problem.penalty_or_zero, fit.params, gradient, working)
        columns = np.flatnonzero(working)
        narrow, inner = problem.take(columns), Solution(fit.params[columns])
        check_size(narrow.penalty_or_zero, len(columns))
        basis = narrow.summary.standardising()
        descent = descend(inner, ProximalRule(basis, narrow.penalty_or_zero), scales, problem.tol)
        yield from wrapped(descent, partial(_request, loss, basis, columns))
        fit.params[columns] = inner.params
    fit.objective, fit.gap, fit.converged = inner.objective, inner.gap, inner.converged


def _request(loss: SmoothCheck, basis: Floats, columns: Indices, centre: Floats) -> OnColumns:
    return OnColumns(Expand(centre, loss, basis), columns)
