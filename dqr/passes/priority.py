"""A pass that samples rows at every distance from a fit. See `dqr.solvers.priority`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dqr.arrays import as_float, beside, namespace, product, to_host, where_true
from dqr.blocks.block import Block
from dqr.blocks.draws import row_uniforms
from dqr.losses import check_excess
from dqr.passes.rows import Held
from dqr.passes.scan import Sides
from dqr.passes.survey import hold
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
    """A row's chance of being held, per unit of weight."""

    by_sway: Staircase
    by_reach: Staircase
    per_reach: float

    def of(self, residuals: Array, sway: Array, reach: Array) -> Array:
        near = self.by_sway.at(residuals / sway) + self.by_reach.at(residuals / reach)
        return near + self.per_reach * reach


def row_sway(moves: Array) -> Array:
    """The root of the summed squares of the moves that some likely steps make at each row."""
    xp = namespace(moves)
    return xp.sqrt(xp.sum(moves * moves, axis=0)) + 1e-150


class PrioritySample(NamedTuple):
    sides: Sides  # by the jittered residuals, but summing the true ones
    excess: Floats  # per candidate: its loss, less the linear function that those sides define
    held: Held  # notes are (chance, jittered residual)


class Priority(NamedTuple):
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
    def answer(block: Block, requests: Sequence["Priority"]) -> tuple[PrioritySample, ...]:
        return tuple(request._sample(block) for request in requests)

    def _sample(self, block: Block) -> PrioritySample:
        xp, like = namespace(block.y), block.y
        fits = beside(np.vstack([self.centre, self.candidates]), like)
        steps = beside(self.likely_steps, like)
        by_sway, by_reach = (
            Staircase(beside(edges, like), beside(heights, like))
            for edges, heights in self.importance[:2]
        )
        importance = self.importance._replace(by_sway=by_sway, by_reach=by_reach)

        # Looking chances up is slow, so first pass over rows whose chance is plainly too small.
        usual = self.usual_chance
        sway_limit, reach_limit = (stairs.extent_above(usual / 3) for stairs in self.importance[:2])
        long_reach = usual / 3 / self.importance.per_reach

        x_below, excess = xp.zeros_like(fits[:1, :]), xp.zeros_like(fits[1:, 0])
        sum_above, sum_below = beside(0.0, like), beside(0.0, like)
        places, found = [], []
        for rows, tile in block.tiles(3):
            residuals = tile.residuals(fits)
            jittered = row_uniforms(tile, self.jitter_seed)
            jittered -= 0.5
            jittered *= self.jitter
            jittered += residuals[0, :]
            below = jittered < 0
            weights_below = tile.weigh(as_float(below))
            x_below += tile.X.project(weights_below[None, :])
            sum_above += tile.total(xp.where(below, 0.0, residuals[0, :]))
            sum_below += product(weights_below, residuals[0, :])
            excess += tile.total(check_excess(residuals[1:, :], below))

            sway, distance = row_sway(tile.X.predict(steps)), xp.abs(jittered)
            draws = row_uniforms(tile, self.seed)
            maybe = (draws < tile.weigh(usual)) | (tile.reach > long_reach)
            maybe |= (distance <= sway_limit * sway) | (distance <= reach_limit * tile.reach)
            chosen = where_true(maybe)
            columns = (draws, jittered, sway, tile.reach, tile.weights())
            found.append([xp.take(column, chosen) for column in columns])
            places.append(chosen + rows.start)

        draws, jittered, sway, reach, w = map(xp.concat, zip(*found, strict=True))
        chance = w * importance.of(jittered, sway, reach)
        notes = xp.stack([chance, jittered], axis=1)
        held = hold(block, draws / chance, notes, 1.0, self.capacity, xp.concat(places))
        x_below, sum_below, sum_above, excess = to_host(x_below, sum_below, sum_above, excess)
        sides = Sides(x_below[0], float(sum_below), float(sum_above))
        return PrioritySample(sides, excess, held)
