"""A pass that samples rows at every distance from a fit. See `dqr.solvers.priority`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dqr.arrays import as_float, beside, namespace, to_host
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

        jittered = (row_uniforms(block, self.jitter_seed) - 0.5) * self.jitter
        chance = xp.empty_like(like)
        x_below, excess = xp.zeros_like(fits[:1, :]), xp.zeros_like(fits[1:, 0])
        by_side = beside([0.0, 0.0], like)
        for rows, tile in block.tiles(len(self.likely_steps) // 3):
            residuals = tile.residuals(fits)
            jittered[rows] += residuals[0, :]
            below = jittered[rows] < 0
            sides = as_float(xp.stack([below, ~below]))
            x_below += tile.X.project(tile.weigh(sides[:1, :]))
            by_side += tile.total(sides * residuals[0, :])
            excess += tile.total(check_excess(residuals[1:, :], below))
            sway = row_sway(tile.X.predict(steps))
            chance[rows] = tile.weigh(importance.of(jittered[rows], sway, tile.reach))

        keys = row_uniforms(block, self.seed) / chance
        held = hold(block, keys, xp.stack([chance, jittered], axis=1), 1.0, self.capacity)
        x_below, by_side, excess = to_host(x_below, by_side, excess)
        return PrioritySample(Sides(x_below[0], *by_side), excess, held)
