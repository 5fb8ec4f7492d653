"""The first look at a panel: how its columns vary within the levels, and a sample of levels."""

from typing import NamedTuple

import numpy as np

from dqr.arrays import asarray_like, download
from dqr.blocks.block import Block
from dqr.blocks.draws import derive_seed, row_uniforms
from dqr.blocks.resampling import cluster_bits
from dqr.engine.devices import CPU
from dqr.passes.first_pass import FirstPass, Totals
from dqr.passes.panel.rows import PanelRows
from dqr.typing import Floats


class Within(NamedTuple):
    """Unweighted, since weights do not change which columns are redundant."""

    gram: Floats  # its lower triangle
    n_levels: int
    n_singletons: int
    sample: list[Block]


class Survey(NamedTuple):
    first: FirstPass
    n_slopes: int
    rate: float  # each row's chance to be in the sample
    run: float  # the rows that a long level should have there

    def of(self, block: Block) -> tuple[Totals, Within | None]:
        totals = self.first.totals(block)
        if not block.n_rows:
            return totals, None
        rows = PanelRows.of(block, self.n_slopes)
        sizes = rows.runs.sizes[rows.runs.is_profiled]
        sample = [CPU.move(block.take(asarray_like(self._drawn(block, rows), block.y)))]
        gram = rows.gram(np.ones(block.n_rows))
        return totals, Within(gram, len(sizes), int((sizes == 1).sum()), sample)

    def _drawn(self, block: Block, rows: PanelRows) -> Floats:
        """Short levels are drawn whole, and long ones in part."""
        runs, seed = rows.runs, derive_seed(self.first.seed, "levels")
        keys = download(block.vectors["level"][asarray_like(runs.edges[:-1], block.y)])
        chances = np.clip(self.rate * runs.sizes / self.run, self.rate, max(self.rate, 1.0))
        chances[~runs.is_profiled] = 1.0
        drawn = np.flatnonzero(runs.spread(cluster_bits(keys, seed) < chances * 2**32))
        uniforms = row_uniforms(Block(block.X.take(slice(0, len(drawn))), drawn), seed)
        return drawn[uniforms * chances[runs.of_rows(drawn)] < self.rate]


def with_leverage(block: Block, n_slopes: int) -> Block:
    """As in `dqr.passes.leverage`, but from each level's mean, and by the block's own spread."""
    leverage = np.full(block.n_rows, 0.5)
    if block.n_rows and n_slopes:
        with np.errstate(all="ignore"):  # the first pass will name values that are not finite
            squares = PanelRows.of(block, n_slopes).demeaned(np.ones(block.n_rows))
            squares *= squares
            leverage += 0.5 / (squares.mean(axis=1) * block.X.n_columns + 1e-300) @ squares
    return block.with_vectors(leverage=asarray_like(leverage, block.y))


def triangles(block: Block, n_slopes: int, explained: Floats) -> list[Floats]:
    """R of the QR factors of the slopes' columns, less what the absorbed factors explain.

    `explained` has a row for each slope, with its least-squares fit by the coded columns.
    """
    rows = PanelRows.of(block, n_slopes)
    left = rows.dense.copy()
    for codes in rows.codes:
        left -= np.pad(explained, [(0, 0), (0, 1)])[:, codes]
    return [np.linalg.qr(rows._replace(dense=left).demeaned(np.ones(block.n_rows)).T, mode="r")]
