"""X with the values that go with its rows. They pair by position, unless labels say otherwise."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import Any, Self

import numpy as np
import pandas as pd

from dqr.arrays import asarray_like, download, namespace
from dqr.data.groups import LABELS, hash_labels
from dqr.data.layouts import is_xarray
from dqr.data.partitions import (
    RESPONSES,
    AllNamed,
    Constant,
    Named,
    Partition,
    as_table,
    as_vector,
    check_lengths,
    device_reference,
)


@dataclass(frozen=True)
class RowLabels:
    """A fingerprint of an index. Adding two gives that of one after the other."""

    n_rows: int
    total: int | None = None  # of the labels' hashes, whatever their order; None without labels
    moment: int = 0  # the same, with each hash times its position

    @classmethod
    def of(cls, values: Any) -> Self:
        if not isinstance(values, pd.DataFrame | pd.Series):
            return cls(values.shape[0])
        hashes = pd.util.hash_pandas_object(values.index).to_numpy()
        moment = hashes @ np.arange(len(hashes), dtype=np.uint64)
        return cls(len(hashes), int(hashes.sum()), int(moment))

    def __add__(self, later: Self) -> Self:
        n_rows = self.n_rows + later.n_rows
        if self.total is None or later.total is None:
            return type(self)(n_rows)
        moment = self.moment + later.moment + self.n_rows * later.total
        return type(self)(n_rows, (self.total + later.total) % 2**64, moment % 2**64)


def check_labels(labels: Mapping[str, RowLabels]) -> None:
    """Refuse inputs whose labels show that they hold the same rows in different orders."""
    for (name, a), (other, b) in combinations(labels.items(), 2):
        if (a.n_rows, a.total) == (b.n_rows, b.total) and a.moment != b.moment:
            raise _mismatch(name, other, "have the same index labels in different orders")


def check_labels_in_memory(given: Mapping[str, Any]) -> None:
    given = {name: _first_axis(v) if is_xarray(v) else v for name, v in given.items()}
    indexed = {name: v for name, v in given.items() if isinstance(v, pd.DataFrame | pd.Series)}
    if not all(a.index.equals(b.index) for a, b in pairwise(indexed.values())):
        check_labels({name: RowLabels.of(values) for name, values in indexed.items()})
        for (name, a), (other, b) in combinations(indexed.items(), 2):
            if _slip_apart(a.index, b.index):
                raise _mismatch(name, other, "share index labels, but only some are in one place")


def _first_axis(array: Any) -> pd.Series | None:
    """Something with the labels of an xarray's rows, if it has any."""
    index = array.indexes.get(next(iter(array.dims), None))
    return None if index is None else index.to_series()


def _slip_apart(a: pd.Index, b: pd.Index) -> bool:
    """Whether each lost other rows of one table, as after a `dropna` of each.

    A deliberate lag agrees at no position, and a fresh 0, 1, 2, ... says nothing about the rows.
    """
    if len(a) != len(b) or any(each.equals(pd.RangeIndex(len(each))) for each in (a, b)):
        return False
    left, right = (pd.util.hash_pandas_object(each).to_numpy() for each in (a, b))
    agree = left == right
    return bool(agree.any() and a.is_unique and np.isin(left[~agree], right[~agree]).any())


def _mismatch(name: str, other: str, fault: str) -> ValueError:
    return ValueError(
        f"{name} and {other} {fault}, so it is unclear how their rows pair. To pair by label, "
        f"align them first, as in {other}.loc[{name}.index], or make them columns of one frame. "
        "To pair by position, pass arrays."
    )


def pair(X: Any, vectors: Mapping[str, Any], first_row: int = 0) -> Partition:
    """Each vector may be values or `Named`, and ends as an array on X's device."""
    like = device_reference(X)

    def vector(values: Any, role: str) -> Any:
        name = role
        if isinstance(values, Constant):
            return namespace(like).full(X.shape[0], values.column, device=like.device)
        if isinstance(values, AllNamed):
            values = X[values.columns]
        elif isinstance(values, Named):
            values, name = X[values.column], f"Column {values.column!r}"
        convert = as_table if role == RESPONSES else as_vector
        values = hash_labels(values) if role in LABELS else convert(values, name)
        check_lengths(X.shape[0], values.shape[0], name)
        if namespace(values) is namespace(like) and values.device == like.device:
            return values
        return asarray_like(download(values), like)

    return Partition(X, {role: vector(v, role) for role, v in vectors.items()}, first_row)
