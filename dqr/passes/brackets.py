"""The distribution of one value for each row, in memory that does not grow with the rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from dqr.arrays import asarray_like, namespace, to_host, where_true
from dqr.blocks.block import Block
from dqr.passes.residuals import Tally
from dqr.typing import Array, Floats

MOST_VALUES = 2**20


class Sorted(NamedTuple):
    values: Array
    weights: Array
    weight_before: Array  # each value, and last the total

    @classmethod
    def of(cls, values: Array, w: Array | None) -> Self:
        xp = namespace(values)
        if w is None:
            values, w = xp.sort(values, stable=False), xp.ones_like(values)
        else:
            order = xp.argsort(values, stable=False)
            values, w = xp.take(values, order), xp.take(w, order)
        return cls(values, w, xp.cumulative_sum(w, include_initial=True))


@dataclass(frozen=True)
class Bracket:
    """A histogram of the values above a low edge and up to a high one, and those values if few."""

    weight: float  # of all rows, like `weight_squares`
    weight_squares: float
    up_to: Floats
    tally: Tally | None

    @classmethod
    def of(cls, block: Block, values_of: Callable[[Block], Array], edges: Floats) -> Self:
        xp, rows = namespace(block.y), Sorted.of(values_of(block), block.w)
        values, low, high = rows.values, float(edges[0]), float(edges[-1])
        is_last = xp.concat([values[1:] != values[:-1], asarray_like([True], values)])
        lasts = where_true(is_last & (values > low) & (values <= high))
        lasts = lasts[:0] if (too_many := lasts.shape[0] > MOST_VALUES) else lasts
        (weight, squares), up_to, distinct, ends = to_host(
            xp.stack([rows.weight_before[-1], block.total(block.weights())]),
            xp.take(
                rows.weight_before,
                xp.searchsorted(values, asarray_like(edges, values), side="right"),
            ),
            xp.take(values, lasts),
            xp.take(rows.weight_before, lasts + 1),
        )
        tally = None if too_many else Tally(up_to[0], distinct, np.diff(ends, prepend=up_to[0]))
        return cls(weight, squares, up_to, tally)

    def __add__(self, other: Self) -> Self:
        tally = self.tally and other.tally and self.tally + other.tally
        if tally and len(tally.values) > MOST_VALUES:
            tally = tally.merged()
        return type(self)(
            self.weight + other.weight,
            self.weight_squares + other.weight_squares,
            self.up_to + other.up_to,
            tally if tally and len(tally.values) <= MOST_VALUES else None,
        )
