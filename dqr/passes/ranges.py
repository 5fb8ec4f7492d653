"""The least and the largest value of each column."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dqr.arrays import namespace, to_host
from dqr.blocks.block import Block
from dqr.typing import Floats


@dataclass(frozen=True)
class Ranges:
    low: Floats
    high: Floats

    @classmethod
    def of(cls, block: Block) -> Self:
        xp, found = namespace(block.y), []
        for _, tile in block.tiles(block.X.n_columns):
            columns = xp.asarray(tile.X.dense(tile.y).T, copy=True, order="C")
            found.append(xp.stack([xp.min(columns, axis=1), xp.max(columns, axis=1)]))
        (ends,) = to_host(xp.stack(found))
        return cls(ends[:, 0].min(axis=0), ends[:, 1].max(axis=0))

    def __add__(self, other: Self) -> Self:
        return type(self)(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def least(self, params: Floats) -> Floats:
        """For each row b of `params`, the least x'b in the box that these ranges make."""
        return np.minimum(params * self.low, params * self.high).sum(axis=-1)
