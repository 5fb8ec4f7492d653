"""The pass that the solver steers by: the profiled loss, and the rows that are near their pivots.

The profiled loss has a kink wherever a row passes its level's pivot. So a row is retained as a
*pair*: its difference from the pivot, with what the client must know of both.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dqr.arrays import as_float, asarray_like, download, namespace, product, to_host, where_true
from dqr.blocks.block import Block
from dqr.passes.panel.profile import Profile, profile_of
from dqr.passes.panel.rows import Runs, split_columns
from dqr.passes.retained import Retained, Rows, cut_off
from dqr.typing import Array, Floats

_FEW_NEAR = 2


class Effects(NamedTuple):
    """Of the profiled levels, block by block."""

    keys: list[Array]
    values: list[Floats]


class Pairs(NamedTuple):
    loss: float
    descent: Floats
    # X holds the slopes' differences, then the row's codes, then the pivot's. y is the residual.
    # "pivot" numbers the pivot, whose weight is 0 if the level is not profiled.
    retained: Retained
    sizes: list[Floats]  # of some residuals
    effects: Effects | None


class NearPivots(NamedTuple):
    """A row is near if its residual is under `width` times its and its pivot's mean leverage."""

    centre: Floats
    tau: float
    width: float
    capacity: int
    rarity: Floats  # what each coded column adds to the leverage of its rows
    with_effects: bool = False

    @staticmethod
    def answer(block: Block, requests: Sequence[NearPivots]) -> tuple[Pairs, ...]:
        runs, leverage, rarity = Runs.of(block.vectors["level"]), block.leverage, requests[0].rarity
        if len(rarity):
            coded = block.X.select(np.arange(block.X.n_columns - len(rarity), block.X.n_columns))
            leverage = leverage + coded.matvec(asarray_like(rarity[None], leverage))[0]
        return tuple(request._answer(block, runs, leverage) for request in requests)

    def _answer(self, block: Block, runs: Runs, leverage: Array) -> Pairs:
        xp, found = namespace(block.y), profile_of(block, runs, self.centre, self.tau)
        residuals, dual, pivots, values = found
        pivots, effects = pivots[runs.is_profiled], None
        reach = runs.spread(leverage[found.pivots] * runs.is_profiled)
        reach += leverage
        distances = xp.abs(residuals)
        distances /= reach
        distances[pivots] = xp.inf
        rows = where_true(distances < self.width / 2)
        limit = cut_off(keys := 2 * distances[rows], self.width, self.capacity)
        rows, keys = rows[keys < limit], keys[keys < limit]
        if self.with_effects:
            levels = download(block.vectors["level"][pivots])
            effects = Effects([levels], [download(values[runs.is_profiled])])
        loss, descent, sizes = to_host(
            product(residuals[None], dual),
            block.X.rmatvec(dual[None])[0] if len(self.centre) else dual[:0],
            xp.abs(residuals[:: 1 + 2 * (block.n_rows // 400)]),
        )
        pairs = self._pairs(block, runs, found, rows, keys, reach[rows] / 2)
        return Pairs(
            float(loss[0]), descent, Retained([pairs], limit, self.capacity), [sizes], effects
        )

    def _pairs(
        self, block: Block, runs: Runs, found: Profile, rows: Array, keys: Array, leverage: Array
    ) -> Rows:
        xp, levels, w = namespace(rows), runs.of_rows(rows), block.weights()
        pivots, is_profiled = found.pivots[levels], runs.is_profiled[levels]
        n_slopes = len(self.centre) - len(self.rarity)
        own, codes = split_columns(block.X.take(rows), n_slopes, block.y)
        other, others = split_columns(block.X.take(pivots), n_slopes, block.y)
        X = xp.concat([own - other * is_profiled[:, None], codes.T, others.T], axis=1)
        vectors = {
            "dual": found.dual[rows],
            "leverage": leverage,
            "pivot": as_float(pivots + block.first_row),
            "pivot_dual": found.dual[pivots],
            "pivot_weight": w[pivots] * is_profiled,
        }
        X, y, w, keys, *named = to_host(X, found.residuals[rows], w[rows], keys, *vectors.values())
        return Rows(X, y, w, keys, dict(zip(vectors, named, strict=True)))


def kinks(above: Array, w: Floats, pivot_weight: Floats, pivot_dual: Floats, tau: float) -> Floats:
    """How much dual a row can trade with its pivot, which is the jump in slope as it passes."""
    room = np.where(above, tau * pivot_weight - pivot_dual, pivot_dual + (1 - tau) * pivot_weight)
    room[room < 1e-11 * pivot_weight] = 0.0
    return np.where(pivot_weight > 0, np.minimum(w, room), w)


def curvature_weights(
    runs: Runs, found: Profile, w: Floats, densities: Floats, tau: float
) -> Floats:
    """Weights under which `PanelRows.gram` estimates the Hessian of the profiled loss.

    `densities` is one over the window's length for rows inside it, and 0 for others. A level with
    several such rows counts as in Powell's estimator. One with few adds the square of each row's
    difference from the pivot, times its kink, which stays right however short the level is.
    """
    pivots = found.pivots[runs.is_profiled]
    pivot_weight = runs.spread(w[found.pivots] * runs.is_profiled)
    jumps = kinks(found.dual > 0, w, pivot_weight, runs.spread(found.dual[found.pivots]), tau)
    has_few = runs.is_profiled & (runs.sums((densities > 0) * 1.0) <= _FEW_NEAR + 1)
    weights = np.where(runs.spread(has_few), jumps, w) * densities
    weights[pivots[has_few[runs.is_profiled]]] = 1e20 * weights.max(initial=0.0)
    return weights
