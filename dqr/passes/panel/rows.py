"""A panel's rows on the host, and their normal equations with the levels' effects eliminated.

With a dummy for each level, the block of X'QX for those dummies is diagonal. Eliminating it leaves
the Gram matrix of the other columns, less their Q-weighted mean in each level.
"""

from typing import NamedTuple, Self

import numpy as np

from dqr.arrays import download, namespace, where_true
from dqr.blocks.block import Block
from dqr.blocks.matrix import Matrix
from dqr.compiling import bare, compiled, in_order, unsigned
from dqr.typing import Array, Floats

# In place of a key, for rows whose level has a column. Hashes of labels are even.
UNPROFILED = 3


class Runs(NamedTuple):
    """The levels of some rows, each a run of neighbours."""

    edges: Array  # where each begins, and the last ends
    is_profiled: Array

    @classmethod
    def of(cls, keys: Array) -> Self:
        xp, n = namespace(keys), keys.shape[0]
        is_edge = xp.ones(n + 1, dtype=bool)
        is_edge[1:n] = keys[1:] != keys[:-1]
        edges = where_true(is_edge)
        return cls(edges, keys[edges[:-1]] != UNPROFILED)

    @property
    def sizes(self) -> Array:
        return self.edges[1:] - self.edges[:-1]

    def of_rows(self, rows: Array) -> Array:
        """The run that each of these rows is in."""
        return namespace(rows).searchsorted(self.edges, rows, side="right") - 1

    def spread(self, by_run: Array) -> Array:
        """Each run's value, for each of its rows."""
        if (xp := namespace(by_run)) is np:
            return np.repeat(by_run, self.sizes)
        return by_run[self.of_rows(xp.arange(int(self.edges[-1])))]

    def sums(self, values: Floats) -> Floats:
        """On the host."""
        return _sums(values, self.edges)


class PanelRows(NamedTuple):
    """Coefficients are those of the dense columns, and then of the coded ones."""

    dense: Floats  # transposed, as in the interior point
    codes: Array  # (factors, rows): the coded column that is 1, or `n_coded` for none
    n_coded: int
    runs: Runs

    @classmethod
    def of(cls, block: Block, n_slopes: int) -> Self:
        """From a block on any device."""
        slopes, codes = split_columns(block.X, n_slopes, block.y)
        runs = Runs.of(download(block.vectors["level"]))
        return cls(download(slopes).T, download(codes), block.X.n_columns - n_slopes, runs)

    def matvec(self, x: Floats) -> Floats:
        values = x[: len(self.dense)] @ self.dense
        for codes in self.codes:
            values += np.append(x[len(self.dense) :], 0.0).take(codes)
        return values

    def rmatvec(self, values: Floats) -> Floats:
        totals = np.zeros(self.n_coded + 1)
        for codes in self.codes:
            totals += np.bincount(codes, values, len(totals))
        return np.append(self.dense @ values, totals[:-1])

    def demeaned(self, weights: Floats) -> Floats:
        """The dense columns, less their weighted mean in each profiled level."""
        return _demeaned(self.dense, weights, *self.runs)

    def gram(self, weights: Floats) -> Floats:
        """The lower triangle of X'QX, with the levels' effects eliminated."""
        p, size = len(self.dense), len(self.dense) + self.n_coded
        dense, gram = self.demeaned(weights), np.zeros((size + 1, size + 1))
        if self.n_coded:
            _add_coded(gram, dense, self.codes, weights, *self.runs)
        dense *= np.sqrt(weights)
        gram[:p, :p] = np.dot(dense, dense.T)
        return gram[:size, :size]


def split_columns(X: Matrix, n_slopes: int, like: Array) -> tuple[Array, Array]:
    """The slopes' columns written out, and the codes of `PanelRows`, on the device of `like`."""
    xp, n_coded = namespace(like), X.n_columns - n_slopes
    factors: list = [
        (form, run.start - n_slopes) for form, run in X.runs() if run.start >= n_slopes
    ]
    codes = xp.empty((len(factors), X.n_rows), dtype=xp.int32)
    for k, (form, first) in enumerate(factors):
        codes[k] = form.values
        codes[k] += first - form.has_baseline
        if form.has_baseline:
            codes[k] = xp.where(form.values == 0, n_coded, codes[k])
    slopes = X._replace(forms=X.forms[: len(X.forms) - len(factors)])
    return slopes.dense(like) if n_slopes else xp.empty((X.n_rows, 0)), codes


def symmetric(lower: Floats) -> Floats:
    return np.tril(lower) + np.tril(lower, -1).T


@compiled
def _sums(values: Floats, edges: Array) -> Floats:
    sums = np.zeros(len(edges) - 1)
    for g in range(len(sums)):
        for i in range(unsigned(edges[g]), unsigned(edges[g + 1])):
            sums[g] += values[i]
    return sums


@bare
def _heaviest(weights: Floats, start: int, stop: int) -> tuple[int, float]:
    """A level's heaviest row, and one over its total weight.

    The interior point's weights span twenty decades. Differences from the heaviest row lose no
    digits to that, as differences from the mean would.
    """
    row, most, total = start, 0.0, 0.0
    for i in range(start, stop):
        total += weights[i]
        row, most = i if weights[i] > most else row, max(most, weights[i])
    return row, 1.0 / total if total > 0 else 0.0


@compiled
def _demeaned(dense: Floats, weights: Floats, edges: Array, is_profiled: Array) -> Floats:
    p = len(dense)
    out, origin, offset = np.empty(dense.shape), np.zeros(p), np.zeros(p)
    for g in range(len(is_profiled)):
        start, stop = unsigned(edges[g]), unsigned(edges[g + 1])
        row, inverse = _heaviest(weights, start, stop)
        for j in range(p):
            origin[j], offset[j] = dense[j, row] * is_profiled[g], 0.0
        for i in range(start, stop):
            share = weights[i] * inverse * is_profiled[g]
            for j in range(p):
                offset[j] += share * (dense[j, i] - origin[j])
        for i in range(start, stop):
            for j in range(p):
                out[j, i] = _difference(dense[j, i], origin[j], offset[j])
    return out


@in_order
def _difference(value: float, origin: float, offset: float) -> float:
    return (value - origin) - offset


@compiled
def _add_coded(
    gram: Floats, demeaned: Floats, codes: Array, weights: Floats, edges: Array, is_profiled: Array
) -> None:
    """The coded columns' rows of the Gram matrix. Its last row takes what has no column."""
    p, n_factors, none = len(demeaned), len(codes), len(gram) - 1
    columns, signs = np.empty(2 * n_factors, np.intp), np.empty(2 * n_factors)
    sums, used, last_seen = (
        np.zeros(len(gram)),
        np.empty(len(gram), np.intp),
        np.full(len(gram), -1),
    )
    for g in range(len(is_profiled)):
        row, inverse = _heaviest(weights, edges[g], edges[g + 1])
        n_used = 0
        for i in range(edges[g], edges[g + 1]):
            n = 0  # the entries of this row less the heaviest
            for f in range(n_factors):
                own, other = p + codes[f, i], p + codes[f, row] if is_profiled[g] else none
                for j in range(p):
                    gram[own, j] += weights[i] * demeaned[j, i]
                if own != other:
                    columns[n], signs[n], columns[n + 1], signs[n + 1] = own, 1.0, other, -1.0
                    n += 2
            for a in range(n):
                if last_seen[columns[a]] != g:
                    last_seen[columns[a]], sums[columns[a]], used[n_used] = g, 0.0, columns[a]
                    n_used += 1
                sums[columns[a]] += signs[a] * weights[i]
                for b in range(n):
                    if columns[b] <= columns[a]:
                        gram[columns[a], columns[b]] += signs[a] * signs[b] * weights[i]
        for a in range(n_used * is_profiled[g]):
            for b in range(a + 1):
                first, second = max(used[a], used[b]), min(used[a], used[b])
                gram[first, second] -= sums[first] * sums[second] * inverse
