"""Rows that the client holds in place of the data, so that trying an alpha costs no pass."""

from math import floor, log2, sqrt
from typing import NamedTuple

import numpy as np

from dqr import config
from dqr.blocks.block import Block, join_blocks
from dqr.engine.dataset import Dataset, MemoryDataset
from dqr.engine.numbering import collect, pilot_rows
from dqr.solvers import tuning
from dqr.solvers.summary import Columns, DataSummary, summarise
from dqr.typing import Floats

# All pilots together have at most twice the rows of the largest, and a fit makes two more copies.
_MEMORY_SHARE = 1 / 8
_ANY_BUDGET = (
    2**23
)  # bytes that a pilot may always take, so that alpha seldom depends on the budget


class Pilot(NamedTuple):
    block: Block
    summary: DataSummary
    whole: DataSummary  # of all rows

    @property
    def is_complete(self) -> bool:
        return self.summary is self.whole

    @property
    def inflation(self) -> float:
        """How much more noise its gradient has than that of all rows. Alpha must keep step."""
        return sqrt(self.whole.n_effective / self.summary.n_effective)


def draw_pilots(
    data: Dataset, columns: Columns, summary: DataSummary, wanted: Floats, seed: int
) -> list[Pilot]:
    """One for each `wanted` number of effective rows, in a single pass."""
    n, sizes = summary.moments.n_rows, [_size(summary, each) for each in wanted]
    rows = {size: pilot_rows(n, size, seed) for size in set(sizes)}
    union = np.unique(np.concatenate(list(rows.values())))
    block = join_blocks(collect(data, union))

    def pilot(size: int) -> Pilot:
        part = block if size == len(union) else block.take(np.searchsorted(union, rows[size]))
        own = summary if size == n else summarise(MemoryDataset([part]), columns)
        return Pilot(part, own, summary)

    pilots = {size: pilot(size) for size in rows}
    return [pilots[size] for size in sizes]


def _size(summary: DataSummary, wanted: float) -> int:
    """All rows if they are not many more, and else a power of two, which quantiles can share."""
    n = summary.moments.n_rows
    size = 2 ** round(log2(max(wanted, tuning.ALPHA_PILOT_ROWS) * n / summary.n_effective))
    room = max(n * max(_MEMORY_SHARE * config.client_memory(), _ANY_BUDGET) / summary.n_bytes, 2)
    return n if n <= min(2 * size, room) else min(size, 2 ** floor(log2(room)))
