"""The unit of work: some rows of the data, in one array library on one device."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from dqr.arrays import namespace, product, row_sums, take_rows
from dqr.blocks.matrix import Matrix
from dqr.typing import Array, Indices


class Block(NamedTuple):
    """A named tuple, because Dask sees through those when it sizes and spills data."""

    X: Matrix
    y: Array
    w: Array | None = None  # positive; None means all ones
    first_row: int = 0  # rows are numbered from here when random draws are keyed on them
    n_dropped: int = 0  # rows left out for a missing value
    reach: Array = None  # from the survey on; see `dqr.passes.reach`
    groups: Array = None  # a 64-bit hash of each row's cluster
    checksum: int | None = None  # for input that could change between reads
    report: Any = None  # what encoding the rows brought to light; see `dqr.data.findings`

    @property
    def n_rows(self) -> int:
        return self.X.n_rows

    @property
    def n_bytes(self) -> int:
        """About what it holds."""
        return 8 * self.n_rows * (2 + sum(form.cost for form in self.X.forms))

    def tiles(self, work: int = 1) -> Iterator[tuple[slice, Self]]:
        """Walk the rows in tiles, for a caller that makes `work` entries per row."""
        for rows, X in self.X.tiles(self.y, work):
            w, reach, groups = (
                None if v is None else v[rows] for v in (self.w, self.reach, self.groups)
            )
            yield (
                rows,
                type(self)(X, self.y[rows], w, self.first_row + rows.start, 0, reach, groups),
            )

    def take(self, rows: Array | slice) -> Self:
        y, w, groups = (
            None if v is None else take_rows(v, rows) for v in (self.y, self.w, self.groups)
        )
        return type(self)(self.X.take(rows), y, w, self.first_row, self.n_dropped, None, groups)

    def select(self, columns: Indices) -> Self:
        return self._replace(X=self.X.select(columns))

    def residuals(self, coefficients: Array) -> Array:
        """y - X b for each row b of `coefficients`."""
        # Negating the small operand lets the large one be updated in place.
        residuals = self.X.predict(-coefficients)
        residuals += self.y
        return residuals

    def weights(self) -> Array:
        return namespace(self.y).ones_like(self.y) if self.w is None else self.w

    def weigh(self, values: Array) -> Array:
        return values if self.w is None else values * self.w

    def total(self, values: Array) -> Array:
        """Weighted sums along the rows."""
        return row_sums(values) if self.w is None else product(values, self.w)


def join_blocks(blocks: Sequence[Block]) -> Block:
    """X, y and w of blocks on the host, as one."""
    if len(blocks) == 1:
        return blocks[0]
    runs: Any = zip(*(block.X.forms for block in blocks), strict=True)
    y = np.concatenate([block.y for block in blocks])
    w = None if blocks[0].w is None else np.concatenate([block.weights() for block in blocks])
    forms = tuple(first.join(others) for first, *others in runs)
    return Block(Matrix(forms, len(y), blocks[0].X.intercept), y, w)
