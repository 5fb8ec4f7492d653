"""Very many small fits in one compiled loop, each by vertex descent and with its certificate.

A fit that the loop cannot vouch for is marked, and the caller gives it to the general solver.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from dqr.compiling import bare, compiled, unsigned
from dqr.solvers.interior_point.linalg import add_scaled, dot
from dqr.solvers.vertex_descent import (
    FREE,
    complete_duals,
    set_duals,
    set_residuals,
    unit_jitter,
    walk,
)
from dqr.typing import Array, Floats, Indices, Mask

_DEPENDENT = 1e-6  # what is left of a column's length, under which the general solver decides
_JITTER = 1e-9  # of the mean residual
_ROUNDING = 1e-13


class SmallFits(NamedTuple):
    """The leading axis goes by run, then response, then weighting."""

    params: Floats  # (fits, quantiles, columns)
    objective: Floats  # the mean loss, and NaN unless it is certified
    n_rows: Indices

    @property
    def is_certified(self) -> Mask:
        return ~np.isnan(self.objective).any(axis=1)


def fit_small(
    X: Floats, Y: Floats, W: Floats, taus: Floats, edges: Indices | None = None
) -> SmallFits:
    """Fit each run of rows between two `edges`, for each column of Y, under each row of W.

    X is transposed. A fit leaves out the rows whose y is NaN.
    """
    edges = np.array([0, len(Y)]) if edges is None else edges
    m = (len(edges) - 1) * Y.shape[1] * len(W)
    shape = m, len(taus)
    fits = SmallFits(
        np.full((*shape, len(X)), np.nan), np.full(shape, np.nan), np.empty(m, np.intp)
    )
    X, Y, W = (np.require(each, float, ["C", "W"]) for each in (X, Y, W))
    # Least squares, moved a little less than normal noise would have it, is a few pivots away.
    _fit_all(X, Y, W, edges, taus, 0.85 * ndtri(taus), *fits)
    return fits


@compiled
def _fit_all(
    X: Floats,
    Y: Floats,
    W: Floats,
    edges: Indices,
    taus: Floats,
    shifts: Floats,
    params: Floats,
    objective: Floats,
    n_rows: Indices,
) -> None:
    p, longest, fit = len(X), 0, -1
    for g in range(len(edges) - 1):
        longest = max(longest, edges[g + 1] - edges[g])
    flat, R, used = np.empty(p * longest), np.empty((p, p)), np.empty(longest, np.intp)
    y, w, jitters, small = (
        np.empty(longest),
        np.empty(longest),
        np.empty(longest),
        np.empty((p + 4, p)),
    )
    work, rows, places = (
        np.empty((6, longest + p)),
        np.empty(longest, np.intp),
        np.empty(p, np.intp),
    )
    for i in range(longest):
        jitters[i] = unit_jitter(i)
    for g in range(len(edges) - 1):
        has_design, is_regular, total = False, False, 0.0  # of all the run's rows
        for j in range(Y.shape[1]):
            for b in range(len(W)):
                fit, count = fit + 1, unsigned(0)
                for i in range(unsigned(edges[g]), unsigned(edges[g + 1])):
                    used[count], y[count], w[count] = i, W[b, i] * Y[i, j], W[b, i]
                    count += unsigned(Y[i, j] == Y[i, j])
                n_rows[fit] = n = np.intp(count)
                Z, is_whole = flat[: p * n].reshape((p, n)), n == edges[g + 1] - edges[g]
                if not (has_design and is_whole):
                    total, is_regular = 0.0, bool(n >= p) and _orthonormalise(X, used, w, Z, R)
                    for i in range(n):
                        total += w[i]
                    for k in range(p):
                        small[p, k] = dot(Z[k], w) * n / total  # the step that adds 1 to the fit
                has_design = is_whole and len(W) == 1
                for k in range(len(taus) * is_regular):
                    x = params[fit, k]
                    loss = _fit(Z, y, jitters, taus[k], shifts[k], x, small, work, rows, places)
                    objective[fit, k] = loss / total
                    for c in range(p - 1, -1, -1):
                        x[c] = (x[c] - dot(R[c][c + 1 :], x[c + 1 :])) / R[c, c]


@bare
def _orthonormalise(X: Floats, used: Indices, w: Floats, Z: Floats, R: Floats) -> bool:
    """The weighted rows as Z' R, by Gram-Schmidt. Returns whether they clearly have full rank."""
    for j in range(len(Z)):
        z = Z[j]
        for i in range(len(z)):
            z[i] = X[j, unsigned(used[i])] * w[i]
        before = dot(z, z)
        for k in range(j):
            R[k, j] = dot(z, Z[k])
            add_scaled(z, -R[k, j], Z[k])
        after = dot(z, z)
        if not after > _DEPENDENT**2 * before:
            return False
        R[j, j] = np.sqrt(after)
        inverse = 1.0 / R[j, j]
        for i in range(len(z)):
            z[i] *= inverse
    return True


@bare
def _fit(
    Z: Floats,
    y: Floats,
    jitters: Floats,
    tau: float,
    shift: float,
    x: Floats,
    small: Floats,
    work: Floats,
    rows: Indices,
    places: Array,
) -> float:
    """Set x, and return its summed loss if that is certified, or else NaN."""
    p, n = Z.shape
    y, residuals, duals = y[:n], work[3][:n], work[4][:n]
    edges, upwards, slopes = small[:p], small[p], small[p + 1]
    for j in range(p):
        x[j], places[j] = dot(Z[j], y), FREE
        for k in range(p):
            edges[j, k] = j == k
    set_residuals(Z, y, edges, places, x, residuals)
    spread = size = 0.0
    for i in range(n):
        spread, size = spread + abs(residuals[i]), size + abs(y[i])
    spread, size = spread / n, size / n
    if not size < 1e140:
        return np.nan
    jitter = _JITTER * spread + _ROUNDING * size + 1e-300
    add_scaled(x, 1.25 * shift * spread, upwards)
    set_residuals(Z, y, edges, places, x, residuals)
    add_scaled(residuals, jitter, jitters)
    set_duals(Z, residuals, tau, places, duals, slopes)
    if not walk(Z, residuals, duals, tau, slopes, edges, places, x, work, rows):
        return np.nan

    set_residuals(Z, y, edges, places, x, residuals)
    complete_duals(Z, tau, edges, places, slopes, duals)
    loss = gap = rounding = 0.0
    for i in range(n):
        slope = tau - (residuals[i] < 0)
        loss, gap = loss + slope * residuals[i], gap + (slope - duals[i]) * residuals[i]
        rounding += abs(slope - duals[i]) * abs(y[i])
    for j in range(p):
        if not abs(dot(Z[j], duals)) <= _ROUNDING * n:
            return np.nan
    # Only rounding may be left. Beside a loss that an outlier inflates, any gap would look small.
    return loss if gap <= _ROUNDING * (rounding + np.sqrt(dot(x, x)) + 0.01 * size) else np.nan
