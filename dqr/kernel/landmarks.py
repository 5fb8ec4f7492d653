"""Landmarks by randomly pivoted Cholesky (Chen, Epperly, Tropp and Webber, 2022).

Each is drawn in proportion to what the ones before leave unexplained of a row's kernel. So they
spread over the data, never repeat a row, and run out at the kernel's numerical rank. A smaller
count gives the first landmarks of a larger one.
"""

import numpy as np
from scipy.linalg import lapack

from dqr.blocks.draws import derive_seed
from dqr.kernel.features import Nystrom
from dqr.kernel.pilot import Pilot
from dqr.solvers.basis import EPS
from dqr.typing import Floats, Indices

_NULL = 1e-11  # of a row's kernel with itself


def make_nystrom(
    pilot: Pilot, length_scales: Floats, most: int, enough: Floats | float, seed: int
) -> Nystrom:
    """It stops once the mean unexplained share is under `enough`, which may go by the count."""
    centre = pilot.centre
    x = (pilot.X - centre) / length_scales
    rows, factor = pivots(x, pilot.own_weights, most, enough, seed)
    return Nystrom(centre, length_scales, x[rows], lapack.dtrtri(np.triu(factor))[0])


def pivots(
    x: Floats, w: Floats, most: int, enough: Floats | float, seed: int
) -> tuple[Indices, Floats]:
    """The chosen rows, and the upper Cholesky factor of their kernel."""
    # Far from the centre, `gaussian_kernel` has fewer digits with which to tell rows apart.
    floors = _NULL + 1e3 * EPS * (x * x).sum(axis=1)
    if floors.min() >= 1:
        raise ValueError("length_scale is too short for the spread of X. It is in X's own units.")
    columns, shares = np.ascontiguousarray(x.T), w / w.sum()
    factor, unexplained = np.empty((min(most, len(x)), len(x))), np.ones(len(x))
    rows: list[int] = []
    limits = np.broadcast_to(enough, most)
    for k, draw in enumerate(np.random.default_rng(derive_seed(seed)).random(len(factor))):
        chances = np.cumsum(shares * unexplained * (unexplained > floors))
        if chances[-1] <= limits[k]:
            break
        rows.append(row := int(np.searchsorted(chances, draw * chances[-1], side="right")))
        kernel = np.exp(-0.5 * ((columns - columns[:, row, None]) ** 2).sum(axis=0))
        factor[k] = (kernel - factor[:k, row] @ factor[:k]) / np.sqrt(unexplained[row])
        unexplained -= factor[k] ** 2
    return np.array(rows), factor[: len(rows), rows]
