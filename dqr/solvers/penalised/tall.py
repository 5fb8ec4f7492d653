"""Penalised fits of more rows than the client holds, by the exact solver's passes.

Its Newton passes become proximal: blocks reduce X'WX, and the client sweeps that Gram matrix by
coordinate descent. Its bands are solved on a working set of columns.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from dqr.blocks.block import Block
from dqr.blocks.forms import Dense
from dqr.blocks.matrix import Matrix
from dqr.engine.dataset import Dataset, MemoryDataset
from dqr.solvers import exact, plan
from dqr.solvers.basis import Basis, complete_basis
from dqr.solvers.batch import Solution, run_batch
from dqr.solvers.overview import Columns, Overview, survey
from dqr.solvers.penalised import working_set
from dqr.solvers.penalised.census import Census
from dqr.solvers.penalised.task import Task
from dqr.solvers.problem import Problem, Reduced, ReducedSolver
from dqr.solvers.sample import Sample
from dqr.solvers.start import Start, fit_sample
from dqr.typing import Floats

_ROWS_PER_COLUMN = 30  # the least room that a problem needs for its bands
_FEW_PROBLEMS = 8


def solve(
    data: Dataset, columns: Columns, tasks: Sequence[Task], max_iter: int, seed: int
) -> list[Solution]:
    surveyed = partial(look, data, columns, tasks[0].census, seed=seed)
    return solve_after(surveyed, data, tasks, max_iter, seed)


def solve_after(
    surveyed: Callable[[float], tuple[Overview, Sample]],
    data: Dataset,
    tasks: Sequence[Task],
    max_iter: int,
    seed: int,
) -> list[Solution]:
    """`surveyed` takes the thinnest tail, and leaves the rows with their reach."""
    census = tasks[0].census
    tail = min(min(task.tau, 1 - task.tau) for task in tasks)
    overview, sample = surveyed(tail)
    n, p = census.moments.n_rows, len(census.mean)
    if len(tasks) > _FEW_PROBLEMS:  # each has little room, so it needs Newton passes anyway
        sample = sample.thin(4 * plan.sample_rows(n, p, tail, True, len(sample.y)))
    n_waves = -(-len(tasks) // max(plan.capacity(p) // (_ROWS_PER_COLUMN * p), 1))
    wave = -(-len(tasks) // n_waves)
    capacity = max(plan.capacity(p) // wave, 12 * p)
    solve = partial(solve_reduced, census)

    starts = []
    last: dict[float, Floats] = {}
    for tau, penalty, _, tol in tasks:
        problem = Problem(tau, min(tau, 1 - tau), overview, wave, capacity, tol, seed)
        first = last.get(tau, np.eye(1, p)[0] * overview.start * census.intercept)
        start = _fit_sample(problem._replace(penalty=penalty.convex), first, sample, solve)
        last[tau] = start.solution.params
        if not penalty.is_convex:
            start = _fit_sample(problem._replace(penalty=penalty), last[tau], sample, solve)
        starts.append(start)

    sample = sample.thin(plan.priority_rows(n, p, True, plan.capacity(p) // 2))
    for i in range(0, len(starts), wave):
        solvers = [(exact.steps(s, sample, solve), s.solution) for s in starts[i : i + wave]]
        run_batch(data, solvers, max_iter)
    return [start.solution for start in starts]


def look(
    data: Dataset, columns: Columns, census: Census, tail: float, seed: int
) -> tuple[Overview, Sample]:
    """The survey, with a basis that keeps every column."""

    def find(sample: Sample) -> Basis:
        return complete_basis(sample.X, sample.w * sample.counts, census.mean, census.sd)

    return survey(data, columns, tail, seed, find)


def _fit_sample(problem: Problem, first: Floats, sample: Sample, solve: ReducedSolver) -> Start:
    overview = problem.overview._replace(start=first)
    return fit_sample(problem._replace(overview=overview), sample, solve)


def solve_reduced(
    census: Census, problem: Problem, reduced: Reduced, centre: Floats
) -> tuple[Floats, float]:
    assert problem.penalty is not None
    X = np.concatenate([reduced.X, reduced.far_X]) if len(reduced.far_X) else reduced.X
    residuals = np.concatenate([reduced.residuals, reduced.far_residuals])
    w = np.concatenate([reduced.w, np.ones(len(reduced.far_X))])
    # A pseudo-row's first entry is not 1, so the intercept is written out.
    block = Block(Matrix((Dense(X),), len(X), False), residuals + X @ centre, w)
    census = census._replace(moments=census.moments._replace(n_rows=len(X)), n_bytes=0)
    task = Task(problem.tau, problem.penalty, census, problem.tol / 4)
    start = working_set.starting_at(centre, residuals, problem.tau, 0.0)
    (answer,) = working_set.grow(MemoryDataset([block]), [task], [start], exact.MAX_ITER)
    return answer.params - centre, answer.gap
