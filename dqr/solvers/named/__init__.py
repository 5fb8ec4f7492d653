"""The classical iterative solvers, each a generator of `Reweight` requests.

They all creep, so slow progress does not show that one is done. The exact solver supplies a lower
bound, and a named solver goes on until it is within `tol` of that. The coefficients come from the
named solver alone.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from dqr.engine.dataset import Dataset
from dqr.penalties.kinds import KINDS
from dqr.solvers.batch import Solution, Steps, run_batch
from dqr.solvers.named import admm, fista, irls, irls_cd, lbfgs
from dqr.solvers.named.run import Run

MAX_ITER = 2000


class Solver(NamedTuple):
    steps: Callable[[Run], Steps]
    tol: float
    penalties: Sequence[str]


SOLVERS = {
    "irls": Solver(irls.steps, 1e-7, ("none", "l2")),
    "irls_cd": Solver(irls_cd.steps, 1e-7, tuple(KINDS)),
    "fista": Solver(fista.steps, 1e-5, tuple(KINDS)),
    "lbfgs": Solver(lbfgs.steps, 1e-5, ("none", "l2")),
    "admm": Solver(admm.steps, 1e-5, tuple(KINDS)),
}


def solve(data: Dataset, name: str, runs: Sequence[Run], max_iter: int) -> list[Solution]:
    run_batch(data, [(run.watch(SOLVERS[name].steps(run)), run.solution) for run in runs], max_iter)
    return [run.solution for run in runs]
