"""The exact solver for rows that the client holds. Weights are multiplied into the rows."""

from typing import NamedTuple

import numpy as np

from dqr.solvers.small.interior_point import duality_gap, interior_point
from dqr.solvers.small.vertex import nearest_vertex
from dqr.typing import Floats, Indices

# Barrier weights, as shares of a typical residual.
_FIRST = 0.3
_COARSE = 0.02
_FINE = 1e-11


class Vertex(NamedTuple):
    step: Floats
    gap: float  # how far the summed loss can be above the least
    fitted: Indices  # rows that define the vertex


def minimise(
    Z: Floats, y: Floats, tau: float, noise: float, scales: tuple[float, float] | None = None
) -> Vertex:
    """Minimise the check loss of y - step @ Z, starting from step 0.

    Values under `noise` are rounding. `scales` holds the coarsest and the finest size of
    residual that matter, where the caller knows them.
    """
    if scales is not None:
        return _minimise_at_scale(Z, y, tau, *scales)
    step, scale = np.zeros(len(Z)), typical_size(y, noise) or noise or 1.0
    while True:
        move, gap, fitted = _minimise_at_scale(Z, y, tau, scale, scale)
        step += move
        y = y - move @ Z
        # After a start far from the optimum, the tolerance was too loose for the residuals left.
        loose, scale = scale, typical_size(y, noise + 1e-15 * scale, skip=len(Z))
        if not 0 < scale < 0.01 * loose:
            return Vertex(step, gap, fitted)


def typical_size(values: Floats, noise: float, skip: int = 0) -> float:
    """The median size of the values that are more than rounding; 0 if only `skip` of them are."""
    sizes = np.abs(values)
    sizes = sizes[sizes > noise]
    return rough_quantile(sizes, 0.5) if len(sizes) > skip else 0.0


def rough_quantile(values: Floats, tau: float) -> float:
    some = values[:: 1 + 2 * (len(values) // 1000)]
    rank = int(tau * len(some))
    return float(np.partition(some, rank)[rank])


def weighted_median(values: Floats, weights: Floats) -> float:
    """Midway between the two middle values, if half the weight lies on each side of a gap."""
    if weights.min() == weights.max():
        return float(np.median(values))
    order = np.argsort(values)
    totals = np.cumsum(weights[order])
    middles = np.searchsorted(totals, totals[-1] * (0.5 + np.array([-1e-12, 1e-12])))
    return float(values[order[middles]].mean())


def _minimise_at_scale(Z: Floats, y: Floats, tau: float, scale: float, finest: float) -> Vertex:
    """Take the first steps on all rows, and the last on those whose side is still in doubt."""
    p, m = Z.shape
    n_doubtful = 12 * p + m // 12
    if m < 2 * n_doubtful:
        return _finish(Z, y, tau, _FIRST * scale, finest)

    mu = _COARSE * scale
    start, _ = interior_point(Z, y, tau, _FIRST * scale, mu)
    if not np.abs(start).max() < 1e4 * scale:
        start = _follow_path(Z, y, tau, 100 * scale, mu)[0]
    y = y - start @ Z
    sizes = np.abs(y)
    leverage = np.einsum("ji,ji->i", Z, Z)
    distance = sizes / (leverage + np.sqrt(leverage * rough_quantile(leverage, 0.5)) + 1e-300)
    doubtful = (distance <= np.partition(distance, n_doubtful)[n_doubtful]) | (sizes < mu)
    below = y < 0
    for _ in range(3):
        rows = np.flatnonzero(doubtful)
        if 2 * len(rows) > m:
            break
        sides = np.array([below & ~doubtful, ~(below | doubtful)], dtype=float)
        kept = np.concatenate([Z.take(rows, axis=1), Z @ sides.T], axis=1)
        step, gap, fitted = _finish(kept, np.concatenate([y[rows], sides @ y]), tau, mu, finest)
        crossed = ((y < step @ Z) != below) & ~doubtful
        n_crossed = np.count_nonzero(crossed)
        if not n_crossed and (fitted < len(rows)).all():
            return Vertex(start + step, gap, rows[fitted])
        if not 0 < n_crossed <= len(rows):
            break
        doubtful |= crossed
    step, gap, fitted = _finish(Z, y, tau, mu, finest)
    return Vertex(start + step, gap, fitted)


def _finish(Z: Floats, y: Floats, tau: float, mu: float, scale: float) -> Vertex:
    fine = _FINE * scale * min(tau, 1 - tau)  # the loss is this much smaller than the residuals
    inner, residuals, duals, inner_gap = _follow_path(Z, y, tau, mu, fine)
    move, fitted = nearest_vertex(Z, residuals, 100 * _FINE * scale)
    gap = duality_gap(Z, residuals, tau, duals)
    if gap <= inner_gap + 2 * fine * len(y):
        return Vertex(inner + move, gap, fitted)
    return Vertex(inner, inner_gap, fitted)


def _follow_path(
    Z: Floats, y: Floats, tau: float, mu: float, mu_final: float
) -> tuple[Floats, Floats, Floats, float]:
    """The step, its residuals, the duals and their gap.

    Joining the path low down saves steps, but fails if the optimum is far away. So the result
    is checked from scratch, and the path joined higher up if need be.
    """
    best = None
    for boost in (1.0, 1e2, 1e5, 1e9):
        step, duals = interior_point(Z, y, tau, boost * mu, mu_final)
        residuals = y - step @ Z
        gap = duality_gap(Z, residuals, tau, duals)
        if gap < (np.inf if best is None else best[-1]):
            best = step, residuals, duals, gap
        if gap <= len(y) * (10 * mu_final + 1e-14 * float(np.abs(step).max())):
            break
    return best or (np.zeros(len(Z)), y.copy(), duals, np.inf)
