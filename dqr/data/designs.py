"""A design turns the user's X into the model's columns, the same way in every partition."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from dqr.blocks.forms import Codes, Dense, Form, Sparse
from dqr.blocks.matrix import Matrix
from dqr.data.findings import Findings
from dqr.data.levels import Levels, check_levels, codes_of, is_categorical
from dqr.data.partitions import Partition, column_values, columns_of, is_sparse
from dqr.engine.dataset import Dataset

INTERCEPT = "Intercept"
_FEW_ENTRIES = 50_000  # are copied sooner than pandas makes a view of their columns


class Term(Protocol):
    """A run of the model's columns."""

    @property
    def names(self) -> Sequence[str]: ...

    @property
    def widths(self) -> Sequence[int]:
        """How its columns divide into the terms of a formula."""

    def encode(self, X: Any, findings: Findings) -> Form: ...


class Response(Protocol):
    """The left-hand side of a formula."""

    @property
    def name(self) -> str: ...

    @property
    def columns(self) -> tuple[str, ...]: ...

    def encode(self, X: pd.DataFrame, findings: Findings) -> Any: ...


class Responses(NamedTuple):
    """A left-hand side such as `y1 + y2`."""

    each: tuple[Response, ...]

    @property
    def name(self) -> str:
        return " + ".join(response.name for response in self.each)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple({name: 0 for response in self.each for name in response.columns})


@dataclass(frozen=True)
class Design:
    terms: tuple[Term, ...]
    intercept: bool
    columns: tuple[Hashable, ...] | None  # those of a frame that the terms read
    response: Response | Responses | None = None
    absorbed: tuple[Any, ...] = ()  # `Absorbed` factors, whose columns follow the named ones

    @property
    def names(self) -> list[str]:
        return [INTERCEPT] * self.intercept + [name for term in self.terms for name in term.names]

    @property
    def runs(self) -> list[int]:
        """How many columns each term has: one for a number, more for a factor or a spline."""
        return [width for term in self.terms for width in term.widths if width]

    @property
    def is_numeric(self) -> bool:
        """Whether its columns are the user's own, so that an array can stand in for a frame."""
        plain = all(isinstance(term, Numbers | WholeArray) for term in self.terms)
        return plain and self.response is None and not self.absorbed

    def encode(self, X: Any, findings: Findings) -> Matrix:
        terms = self.terms if isinstance(X, pd.DataFrame) else (WholeArray(X.shape[1]),)
        forms = tuple(term.encode(X, findings) for term in terms if term.names)
        forms += tuple(factor.encode(X, findings) for factor in self.absorbed)
        return Matrix(forms, X.shape[0], self.intercept)


def spellings_of_term(column: str) -> list[str]:
    """The term that a column belongs to: "C(a):b" for "C(a)[T.1]:b", and also plain "a:b"."""
    term = re.sub(r"\[.*?\](?=:|$)", "", column)
    return list(dict.fromkeys([term, re.sub(r"\bC\((\w+)(,[^:]*)?\)(?=:|$)", r"\1", term)]))


def is_named(column: str, name: str) -> bool:
    """Whether `name` is that of the column or of its term, whatever the spaces."""
    return "".join(name.split()) in {
        "".join(each.split()) for each in (column, *spellings_of_term(column))
    }


class WholeArray(NamedTuple):
    width: int

    @property
    def names(self) -> list[str]:
        return [f"x{j}" for j in range(self.width)]

    @property
    def widths(self) -> list[int]:
        return [1] * self.width

    def encode(self, X: Any, findings: Findings) -> Form:
        if isinstance(X, pd.DataFrame):
            return Dense(numbers_of(X))
        return Sparse(X) if is_sparse(X) else Dense(X)


class Numbers(NamedTuple):
    columns: tuple[Hashable, ...]

    @property
    def names(self) -> list[str]:
        return [str(column) for column in self.columns]

    @property
    def widths(self) -> list[int]:
        return [1] * len(self.columns)

    def encode(self, X: pd.DataFrame, findings: Findings) -> Form:
        if len(X) * len(self.columns) < _FEW_ENTRIES and len(self.columns) < 8:
            return Dense(_stacked([X[name] for name in self.columns], len(X)))
        return Dense(numbers_of(columns_of(X, self.columns)))


class Factor(NamedTuple):
    column: Hashable
    levels: pd.Index
    has_baseline: bool
    names: tuple[str, ...]

    @property
    def widths(self) -> list[int]:
        return [len(self.names)]

    def encode(self, X: pd.DataFrame, findings: Findings) -> Form:
        codes = codes_of(X[self.column], self.levels, str(self.column), findings)
        return Codes(codes, len(self.levels), self.has_baseline)


def numbers_of(frame: pd.DataFrame) -> Any:
    dtypes = set(frame.dtypes)
    if dtypes in ({np.dtype(np.float64)}, {np.dtype(np.float32)}):
        return frame.to_numpy()  # often a view
    return _stacked([column for _, column in frame.items()], len(frame))


def _stacked(columns: list[pd.Series], n_rows: int) -> Any:
    values = np.empty((n_rows, len(columns)), order="F")
    for j, column in enumerate(columns):
        values[:, j] = column_values(column, f"Column {column.name!r}")
    return values


def table_design(data: Dataset, example: pd.DataFrame, intercept: bool, max_levels: int) -> Design:
    """Numeric columns as they are, and dummies for the others. Finding levels takes a pass."""
    factors = [name for name, column in example.items() if is_categorical(column)]
    found = data.reduce(partial(_find_levels, columns=factors, limit=max_levels)) if factors else {}
    check_levels({name: len(levels.seen) for name, levels in found.items()}, max_levels)
    terms: list[Term] = []
    spans_intercept = intercept
    for categorical, run in groupby(example.columns, found.__contains__):
        if not categorical:
            terms.append(Numbers(tuple(run)))
            continue
        for column in run:
            levels = found[column].in_order()
            label = "{}[T.{}]" if spans_intercept else "{}[{}]"
            names = tuple(label.format(column, level) for level in levels[spans_intercept:])
            terms.append(Factor(column, pd.Index(levels, dtype=object), spans_intercept, names))
            spans_intercept = True
    return Design(tuple(terms), intercept, tuple(example.columns))


def _find_levels(
    partition: Partition, columns: list[Hashable], limit: int
) -> dict[Hashable, Levels]:
    return {name: Levels.of(partition.X[name], str(name), limit) for name in columns}
