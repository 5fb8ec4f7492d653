"""The forms that a run of design columns can take.

Batches come first in every shape: coefficients are (problems, columns), and values per row
are (problems, rows). Only forms on the host are ever joined or made sparse.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse

from dqr.arrays import as_float, asarray_like, namespace, product, take_rows
from dqr.typing import Array, Indices


class Dense(NamedTuple):
    """Numbers, in whatever real dtype and memory order they came."""

    values: Array

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    @property
    def cost(self) -> int:
        """Stored entries per row."""
        return self.width

    def tile(self, rows: slice) -> Dense:
        return Dense(as_float(self.values[rows, :]))

    def take(self, rows: Array) -> Dense:
        return Dense(take_rows(self.values, rows))

    def select(self, columns: Indices) -> Dense:
        return Dense(take_rows(self.values.T, asarray_like(columns, self.values)).T)

    def join(self, others: Sequence[Dense]) -> Dense:
        return Dense(np.concatenate([self.values, *(form.values for form in others)]))

    def dense(self) -> Array:
        return as_float(self.values)

    def sparse(self) -> Any:
        return scipy.sparse.csr_array(self.dense())

    def squared(self) -> Dense:
        return Dense(self.values * self.values)

    def matvec(self, coefficients: Array) -> Array:
        return product(coefficients, self.values.T)

    def rmatvec(self, values: Array) -> Array:
        return product(values, self.values)


class Sparse(NamedTuple):
    """A float64 CSR matrix, from SciPy or CuPy."""

    values: Any

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    @property
    def cost(self) -> int:
        return int(1 + self.values.nnz // max(self.values.shape[0], 1))

    def tile(self, rows: slice) -> Sparse:
        return self.take(rows)

    def take(self, rows: Array) -> Sparse:
        return Sparse(self.values[rows])

    def select(self, columns: Indices) -> Sparse:
        return Sparse(self.values[:, asarray_like(columns, self.values.data)])

    def join(self, others: Sequence[Sparse]) -> Sparse:
        return Sparse(scipy.sparse.vstack([self.values, *(f.values for f in others)], format="csr"))

    def dense(self) -> Array:
        return self.values.toarray()

    def sparse(self) -> Any:
        return self.values

    def squared(self) -> Sparse:
        return Sparse(self.values.power(2))

    def matvec(self, coefficients: Array) -> Array:
        return (self.values @ coefficients.T).T

    def rmatvec(self, values: Array) -> Array:
        return (self.values.T @ values.T).T


class Codes(NamedTuple):
    """A factor's dummy columns, held as one small integer per row."""

    values: Array
    n_levels: int
    has_baseline: bool  # level 0 then has no column

    @property
    def width(self) -> int:
        return self.n_levels - self.has_baseline

    @property
    def cost(self) -> int:
        return 1

    def tile(self, rows: slice) -> Self:
        xp = namespace(self.values)
        return self._replace(values=xp.astype(self.values[rows], xp.int64))

    def take(self, rows: Array) -> Self:
        return self._replace(values=take_rows(self.values, rows))

    def select(self, columns: Indices) -> Self:
        """All other levels become the baseline."""
        recoded = np.zeros(self.n_levels, dtype=np.int32)
        recoded[columns + self.has_baseline] = np.arange(1, len(columns) + 1)
        xp = namespace(self.values)
        values = xp.take(asarray_like(recoded, self.values), xp.astype(self.values, xp.int64))
        return type(self)(values, len(columns) + 1, True)

    def join(self, others: Sequence[Self]) -> Self:
        return self._replace(values=np.concatenate([self.values, *(f.values for f in others)]))

    def dense(self) -> Array:
        levels = asarray_like(np.arange(self.has_baseline, self.n_levels), self.values)
        return as_float(levels[:, None] == self.values).T  # by column, so that joining is quick

    def sparse(self) -> Any:
        n = len(self.values)
        parts = np.ones(n), self.values, np.arange(n + 1)
        return scipy.sparse.csr_array(parts, (n, self.n_levels))[:, int(self.has_baseline) :]

    def squared(self) -> Self:
        return self

    def matvec(self, coefficients: Array) -> Array:
        xp = namespace(coefficients)
        if self.has_baseline:
            coefficients = xp.concat([xp.zeros_like(coefficients[:, :1]), coefficients], axis=1)
        return xp.take(coefficients, self.values, axis=1)

    def rmatvec(self, values: Array) -> Array:
        xp = namespace(values)
        # Counting costs one sweep per problem; building the dummies, about one per level.
        if self.width < 2 * values.shape[0] or not hasattr(xp, "bincount"):
            return product(values, self.dense())
        totals = [xp.bincount(self.values, row, minlength=self.n_levels) for row in values]
        return xp.stack(totals)[:, self.has_baseline :]


type Form = Dense | Sparse | Codes
