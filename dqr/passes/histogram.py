"""The distribution of y in a few thousand bins, for the loss of the best constant.

A bin that lies on one side of a constant has the loss of its mean. So only the bins that straddle
the quantile cause an error, of about a millionth of the loss.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dqr.arrays import asarray_like, namespace, to_host
from dqr.blocks.block import Block
from dqr.losses import check_loss
from dqr.typing import Array, Floats

# As shares of the weight. Bins are narrower in the tails, where values lie far apart.
_EDGES = (1 - np.cos(np.linspace(0, np.pi, 4097))) / 2


@dataclass(frozen=True)
class Histogram:
    means: Floats  # rising
    weights: Floats

    @classmethod
    def of(cls, block: Block) -> Self:
        if block.n_rows <= len(_EDGES):  # the rows take less room than their bins would
            y, w = to_host(block.y, block.weights())
            return cls(y[order := np.argsort(y)], w[order])
        if block.w is None:
            return cls._of_sorted(namespace(block.y).sort(block.y, stable=False), block.weights())
        order = (xp := namespace(block.y)).argsort(block.y, stable=False)
        return cls._of_sorted(xp.take(block.y, order), xp.take(block.w, order))

    @classmethod
    def _of_sorted(cls, y: Array, w: Array) -> Self:
        xp, middle = namespace(y), y[y.shape[0] // 2]
        sums, weights = (xp.cumulative_sum(a, include_initial=True) for a in (w * (y - middle), w))
        ends = xp.searchsorted(weights, asarray_like(_EDGES, y) * weights[-1])
        sums, weights, middle = to_host(
            *(xp.diff(xp.take(a, ends)) for a in (sums, weights)), middle
        )
        return cls(middle + sums[weights > 0] / weights[weights > 0], weights[weights > 0])

    def __add__(self, other: Histogram) -> Histogram:
        means, weights = np.append(self.means, other.means), np.append(self.weights, other.weights)
        order = np.argsort(means, kind="stable")
        return self._of_sorted(means[order], weights[order])

    def least_loss(self, tau: float) -> float:
        quantile = np.quantile(self.means, tau, weights=self.weights, method="inverted_cdf")
        return float(np.average(check_loss(self.means - quantile, tau), weights=self.weights))
