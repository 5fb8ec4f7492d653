"""The row-by-row part of the interior point. See `dqr.solvers.interior_point.driver`.

Every function works in place on a `state` array. Its rows are the driver's a, s, u, v, Q and t,
the steps of a, u and v, the reciprocals of a and s, and the right-hand side.
"""

import numpy as np

from dqr.compiling import compiled
from dqr.solvers.interior_point.linalg import dot
from dqr.typing import Floats

A, S, U, V, Q, T, DA, DU, DV, OVER_A, OVER_S, RHS = range(12)


@compiled
def start(y: Floats, mu: float) -> Floats:
    """On the central path, so that rows far from a good guess are settled already."""
    state = np.empty((12, len(y)))
    a, s, u, v = state[A], state[S], state[U], state[V]
    for i in range(len(y)):
        small = mu + 2 * mu * mu / (np.sqrt(y[i] * y[i] + 4 * mu * mu) + abs(y[i]))
        u[i], v[i] = small + max(-y[i], 0.0), small + max(y[i], 0.0)
        a[i], s[i] = mu / u[i], mu / v[i]
    return state


@compiled
def weigh(state: Floats) -> Floats:
    """Begin a step that aims at mu = 0. Returns the rows' weights in its normal equations."""
    a, s, u, v, q = state[A], state[S], state[U], state[V], state[Q]
    du, dv, over_a, over_s = state[DU], state[DV], state[OVER_A], state[OVER_S]
    for i in range(len(a)):
        over_a[i], over_s[i] = 1.0 / a[i], 1.0 / s[i]
        q[i] = 1.0 / (u[i] * over_a[i] + v[i] * over_s[i])
        du[i] = dv[i] = 0.0
    return q


@compiled
def right_hand_side(state: Floats, tau: float) -> Floats:
    """The rows' right-hand sides. DU and DV hold the targets for a u and s v, over a and s."""
    a, u, v, q, t = state[A], state[U], state[V], state[Q], state[T]
    du, dv, rhs = state[DU], state[DV], state[RHS]
    for i in range(len(a)):
        t[i] = v[i] - u[i] + du[i] - dv[i]
        rhs[i] = q[i] * t[i] + a[i] - (1.0 - tau)
    return rhs


@compiled
def direct(state: Floats) -> tuple[float, float]:
    """Given the fit's move in DA, find the direction, and its longest dual and primal steps."""
    u, v, q, t, spare = state[U], state[V], state[Q], state[T], state[RHS]
    da, du, dv, over_a, over_s = state[DA], state[DU], state[DV], state[OVER_A], state[OVER_S]
    for i in range(len(u)):
        da[i] = q[i] * (t[i] - da[i])
        du[i] -= u[i] * (1.0 + da[i] * over_a[i])
        dv[i] -= v[i] * (1.0 - da[i] * over_s[i])
    for i in range(len(u)):
        t[i] = max(max(-da[i] * over_a[i], da[i] * over_s[i]), 0.0)
        spare[i] = max(max(-du[i] / u[i], -dv[i] / v[i]), 0.0)
    return 1.0 / _largest(t), 1.0 / _largest(spare)


@compiled
def slack_after(state: Floats, dual_step: float, primal_step: float) -> float:
    """The sum of a u + s v that these steps would leave."""
    a, s, u, v = state[A], state[S], state[U], state[V]
    da, du, dv = state[DA], state[DU], state[DV]
    total = 0.0
    for i in range(len(a)):
        total += (a[i] + dual_step * da[i]) * (u[i] + primal_step * du[i])
        total += (s[i] - dual_step * da[i]) * (v[i] + primal_step * dv[i])
    return total


@compiled
def aim(state: Floats, target: float) -> None:
    """Set up the corrector, from the predictor's direction."""
    da, du, dv, over_a, over_s = state[DA], state[DU], state[DV], state[OVER_A], state[OVER_S]
    for i in range(len(da)):
        du[i] = (target - da[i] * du[i]) * over_a[i]
        dv[i] = (target + da[i] * dv[i]) * over_s[i]


@compiled
def advance(state: Floats, dual_step: float, primal_step: float) -> float:
    """Take the steps, and return the sum of a u + s v."""
    a, s, u, v = state[A], state[S], state[U], state[V]
    da, du, dv = state[DA], state[DU], state[DV]
    for i in range(len(a)):
        a[i] += dual_step * da[i]
        s[i] -= dual_step * da[i]
    for i in range(len(a)):
        u[i] += primal_step * du[i]
        v[i] += primal_step * dv[i]
    return dot(a, u) + dot(s, v)


@compiled
def gap(state: Floats, residuals: Floats) -> float:
    """The rows' part of the duality gap, as a sum of terms that are all positive."""
    a, s = state[A], state[S]
    total = 0.0
    for i in range(len(a)):
        total += max(s[i] * residuals[i], -a[i] * residuals[i])
    return total


@compiled
def _largest(values: Floats) -> float:
    """The maximum of non-negative floats, compared as integers because that vectorises."""
    bits = values.view(np.int64)
    top = np.zeros(1)
    largest = 0
    for i in range(len(bits)):
        largest = max(largest, bits[i])
    top.view(np.int64)[0] = largest
    return top[0]
