"""Solving a subproblem on the client, with or without a penalty."""

from functools import partial

import numpy as np

from dqr.blocks.block import Block
from dqr.blocks.matrix import Matrix
from dqr.engine.dataset import MemoryDataset
from dqr.solvers import in_memory
from dqr.solvers.exact import working_set
from dqr.solvers.interior_point.path import Optimum
from dqr.solvers.problem import Problem
from dqr.solvers.quantiles import typical_size
from dqr.solvers.reduction import Subproblem
from dqr.typing import Floats

_MAX_ROUNDS = 50  # of the working set, which at most doubles in each


def solve_subproblem(problem: Problem, rows: Subproblem, centre: Floats) -> tuple[Floats, float]:
    """The best step from `centre`, and how far its objective can be above the least."""
    summary, basis = problem.summary, problem.summary.basis
    if problem.penalty is None:
        noise = summary.noise(centre) * typical_size(rows.w, 0.0)
        optimum = unpenalised(problem, rows, centre, noise)
        return basis.matrix @ optimum.x, optimum.gap

    # A pseudo-row's first entry is not 1, so the intercept is an ordinary column here.
    X = np.concatenate([rows.X, rows.far_X]) if len(rows.far_X) else rows.X
    residuals = np.concatenate([rows.residuals, rows.far_residuals])
    w = np.concatenate([rows.w, np.ones(len(rows.far_X))])
    block = Block.of(Matrix.of(X, intercept=False), residuals + X @ centre, sample_weight=w)
    summary = summary._replace(moments=summary.moments._replace(n_rows=len(X)), n_bytes=0)
    problem = problem._replace(summary=summary, tol=problem.tol / 4)
    start = working_set.starting_at(centre, residuals, problem.tau, 0.0)
    (solution,) = working_set.grow(MemoryDataset([block]), [problem], [start], _MAX_ROUNDS)
    return solution.params - centre, solution.gap


def unpenalised(
    problem: Problem, rows: Subproblem, centre: Floats, noise: float, finest: float = np.inf
) -> Optimum:
    """In the coordinates of the basis. The last two arguments are `in_memory.minimise`'s."""
    basis, stacked = problem.summary.basis.matrix, rows.stacked(problem.summary.basis)
    if problem.constraints is None:
        return in_memory.minimise(*stacked, problem.tau, noise, finest)
    finest = min(finest, typical_size(stacked[1], noise) or np.inf)  # of the data's own rows
    solve = partial(in_memory.minimise, tau=problem.tau, noise=noise, finest=finest)
    return problem.constraints.minimise(
        solve, stacked, lambda x: centre + basis @ x, basis, centre, problem.summary
    )
