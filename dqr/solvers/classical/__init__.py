"""The classical iterative solvers, each a generator of `Reweight` requests.

They all creep, so slow progress does not show that one is done. The exact solver supplies a lower
bound, and a classical solver goes on until it is within `tol` of that. The coefficients come from
the classical solver alone.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dqr.engine.dataset import Dataset
from dqr.penalties.kinds import KINDS
from dqr.solvers.batch import Steps, run_batch
from dqr.solvers.classical import admm, fista, irls, irls_cd, lbfgs
from dqr.solvers.classical.monitor import Monitor
from dqr.solvers.exact import solver as exact
from dqr.solvers.problem import Problem, Solution
from dqr.solvers.sample import Sample

MAX_ITER = 2000


class Solver(NamedTuple):
    steps: Callable[[Monitor], Steps]
    tol: float
    penalties: Sequence[str]


SOLVERS = {
    "irls": Solver(irls.steps, 1e-7, ("none", "l2")),
    "irls_cd": Solver(irls_cd.steps, 1e-7, tuple(KINDS)),
    "fista": Solver(fista.steps, 1e-5, tuple(KINDS)),
    "lbfgs": Solver(lbfgs.steps, 1e-5, ("none", "l2")),
    "admm": Solver(admm.steps, 1e-5, tuple(KINDS)),
}


def solve(data: Dataset, name: str, monitors: Sequence[Monitor], max_iter: int) -> list[Solution]:
    solvers = [(each.watch(SOLVERS[name].steps(each)), each.solution) for each in monitors]
    run_batch(data, solvers, max_iter)
    return [each.solution for each in monitors]


def unpenalised_irls(
    data: Dataset, problems: Sequence[Problem], max_iter: int, sample: Sample
) -> list[Solution]:
    """From least squares, unless the problems have starts."""
    tight = [problem._replace(tol=min(exact.TOL, problem.tol / 10)) for problem in problems]
    monitors = []
    for problem, bound in zip(
        problems, exact.solve(data, tight, exact.MAX_ITER, sample), strict=True
    ):
        start = problem.summary.least_squares if problem.start is None else problem.start
        start = start * problem.summary.basis.matrix.any(axis=1)
        scale = float(np.mean(np.abs(sample.y - sample.X @ start)))
        monitors.append(Monitor(problem, start, scale, bound))
    return solve(data, "irls", monitors, max_iter)
