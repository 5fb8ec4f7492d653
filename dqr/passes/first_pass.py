"""The first look at a block: check it, measure it, and perhaps sample it in the same sweep."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dqr.arrays import asarray_like, to_host
from dqr.blocks.block import Block
from dqr.blocks.checks import raise_for_values
from dqr.passes import fused
from dqr.passes.clusters import ClusterCount
from dqr.passes.leverage import Leverage
from dqr.passes.moments import Moments, column_moments
from dqr.passes.retained import Retained
from dqr.passes.sampling import draw, retain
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

    def totals(self, block: Block, moments: Moments | None = None) -> Totals:
        moments = moments or column_moments(block)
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
        if not fused.serves(block.X, block.y):
            totals, block = self.totals(block), leverage.attach(block)
            return block, (totals, draw(block, rate, self.capacity, self.seed))
        survey = fused.survey(block, *leverage.polynomial(block.X), rate, self.seed)
        totals = self.totals(block, Moments.of_survey(survey))
        block, (rows, uniforms) = block.with_vectors(leverage=survey.leverage), survey.drawn
        chance = rate * block.leverage[rows]
        if block.w is not None:
            chance *= block.w[rows]
        drawn = retain(block, uniforms / chance, np.inf, self.capacity, rows, chance=chance)
        return block, (totals, replace(drawn, limit=min(drawn.limit, 1.0)))

    def by_own_leverage(
        self, block: Block, share: Callable[[Block], float]
    ) -> tuple[Totals, Retained | None]:
        """Sample `share(block)` rows by the block's own moments, which spares a pass."""
        totals = self.totals(block)
        if not block.n_rows:
            return totals, None
        if (size := share(block)) >= block.n_rows:
            return totals, draw(block, np.inf, self.capacity, self.seed)
        leverage = Leverage.of(totals.moments, block.X.intercept)
        return self.by_guess(block, leverage, size / totals.moments.weight)[1]


def pilot_moments(block: Block, stride: int) -> Moments:
    """The moments of one row in every `stride`, staggered so that no period in the data fits."""
    starts = np.arange(0, block.n_rows, stride)
    rows = np.minimum(starts + starts // stride * 7919 % stride, block.n_rows - 1)
    return column_moments(block.take(asarray_like(rows, block.y)))
