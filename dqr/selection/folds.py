"""Folds as rules that a block applies to its own rows, so that no index of all rows is needed."""

from collections.abc import Iterable
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit

from dqr.arrays import asarray_like, namespace, where_true
from dqr.blocks.block import Block
from dqr.blocks.draws import derive_seed
from dqr.blocks.resampling import Resampler
from dqr.engine.dataset import Dataset
from dqr.engine.numbering import collect
from dqr.options import check_seed
from dqr.typing import Array

LISTED_ROWS = 2**21  # up to this many rows, a splitter can list them


class Stretches(NamedTuple):
    """Rows whose numbers lie in these half-open ranges."""

    ranges: tuple[tuple[int, int], ...]

    def rows_of(self, block: Block) -> Block:
        ends = np.clip(np.array(self.ranges) - block.first_row, 0, block.n_rows).tolist()
        runs = [(start, stop) for start, stop in ends if start < stop] or [(0, 0)]
        if len(runs) == 1:
            return block.take(slice(*runs[0]))  # a view
        xp = namespace(block.y)
        return block.take(xp.concat([xp.arange(*run, device=block.y.device) for run in runs]))


class Listed(NamedTuple):
    """Rows by a mask of one bit each, which is unpacked on the block's device."""

    bits: Array

    @classmethod
    def of(cls, rows: Any, n_rows: int) -> Self:
        rows = np.asarray(rows)
        if rows.dtype.kind not in "iu" or not (
            len(rows) and 0 <= rows.min() <= rows.max() < n_rows
        ):
            raise ValueError(
                f"cv must list row numbers from 0 to {n_rows - 1}. They count the rows that are "
                "fitted, without those that were dropped or have no weight."
            )
        return cls(
            np.packbits(np.bincount(rows.astype(np.intp), minlength=n_rows) > 0, bitorder="little")
        )

    def rows_of(self, block: Block) -> Block:
        xp, (byte, bit) = namespace(block.y), divmod(block.first_row, 8)
        bits = asarray_like(self.bits[byte : byte + block.n_rows // 8 + 2], block.y)
        places = xp.arange(bit, bit + block.n_rows, device=block.y.device)
        mask = (xp.astype(xp.take(bits, places >> 3), xp.int64) >> (places & 7)) & 1
        return block.take(where_true(mask != 0))


class Dealt(NamedTuple):
    """Rows or clusters that chance deals to one fold, or to the others."""

    fold: int
    n_folds: int
    inside: bool
    seed: int

    def rows_of(self, block: Block) -> Block:
        xp, units = namespace(block.y), Resampler("", self.seed).units(block)
        hands = xp.astype(units, xp.int64) % self.n_folds
        return block.take(where_true((hands == self.fold) == self.inside))


class Fold(NamedTuple):
    train: Stretches | Listed | Dealt
    test: Stretches | Listed | Dealt


def check_splitter(cv: Any, clustered: bool) -> Any:
    """A number of folds stands for contiguous ones, or for whole clusters if there are groups."""
    if isinstance(cv, Integral) and int(cv) >= 2:
        return GroupKFold(cv) if clustered else KFold(cv)
    if isinstance(cv, GroupKFold) and not clustered:
        raise ValueError("GroupKFold needs groups: pass them to fit.")
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise ValueError(
            f"cv must be a number of folds from 2, a scikit-learn splitter, 'bic' or 'gcv', not "
            f"{cv!r}."
        )
    return cv


def make_folds(cv: Any, data: Dataset, n_rows: int, clustered: bool) -> list[Fold]:
    """The rows must be numbered."""
    if type(cv) is TimeSeriesSplit:
        return _in_time_order(cv, n_rows)
    if type(cv) is KFold and not cv.shuffle and n_rows >= cv.n_splits:
        size, longer = divmod(n_rows, cv.n_splits)
        edges = [k * size + min(k, longer) for k in range(cv.n_splits + 1)]
        return [
            Fold(Stretches(((0, start), (stop, n_rows))), Stretches(((start, stop),)))
            for start, stop in pairwise(edges)
        ]
    if n_rows <= LISTED_ROWS:
        return _listed(cv, data, n_rows, clustered)
    if type(cv) not in (KFold, GroupKFold):
        raise ValueError(
            f"With over {LISTED_ROWS:,} rows, cv must be a number, KFold, GroupKFold or "
            "TimeSeriesSplit."
        )
    seed = derive_seed(check_seed(cv.random_state) if cv.shuffle else 0, "folds")
    return [
        Fold(Dealt(k, cv.n_splits, False, seed), Dealt(k, cv.n_splits, True, seed))
        for k in range(cv.n_splits)
    ]


def _in_time_order(cv: TimeSeriesSplit, n_rows: int) -> list[Fold]:
    size = cv.test_size or n_rows // (cv.n_splits + 1)
    starts = [n_rows - k * size for k in range(cv.n_splits, 0, -1)]
    if not size or starts[0] <= cv.gap:
        raise ValueError(f"{n_rows} rows are too few for {cv}.")
    longest = cv.max_train_size or n_rows
    return [
        Fold(
            Stretches(((start - cv.gap - longest, start - cv.gap),)),
            Stretches(((start, start + size),)),
        )
        for start in starts
    ]


def _listed(cv: Any, data: Dataset, n_rows: int, clustered: bool) -> list[Fold]:
    if hasattr(cv, "split"):
        groups = None
        if clustered and "Group" in type(cv).__name__:
            groups = np.concatenate([b.groups for b in collect(data, None, np.arange(0))])
        cv = cv.split(np.empty((n_rows, 0)), groups=groups)
    return [Fold(*(Listed.of(rows, n_rows) for rows in split)) for split in cv]
