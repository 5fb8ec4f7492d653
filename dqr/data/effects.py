"""How the mean row of the design moves with each input column.

A linear model's average marginal effect is that move times its coefficients. For a number it is a
derivative. For a label it is the difference from the first level, with all rows set to each.
"""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dqr.blocks.matrix import Matrix
from dqr.data.designs import Design, Factor, Numbers, Term
from dqr.data.encoding import Encoder
from dqr.data.findings import Findings
from dqr.data.levels import Levels, is_categorical
from dqr.data.source import Inputs, new_partitions
from dqr.typing import Floats

_STEP = 1e-5  # of a difference quotient, near the cube root of float64's precision
_MOST_LEVELS = 2000


def mean_moves(inputs: Inputs, encoder: Encoder, estimator: str) -> dict[str, Floats]:
    """By the label of each effect, a value for each of the design's columns."""
    design = encoder.design
    with new_partitions(inputs, encoder, estimator) as data:
        if design.is_numeric:
            moves = np.eye(len(design.names))
            return dict(list(zip(design.names, moves, strict=True))[design.intercept :])
        data.amend(encoder.complete_rows)
        levels = _fitted_levels(design)
        # Labels that the formula only compares or maps have no levels in the design.
        example = inputs.example
        others = [c for c in _read(design) if c not in levels and _is_label(example[c])]
        if others:
            found = data.reduce(partial(_find_levels, columns=others))
            levels |= {column: each.in_order() for column, each in found.items()}
        n_rows, sums = data.reduce(partial(_summed_moves, design=design, levels=levels))
    if not n_rows:
        raise ValueError("There are no rows to average over.")
    return {label: total / n_rows for label, total in sums.items()}


def _columns(term: Term) -> Sequence[Hashable]:
    return [term.column] if isinstance(term, Factor) else getattr(term, "columns", ())


def _read(design: Design) -> list[Hashable]:
    """The input columns, less those that only absorbed factors read."""
    used = {column for term in design.terms for column in _columns(term)}
    return [column for column in design.columns or () if column in used]


def _is_label(column: pd.Series) -> bool:
    return is_categorical(column) or column.dtype.kind == "b"


def _find_levels(X: pd.DataFrame, columns: list[Hashable]) -> dict[Hashable, Levels]:
    return {name: Levels.of(X[name], str(name), _MOST_LEVELS, True) for name in columns}


def _fitted_levels(design: Design) -> dict[Hashable, list[Any]]:
    levels: dict[Hashable, list[Any]] = {}
    for term in design.terms:
        if isinstance(term, Factor):
            levels[term.column] = list(term.levels)
        for expression, own in getattr(term, "levels", {}).items() if _is_built(term) else ():
            if (column := expression.factor_column) is not None:
                levels[column] = list(own)
    return levels


def _is_built(term: Term) -> bool:
    return not isinstance(term, Numbers | Factor)


def _summed_moves(
    X: pd.DataFrame, design: Design, levels: dict[Hashable, list[Any]]
) -> tuple[int, dict[str, Floats]]:
    sums: dict[str, Floats] = {}
    for column in _read(design) if len(X) else ():
        total = partial(_weighted_sum, X, design, column)
        if column in levels:
            first, *others = (total(level, np.ones(len(X))) for level in levels[column])
            labels = (f"{column}[T.{level}]" for level in levels[column][1:])
            sums |= {label: each - first for label, each in zip(labels, others, strict=True)}
        elif X[column].dtype.kind in "iuf":
            x = X[column].to_numpy(dtype=float)
            spread = x.std() or np.abs(x).max() or 1.0
            # No step crosses zero, where a logarithm ends, or falls below the rounding of x.
            h = _STEP * np.where(x == 0, spread, np.minimum(np.abs(x), spread))
            h = (np.abs(x) + np.maximum(h, 1e3 * np.spacing(np.abs(x)))) - np.abs(x)
            # Each side is measured apart, so a jump at x itself, as of I(x > 0), adds nothing.
            sides = (
                total(x + 2 * step, 0.5 / step) - total(x + step, 0.5 / step) for step in (h, -h)
            )
            sums[str(column)] = np.add(*sides)
    return len(X), sums


def _weighted_sum(
    X: pd.DataFrame, design: Design, column: Hashable, values: Any, weights: Floats
) -> Floats:
    """Of the design's rows with the column set to these values; 0 for terms that do not read it."""
    X = X.copy(deep=False)
    is_ordered = isinstance(X[column].dtype, pd.CategoricalDtype) and X[column].cat.ordered
    X[column] = pd.Series(values, X.index, X[column].dtype).array if is_ordered else values
    sums = [np.zeros(int(design.intercept))]
    for term in design.terms:
        if column not in _columns(term) or not term.names:
            sums.append(np.zeros(len(term.names)))
            continue
        # A plain factor is the same in every row, so one row will do.
        rows, w = (X[:1], weights.sum(keepdims=True)) if isinstance(term, Factor) else (X, weights)
        matrix = Matrix((term.encode(rows, Findings(len(rows), drop=False)),), len(rows), False)
        by_tile = [tile.rmatvec(w[None, part])[0] for part, tile in matrix.tiles(w)]
        sums.append(np.sum(by_tile, axis=0))
    return np.concatenate(sums)
