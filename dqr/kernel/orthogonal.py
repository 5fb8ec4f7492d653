"""KBOQR's orthogonal weights: freeze them, solve, and refresh them from the curve's slope."""

import numpy as np

from dqr.engine.dataset import Dataset
from dqr.kernel.features import KernelCurves
from dqr.kernel.pilot import Pilot
from dqr.kernel.ridge import Ridge
from dqr.solvers.problem import Solution
from dqr.typing import Floats

_SETTLED = 1e-5  # the root mean square change of the weights' logarithms


def solve(ridge: Ridge, ratios: Floats, pilot: Pilot, data: Dataset) -> Solution:
    """For a batch of one. Its `n_iter` counts the refreshes."""
    # Many rows leave the curve less to gain from their weights, and make each solve dear.
    settled = _SETTLED * max(ridge.summary.moments.n_rows / 1000, 1.0) ** 0.75
    frozen = KernelCurves(np.zeros((1, len(ridge.summary.mean))), ridge.nystrom, ratios)
    block, share, last = pilot.block, 1.0, None
    starts = None
    for iteration in range(1, ridge.max_iter + 1):
        weighted = data.view(frozen.orthogonally_weighted) if iteration > 1 else data
        (solution,) = ridge.solve(ridge.featurise(weighted), starts)
        solution.n_iter, fresh = (
            iteration,
            frozen._replace(params=(starts := solution.params[None])),
        )
        before, after = (each.orthogonally_weighted(block).weights() for each in (frozen, fresh))
        move = np.log(after / before) * np.sqrt(pilot.w / pilot.w.sum())
        change = float(np.linalg.norm(move))
        if change <= settled or not solution.converged:
            return solution
        share, last = share if last is None else _relaxed(share, last, move), move
        frozen = frozen._replace(params=frozen.params + share * (fresh.params - frozen.params))
    solution.converged, solution.gap = False, max(solution.gap, change * solution.objective)
    return solution


def _relaxed(share: float, last: Floats, move: Floats) -> float:
    """Steep parts can swing to and fro. Aitken's rule finds the share of a step to take."""
    turn = last - move
    if (along := float(last @ turn)) <= 0:
        return min(1.5 * share, 1.0)
    return float(np.clip(share * along / (turn @ turn), 0.02, 1.0))
