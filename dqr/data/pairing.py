"""One partition's X with the values that go with its rows."""

from typing import Any

import numpy as np

from dqr.arrays import beside, download, namespace
from dqr.data.groups import hash_labels
from dqr.data.partitions import Named, Partition, as_vector, check_lengths, device_reference

ROLES = ("y", "sample_weight", "groups")


def pair(X: Any, y: Any, w: Any, groups: Any, first_row: int = 0) -> Partition:
    """Each of the three may be values, `Named` or None. They end as vectors on X's device."""
    like = device_reference(X)

    def vector(values: Any, role: str) -> Any:
        if values is None:
            return None
        name = role
        if isinstance(values, Named):
            values, name = X[values.column], f"Column {values.column!r}"
        values = hash_labels(values) if role == "groups" else as_vector(values, name)
        check_lengths(X.shape[0], values.shape[0], name)
        if namespace(values) is namespace(like):
            return values
        return beside(values if namespace(values) is np else download(values), like)

    y, w, groups = map(vector, (y, w, groups), ROLES)
    return Partition(X, y, w, groups, first_row)
