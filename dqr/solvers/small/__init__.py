"""The exact solver for rows that the client holds. Weights are multiplied into the rows."""

from typing import NamedTuple

import numpy as np

from dqr.solvers.small.interior_point import interior_point
from dqr.solvers.small.vertex import nearest_vertex
from dqr.typing import Floats, Indices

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
    residual that matter, for problems that have more than one.
    """
    if scales is not None:
        return _minimise_at_scale(Z, y, tau, *scales)
    step, scale = np.zeros(len(Z)), typical_size(y, noise) or noise or 1.0
    while True:
        move, gap, fitted = _minimise_at_scale(Z, y, tau, scale, scale)
        step += move
        y = y - move @ Z
        # After a poor start, say one spoilt by outliers, the tolerance was too loose.
        loose, scale = scale, typical_size(y, noise + 1e-15 * scale, skip=len(Z))
        if not 0 < scale < 0.01 * loose:
            return Vertex(step, gap, fitted)


def typical_size(values: Floats, noise: float, skip: int = 0) -> float:
    """The median size of the values that are more than rounding; 0 if only `skip` of them are."""
    sizes = np.abs(values)
    sizes = sizes[sizes > noise]
    if len(sizes) <= skip:
        return 0.0
    sizes = sizes[:: 1 + len(sizes) // 500]
    return float(np.partition(sizes, len(sizes) // 2)[len(sizes) // 2])


def _minimise_at_scale(Z: Floats, y: Floats, tau: float, scale: float, finest: float) -> Vertex:
    """Take the first steps on all rows, and the last on those still in doubt."""
    p, m = Z.shape
    n_doubtful = 12 * p + m // 12
    if m < 2 * n_doubtful:
        return _finish(Z, y, tau, 0.3 * scale, finest)

    mu = _COARSE * scale
    start, _, _ = interior_point(Z, y, tau, 0.3 * scale, mu)
    y = y - start @ Z
    distance = np.abs(y) / np.maximum(np.einsum("ji,ji->i", Z, Z), 1e-300) ** 0.5
    doubtful = (distance <= np.partition(distance, n_doubtful)[n_doubtful]) | (np.abs(y) < mu)
    for _ in range(3):
        rows = np.flatnonzero(doubtful)
        if 2 * len(rows) > m:
            break
        sides = np.array([(y < 0) & ~doubtful, (y >= 0) & ~doubtful], dtype=float)
        kept = np.concatenate([Z.take(rows, axis=1), Z @ sides.T], axis=1)
        step, gap, fitted = _finish(kept, np.concatenate([y[rows], sides @ y]), tau, mu, finest)
        crossed = ((y < step @ Z) != (y < 0)) & ~doubtful
        if not crossed.any() and (fitted < len(rows)).all():
            return Vertex(start + step, gap, rows[fitted])
        doubtful |= crossed
    step, gap, fitted = _finish(Z, y, tau, mu, finest)
    return Vertex(start + step, gap, fitted)


def _finish(Z: Floats, y: Floats, tau: float, mu: float, scale: float) -> Vertex:
    inner, a, s = interior_point(Z, y, tau, mu, _FINE * scale)
    residuals = y - inner @ Z
    # The dual is feasible up to rounding; what is left is charged at a step of one scale.
    infeasibility = scale * float(np.abs(Z @ (a - (1 - tau))).max())

    def gap() -> float:
        return float(np.where(residuals < 0, -a, s) @ residuals) + infeasibility

    inner_gap = gap()
    move, fitted = nearest_vertex(Z, residuals, 100 * _FINE * scale)
    vertex_gap = gap()
    if vertex_gap <= inner_gap + 10 * _FINE * scale * len(y):
        return Vertex(inner + move, vertex_gap, fitted)
    return Vertex(inner, inner_gap, fitted)
