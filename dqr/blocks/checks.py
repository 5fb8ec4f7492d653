"""Finding and naming values that a fit cannot use. Cheap sums say first that there are some."""

from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from dqr.arrays import asarray_like, namespace, to_host
from dqr.blocks.block import Block
from dqr.blocks.matrix import Matrix
from dqr.typing import Array

LARGEST = 1e140  # sums of squares must not overflow


def missing_error(name: str) -> ValueError:
    return ValueError(
        f"{name} has missing values (NaN). Fill them, or pass missing='drop' to leave those "
        "rows out."
    )


def check_values(values: Array, name: str, allow_missing: bool = False) -> None:
    xp = namespace(values)
    if not allow_missing and xp.any(xp.isnan(values)):
        raise missing_error(name)
    if xp.any(xp.isinf(values)):
        raise ValueError(f"{name} contains infinity. Remove or replace those values.")
    if xp.any(xp.abs(values) > LARGEST):
        raise ValueError(f"{name} has values beyond {LARGEST:g} in size. Rescale it.")


@np.errstate(all="ignore")
def check_columns(
    X: Matrix, names: Sequence[str], like: Array, allow_missing: bool = False
) -> None:
    for _, tile in X.tiles(like):
        (squares,) = to_host(tile.squared().rmatvec(asarray_like(np.ones((1, tile.n_rows)), like)))
        for column in np.flatnonzero(~(squares[0] < LARGEST**2)).tolist():
            check_values(tile.dense(like)[:, column], f"Column {names[column]!r}", allow_missing)


def raise_for_values(block: Block, names: Sequence[str]) -> NoReturn:
    """`names` holds one name per column, then the response's."""
    check_columns(block.X, names, block.y)
    check_values(block.y, f"The response {names[-1]!r}")
    raise ValueError("Weighted sums of the data overflow. Rescale sample_weight.")


@np.errstate(all="ignore")
def incomplete_rows(X: Matrix, like: Array) -> Array:
    """A mask of the rows that hold a NaN."""
    xp = namespace(like)
    ones = asarray_like(np.ones((1, X.n_columns)), like)
    mask = xp.zeros(X.n_rows, dtype=xp.bool, device=like.device)
    for rows, tile in X.tiles(like):
        # Squares first, or infinities of both signs would pass for a missing value.
        mask[rows] = xp.isnan(tile.squared().matvec(ones))[0, :]
    return mask


def check_counts(block: Block) -> Block:
    if namespace(block.w).any(block.w % 1 != 0):
        raise ValueError(
            "Frequency weights count rows, so they must be whole numbers. For other weights, "
            "leave weight_type as 'sampling'."
        )
    return block
