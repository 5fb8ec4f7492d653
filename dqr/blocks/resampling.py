"""Bootstrap weights, made on demand from the seed, the replicate and the row or its cluster."""

from functools import cache
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np

from dqr.arrays import asarray_like, namespace
from dqr.blocks.block import Block
from dqr.blocks.draws import derive_seed, row_bits, scramble
from dqr.typing import Array, Floats

_TABLE_BITS = 14


@cache
def _table(law: str) -> Floats:
    """Equally likely values with variance 1, and mean 1 unless the law is "normal"."""
    chances = (np.arange(2**_TABLE_BITS) + 0.5) / 2**_TABLE_BITS
    if law == "poisson":
        below = np.cumsum(np.exp(-1) / np.cumprod(np.maximum(np.arange(12), 1)))
        return np.searchsorted(below, chances).astype(float)
    if law == "normal":
        return np.vectorize(NormalDist().inv_cdf)(chances)
    return -np.log(chances)


class Resampler(NamedTuple):
    law: str  # "exponential" or "poisson"
    seed: int
    two_way: bool = False  # a weight is the product of its two clusters' (Owen and Eckles, 2012)
    counted: bool = False  # a row stands for w independent rows, and gets the mean of w weights

    @classmethod
    def of(cls, method: str, seed: int) -> Self:
        return cls(
            "poisson" if method == "pairs" else "exponential", derive_seed(seed, "bootstrap")
        )

    def units(self, block: Block) -> Array:
        """32 random bits for each row, the same for all rows of a cluster.

        Two-way clusters get 16 bits each. Clusters that draw the same bits act as one, which
        leaves a bootstrap valid.
        """
        seed = derive_seed(self.seed, "units")
        if block.groups is None:
            return row_bits(block, seed)
        bits = cluster_bits(block.groups, seed)
        if not self.two_way:
            return bits
        return bits << 16 | cluster_bits(block.vectors["second_groups"], derive_seed(seed)) >> 16

    def keys(self, replicates: Array) -> Array:
        return np.array([derive_seed(self.seed, int(b)) for b in replicates], dtype=np.uint32)

    def weights(self, units: Array, keys: Array, w: Array = None) -> Array:
        """(replicates, rows): the factors for the rows' own weights `w`."""
        if self.two_way:
            first, second = scramble(units >> 16), scramble((units & 0xFFFF) + 2**16)
            return _draw(self.law, first, keys) * _draw(self.law, second, keys)
        if not self.counted or w is None:
            return _draw(self.law, units, keys)
        # The mean of w exponentials, by Wilson and Hilferty's (1931) cube of a normal.
        root = 1 - 1 / (9 * w) + _draw("normal", units, keys) / (3 * w**0.5)
        return namespace(root).maximum(root, 0.01) ** 3


def cluster_bits(groups: Array, seed: int) -> Array:
    xp = namespace(groups)
    low, high = (xp.astype(half & (2**32 - 1), xp.uint32) for half in (groups, groups >> 32))
    return scramble(scramble(high ^ seed) ^ low)


def _draw(law: str, units: Array, keys: Array) -> Array:
    """Both inputs are random already, so a short mix is enough."""
    xp = namespace(units)
    bits = units ^ asarray_like(keys[:, None], units)
    bits *= 0x85EBCA6B
    bits ^= bits >> 16
    bits *= 0xC2B2AE35
    bits >>= 32 - _TABLE_BITS
    places = xp.reshape(xp.astype(bits, xp.int64), (-1,))
    return xp.reshape(xp.take(asarray_like(_table(law), units), places), bits.shape)
