"""A design matrix: runs of columns in different forms, after an intercept that is not stored."""

from collections.abc import Iterator
from typing import NamedTuple, Self

from dqr.arrays import namespace
from dqr.blocks.forms import Form
from dqr.typing import Array

# Entries per tile. On a CPU a tile should stay in cache; on a GPU it should fill the card.
HOST_TILE = 2**18
DEVICE_TILE = 2**26


class Matrix(NamedTuple):
    forms: tuple[Form, ...]
    n_rows: int
    intercept: bool

    @property
    def n_columns(self) -> int:
        return self.intercept + sum(form.width for form in self.forms)

    def runs(self) -> Iterator[tuple[Form, slice]]:
        """Each form with the columns that it covers."""
        start = int(self.intercept)
        for form in self.forms:
            yield form, slice(start, start + form.width)
            start += form.width

    def tiles(self, on_host: bool, work: int = 1) -> Iterator[tuple[slice, Self]]:
        """Walk the rows in float64 tiles, for a caller that makes `work` entries per row."""
        cost = max(sum(form.cost for form in self.forms), 3 * work, 8)
        step = max((HOST_TILE if on_host else DEVICE_TILE) // cost, 256)
        for start in range(0, self.n_rows, step):
            rows = slice(start, min(start + step, self.n_rows))
            forms = tuple(form.tile(rows) for form in self.forms)
            yield rows, self._replace(forms=forms, n_rows=rows.stop - start)

    def take(self, rows: Array) -> Self:
        forms = tuple(form.take(rows) for form in self.forms)
        return self._replace(forms=forms, n_rows=rows.shape[0])

    def squared(self) -> Self:
        return self._replace(forms=tuple(form.squared() for form in self.forms))

    def dense(self, like: Array) -> Array:
        """All columns written out, on the device of `like`. For tiles and chosen rows only."""
        xp = namespace(like)
        columns = [form.dense() for form in self.forms]
        if self.intercept:
            columns.insert(0, xp.ones((self.n_rows, 1), dtype=xp.float64, device=like.device))
        return xp.concat(columns, axis=1) if len(columns) > 1 else columns[0]

    def predict(self, coefficients: Array) -> Array:
        """X b for each row b of `coefficients`, as a new array."""
        terms = (form.predict(coefficients[:, columns]) for form, columns in self.runs())
        total = next(terms, None)
        if total is None:
            xp, shape = namespace(coefficients), (coefficients.shape[0], self.n_rows)
            total = xp.zeros(shape, dtype=xp.float64, device=coefficients.device)
        for term in terms:
            total += term
        if self.intercept:
            total += coefficients[:, :1]
        return total

    def project(self, values: Array) -> Array:
        """X'v for each row v of `values`."""
        xp = namespace(values)
        sums = [form.project(values) for form in self.forms]
        if self.intercept:
            sums.insert(0, xp.sum(values, axis=1, keepdims=True))
        return xp.concat(sums, axis=1)
