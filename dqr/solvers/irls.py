"""Classical iteratively reweighted least squares, from a least-squares start.

Reweighting creeps, so small progress does not show that it is done. Once it slows, the band
step supplies a lower bound on the loss, and reweighting goes on until it is within `tol` of that.
The coefficients come from reweighting alone.
"""

from collections.abc import Sequence

import numpy as np

from dqr.engine.dataset import Dataset
from dqr.passes.reweight import NormalEquations, Reweight
from dqr.solvers import exact
from dqr.solvers.batch import Solution, Steps, run_batch
from dqr.solvers.overview import Columns, Overview
from dqr.solvers.sample import Sample
from dqr.solvers.start import Start

TOL = 1e-7
MAX_ITER = 2000


def solve(
    data: Dataset, columns: Columns, taus: Sequence[float], tol: float, max_iter: int, seed: int
) -> tuple[Overview, Sample, list[Solution]]:
    overview, sample, starts = exact.begin(data, columns, taus, min(exact.TOL, tol / 10), seed)
    solutions = [Solution(overview.start) for _ in starts]
    solvers = [
        (_steps(start, sample, solution, tol), solution)
        for start, solution in zip(starts, solutions, strict=True)
    ]
    run_batch(data, solvers, max_iter)
    return overview, sample, solutions


def _steps(start: Start, sample: Sample, solution: Solution, tol: float) -> Steps:
    problem = start.problem._replace(tol=tol)
    overview, matrix = problem.overview, problem.overview.basis.matrix
    weight = overview.moments.weight
    centre = last = solution.params
    floor = float(np.mean(np.abs(sample.y - sample.X @ centre))) / 10
    bound, streak = None, 0
    while True:
        floor = max(floor, overview.rounding(centre), 1e-150)
        sums: NormalEquations = yield Reweight(centre, problem.tau, floor, matrix)
        before = solution.loss
        streak = streak + 1 if solution.offer(centre, sums.loss) else 0
        progress = before - solution.loss
        if bound is None and progress < 10 * tol * solution.loss:
            yield from exact.steps(start, sample)
            bound = start.solution.loss - start.solution.gap
        solution.gap = solution.loss - (bound or 0.0)
        if solution.gap <= problem.allowance(solution.params, solution.loss, np.inf):
            solution.converged = True
            return

        # The floor costs up to floor / 4 a row, so it falls with what there is left to gain.
        left = 100 * progress if bound is None else solution.gap
        floor = min(floor, max(left / weight, floor / 4))
        reweighted = centre + matrix @ np.linalg.lstsq(sums.gram, sums.moment, rcond=1e-15)[0]
        # Nesterov's momentum, dropped whenever the loss rises.
        centre, last = reweighted + streak / (streak + 3) * (reweighted - last), reweighted
