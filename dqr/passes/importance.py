"""The pass of `dqr.solvers.exact.importance_sampling`: rows at every distance from a fit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dqr.arrays import as_float, asarray_like, namespace, product, to_host, where_true
from dqr.blocks.block import Block
from dqr.blocks.draws import row_uniforms
from dqr.losses import check_excess
from dqr.passes.retained import Retained
from dqr.passes.sampling import retain
from dqr.passes.scan import Sides
from dqr.typing import Array, Floats


class Staircase(NamedTuple):
    """A step function, with one more height than edges."""

    edges: Floats
    heights: Floats

    def extent_above(self, height: float) -> float:
        """How far from zero it is higher than `height`. Its peak is at zero."""
        high = np.flatnonzero(self.heights > height)
        if not len(high):
            return 0.0
        ends = np.concatenate([[-np.inf], self.edges, [np.inf]])
        return float(max(-ends[high[0]], ends[high[-1] + 1]))

    def at(self, points: Array) -> Array:
        xp = namespace(points)
        return xp.take(self.heights, xp.searchsorted(self.edges, points))


class Importance(NamedTuple):
    """A row's chance of being drawn, per unit of weight."""

    by_error: Staircase
    by_leverage: Staircase
    per_leverage: float

    def of(self, residuals: Array, error: Array, leverage: Array) -> Array:
        near = self.by_error.at(residuals / error) + self.by_leverage.at(residuals / leverage)
        return near + self.per_leverage * leverage


def prediction_error(moves: Array) -> Array:
    """Each fitted value's uncertainty: the norm of `moves` = S x, for simulated errors S."""
    xp = namespace(moves)
    return xp.sqrt(xp.sum(moves * moves, axis=0)) + 1e-150


class ImportanceSample(NamedTuple):
    sides: Sides  # by the jittered residuals, but summing the true ones
    excess: Floats  # per candidate: its loss, less the linear function that those sides define
    retained: Retained  # with each row's "chance" and "jittered" residual


class DrawByImportance(NamedTuple):
    centre: Floats
    candidates: Floats
    likely_steps: Floats
    importance: Importance
    usual_chance: float  # per unit of weight; few rows have more
    jitter: float
    jitter_seed: int
    seed: int
    capacity: int

    @staticmethod
    def answer(block: Block, requests: Sequence[DrawByImportance]) -> tuple[ImportanceSample, ...]:
        return tuple(request._sample(block) for request in requests)

    def _sample(self, block: Block) -> ImportanceSample:
        xp, like = namespace(block.y), block.y
        fits = asarray_like(np.vstack([self.centre, self.candidates]), like)
        steps = asarray_like(self.likely_steps, like)
        by_error, by_leverage = (
            Staircase(asarray_like(edges, like), asarray_like(heights, like))
            for edges, heights in self.importance[:2]
        )
        importance = self.importance._replace(by_error=by_error, by_leverage=by_leverage)

        # Looking chances up is slow, so first pass over rows whose chance is plainly too small.
        usual = self.usual_chance
        error_limit, leverage_limit = (
            stairs.extent_above(usual / 3) for stairs in self.importance[:2]
        )
        high_leverage = usual / 3 / self.importance.per_leverage

        x_below, excess = xp.zeros_like(fits[:1, :]), xp.zeros_like(fits[1:, 0])
        sum_above, sum_below = asarray_like(0.0, like), asarray_like(0.0, like)
        places, found = [], []
        for rows, tile in block.tiles(3):
            residuals = tile.residuals(fits)
            jittered = row_uniforms(tile, self.jitter_seed)
            jittered -= 0.5
            jittered *= self.jitter
            jittered += residuals[0, :]
            below = jittered < 0
            weights_below = tile.weigh(as_float(below))
            x_below += tile.X.rmatvec(weights_below[None, :])
            sum_above += tile.total(xp.where(below, 0.0, residuals[0, :]))
            sum_below += product(weights_below, residuals[0, :])
            excess += tile.total(check_excess(residuals[1:, :], below))

            error, distance = prediction_error(tile.X.matvec(steps)), xp.abs(jittered)
            draws = row_uniforms(tile, self.seed)
            maybe = (draws < tile.weigh(usual)) | (tile.leverage > high_leverage)
            maybe |= (distance <= error_limit * error) | (
                distance <= leverage_limit * tile.leverage
            )
            chosen = where_true(maybe)
            columns = (draws, jittered, error, tile.leverage, tile.weights())
            found.append([xp.take(column, chosen) for column in columns])
            places.append(chosen + rows.start)

        draws, jittered, error, leverage, w = map(xp.concat, zip(*found, strict=True))
        chance = w * importance.of(jittered, error, leverage)
        keys, rows = draws / chance, xp.concat(places)
        retained = retain(block, keys, 1.0, self.capacity, rows, chance=chance, jittered=jittered)
        x_below, sum_below, sum_above, excess = to_host(x_below, sum_below, sum_above, excess)
        sides = Sides(x_below[0], float(sum_below), float(sum_above))
        return ImportanceSample(sides, excess, retained)
