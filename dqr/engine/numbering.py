"""Rows by their place in the whole data, so that results do not depend on the partitions."""

from functools import partial
from typing import NamedTuple

import numpy as np

from dqr.arrays import asarray_like
from dqr.blocks.block import Block
from dqr.engine.dataset import Dataset
from dqr.engine.devices import CPU
from dqr.typing import Indices


class Size(NamedTuple):
    n_rows: int
    n_bytes: int


def count_rows(data: Dataset) -> Size:
    """Measure the data, and number its rows."""
    lengths, n_bytes = data.peek(_size)
    number_rows(data, lengths)
    return Size(sum(lengths.values()), n_bytes)


def number_rows(data: Dataset, lengths: dict[int, int]) -> None:
    """Count from 0 through all blocks. `lengths` holds their rows, by their present `first_row`."""
    old, counts = np.array(sorted(lengths.items())).T
    if (old != (new := np.cumsum(counts) - counts)).any():
        data.amend(partial(_renumbered, old=old, new=new))


def pilot_rows(n_rows: int, size: int, seed: int) -> Indices:
    """One random row from each of `size` even stretches of the data, or all if there are fewer."""
    if n_rows <= size:
        return np.arange(n_rows)
    edges = np.arange(size + 1) * n_rows // size
    return np.random.default_rng(seed).integers(edges[:-1], edges[1:])


def collect(
    data: Dataset, rows: Indices | None = None, columns: Indices | None = None
) -> list[Block]:
    """Bring blocks to the client, in their stored forms: all, or these sorted rows and columns."""
    return data.peek(partial(_chosen, rows=rows, columns=columns))


def take_numbered(block: Block, rows: Indices) -> Block:
    start, stop = np.searchsorted(rows, [block.first_row, block.first_row + block.n_rows])
    if stop - start == block.n_rows:
        return block.with_vectors(leverage=None)._replace(checksum=None)
    return block.take(asarray_like(rows[start:stop] - block.first_row, block.y))


def _size(block: Block) -> tuple[dict[int, int], int]:
    return {block.first_row: block.n_rows}, block.n_bytes


def _renumbered(block: Block, old: Indices, new: Indices) -> Block:
    return block._replace(first_row=int(new[np.searchsorted(old, block.first_row)]))


def _chosen(block: Block, rows: Indices | None, columns: Indices | None) -> list[Block]:
    block = block if columns is None else block.select(columns)
    block = block.with_vectors(leverage=None) if rows is None else take_numbered(block, rows)
    return [CPU.move(block)] if block.n_rows else []
