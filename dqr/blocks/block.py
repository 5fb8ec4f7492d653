"""The unit of work: some rows of the data, in one array library on one device."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from dqr.arrays import namespace, product, row_sums, take_rows
from dqr.blocks.matrix import Matrix
from dqr.typing import Array, Indices


class Block(NamedTuple):
    """A named tuple, because Dask sees through those when it sizes and spills data.

    `vectors` holds any further values that each row has. They follow the rows into tiles, folds
    and devices, whatever their names. These are in use:

    sample_weight  positive weights; without them, all are 1
    groups         a 64-bit hash of each row's cluster
    second_groups  the same for a second kind of cluster
    lower, upper   the limits of a censored y
    level          in a panel, a hash of each row's level; see `dqr.passes.panel`
    leverage       once the data is summarised; see `dqr.passes.leverage`
    """

    X: Matrix
    y: Array  # (rows,), or (responses, rows) for a batch in which each fit has its own response
    vectors: dict[str, Array] = {}  # noqa: RUF012
    first_row: int = 0  # rows are numbered from here when random draws are keyed on them
    n_dropped: int = 0  # rows left out for a missing value
    checksum: int | None = None  # for input that could change between reads
    report: Any = None  # what encoding the rows brought to light; see `dqr.data.findings`

    @classmethod
    def of(cls, X: Matrix, y: Array, **vectors: Array) -> Self:
        return cls(X, y).with_vectors(**vectors)

    def with_vectors(self, **vectors: Array) -> Self:
        """With these added or replaced. None removes one."""
        merged = self.vectors | vectors
        return self._replace(vectors={k: v for k, v in merged.items() if v is not None})

    @property
    def w(self) -> Array:
        return self.vectors.get("sample_weight")

    @property
    def groups(self) -> Array:
        return self.vectors.get("groups")

    @property
    def leverage(self) -> Array:
        return self.vectors.get("leverage")

    @property
    def n_rows(self) -> int:
        return self.X.n_rows

    @property
    def n_bytes(self) -> int:
        """About what it holds."""
        return 8 * self.n_rows * (2 + self.X.cost)

    def tiles(self, work: int = 1) -> Iterator[tuple[slice, Self]]:
        """Walk the rows in tiles, for a caller that makes `work` entries per row."""
        for rows, X in self.X.tiles(self.y, work):
            vectors = {name: values[rows] for name, values in self.vectors.items()}
            yield rows, type(self)(X, self.y[..., rows], vectors, self.first_row + rows.start)

    def take(self, rows: Array | slice) -> Self:
        """Without the leverage, which is measured against all rows."""
        vectors = {k: take_rows(v, rows) for k, v in self.vectors.items() if k != "leverage"}
        y = take_rows(self.y, rows) if self.y.ndim == 1 else take_rows(self.y.T, rows).T
        return type(self)(self.X.take(rows), y, vectors, self.first_row, self.n_dropped)

    def select(self, columns: Indices) -> Self:
        return self._replace(X=self.X.select(columns))

    def residuals(self, coefficients: Array) -> Array:
        """y - X b for each row b of `coefficients`."""
        # Negating the small operand lets the large one be updated in place.
        residuals = self.X.matvec(-coefficients)
        residuals += self.y
        return residuals

    def weights(self) -> Array:
        if self.w is not None:
            return self.w
        return namespace(self.y).ones_like(self.y if self.y.ndim == 1 else self.y[0, :])

    def weigh(self, values: Array) -> Array:
        return values if self.w is None else values * self.w

    def total(self, values: Array) -> Array:
        """Weighted sums along the rows."""
        return row_sums(values) if self.w is None else product(values, self.w)


def join_blocks(blocks: Sequence[Block]) -> Block:
    """Blocks on the host, as one."""
    if len(blocks) == 1:
        return blocks[0]
    runs: Any = zip(*(block.X.forms for block in blocks), strict=True)
    y = np.concatenate([block.y for block in blocks], axis=-1)
    vectors = {k: np.concatenate([block.vectors[k] for block in blocks]) for k in blocks[0].vectors}
    forms = tuple(first.join(others) for first, *others in runs)
    return Block(Matrix(forms, y.shape[-1], blocks[0].X.intercept), y, vectors)
