"""The rows that stand in for the data on the client."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from dqr.blocks.block import Block
from dqr.passes.retained import Retained
from dqr.typing import Floats


class Sample(NamedTuple):
    """Rows drawn with known chances."""

    X: Floats
    y: Floats
    w: Floats
    chance: Floats  # not capped at 1
    key: Floats  # uniform over the chance, so that those under any bound are a sample too

    @classmethod
    def of(cls, drawn: Retained) -> Self:
        X, y, w, key, columns = drawn.drain()
        return cls(X, y, w, columns["chance"] * drawn.limit, key / drawn.limit)

    @classmethod
    def whole(cls, blocks: Sequence[Block]) -> Self:
        """All rows of some blocks on the host."""
        columns = [(block.X.dense(block.y), block.y, block.weights()) for block in blocks]
        X, y, w = map(np.concatenate, zip(*columns, strict=True))
        return cls(X, y, w, np.full(len(y), np.inf), np.zeros(len(y)))

    @property
    def counts(self) -> Floats:
        """How many rows of the data each stands for."""
        return 1 / np.minimum(self.chance, 1.0)

    def is_all(self, n_rows: int) -> bool:
        return len(self.y) == n_rows and bool(np.isinf(self.chance).all())

    def y_spacing(self, counted: bool = False) -> float:
        """The usual step between the values of a rounded y, and 0 if y is not rounded."""
        values, n = np.unique(self.y), self.w.sum() if counted else len(self.y)
        return float(np.median(np.diff(values))) if 1 < len(values) < n / 3 else 0.0

    def thin(self, size: float) -> Self:
        if 1.2 * size >= len(self.y):
            return self
        limit = max(np.partition(self.key, int(size))[int(size)], 1e-300)
        X, y, w, chance, key = (column[self.key < limit] for column in self)
        return type(self)(X, y, w, chance * limit, key / limit)

    def joined(self, X: Floats, y: Floats, w: Floats) -> Self:
        """With more rows, which stand for themselves alone."""
        if not len(y):
            return self
        more = (X, y, w, np.full(len(y), np.inf), np.zeros(len(y)))
        return type(self)(*map(np.concatenate, zip(self, more, strict=True)))
