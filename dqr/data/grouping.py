"""Bringing together the rows that have the same key, in the vector "level"."""

from functools import partial
from itertools import pairwise

import numpy as np

from dqr.blocks.block import Block, join_blocks
from dqr.blocks.forms import Dense
from dqr.data.findings import Report
from dqr.data.groups import distinct
from dqr.engine.dataset import MemoryDataset, add_all, split_rows
from dqr.engine.threads import thread_map
from dqr.passes.panel.rows import UNPROFILED
from dqr.passes.panel.within import with_leverage
from dqr.typing import Array, Floats, Indices

_SHARD_ROWS = 2**36  # row numbers set aside for each


def group_in_memory(data: MemoryDataset, n_slopes: int) -> None:
    """For data that is one block."""
    data.split(lambda block: cut(in_order(block), n_slopes))
    data.amend(partial(with_leverage, n_slopes=n_slopes))


def in_order(block: Block) -> Block:
    """By key, and otherwise as they were."""
    order = stable_order(block.vectors["level"])
    forms = tuple(
        Dense(gathered(form.values.T, order).T) if isinstance(form, Dense) else form.take(order)
        for form in block.X.forms
    )
    y, *vectors = thread_map(lambda each: each.take(order), [block.y, *block.vectors.values()])
    named = dict(zip(block.vectors, vectors, strict=True))
    return block._replace(X=block.X._replace(forms=forms), y=y, vectors=named)


def stable_order(keys: Array) -> Indices:
    """For hashes. Sorting numbers that end in their own places is far quicker than `argsort`."""
    low = (1 << len(keys).bit_length()) - 1
    order = np.sort(keys & ~low | np.arange(len(keys))) & low
    ordered = keys.take(order)
    return order if (ordered[1:] >= ordered[:-1]).all() else np.argsort(keys, kind="stable")


def gathered(columns: Array, order: Indices) -> Floats:
    """A column at a time, since one fits in cache."""
    out = np.empty(columns.shape)

    def gather(j: int) -> None:
        np.ascontiguousarray(columns[j], dtype=float).take(order, out=out[j], mode="clip")

    list(thread_map(gather, range(len(columns))))
    return out


def cut(block: Block, n_slopes: int) -> list[Block]:
    """Into blocks for the threads, between levels."""
    keys, n_coded = block.vectors["level"], block.X.n_columns - n_slopes
    # Passes write the slopes' columns out twice, and make a Gram matrix for each block.
    cuts = split_rows(block.n_rows, 4 * n_slopes)[:: 1 + n_coded**2 // 2**20]
    starts = np.searchsorted(keys, keys[[each.start for each in cuts[1:]]]).tolist()
    edges = pairwise([*sorted({0, *starts}), block.n_rows])
    return _sharing_findings(
        block, [block.take(slice(a, b))._replace(first_row=a) for a, b in edges]
    )


def _sharing_findings(block: Block, pieces: list[Block]) -> list[Block]:
    """The first piece gets what is known of the whole block."""
    return [
        piece._replace(report=Report() if i else block.report, n_dropped=block.n_dropped * (not i))
        for i, piece in enumerate(pieces)
    ]


def shard_of(keys: Array, n_shards: int) -> Array:
    """In the order of the keys, and in integers small enough for a radix sort."""
    return (((keys >> 32) + 2**31) * n_shards >> 32).astype(np.min_scalar_type(n_shards))


def deal(block: Block, n_shards: int) -> list[Block]:
    def by_shard(keys: Array) -> list[Indices]:
        shards, loose = shard_of(keys, n_shards), np.flatnonzero(keys == UNPROFILED)
        shards[loose] = (loose + block.first_row) % n_shards
        order = np.argsort(shards, kind="stable")
        return np.split(order, np.cumsum(np.bincount(shards, minlength=n_shards))[:-1])

    labels = block.report.labels.pop()
    pieces = _sharing_findings(block, list(map(block.take, by_shard(block.vectors["level"]))))
    for piece, rows in zip(pieces, by_shard(labels.index.to_numpy()), strict=True):
        piece.report.labels.append(labels.take(rows))
    return pieces


def join(shard: int, pieces: list[Block], n_slopes: int) -> Block:
    report = add_all(piece.report for piece in pieces)
    report.labels[:] = [distinct(report.labels)]
    n_dropped = sum(piece.n_dropped for piece in pieces)
    block = with_leverage(in_order(join_blocks(pieces)), n_slopes)
    return block._replace(first_row=shard * _SHARD_ROWS, n_dropped=n_dropped, report=report)
