"""A design matrix: runs of columns in different forms, after an intercept that is not stored."""

from collections.abc import Iterator
from operator import iadd
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse
from array_api_compat import is_cupy_array

from dqr.arrays import namespace, row_sums, weighted_gram
from dqr.blocks.forms import Dense, Form
from dqr.typing import Array, Indices

# Entries per tile. On a CPU a tile should stay in cache; on a GPU it should keep the card busy.
HOST_TILE = 2**19
DEVICE_TILE = 2**26
_TILES_PER_CARD = 128  # a pass makes up to about eight arrays of a tile's size


def tile_entries(like: Array) -> int:
    if is_cupy_array(like):
        return min(DEVICE_TILE, int(like.device.mem_info[1]) // (8 * _TILES_PER_CARD))
    return HOST_TILE if isinstance(like, np.ndarray) else DEVICE_TILE


class Matrix(NamedTuple):
    forms: tuple[Form, ...]
    n_rows: int
    intercept: bool

    @classmethod
    def of(cls, values: Array, intercept: bool) -> Self:
        """From dense columns, without the intercept's."""
        return cls((Dense(values),), values.shape[0], intercept)

    @property
    def n_columns(self) -> int:
        return self.intercept + sum(form.width for form in self.forms)

    @property
    def cost(self) -> int:
        """Stored entries per row."""
        return sum(form.cost for form in self.forms)

    def runs(self) -> Iterator[tuple[Form, slice]]:
        """Each form with the columns that it covers."""
        start = int(self.intercept)
        for form in self.forms:
            yield form, slice(start, start + form.width)
            start += form.width

    def tiles(self, like: Array, work: int = 1, copies: int = 1) -> Iterator[tuple[slice, Self]]:
        """Walk the rows in float64 tiles, sized for the device of `like`.

        The caller makes `work` values for each row, and wants room for `copies` of the tile.
        """
        cost = max(copies * self.cost, 4 * work, 10)
        # Short tiles are slow, so costly rows may take several times the usual entries.
        step = max(size := tile_entries(like) // cost, min(8 * size, 256), 16)
        for start in range(0, self.n_rows, step):
            rows = slice(start, min(start + step, self.n_rows))
            yield rows, self.tile(rows)

    def tile(self, rows: slice) -> Self:
        return self._with([form.tile(rows) for form in self.forms], rows.stop - rows.start)

    def take(self, rows: Array | slice) -> Self:
        n_rows = rows.stop - rows.start if isinstance(rows, slice) else rows.shape[0]
        return self._with([form.take(rows) for form in self.forms], n_rows)

    def select(self, columns: Indices) -> Self:
        """The columns at these sorted places."""
        forms = []
        for form, run in self.runs():
            chosen = columns[slice(*np.searchsorted(columns, [run.start, run.stop]))] - run.start
            if len(chosen):
                forms.append(form if len(chosen) == form.width else form.select(chosen))
        return type(self)(tuple(forms), self.n_rows, self.intercept and 0 in columns[:1])

    def squared(self) -> Self:
        return self._with([form.squared() for form in self.forms], self.n_rows)

    def without_intercept(self) -> Self:
        return self._replace(intercept=False)

    def _with(self, forms: list[Form], n_rows: int) -> Self:
        return type(self)(tuple(forms), n_rows, self.intercept)

    def dense(self, like: Array) -> Array:
        """All columns written out, on the device of `like`. For tiles and chosen rows only."""
        xp = namespace(like)
        columns = [form.dense() for form in self.forms]
        if self.intercept:
            columns.insert(0, xp.ones((self.n_rows, 1), dtype=xp.float64, device=like.device))
        return xp.concat(columns, axis=1) if len(columns) > 1 else columns[0]

    def sparse(self) -> scipy.sparse.csr_array:
        """All columns as one SciPy array. For a matrix on the host."""
        ones = [scipy.sparse.csr_array(np.ones((self.n_rows, 1)))] * self.intercept
        parts = ones + [form.sparse() for form in self.forms]
        return scipy.sparse.csr_array(scipy.sparse.hstack(parts, format="csr"))

    def n_stored(self) -> int:
        """About how many entries are not zero. For a matrix on the host."""
        some = self.take(np.arange(0, self.n_rows, 1 + 2 * (self.n_rows // 400)))
        return int(some.sparse().nnz * self.n_rows / some.n_rows)

    def gram(self, weights: Array, basis: Array, signed: bool = False) -> Array:
        """Z' diag(weights) Z for Z = X basis. For tiles and chosen rows only."""
        Z = self.tile(slice(0, self.n_rows)).matvec(basis.T).T
        return weighted_gram(Z, weights, signed)

    def matvec(self, coefficients: Array) -> Array:
        """X b for each row b of `coefficients`, as a new array."""
        total, start = None, int(self.intercept)
        for form in self.forms:
            term = form.matvec(coefficients[:, start : (start := start + form.width)])
            total = term if total is None else iadd(total, term)
        if total is None:
            xp, shape = namespace(coefficients), (coefficients.shape[0], self.n_rows)
            total = xp.zeros(shape, dtype=xp.float64, device=coefficients.device)
        if self.intercept:
            total += coefficients[:, :1]
        return total

    def rmatvec(self, values: Array) -> Array:
        """X'v for each row v of `values`."""
        xp = namespace(values)
        sums = [form.rmatvec(values) for form in self.forms]
        if self.intercept:
            sums.insert(0, row_sums(values)[:, None])
        return xp.concat(sums, axis=1) if len(sums) > 1 else sums[0]
