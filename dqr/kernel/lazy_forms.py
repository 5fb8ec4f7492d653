"""Forms for columns that are made on demand; see `dqr.blocks.forms`.

They serve passes only: no solver selects their columns, joins them or moves them.
"""

from typing import Any, NamedTuple, Self

from dqr.arrays import product, take_rows
from dqr.blocks.forms import Dense
from dqr.blocks.matrix import Matrix
from dqr.typing import Array


class Factored(NamedTuple):
    """A tile that is `values @ factor`. Xb and X'v never need that product."""

    values: Array
    factor: Array

    @property
    def width(self) -> int:
        return int(self.factor.shape[1])

    @property
    def cost(self) -> int:
        return int(self.values.shape[1])

    def take(self, rows: Array) -> Self:
        return self._replace(values=take_rows(self.values, rows))

    def dense(self) -> Array:
        return product(self.values, self.factor)

    def squared(self) -> Dense:
        values = self.dense()
        values *= values
        return Dense(values)

    def matvec(self, coefficients: Array) -> Array:
        return product(product(coefficients, self.factor.T), self.values.T)

    def rmatvec(self, values: Array) -> Array:
        return product(product(values, self.values), self.factor)


class Mapped(NamedTuple):
    """Columns that are a function of a matrix's rows, and exist for one tile at a time."""

    inputs: Matrix
    mapping: Any  # has a `width`, and `tile(inputs, like)` gives a form
    like: Array  # shows the device

    @property
    def width(self) -> int:
        return int(self.mapping.width)

    @property
    def cost(self) -> int:
        return self.width + self.inputs.n_columns

    def tile(self, rows: slice) -> Any:
        return self.mapping.tile(self.inputs.tile(rows), self.like)

    def take(self, rows: Array) -> Self:
        return self._replace(inputs=self.inputs.take(rows))

    def dense(self) -> Array:
        return self.mapping.tile(self.inputs, self.like).dense()
