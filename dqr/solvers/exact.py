"""The exact solver: fit a sample, close in with passes, and end on a certified vertex."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from dqr.blocks.block import Block
from dqr.blocks.forms import Dense
from dqr.blocks.matrix import Matrix
from dqr.engine.dataset import Dataset, MemoryDataset, split_rows
from dqr.engine.threads import thread_map
from dqr.solvers import plan
from dqr.solvers.band import band_passes, newton_passes
from dqr.solvers.basis import Basis
from dqr.solvers.batch import Solution, Steps, run_batch
from dqr.solvers.overview import Columns, Overview, survey
from dqr.solvers.priority import priority_rounds
from dqr.solvers.problem import Problem, Reduced, ReducedSolver, solve_directly
from dqr.solvers.sample import Sample
from dqr.solvers.start import Start, fit_sample
from dqr.typing import Floats

TOL = 1e-10
MAX_ITER = 50
_INNER_MAX_ITER = 20


def solve(
    data: Dataset, columns: Columns, taus: Sequence[float], tol: float, max_iter: int, seed: int
) -> tuple[Overview, Sample, list[Solution]]:
    overview, sample, starts = begin(data, columns, taus, tol, seed)
    return overview, sample, _finish(data, sample, starts, max_iter)


def refit(
    data: Dataset, overview: Overview, sample: Sample, taus: Sequence[float], seed: int
) -> list[Solution]:
    """Further quantiles of data that has been surveyed."""
    return _finish(data, sample, _starts(overview, sample, taus, TOL, seed), MAX_ITER)


def begin(
    data: Dataset, columns: Columns, taus: Sequence[float], tol: float, seed: int
) -> tuple[Overview, Sample, list[Start]]:
    """Survey the data and fit the sample. Only a small part of a large sample is returned."""
    overview, sample = survey(data, columns, min(min(taus), 1 - max(taus)), seed)
    starts, p = _starts(overview, sample, taus, tol, seed), len(columns.names)
    if any(start.guess for start in starts):
        sample = sample.thin(
            plan.priority_rows(overview.moments.n_rows, p, True, plan.capacity(p) // 2)
        )
    return overview, sample, starts


def _finish(data: Dataset, sample: Sample, starts: list[Start], max_iter: int) -> list[Solution]:
    run_batch(data, [(steps(start, sample), start.solution) for start in starts], max_iter)
    return [start.solution for start in starts]


def _starts(
    overview: Overview, sample: Sample, taus: Sequence[float], tol: float, seed: int
) -> list[Start]:
    p = len(overview.x_total)
    capacity = max(plan.capacity(p) // len(taus), 12 * p)
    problems = [
        Problem(tau, min(tau, 1 - tau), overview, len(taus), capacity, tol, seed) for tau in taus
    ]
    # Large samples take turns, since each is copied, and use the threads inside their solves.
    each = thread_map if overview.passes_are_cheap else map
    return list(each(partial(fit_sample, sample=sample, solve=solve_reduced), problems))


def steps(start: Start, sample: Sample, solve: ReducedSolver | None = None) -> Steps:
    problem, solution, guess = start
    solve = solve or solve_reduced
    if guess is None:
        return
    if plan.band_can_hold(guess.n_tied, problem.overview.moments.n_rows, problem.capacity):
        guess = yield from newton_passes(problem, guess, sample, solution)
        yield from band_passes(problem, guess, sample, solution, solve)
    if not solution.converged:
        yield from priority_rounds(problem, sample, guess.scale, solution, solve)


def solve_reduced(problem: Problem, reduced: Reduced, centre: Floats) -> tuple[Floats, float]:
    """Many held rows are themselves a data set, which this solver makes short work of."""
    outer = problem.overview
    p, tail = outer.basis.rank, 0.5 if len(reduced.far_X) else problem.tail
    if len(reduced.w) <= 6 * plan.direct_rows(p, tail):
        return solve_directly(problem, reduced, centre)

    def block(X: Floats, y: Floats, w: Floats, first_row: int) -> Block:
        X = np.dot(X, outer.basis.matrix)
        return Block(Matrix((Dense(X),), len(X), False), y, w, first_row)

    def held_block(rows: slice) -> Block:
        return block(reduced.X[rows], reduced.residuals[rows], reduced.w[rows], rows.start)

    data = MemoryDataset(list(thread_map(held_block, split_rows(len(reduced.w), p))))
    identity = Basis(np.eye(p), np.empty(0, np.intp), np.empty((0, p)))
    columns = Columns([""] * p, "", intercept=False)
    overview, sample = survey(data, columns, tail, problem.seed + 1, lambda _: identity)
    overview = overview._replace(start=np.zeros(p), y_rounding=outer.rounding(centre))
    if len(reduced.far_X):  # joining after the survey, pseudo-rows do not swamp its moments
        far = block(reduced.far_X, reduced.far_residuals, np.ones(2), len(reduced.w))
        data.append(overview.reach.attach(far))
        far_X = far.X.dense(far.y)
        sample = sample.joined(far_X, far.y, far.weights())
        overview = overview._replace(x_total=overview.x_total + far_X.sum(axis=0))

    inner = problem._replace(tail=tail, overview=overview, n_problems=1, tol=problem.tol / 10)
    start = fit_sample(inner, sample, solve_directly)
    run_batch(data, [(steps(start, sample, solve_directly), start.solution)], _INNER_MAX_ITER)
    return outer.basis.matrix @ start.solution.params, start.solution.gap
