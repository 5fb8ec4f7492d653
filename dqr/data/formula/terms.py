"""The parts of a design that a formula's expressions compute."""

from collections.abc import Iterator
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from formulaic.transforms import encode_contrasts

from dqr.blocks.checks import check_values
from dqr.blocks.forms import Dense, Form, Sparse
from dqr.data.findings import Findings
from dqr.data.formula.evaluation import Labels, evaluate
from dqr.data.formula.expressions import Expression, State
from dqr.data.formula.formulaic_internals import contrast_names, named_columns, unwrapped
from dqr.data.levels import codes_of
from dqr.data.partitions import column_values
from dqr.typing import Floats


class Response(NamedTuple):
    expression: Expression
    state: State
    columns: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.expression.code

    def encode(self, X: pd.DataFrame, findings: Findings) -> Any:
        if self.expression.is_column:
            return X[self.name]
        values = evaluate(self.expression, X, self.state, findings)
        return values.values if isinstance(values, Labels) else unwrapped(values)


class Product(NamedTuple):
    """Columns that multiply one column of each factor, in every combination."""

    scale: float
    has_baseline: dict[str, bool]  # by the factor's code: whether one of its columns is left out


class Interaction(NamedTuple):
    """A term of the formula, of one factor or more."""

    expressions: tuple[Expression, ...]
    products: tuple[Product, ...]
    names: tuple[str, ...]


class Built(NamedTuple):
    """Terms whose columns are written out. Those with levels in them are mostly zeros."""

    terms: tuple[Interaction, ...]
    state: State
    columns: tuple[str, ...]
    levels: dict[Expression, pd.Index]
    text_columns: tuple[str, ...]  # which a file without types must supply as text again

    @property
    def names(self) -> list[str]:
        return [name for term in self.terms for name in term.names]

    @property
    def widths(self) -> list[int]:
        return [len(term.names) for term in self.terms]

    @np.errstate(all="ignore")
    def encode(self, X: pd.DataFrame, findings: Findings) -> Form:
        expressions = {each for term in self.terms for each in term.expressions} if len(X) else ()
        factors = {each.code: self._factor(each, X, findings) for each in sorted(expressions)}
        if findings.leaves_no_rows:
            empty = scipy.sparse.csr_matrix((len(X), len(self.names)))
            return Sparse(empty) if self.levels else Dense(empty.toarray())
        pieces = []
        for scale, has_baseline in (each for term in self.terms for each in term.products):
            columns = [factors[code](baseline) for code, baseline in has_baseline.items()]
            piece = reduce(_sparse_product if self.levels else _dense_product, columns)
            pieces.append(piece if scale == 1 else scale * piece)
        if self.levels:
            return Sparse(scipy.sparse.hstack(pieces, format="csr"))
        return Dense(np.hstack(pieces) if len(pieces) > 1 else pieces[0])

    def _factor(self, expression: Expression, X: pd.DataFrame, findings: Findings) -> Any:
        """A function that gives the factor's columns, with or without a baseline."""
        values, name = evaluate(expression, X, self.state, findings), f"Column {expression.code!r}"
        if expression in self.levels:
            labels = values if isinstance(values, Labels) else Labels(values)
            codes = codes_of(labels.values, self.levels[expression], expression.code, findings)
            return lambda baseline: _coding(labels, self.levels[expression], baseline)[codes]

        values = values.values if isinstance(values, Labels) else values
        numbers = _numbers(named_columns(expression.code, values), name)
        findings.note_range(numbers[:, 0], name)
        if not np.isfinite(numbers.sum()):  # which a product with a level's zeros would hide
            check_values(numbers, name, allow_missing=True)
            findings.missing(name, np.isnan(numbers.sum(axis=1)))
        stored = scipy.sparse.csr_matrix if self.levels else np.asarray
        return lambda baseline: stored(numbers[:, baseline:])


def column_names(code: str, values: Any, levels: pd.Index | None, has_baseline: bool) -> list[str]:
    """The names of one factor's columns, given its evaluated `values`."""
    if levels is None:
        return list(named_columns(code, values))[has_baseline:]
    return contrast_names(code, _contrasts(values, levels, has_baseline))


def product_names(names: list[list[str]]) -> Iterator[str]:
    """In the order of a product's columns, in which the first factor changes fastest."""
    return (":".join(reversed(parts)) for parts in product(*reversed(names)))


def _numbers(columns: dict[str, Any], name: str) -> Floats:
    numbers = [
        each
        if type(each) is np.ndarray and each.dtype == float
        else column_values(pd.Series(each), name)
        for each in columns.values()
    ]
    return np.array(numbers, dtype=float).T


def _contrasts(labels: Labels, levels: pd.Index, has_baseline: bool) -> Any:
    coded = levels if labels.n_buckets is None else range(labels.n_buckets)
    return encode_contrasts(
        pd.Series(levels, dtype=object),
        contrasts=labels.contrasts,
        levels=list(coded if labels.levels is None else labels.levels),
        reduced_rank=has_baseline,
        output="sparse",
    )


def _coding(labels: Labels, levels: pd.Index, has_baseline: bool) -> Any:
    """A row for each level, with the values that the factor's columns take at it."""
    if labels.contrasts is None and labels.levels is None and labels.n_buckets is None:
        return scipy.sparse.eye(
            len(levels), len(levels) - has_baseline, -has_baseline, format="csr"
        )
    return scipy.sparse.csr_matrix(unwrapped(_contrasts(labels, levels, has_baseline)), dtype=float)


def _dense_product(fast: Floats, slow: Floats) -> Floats:
    return (slow.T[:, None, :] * fast.T[None, :, :]).reshape(-1, len(fast)).T


def _sparse_product(fast: Any, slow: Any) -> Any:
    """The Kronecker product of each row of `slow` with the same row of `fast`."""
    n_rows, width = fast.shape
    # Repeat a row of `fast` for each entry of `slow` in that row, scale it, and move it sideways.
    copies = fast[np.repeat(np.arange(n_rows), np.diff(slow.indptr))]
    lengths = np.diff(copies.indptr)
    data = copies.data * np.repeat(slow.data, lengths)
    indices = copies.indices + width * np.repeat(slow.indices.astype(np.int64), lengths)
    shape = (n_rows, width * slow.shape[1])
    return scipy.sparse.csr_matrix((data, indices, copies.indptr[slow.indptr]), shape)
