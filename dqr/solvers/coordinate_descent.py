"""Coordinate descent on a Gram matrix."""

import numpy as np

from dqr.compiling import compiled
from dqr.solvers.interior_point.linalg import add_scaled
from dqr.typing import Floats, Indices

_MAX_SWEEPS = 20_000
_SETTLED = 1e-12  # a sweep's gain, as a share of all before it


@compiled
def coordinate_descent(
    gram: Floats, gradient: Floats, u: Floats, strengths: Floats, edges: Indices
) -> Floats:
    """Minimise d'Gd / 2 - g'd + sum strength ||u + d||, over the groups between `edges`.

    One group moves at a time, since moving all at once diverges on correlated columns. A group's
    curvature is bounded by its block's largest row sum. `gradient` and `u` are overwritten.
    """
    bounds = np.full(len(edges) - 1, 1e-300)
    for g in range(len(bounds)):
        for j in range(edges[g], edges[g + 1]):
            total = 0.0
            for k in range(edges[g], edges[g + 1]):
                total += abs(gram[j, k])
            bounds[g] = max(bounds[g], total)

    gradients, gained = np.empty(len(u)), 0.0
    for _ in range(_MAX_SWEEPS):
        gain = 0.0
        for g in range(len(bounds)):
            squares = 0.0
            for j in range(edges[g], edges[g + 1]):
                gradients[j] = gradient[j] + bounds[g] * u[j]
                squares += gradients[j] * gradients[j]
            kept = max(1.0 - strengths[edges[g]] / (np.sqrt(squares) + 1e-300), 0.0) / bounds[g]
            for j in range(edges[g], edges[g + 1]):
                new = kept * gradients[j] + 0.0
                move = new - u[j]
                if move != 0.0:
                    add_scaled(gradient, -move, gram[j])
                    gain += bounds[g] * move * move
                    u[j] = new
        gained += gain
        if not gain > _SETTLED * gained:
            break
    return u
