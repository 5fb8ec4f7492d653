"""The two matrices of a sandwich for a panel's slopes, and the rows that its refits use."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dqr.arrays import asarray_like, download
from dqr.blocks.block import Block
from dqr.blocks.draws import row_uniforms
from dqr.blocks.matrix import Matrix
from dqr.blocks.resampling import Resampler
from dqr.engine.devices import CPU
from dqr.passes.cluster_scores import Shard, deal_clusters
from dqr.passes.panel.pairs import curvature_weights
from dqr.passes.panel.profile import Profile, profile, profile_of
from dqr.passes.panel.rows import UNPROFILED, PanelRows, Runs
from dqr.passes.panel.within import with_leverage
from dqr.typing import Array, Floats

N_SUMS = 4  # that each unit has for each slope of each fit
_PLAIN_ROWS = 5  # the near rows that a level's plain mean counts for, beside theirs


class Window(NamedTuple):
    """A fit, and the distance from it within which rows give its density."""

    params: Floats
    tau: float
    width: float
    noise: float


class Curvature(NamedTuple):
    hessian: Floats  # its lower triangle, with the slopes in the coordinates of the basis
    n_tied: int  # rows on the fit, besides the pivots


def curvatures(block: Block, windows: Sequence[Window], basis: Floats) -> tuple[Curvature, ...]:
    block = CPU.move(block)
    rows, w = PanelRows.of(block, len(basis)), block.weights()
    rows = rows._replace(dense=basis.T @ rows.demeaned(w))

    def curvature(window: Window) -> Curvature:
        found = profile_of(block, rows.runs, window.params, window.tau)
        sizes = np.abs(found.residuals)
        densities = (sizes <= window.width) * (0.5 / window.width)
        hessian = rows.gram(curvature_weights(rows.runs, found, w, densities, window.tau))
        return Curvature(hessian, int((sizes <= window.noise).sum() - rows.runs.is_profiled.sum()))

    return tuple(map(curvature, windows))


class ScoreSums(NamedTuple):
    """Over independent units, which are rows or clusters. Each has an entry for each fit's slopes.

    A unit's *score* is its move of a slope, and its *exposure* is its part in that slope's
    variance, were all residuals alike.
    """

    n_units: int
    outer: Floats  # of the scores
    fourths: Floats  # likewise
    exposure: Floats  # its sums, and those of its squares
    near: Floats  # the same for single rows inside the window

    @classmethod
    def of(cls, by_unit: Floats) -> ScoreSums:
        scores, exposure, *near = np.split(by_unit, N_SUMS, axis=1)
        outer, fourths = np.dot(scores.T, scores), ((scores**2) ** 2).sum(axis=0)
        exposure = np.sum([exposure, exposure**2], axis=1)
        return cls(len(scores), outer, fourths, exposure, np.sum(near, axis=1))


class Scores(NamedTuple):
    windows: Sequence[Window]
    breads: Floats  # by fit and slope, its move for a unit of gradient in each column
    by_level: bool

    def by_row(self, block: Block) -> Block:
        """A block whose columns are what `ScoreSums.of` takes."""
        block = CPU.move(block)
        rows, w = PanelRows.of(block, self.breads.shape[1]), block.weights()
        runs, groups = rows.runs, level_keys(block) if self.by_level else block.groups
        # Duals that add up to zero in each level leave its rows' own noise one degree short.
        is_split = runs.is_profiled & (runs.sizes > 1)
        if groups is not None:
            is_split &= runs.sums((groups != runs.spread(groups[runs.edges[:-1]])) * 1.0) > 0
        factors = runs.spread(np.sqrt(runs.sizes / (runs.sizes - is_split)))
        parts = []
        for window, bread in zip(self.windows, self.breads, strict=True):
            found = profile_of(block, runs, window.params, window.tau)
            is_near = np.abs(found.residuals) <= window.width
            centring = w * (is_near + runs.spread(_PLAIN_ROWS / runs.sizes))
            moves = np.array([rows.matvec(each) for each in bread])
            moves = rows._replace(dense=moves).demeaned(centring)
            exposure = (w * moves) ** 2
            near = exposure * is_near
            parts.append([moves * found.dual * factors, exposure, near, near**2])
        columns = np.swapaxes(parts, 0, 1).reshape(-1, block.n_rows)
        second = block.vectors.get("second_groups")
        return Block.of(Matrix.of(columns.T, False), block.y, groups=groups, second_groups=second)

    def sums(self, block: Block) -> ScoreSums:
        return ScoreSums.of(self.by_row(block).X.dense(np.empty(0)))

    def deal(self, block: Block, way: str, shards: range) -> Sequence[Shard]:
        n_columns = N_SUMS * self.breads[..., 0].size
        if not block.n_rows:
            return [Shard(np.empty(0, np.int64), np.empty((0, n_columns + 1)))] * len(shards)
        return deal_clusters(self.by_row(block), way, None, np.eye(n_columns), shards)


def join_scores(*pieces: Shard) -> ScoreSums:
    return ScoreSums.of(Shard.joined(pieces).sums[:, :-1])


def level_keys(block: Block) -> Array:
    """Of every row's level. A level that is not profiled has a code in the last form."""
    keys = block.vectors["level"]
    if not (is_loose := keys == UNPROFILED).any():
        return keys
    return keys + is_loose * (2 * block.X.forms[-1].values.astype(np.int64) + 1)


def half(block: Block, is_first: bool, n_slopes: int, seed: int) -> Block:
    """A random half of each level's rows, or the others."""
    runs, draws = Runs.of(download(block.vectors["level"])), download(row_uniforms(block, seed))
    found: Profile = profile(draws - 0.5, np.ones(block.n_rows), runs, 0.5)
    rows = np.flatnonzero((found.residuals <= 0) == is_first)
    return with_leverage(block.take(asarray_like(rows, block.y)), n_slopes)


def reweighted(
    block: Block, resampler: Resampler, key: Array, by_level: bool, n_slopes: int
) -> Block:
    """Under one bootstrap replicate's weights."""
    if not block.n_rows:
        return block
    units = resampler.units(block.with_vectors(groups=level_keys(block)) if by_level else block)
    block = block.with_vectors(sample_weight=block.weigh(resampler.weights(units, key)[0]))
    return block if block.leverage is not None else with_leverage(block, n_slopes)
