"""From a pilot's fit to a local minimum of all rows: Newton passes, then the rows near a kink."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from dqr.arrays import weighted_gram
from dqr.blocks.block import Block, join_blocks
from dqr.engine.dataset import Dataset
from dqr.engine.numbering import collect, pilot_rows
from dqr.engine.threads import thread_map
from dqr.passes.censoring import Censored, NearKinks
from dqr.solvers import tuning
from dqr.solvers.batch import Steps, run_batch
from dqr.solvers.censored.in_memory import CensoredRows, search
from dqr.solvers.exact.start import fit_sample
from dqr.solvers.problem import Problem, Solution
from dqr.solvers.quantiles import typical_size
from dqr.solvers.sample import Sample
from dqr.typing import Floats

_MAX_NEWTON_PASSES = 6
_MAX_FAILURES = 3  # with as many rows as the client holds


def solve(
    data: Dataset, problems: Sequence[Problem], sample: Sample, max_iter: int
) -> list[Solution]:
    summary, tail = problems[0].summary, min(problem.tail for problem in problems)
    n, p = summary.moments.n_rows, summary.basis.rank
    if sample.is_all(n):
        data.amend(summary.leverage.attach)
    size = tuning.censored_pilot_rows(n, p, tail)
    pilot = join_blocks(collect(data, pilot_rows(n, int(size), problems[0].seed)))
    problems = [problem._replace(n_problems=len(problems)) for problem in problems]
    starts = list(thread_map(partial(_fit_pilot, pilot, sample), problems))
    solvers = [
        (_steps(problem, solution := Solution(params), width, scale), solution)
        for problem, (params, width, scale) in zip(problems, starts, strict=True)
    ]
    run_batch(data, solvers, max_iter)
    return [solution for _, solution in solvers]


def _fit_pilot(pilot: Block, sample: Sample, problem: Problem) -> tuple[Floats, float, float]:
    """The coefficients, the width of the first pass, and a typical residual."""
    summary, X, m = problem.summary, pilot.X.dense(pilot.y), pilot.n_rows
    plain, n = fit_sample(problem, sample).solution.params, summary.moments.n_rows
    noise, basis = summary.noise(plain), summary.basis
    scale = typical_size(pilot.y - X @ plain, noise) or noise
    rows = CensoredRows.of(
        basis.rows(X), pilot.y, pilot.weights(), pilot.vectors, X @ plain, problem.tau, noise
    )
    n_restarts = tuning.censored_restarts(m, basis.rank) if m == n else 0
    params = plain + basis.matrix @ search(
        rows, scale, n_restarts, np.random.default_rng(problem.seed)
    )
    if m == n:
        return params, np.inf, scale
    distances = np.abs(pilot.y - X @ params) / summary.leverage_of(X)
    wanted = tuning.newton_rows(n, basis.rank, problem.tail, n / 200) / n
    share = min(max(wanted, (4 * basis.rank + 40) / m), 0.9)
    width = float(np.quantile(distances, share)) * min(wanted / share, 1.0)
    return params, max(width, scale / 1e4), scale


def _steps(problem: Problem, solution: Solution, width: float, scale: float) -> Steps:
    summary, basis, params = problem.summary, problem.summary.basis, solution.params
    n, p, capacity = summary.moments.n_rows, basis.rank, tuning.capacity_of(problem)
    most = tuning.affordable_rows(n, p, 1) if summary.passes_are_cheap else capacity / 2
    n_newton, n_failures = _MAX_NEWTON_PASSES, 0
    while n_failures < _MAX_FAILURES:
        found: Censored = yield NearKinks(params, problem.tau, width, capacity)
        limit, near = found.retained.limit, found.retained.drain()
        n_failures += limit < width
        if not solution.offer(params, found.loss):
            params, width, n_newton = solution.params, 4 * width, 0
            n_failures += limit == np.inf
            continue
        Z, slopes, noise = basis.rows(near.X), near.vectors["slope"], summary.noise(params)
        rows = CensoredRows.of(Z, near.y, near.w, near.vectors, near.X @ params, problem.tau, noise)
        descent, windows = found.descent @ basis.matrix, limit * near.vectors["leverage"]

        # Near the optimum the kinks at the limits cancel, and the other rows give the Hessian.
        counts = (
            (np.abs(rows.y) < windows)
            & (rows.lower < rows.y)
            & (rows.y < rows.upper)
            & (slopes != 0)
        )
        if n_newton and limit < np.inf and (n_near := int(counts.sum())) > 2 * p:
            hessian = weighted_gram(
                Z.T, counts * near.w / (2 * np.minimum(windows, max(3 * limit, scale / 4)))
            )
            hessian += np.median(np.diag(hessian)) * p / n_near * np.eye(p)
            step, n_newton = np.linalg.lstsq(hessian, descent)[0], n_newton - 1
            crossed = n_near / limit * float(np.linalg.norm(step)) / 2
            if tuning.active_rows(crossed, p) > n_near:
                left = tuning.sign_changes_after_newton(crossed, n_near, p, n / summary.n_effective)
                size = tuning.active_rows(left, p, 1.3 * tuning.certifying_margin(summary))
                size = min(
                    size, max(tuning.newton_rows(n, p, problem.tail, left), most), capacity / 4
                )
                params, width = params + basis.matrix @ step, limit * size / n_near
                continue

        rows = rows._replace(tilt=(descent - Z @ slopes) * (near.n_rows < n))
        x, gap = rows.descend(np.zeros(p), 1e4 * scale if limit == np.inf else 30 * limit)
        step, gain, n_newton = basis.matrix @ x, rows.gain(x), 0
        tolerance = problem.tolerance(params, found.loss, scale)
        solution.gap = max(gain, 0.0) + gap
        if gap <= tolerance and summary.leverage.largest_move(step[None])[0] < limit:
            solution.params, solution.objective, solution.gap = (
                params + step,
                found.loss - gain,
                gap,
            )
        if solution.gap <= tolerance:
            solution.converged = True  # no other row can have changed sides, or none needs to
            return
        params, width = params + step, width * (1 if gap <= tolerance else 4)
        n_failures += limit == np.inf
