"""From a partition to a block: leave out the rows that do not count, and apply the design."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from dqr.arrays import namespace, where_true
from dqr.blocks.block import Block
from dqr.blocks.checks import check_values, incomplete_rows, missing_error
from dqr.data.designs import Design
from dqr.data.groups import MISSING
from dqr.data.partitions import Partition, as_vector, columns_of, rows_of


def usable_rows(
    partition: Partition, columns: Sequence[Hashable] | None, drop: bool, weight_name: str
) -> Partition:
    """Without rows of zero weight and, if `drop`, without those missing a value."""
    X, y, w, groups, first_row, _ = partition
    if columns is not None:
        X = columns_of(X, columns)
    keep, n_dropped = None, 0
    if drop:
        masks = [namespace(values).isnan(values) for values in (y, w) if values is not None]
        if groups is not None:
            masks.append(groups == MISSING)
        if isinstance(X, pd.DataFrame):
            masks.append(X.isna().any(axis=1).to_numpy())
        for mask in masks:
            keep = ~mask if keep is None else keep & ~mask
        n_dropped = 0 if keep is None else int(namespace(keep).count_nonzero(~keep))
    elif groups is not None and namespace(groups).any(groups == MISSING):
        raise missing_error("groups")
    if w is not None:
        check_values(w if keep is None else w[keep], weight_name)
        if namespace(w).any(w < 0):
            raise ValueError(f"Negative values in {weight_name} are not allowed.")
        keep = w > 0 if keep is None else keep & (w > 0)
    if keep is not None and not namespace(keep).all(keep):
        X, y, w, groups = (rows_of(values, where_true(keep)) for values in (X, y, w, groups))
    return Partition(X, y, w, groups, first_row, n_dropped)


def encode(partition: Partition, design: Design, drop: bool) -> Block:
    X, y, w, groups, first_row, n_dropped = partition
    if design.response is not None:
        y = as_vector(design.response.encode(X), design.response.name) if len(X) else np.empty(0)
    block = Block(design.encode(X), y, w, first_row, n_dropped, groups=groups)
    if not drop:
        return block
    # Arrays show their missing values only here, and so do transforms that make new ones.
    rows = where_true(~(incomplete_rows(block.X, y) | namespace(y).isnan(y)))
    if rows.shape[0] == block.n_rows:
        return block
    return block.take(rows)._replace(n_dropped=n_dropped + block.n_rows - rows.shape[0])
