"""Each level's best effect, for given coefficients.

It is the weighted tau-quantile of the level's residuals, and the row that attains it is the level's
*pivot*. Every other row has the slope of its side as its dual, and the pivot's dual balances
theirs. So X'dual is the negative gradient of the loss with the effects minimised out.
"""

from typing import NamedTuple

import numpy as np

from dqr.arrays import asarray_like, namespace
from dqr.blocks.block import Block
from dqr.compiling import bare, compiled, unsigned
from dqr.passes.panel.rows import Runs
from dqr.typing import Array, Floats

_SHY = 1 - 1e-13  # so that where a whole interval is optimal, rounding does not pick the end


class Profile(NamedTuple):
    residuals: Array  # with the effects taken out
    dual: Array  # times the weights
    pivots: Array  # by level, like the effects
    effects: Array


def profile_of(block: Block, runs: Runs, params: Floats, tau: float) -> Profile:
    residuals = block.residuals(asarray_like(params[None], block.y))[0]
    return profile(residuals, block.weights(), runs, tau)


def profile(residuals: Array, w: Array, runs: Runs, tau: float) -> Profile:
    """It overwrites the residuals."""
    if isinstance(residuals, np.ndarray):
        return Profile(residuals, *_by_selection(residuals, w, *runs, tau))
    return by_sorting(residuals, w, runs, tau)


def by_sorting(residuals: Array, w: Array, runs: Runs, tau: float) -> Profile:
    """In array operations, for a GPU. It is also the reference for the compiled loop."""
    xp, (edges, is_profiled) = namespace(residuals), runs
    places = xp.arange(residuals.shape[0])
    level, order = runs.of_rows(places), xp.argsort(residuals, stable=True)
    order = order[xp.argsort(level[order], stable=True)]
    ends = xp.cumulative_sum(w[order], include_initial=True)
    before, after = ends[edges[:-1]], ends[edges[1:]]
    ranks = xp.searchsorted(ends, before + _SHY * tau * (after - before)) - 1
    ranks = xp.minimum(xp.maximum(ranks, edges[:-1]), edges[1:] - 1)
    pivots, below = order[ranks], xp.empty(places.shape[0], dtype=bool)
    below[order] = places < ranks[level]
    effects = residuals[pivots] * is_profiled
    residuals -= effects[level]
    dual = w * (tau - xp.where(is_profiled[level], below, residuals < 0))
    dual[pivots] -= xp.bincount(level, dual) * is_profiled
    return Profile(residuals, dual, pivots, effects)


@compiled
def _by_selection(
    residuals: Floats, w: Floats, edges: Array, is_profiled: Array, tau: float
) -> tuple[Floats, Array, Floats]:
    dual, pivots, effects = np.empty(len(w)), edges[:-1].copy(), np.zeros(len(is_profiled))
    longest = 0
    for g in range(len(effects)):
        longest = max(longest, edges[g + 1] - edges[g])
    values, weights = np.empty(longest), np.empty(longest)
    for g in range(len(effects)):
        start, stop = unsigned(edges[g]), unsigned(edges[g + 1])
        total, left, n_equal = 0.0, 0.0, 0
        for i in range(start, stop):
            values[i - start], weights[i - start] = residuals[i], w[i]
            total += w[i]
        effect = _quantile(values, weights, stop - start, _SHY * tau * total) * is_profiled[g]
        effects[g], pivot = effect, start
        for i in range(start, stop):
            residuals[i] -= effect
            dual[i] = w[i] * (tau - (residuals[i] < 0))
            left += dual[i]
            n_equal += residuals[i] == 0
            pivot = i if residuals[i] == 0 else pivot
        if not is_profiled[g]:
            continue
        for i in range(start, stop if n_equal > 1 else start):
            if residuals[i] == 0:  # tied rows go below in turn, until one can balance the rest
                if w[i] >= left - (1 - _SHY) * tau * total or i == pivot:
                    pivot = i
                    break
                dual[i], left = dual[i] - w[i], left - w[i]
        pivots[g] = pivot
        dual[pivot] -= left
    return dual, pivots, effects


@bare
def _quantile(values: Floats, weights: Floats, n: int, need: float) -> float:
    """The least of the first n values at which the weights reach `need`, by quickselect."""
    while True:
        a, b, c = values[0], values[n // unsigned(2)], values[n - unsigned(1)]
        middle, under, equal = max(min(a, b), min(max(a, b), c)), 0.0, 0.0
        for i in range(n):
            under += weights[i] * (values[i] < middle)
            equal += weights[i] * (values[i] == middle)
        if under < need <= under + equal:
            return middle
        sign, kept = -1.0 if need <= under else 1.0, unsigned(0)
        need -= (under + equal) * (sign > 0)
        for i in range(n):
            value = values[i]
            values[kept], weights[kept] = value, weights[i]
            kept += unsigned(sign * value > sign * middle)
        if kept == 0:  # by rounding
            return middle
        n = kept
