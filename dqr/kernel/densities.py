"""The density at a kernel fit, from a window that suits each part of the curve.

A curve rests on thousands of rows in one place and on a single row in another, and it passes
through some of them. A window as narrow as all rows allow would take such a row for a sharp peak
of the density, and make the band narrowest where least is known.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from dqr.arrays import asarray_like, namespace
from dqr.blocks.block import Block
from dqr.inference.bandwidth import normal_width
from dqr.kernel.features import log_kernel
from dqr.kernel.pilot import Pilot
from dqr.kernel.ridge import Ridge
from dqr.passes.densities import KERNELS
from dqr.typing import Array, Floats

_ANCHORS = 200  # so that finding the nearest costs about as much as 200 replicates do
_NEIGHBOURS = 16  # give a scale to within a third, which is enough for a window
_MANY_ROWS = 1e6  # at which Hall and Sheather's window shrinks exactly as the cube root


class LocalDensity(NamedTuple):
    """Each row takes the window of the nearest of some pilot rows, the anchors."""

    params: Floats
    ties: Floats  # by fit: the size under which a residual counts as zero
    anchors: Floats  # their features
    widths: Floats  # (fits, anchors)
    discounts: Floats  # likewise

    @classmethod
    def around(
        cls, ridge: Ridge, params: Floats, pilot: Pilot, scales: Floats, ties: Floats
    ) -> Self:
        """`scales` holds that of each fit's residuals."""
        block, n = ridge.nystrom.written_out(pilot.block), ridge.summary.n_effective
        X, sizes = block.X.dense(block.y), np.abs(block.residuals(params))
        supports = _supports(X, pilot.w, n, float((ridge.alphas * scales).min()))
        # Rows that the curve rests on alone are sure to be anchors.
        rows = np.argsort(np.random.default_rng(ridge.seed).random(len(X)) * supports)[:_ANCHORS]
        x = ridge.nystrom.scaled(pilot.block.X, pilot.y)
        nearest_first = np.argsort(-log_kernel(x[rows], x), axis=1)

        widths, growth = [], np.cbrt(_MANY_ROWS / supports[rows])
        for tau, size, scale, tie in zip(ridge.taus, sizes, scales, ties, strict=True):
            local = _local_scales(size, size > tie, nearest_first)
            # This is half the length of the rule's window, for the rows that support each anchor.
            window = normal_width("hsheather", tau, _MANY_ROWS) / 2 * growth
            widths.append(np.maximum(local * window, scale * normal_width("hsheather", tau, n)))
        return cls(params, ties, X[rows], np.array(widths), _discounts(ridge.taus, supports[rows]))

    def of(self, tile: Block) -> Array:
        xp = namespace(tile.y)
        params, ties, anchors, *by_anchor = (asarray_like(each, tile.y) for each in self)
        nearest = _nearest(tile, anchors)
        widths, discounts = (xp.take(each, nearest, axis=1) for each in by_anchor)
        sizes = xp.abs(tile.residuals(params))
        # A row on the fit is there because the fit came to it, and so counts half.
        shares = xp.where(sizes <= ties[:, None], discounts / 2, discounts)
        return shares * KERNELS["epa"].of(xp, sizes / widths) / widths


def _nearest(tile: Block, anchors: Array) -> Array:
    """Each row's anchor. A tile has room for only as many anchors at once as it has columns."""
    xp, (n_anchors, step) = namespace(tile.y), anchors.shape
    best, nearest = xp.full_like(tile.y, -np.inf), xp.zeros_like(tile.y, dtype=xp.int64)
    for start in range(0, n_anchors, step):
        some = anchors[start : min(start + step, n_anchors), :]
        closeness = tile.X.matvec(some) - xp.sum(some**2, axis=1, keepdims=True) / 2
        closest = xp.max(closeness, axis=0)
        nearest = xp.where(closest > best, start + xp.argmax(closeness, axis=0), nearest)
        best = xp.maximum(best, closest)
    return nearest


def _supports(X: Floats, w: Floats, n: float, damping: float) -> Floats:
    """How many of n rows the curve rests on at each pilot row: one over its leverage."""
    gram = (X.T * w) @ X / w.sum() + (damping + 1e-13) * np.eye(X.shape[1])
    return 1 / np.clip((X * np.linalg.solve(gram, X.T).T).sum(axis=1) / n, 1 / n, 1.0)


def _local_scales(sizes: Floats, is_off_fit: Array, nearest_first: Array) -> Floats:
    if not is_off_fit.any():
        return np.zeros(len(nearest_first))
    off_fit = nearest_first[is_off_fit[nearest_first]].reshape(len(nearest_first), -1)
    return np.quantile(sizes[off_fit[:, :_NEIGHBOURS]], 0.75, axis=1) / ndtri(0.875)


def _discounts(taus: Floats, supports: Floats) -> Floats:
    """The normal density at each quantile, over that where a fit to so few rows lies.

    Few rows cannot reach far into a tail. Laplace's rule of succession says how far they do.
    """
    reached = (np.outer(taus, supports) + 1) / (supports + 2)
    return np.exp((ndtri(reached) ** 2 - ndtri(taus)[:, None] ** 2) / 2)
