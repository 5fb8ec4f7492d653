"""The distribution function of the residuals, as a table that rank scores are read from."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from dqr.arrays import asarray_like, namespace, to_host
from dqr.blocks.block import Block
from dqr.losses import RankScores
from dqr.passes.brackets import Sorted
from dqr.passes.expansion import Expand, Expansion
from dqr.passes.residuals import residuals_of
from dqr.typing import Array, Floats


class Grid(NamedTuple):
    """Cells in asinh(residual / scale), which are even near zero and grow geometrically."""

    scale: float
    edges: Floats

    @classmethod
    def of(cls, scale: float, n: float) -> Self:
        """Cells of scale / n^(1/3) near zero, as for any histogram, and out to any outlier."""
        side = np.append(np.arange(0, 7.9, n ** (-1 / 3)), np.arange(8, 330, 0.25))
        return cls(float(scale), np.append(-side[:0:-1], side))

    def cumulate(self, residuals: Array, w: Array | None) -> Floats:
        """The weight up to a point, averaged over each cell, so that no row moves it by a jump."""
        xp = namespace(residuals)
        rows = Sorted.of(xp.asinh(residuals / self.scale), w)
        moments = xp.cumulative_sum(rows.values * rows.weights, include_initial=True)
        ends = xp.searchsorted(rows.values, asarray_like(self.edges, residuals))
        weight, moment = to_host(xp.take(rows.weight_before, ends), xp.take(moments, ends))
        inside = (self.edges[1:] * np.diff(weight) - np.diff(moment)) / np.diff(self.edges)
        return weight[:-1] + inside

    def cumulate_block(self, block: Block, params: Floats) -> Floats:
        return self.cumulate(residuals_of(block, params), block.w)

    def scores(self, cumulated: Floats) -> RankScores:
        middles = (self.edges[1:] + self.edges[:-1]) / 2
        return RankScores.of(self.scale * np.sinh(middles), cumulated)


class ExpandAndRank(NamedTuple):
    """An expansion under one table, and what makes the next."""

    request: Expand
    grid: Grid

    @staticmethod
    def answer(
        block: Block, requests: Sequence[ExpandAndRank]
    ) -> tuple[tuple[Expansion, Floats], ...]:
        expansions = Expand.answer(block, [request for request, _ in requests])
        tables = (grid.cumulate_block(block, request.centre) for request, grid in requests)
        return tuple(zip(expansions, tables, strict=True))
