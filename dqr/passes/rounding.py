"""The step to which y is rounded, and the noise that undoes the rounding."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dqr.arrays import as_float, namespace, to_host
from dqr.blocks.block import Block
from dqr.blocks.checksum import with_checksum
from dqr.blocks.draws import row_uniforms
from dqr.typing import Floats

_MOST_VALUES = 2**16


@dataclass(frozen=True)
class LeastValues:
    """The least distinct values of y, and how often each occurs."""

    values: Floats
    counts: Floats

    @classmethod
    def of(cls, block: Block) -> Self:
        xp = namespace(block.y)
        values, counts = xp.unique_counts(block.y)
        least = xp.argsort(values)[: min(_MOST_VALUES, values.shape[0])]
        return cls(*to_host(xp.take(values, least), as_float(xp.take(counts, least))))

    def __add__(self, other: Self) -> Self:
        values, places = np.unique(np.append(self.values, other.values), return_inverse=True)
        counts = np.bincount(places, np.append(self.counts, other.counts)).astype(float)
        return type(self)(values[:_MOST_VALUES], counts[:_MOST_VALUES])


def dithered(block: Block, step: float, seed: int) -> Block:
    """With uniform noise of one step, centred on zero, added to y. The rows must be numbered."""
    block = block._replace(y=block.y + step * (row_uniforms(block, seed) - 0.5))
    # The noise follows a row's place, so rows that come in another order are other data.
    return block if block.checksum is None else with_checksum(block)
