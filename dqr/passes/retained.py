"""Rows that a pass brings back to the client, and the limit on how many."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from dqr.arrays import namespace
from dqr.blocks.block import Block
from dqr.typing import Array, Floats


class Rows(NamedTuple):
    """Rows written out in full. If too many arrive, those of least `key` are kept."""

    X: Floats
    y: Floats
    w: Floats
    key: Floats
    vectors: dict[str, Floats]  # what the pass adds for each row, by name

    @property
    def n_rows(self) -> int:
        return len(self.y)

    def take(self, rows: Array) -> Self:
        vectors = {name: values[rows] for name, values in self.vectors.items()}
        return type(self)(self.X[rows], self.y[rows], self.w[rows], self.key[rows], vectors)

    @classmethod
    def join(cls, pieces: list[Self]) -> Self:
        if len(pieces) == 1:
            return pieces[0]
        *arrays, named = zip(*pieces, strict=True)
        vectors = {name: np.concatenate([each[name] for each in named]) for name in named[0]}
        return cls._make([*map(np.concatenate, arrays), vectors])


def gather(block: Block, rows: Array) -> Sequence[Array]:
    """X, y and w of the chosen rows, for `to_host` to fetch."""
    chosen = block.take(rows)
    return (
        chosen.X.dense(chosen.y),
        chosen.y,
        np.ones(chosen.n_rows) if block.w is None else chosen.w,
    )


def cut_off(keys: Array, limit: float, capacity: int) -> float:
    """The largest bound up to `limit` that no more than `capacity` keys fall under."""
    if keys.shape[0] <= capacity:
        return limit
    return min(limit, float(namespace(keys).sort(keys)[capacity]))


@dataclass(frozen=True)
class Retained:
    """All rows whose key is under `limit`.

    Adding two lowers the limit as far as needed to stay within `capacity`. That one rule bounds
    the client's memory, however badly the limit was guessed.
    """

    pieces: list[Rows]
    limit: float
    capacity: int

    @property
    def n_rows(self) -> int:
        return sum(piece.n_rows for piece in self.pieces)

    def __add__(self, other: Self) -> Self:
        pieces, limit = self.pieces + other.pieces, min(self.limit, other.limit)
        if self.n_rows + other.n_rows > self.capacity:
            limit = cut_off(np.concatenate([piece.key for piece in pieces]), limit, self.capacity)
        if limit < max(self.limit, other.limit):
            pieces = [piece.take(piece.key < limit) for piece in pieces]
        return type(self)(pieces, limit, self.capacity)

    def __sizeof__(self) -> int:
        return sum(
            piece.X.nbytes + piece.y.nbytes * (3 + len(piece.vectors)) for piece in self.pieces
        )

    def drain(self) -> Rows:
        """The rows in one piece. This object lets go of them, so that they are held once."""
        rows = Rows.join(self.pieces)
        self.pieces.clear()
        return rows
