"""Cluster labels of any type, as 64-bit hashes that agree from partition to partition."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from dqr.arrays import download
from dqr.data.levels import composed
from dqr.data.partitions import is_foreign_table, on_device, to_pandas
from dqr.typing import Array

LABELS = ("groups", "second_groups")  # the vectors that hold labels and not numbers
MISSING = 1  # stands for a missing label; no hash is odd
_MOST_LISTED = 9  # a longer list holds the labels themselves


def by_way(groups: Any, X: Any) -> dict[str, Any]:
    """The `groups` argument as one vector, or as two if it lists or holds two columns."""
    if is_foreign_table(groups):
        groups = to_pandas(groups)
    ways = [groups]
    if isinstance(groups, list | tuple) and len(groups) <= _MOST_LISTED:
        columns = list(getattr(X, "columns", ()))
        if any(each in columns if isinstance(each, str) else np.ndim(each) for each in groups):
            ways = list(groups)
    elif getattr(groups, "ndim", 1) == 2:
        ways = [getattr(groups, "iloc", groups)[:, j] for j in range(groups.shape[1])]
    if not 1 <= len(ways) <= len(LABELS):
        raise ValueError(f"groups can hold one or two kinds of cluster, not {len(ways)}.")
    return dict(zip(LABELS, ways, strict=False))


def as_labels(labels: Any) -> pd.Series:
    if is_foreign_table(labels):
        labels = to_pandas(labels)
    if on_device(labels):
        labels = download(labels)
    if np.ndim(labels) != 1:
        raise ValueError(f"groups should hold one label a row, but has shape {np.shape(labels)}.")
    return pd.Series(labels, copy=False)


def hash_labels(labels: Any) -> Array:
    codes, found = pd.factorize(as_labels(labels))
    return np.append(hash_distinct(found), MISSING)[codes]


def hash_distinct(labels: Any) -> Array:
    """For labels of which none is missing."""
    values = np.asarray(labels)
    if values.dtype == object:
        values = np.asarray(composed(pd.Series(values)).infer_objects())
    if values.dtype.kind in "biu":
        values = values.astype(np.int64)
    elif values.dtype.kind == "f":  # integers turn to floats in partitions that miss a label
        values = values.astype(np.float64)
        whole = (values == np.floor(values)) & (np.abs(values) < 2.0**63)
        values = np.where(whole, np.where(whole, values, 0).astype(np.int64), values.view(np.int64))
    # pandas hashes the integer 0 to 0, and is given other numbers so that none stands out.
    hashes = pd.util.hash_array(
        values + 0x5851F42D if values.dtype == np.int64 else values, categorize=False
    )
    return hashes.view(np.int64) & ~1


def distinct(pieces: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Some tables of labels as one, with each key once."""
    labels = pd.concat([piece for piece in pieces if len(piece)] or pieces[:1])
    return labels[~labels.index.duplicated()]
