"""The first look at a block: check it, measure it, and perhaps sample it in the same sweep."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dqr.arrays import asarray_like, to_host
from dqr.blocks.block import Block
from dqr.blocks.checks import raise_for_values
from dqr.passes.clusters import ClusterCount
from dqr.passes.leverage import Leverage
from dqr.passes.moments import Moments, TileVisitor, column_moments
from dqr.passes.retained import Retained
from dqr.passes.sampling import draw
from dqr.typing import Floats


class Totals(NamedTuple):
    moments: Moments
    n_dropped: int
    n_bytes: int
    block_rows: dict[int, int]  # by first row
    clusters: ClusterCount | None
    y_logs: Floats  # the sum and the count of the logarithms of some sizes of y


class FirstPass(NamedTuple):
    names: Sequence[str]  # of the columns, then of the response
    capacity: int = 0  # of the sample
    seed: int = 0

    def totals(self, block: Block, also: TileVisitor | None = None) -> Totals:
        moments = column_moments(block, also)
        if not np.isfinite(moments.squares.sum() + moments.y_magnitude):
            raise_for_values(block, self.names)
        sizes = np.abs(to_host(block.y[:: 1 + block.n_rows // 500])[0])
        logs, lengths = np.log(sizes[sizes > 0]), {block.first_row: block.n_rows}
        counts = block.n_dropped, block.n_bytes, lengths, ClusterCount.of(block)
        return Totals(moments, *counts, np.array([logs.sum(), len(logs)]))

    @np.errstate(all="ignore")
    def by_guess(
        self, block: Block, leverage: Leverage, rate: float
    ) -> tuple[Block, tuple[Totals, Retained]]:
        """With a leverage guessed from a pilot, one sweep gives both moments and leverage."""
        values, fill = leverage.filler(block.X, block.y)
        totals, block = self.totals(block, fill), block.with_vectors(leverage=values)
        return block, (totals, draw(block, rate, self.capacity, self.seed))

    def by_own_leverage(
        self, block: Block, share: Callable[[Block], float]
    ) -> tuple[Totals, Retained | None]:
        """Sample `share(block)` rows by the block's own moments, which spares a pass."""
        totals, rate = self.totals(block), np.inf
        if not block.n_rows:
            return totals, None
        if (size := share(block)) < block.n_rows:
            block = Leverage.of(totals.moments, block.X.intercept).attach(block)
            rate = size / totals.moments.weight
        return totals, draw(block, rate, self.capacity, self.seed)


def pilot_moments(block: Block, stride: int) -> Moments:
    """The moments of one row in every `stride`, staggered so that no period in the data fits."""
    starts = np.arange(0, block.n_rows, stride)
    rows = np.minimum(starts + starts // stride * 7919 % stride, block.n_rows - 1)
    return column_moments(block.take(asarray_like(rows, block.y)))
