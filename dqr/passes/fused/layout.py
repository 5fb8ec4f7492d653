"""A sweep's inputs and outputs, as the loops of both devices take them."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from dqr.arrays import as_float, namespace
from dqr.blocks.forms import Codes, Dense
from dqr.blocks.matrix import Matrix
from dqr.typing import Array, Floats, Indices

Chosen = tuple[Array, Array]  # rows, and a number for each


class Slots(NamedTuple):
    """A loop's own columns: the dense ones, then each level of each factor, then a constant.

    A baseline level has a slot but no column of the design. Nor may the constant have one.
    """

    columns: Indices  # of the design, by slot; `n_columns` for none
    n_columns: int

    @classmethod
    def of(cls, X: Matrix) -> Self:
        dense, levels, p = list[int](), list[int](), X.n_columns
        for form, run in X.runs():
            if isinstance(form, Codes):
                levels += [p] * form.has_baseline + [*range(run.start, run.stop)]
            else:
                dense += range(run.start, run.stop)
        return cls(np.array([*dense, *levels, 0 if X.intercept else p]), p)

    def by_slot(self, by_column: Floats) -> Floats:
        padded = np.zeros((len(by_column), self.n_columns + 1))
        padded[:, :-1] = by_column
        return padded.take(self.columns, axis=1)

    def by_column(self, by_slot: Floats) -> Floats:
        padded = np.empty((len(by_slot), self.n_columns + 1))
        padded[:, self.columns] = by_slot
        return padded[:, :-1]


class Tile(NamedTuple):
    dense: Array  # (rows, columns), float32 or float64
    codes: Array  # (factors, rows): the slot of each row's level
    y: Array
    w: Array  # empty if all weights are 1
    leverage: Array  # `by_side` reads it, and `by_chance` fills it
    first_row: int

    @classmethod
    def of(cls, X: Matrix, rows: slice, vectors: Sequence[Array], first_row: int) -> Self:
        """`vectors` are y, w and the leverage of all rows."""
        y, w, leverage = vectors
        xp, n = namespace(y), rows.stop - rows.start
        parts = [form.values[rows] for form in X.forms if isinstance(form, Dense)]
        if len(parts) == 1:
            dense = parts[0] if parts[0].dtype == xp.float32 else as_float(parts[0])
        else:
            dense = xp.concat([xp.empty((0, n)), *(part.T for part in parts)]).T
        factors = [form for form in X.forms if isinstance(form, Codes)]
        codes, slot = xp.empty((len(factors), n), dtype=xp.uint32), dense.shape[1]
        for k, form in enumerate(factors):
            codes[k] = form.values[rows]
            codes[k] += slot
            slot += form.n_levels
        w = y[:0] if w is None else w[rows]
        return cls(dense, codes, y[rows], w, leverage[rows], first_row + rows.start)


class Job(NamedTuple):
    """Each array has a row for each problem. With `quadratic`, the rule is `by_chance`."""

    linear: Floats  # by slot
    quadratic: Floats | None
    settings: Floats  # the rule's last argument
    seed: int = 0


class Swept(NamedTuple):
    """By problem. The chosen rows are in order, and on the tile's device."""

    sums: Floats  # by slot, followed by the rule's two further sums
    squares: Floats  # by slot
    n_chosen: Indices  # if this exceeds the room for them, the rest were not kept
    chosen: list[Chosen]
