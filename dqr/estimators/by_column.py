"""Options that hold a value for each column, given by position or by name."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from dqr.data.designs import spellings_of_term
from dqr.solvers.summary import Columns
from dqr.typing import Floats, Indices


def check_sizes(name: str, values: Any, positive: bool = False) -> None:
    listed = list(values.values()) if isinstance(values, Mapping) else values
    numbers = np.atleast_1d(listed)
    is_numeric = numbers.dtype.kind in "fiub" and numbers.ndim == 1 and np.isfinite(numbers).all()
    if is_numeric and (numbers > 0 if positive else numbers >= 0).all():
        return
    kind = "positive" if positive else "non-negative"
    raise ValueError(f"{name} must hold finite, {kind} numbers, not {values!r}.")


def numbers_by_column(name: str, values: Any, columns: Columns, default: float) -> Floats:
    """For the columns after the intercept. Those that a mapping leaves out get the default."""
    if not isinstance(values, Mapping | pd.Series):
        return _spread(name, np.asarray(values, dtype=float), columns)
    numbers = np.full(len(columns.names) - columns.intercept, default)
    for key, value in values.items():
        numbers[_places(name, key, columns)] = value
    return numbers


def groups_by_column(groups: Any, columns: Columns) -> Indices:
    """A number from 0 for each column after the intercept. By default a term is a group."""
    terms = np.repeat(np.arange(len(columns.runs)), columns.runs)
    if groups is None:
        return terms
    lists = list(groups.values() if isinstance(groups, Mapping) else groups)
    if not any(np.ndim(each) for each in lists):
        if isinstance(groups, Mapping):
            raise ValueError("feature_groups must map each group to a list of its columns.")
        return _spread(
            "feature_groups", pd.factorize(pd.Series(lists), use_na_sentinel=False)[0], columns
        )
    labels = terms.copy()
    for label, members in enumerate(lists, start=len(columns.runs)):
        for member in np.atleast_1d(np.array(members, dtype=object)):
            places = _places("feature_groups", member, columns)
            if (labels[places] >= len(columns.runs)).any():
                raise ValueError(f"feature_groups lists {member!r} twice. Groups may not overlap.")
            labels[places] = label
    return pd.factorize(labels)[0]


def _spread(name: str, values: Any, columns: Columns) -> Any:
    """One value for all columns, one for each, or one for each term."""
    width = len(columns.names) - columns.intercept
    if not values.ndim or len(values) == width:
        return np.broadcast_to(values, width).copy()
    if len(values) == len(columns.runs):
        return np.repeat(values, columns.runs)
    terms = f" or its {len(columns.runs)} terms" if len(columns.runs) < width else ""
    raise ValueError(
        f"{name} has {len(values)} values, and needs one for each of the model's {width} "
        f"columns{terms}."
    )


def _places(name: str, key: Any, columns: Columns) -> list[int]:
    """The columns that a position or a name stands for. A factor's name stands for its dummies."""
    names = columns.names[columns.intercept :]
    if isinstance(key, Integral) and 0 <= int(key) < len(names):
        return [int(key)]
    terms = [spellings_of_term(column) for column in names]
    for labels in (names, *zip(*((each[0], each[-1]) for each in terms), strict=True)):
        if places := [j for j, label in enumerate(labels) if label == str(key)]:
            return places
    known = list(dict.fromkeys(each[0] for each in terms))
    raise ValueError(f"{name} names {key!r}, which is not among the terms: {known[:30]}.")
