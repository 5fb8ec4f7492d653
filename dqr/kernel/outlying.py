"""Rows unlike those of an even sample: rare levels, far ends of a column, and thin regions.

An even sample misses them, however much they matter to the curve. So one pass draws them in
proportion to their outlyingness, by priority sampling (Duffield, Lund and Thorup, 2007).
"""

from math import inf
from typing import NamedTuple, Self

import numpy as np

from dqr.arrays import asarray_like, namespace, product
from dqr.blocks.block import Block
from dqr.blocks.draws import row_uniforms
from dqr.kernel.features import log_kernel
from dqr.passes.retained import Retained
from dqr.passes.sampling import retain
from dqr.typing import Array, Floats

_CENTRES = 32  # so that the pass costs a small part of one that makes features
_OUTLYING_SHARE = 0.01  # of the rows, at most; a region with more has 40 rows in an even pilot
_NEAR = 0.25  # half a standard deviation, squared; no uniform column leaves a wider gap
_UNSAMPLED_ROWS = 30  # assumed to break any linear dependence, as a rare baseline level does


class Outlyingness(NamedTuple):
    """A row's squared Mahalanobis distance to the nearest of some ordinary rows.

    A share of its distance to the mean is added, in case a rare row is among those.
    """

    mean: Floats
    whitening: Floats
    centres: Floats  # whitened
    threshold: float  # over which a row is outlying

    @classmethod
    def of(cls, X: Floats, sds: Floats, n_rows: int, seed: int) -> Self:
        """From an even sample. The whole data's `sds` serve for columns that are constant in it."""
        mean, varies = X.mean(axis=0), np.ptp(X, axis=0) > 0
        units = np.where(varies, X.std(axis=0), sds)
        x = (X - mean) / units
        covariance = x.T @ x / len(x) + np.diag(np.where(varies, _UNSAMPLED_ROWS / n_rows, 1.0))
        whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T / units[:, None]
        centres = np.random.default_rng(seed).choice(X - mean, _CENTRES) @ whitening
        measure = cls(mean, whitening, centres, _NEAR)
        # The margin keeps rounding from parting equal rows.
        usual = 1.001 * float(np.quantile(measure.of_rows(X), 1 - _OUTLYING_SHARE))
        return measure._replace(threshold=max(usual, _NEAR))

    def of_rows(self, X: Array) -> Array:
        x = product(X - asarray_like(self.mean, X), asarray_like(self.whitening, X))
        xp = namespace(x)
        return xp.sum(x * x, axis=1) / _CENTRES - 2 * xp.max(log_kernel(x, self.centres), axis=1)

    def draw(self, block: Block, capacity: int, seed: int) -> Retained:
        """An outlying row's chance is its outlyingness times the result's limit."""
        xp = namespace(block.y)
        outlyingness = xp.empty_like(block.y)
        for rows, tile in block.X.without_intercept().tiles(block.y, _CENTRES, copies=3):
            outlyingness[rows] = self.of_rows(tile.dense(block.y))
        keys = row_uniforms(block, seed) / xp.maximum(outlyingness, self.threshold)
        keys = xp.where(outlyingness > self.threshold, keys, inf)
        return retain(block, keys, inf, capacity, outlyingness=outlyingness)
