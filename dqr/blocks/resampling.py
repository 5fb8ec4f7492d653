"""Bootstrap weights, made on demand from the seed, the replicate and the row or its cluster."""

from functools import cache
from typing import NamedTuple, Self

import numpy as np

from dqr.arrays import asarray_like, namespace
from dqr.blocks.block import Block
from dqr.blocks.draws import derive_seed, row_bits, scramble
from dqr.typing import Array, Floats

_TABLE_BITS = 14


@cache
def _table(law: str) -> Floats:
    """Equally likely weights, with mean and variance 1."""
    chances = (np.arange(2**_TABLE_BITS) + 0.5) / 2**_TABLE_BITS
    if law == "poisson":
        below = np.cumsum(np.exp(-1) / np.cumprod(np.maximum(np.arange(12), 1)))
        return np.searchsorted(below, chances).astype(float)
    return -np.log(chances)


class Resampler(NamedTuple):
    law: str  # "exponential" or "poisson"
    seed: int

    @classmethod
    def of(cls, method: str, seed: int) -> Self:
        return cls(
            "poisson" if method == "pairs" else "exponential", derive_seed(seed, "bootstrap")
        )

    def units(self, block: Block) -> Array:
        """32 random bits for each row, the same for all rows of a cluster."""
        seed = derive_seed(self.seed, "units")
        if block.groups is None:
            return row_bits(block, seed)
        xp = namespace(block.groups)
        low, high = (
            xp.astype(half & (2**32 - 1), xp.uint32) for half in (block.groups, block.groups >> 32)
        )
        return scramble(scramble(high ^ seed) ^ low)

    def keys(self, replicates: Array) -> Array:
        return np.array([derive_seed(self.seed, int(b)) for b in replicates], dtype=np.uint32)

    def weights(self, units: Array, keys: Array) -> Array:
        """(replicates, rows). Both inputs are random already, so a short mix is enough."""
        xp = namespace(units)
        bits = units ^ asarray_like(keys[:, None], units)
        bits *= 0x85EBCA6B
        bits ^= bits >> 16
        bits *= 0xC2B2AE35
        bits >>= 32 - _TABLE_BITS
        places = xp.reshape(xp.astype(bits, xp.int64), (-1,))
        return xp.reshape(xp.take(asarray_like(_table(self.law), units), places), bits.shape)
