"""Where y is far noisier than usual, as it is at the large end of prices and counts.

A likelihood with one noise variance can explain such rows only by a fast curve. Their noise is
measured about planes through near rows, so that it depends on no length scale.
"""

import numpy as np

from dqr.kernel.features import log_kernel
from dqr.kernel.pilot import Pilot, distinct_rows
from dqr.typing import Floats

_SPARE_ROWS = 20  # beyond those that a plane passes through; they give a scale to about a quarter
_USUAL_RANGE = 2.0  # times the median noise, which such a scale seldom passes by chance
_STEPS = 8  # of reweighted least squares, which is enough to shake off gross outliers


def excess_noise(pilot: Pilot, x: Floats, z: Floats) -> Floats:
    """Each row's noise over the most that is usual, and at least 1.

    It is measured at the landmarks `z`, which are in the units of the rows `x`.
    """
    n, p = x.shape
    # A plane through one of some repeated rows passes through all, and would hide their noise.
    rows, _ = distinct_rows(np.column_stack([x, pilot.y]))
    if len(rows) < 2 * (k := p + 1 + _SPARE_ROWS):
        return np.ones(n)
    closeness = log_kernel(z, x)
    near = rows[np.argpartition(-closeness[:, rows], k, axis=1)[:, :k]]
    sizes = np.sort(_plane_residuals(x[near], pilot.y[near]), axis=1)
    local = np.median(sizes[:, -_SPARE_ROWS:], axis=1)[closeness.argmax(axis=0)]
    # Where y is mostly tied, its noise is no yardstick for that of other places.
    noisy = local > 1e-3
    if not noisy.any():
        return np.ones(n)
    return np.maximum(local / (_USUAL_RANGE * np.median(local[noisy])), 1.0)


def _plane_residuals(x: Floats, y: Floats) -> Floats:
    """Their sizes, about each set's plane of least absolute deviations. y has a scale of 1."""
    x = x - x.mean(axis=1, keepdims=True)
    x /= x.std(axis=1, keepdims=True) + 1e-9
    X = np.concatenate([np.ones_like(x[..., :1]), x], axis=2)
    y = y - np.median(y, axis=1, keepdims=True)
    sizes = np.abs(y)
    for _ in range(_STEPS):
        floors = 0.1 * np.median(sizes, axis=1, keepdims=True) + 1e-9
        weighted = X.mT * (floors / np.maximum(sizes, floors))[:, None, :]
        slopes = np.linalg.solve(weighted @ X + 1e-9 * np.eye(X.shape[2]), weighted @ y[..., None])
        sizes = np.abs(y - (X @ slopes)[..., 0])
    return sizes
