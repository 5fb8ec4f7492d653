"""Simulation-extrapolation (Cook and Stefanski, 1994), for inputs with errors of known size.

More noise on the inputs shows how the fit degrades with their error variance. A parabola through
those fits leads back to a variance of zero. The features stay the same, so coefficients can be
extrapolated in place of curves.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from dqr.blocks.block import Block
from dqr.blocks.draws import derive_seed
from dqr.kernel.row_functions import with_noise
from dqr.typing import Floats

_ADDED = np.array([0.5, 1.0, 1.5, 2.0])  # times the errors' variance
_SIMULATED_ROWS = 40_000  # few rows need many draws, or the simulation's own noise shows
_MOST_PAIRS = 20


class Refit(NamedTuple):
    step: partial[Block]
    share: float  # of the extrapolated fit


def refits(stds: Floats, n_rows: int, seed: int) -> list[Refit]:
    """The fit to the data as it is takes the share that these leave of 1."""
    n_pairs = min(-(-_SIMULATED_ROWS // n_rows), _MOST_PAIRS)
    shares = np.vander([-1.0], 3) @ np.linalg.pinv(np.vander([0.0, *_ADDED], 3))
    # All levels scale the same draws, and each draw comes with its negative.
    return [
        Refit(
            partial(with_noise, stds=sign * added**0.5 * stds, seed=derive_seed(seed, "x", pair)),
            share / (2 * n_pairs),
        )
        for added, share in zip(_ADDED, shares[0, 1:], strict=True)
        for pair in range(n_pairs)
        for sign in (1, -1)
    ]
