"""The profiled loss under a logarithmic barrier, which needs no retained rows.

Writing a weighted residual u as a difference of two positive parts, and charging -mu log for each,
turns its check loss into a smooth function. With s = 2 mu + sqrt(4 mu^2 + u^2), that has

    slope = tau - 1/2 + u / 2s,      curvature = mu / (s sqrt(4 mu^2 + u^2)).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dqr.arrays import download
from dqr.blocks.block import Block
from dqr.compiling import compiled
from dqr.passes.panel.profile import profile
from dqr.passes.panel.rows import PanelRows
from dqr.typing import Array, Floats

_MOST_STEPS = 100
_CENTRED = 1e-10  # a level's squared Newton decrement


class Expansion(NamedTuple):
    descent: Floats
    hessian: Floats  # the lower triangle; its first column is for the residuals themselves
    decrement: float  # squared, of the levels' effects


class Barrier(NamedTuple):
    """At `centre + step`. They stay apart, since mu ends far below the rounding of their sum."""

    centre: Floats
    step: Floats
    tau: float
    mu: float
    basis: Floats  # of the slopes; `step` and the answer are in its coordinates

    @staticmethod
    def answer(block: Block, requests: Sequence[Barrier]) -> tuple[Expansion, ...]:
        rows = PanelRows.of(block, len(requests[0].basis))
        whitened = rows._replace(dense=requests[0].basis.T @ rows.demeaned(np.ones(block.n_rows)))
        y, w = download(block.y), download(block.weights())

        def expansion(centre: Floats, step: Floats, tau: float, mu: float, _: Floats) -> Expansion:
            residuals = profile(y - rows.matvec(centre), w, rows.runs, tau).residuals
            residuals = profile(residuals - whitened.matvec(step), w, rows.runs, tau).residuals
            slopes, curvatures, decrement = _centred(residuals, w, *rows.runs, tau, mu)
            both = whitened._replace(dense=np.vstack([residuals, whitened.dense]))
            return Expansion(whitened.rmatvec(slopes), both.gram(curvatures), decrement)

        return tuple(expansion(*request) for request in requests)


@compiled
def _centred(
    residuals: Floats, w: Floats, edges: Array, is_profiled: Array, tau: float, mu: float
) -> tuple[Floats, Floats, float]:
    """Move each level's effect to its least smoothed loss, by Newton's method in a bracket."""
    slopes, curvatures, decrement = np.empty(len(w)), np.empty(len(w)), 0.0
    for g in range(len(is_profiled)):
        effect, low, high, slope, curvature = 0.0, -np.inf, np.inf, 0.0, 1.0
        for n_steps in range(_MOST_STEPS + 1):
            slope = curvature = 0.0
            for i in range(edges[g], edges[g + 1]):
                u = w[i] * (residuals[i] - effect)
                root = np.sqrt(4 * mu * mu + u * u)
                slopes[i] = w[i] * (tau - 0.5 + 0.5 * u / (2 * mu + root))
                curvatures[i] = w[i] * w[i] * mu / ((2 * mu + root) * root)
                slope, curvature = slope + slopes[i], curvature + curvatures[i]
            slope *= is_profiled[g]
            if slope * slope <= _CENTRED * mu * curvature or n_steps == _MOST_STEPS:
                break
            low, high = (effect, high) if slope > 0 else (low, effect)
            effect += slope / curvature
            effect = effect if low < effect < high else (low + high) / 2
        decrement += slope * slope / (mu * curvature)
        for i in range(edges[g], edges[g + 1]):
            residuals[i] -= effect
            slopes[i] -= curvatures[i] * slope / curvature
    return slopes, curvatures, decrement
