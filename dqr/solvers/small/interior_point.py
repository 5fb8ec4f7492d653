"""A primal-dual interior point for quantile regression on rows held in memory.

The dual of  min_b sum rho(y - Z'b)  is  max y'a  subject to  Z a = (1 - tau) Z 1  and
0 <= a <= 1.  With s = 1 - a, and the residual split as y - Z'b = v - u with u, v >= 0, the
central path is  a u = s v = mu.  Eliminating everything but b from its Newton equations leaves

    (Z Q Z') db = Z (Q t + a - (1 - tau)),    da = Q (t - Z' db),    Q = 1 / (u/a + v/s),

where t is the residual plus the centring terms. Steps follow Mehrotra's predictor-corrector rule.
"""

import numpy as np

from dqr.solvers.small.kernels import (
    cholesky,
    cholesky_solve,
    combine_rows,
    compiled,
    dot,
    weighted_gram,
)
from dqr.typing import Floats

_MAX_STEPS = 120


@compiled
def interior_point(
    Z: Floats, y: Floats, tau: float, mu: float, mu_final: float
) -> tuple[Floats, Floats]:
    """Follow the central path from b = 0 and `mu` down to `mu_final`.

    Returns b, and the duals a and s stacked. Both are kept because the one near zero carries
    digits that the other has lost.
    """
    p, m = Z.shape
    b, db = np.zeros(p), np.empty(p)
    work = np.empty((12, m))
    a, s, u, v, q, t = work[0], work[1], work[2], work[3], work[4], work[5]
    da, du, dv, over_a, over_s, rhs = work[6], work[7], work[8], work[9], work[10], work[11]

    # Start on the path, row by row, so that rows far from a good guess are settled already.
    for i in range(m):
        small = mu + 2 * mu * mu / (np.sqrt(y[i] * y[i] + 4 * mu * mu) + abs(y[i]))
        u[i], v[i] = small + max(-y[i], 0.0), small + max(y[i], 0.0)
        a[i], s[i] = mu / u[i], mu / v[i]

    infeasibility = mu
    for _ in range(_MAX_STEPS):
        if not max(mu, infeasibility) > mu_final:
            break
        for i in range(m):
            over_a[i], over_s[i] = 1.0 / a[i], 1.0 / s[i]
            q[i] = 1.0 / (u[i] * over_a[i] + v[i] * over_s[i])
            du[i] = dv[i] = 0.0
        factor = weighted_gram(Z, q)
        cholesky(factor, p)

        dual_step = primal_step = 0.0
        for corrector in range(2):
            # On entry du and dv hold the targets for a u and s v, divided by a and s.
            for i in range(m):
                t[i] = v[i] - u[i] + du[i] - dv[i]
                rhs[i] = q[i] * t[i] + a[i] - (1.0 - tau)
            for j in range(p):
                db[j] = dot(Z[j], rhs)
            cholesky_solve(factor, db)
            combine_rows(Z, db, da)
            for i in range(m):
                da[i] = q[i] * (t[i] - da[i])
                du[i] -= u[i] * (1.0 + da[i] * over_a[i])
                dv[i] -= v[i] * (1.0 - da[i] * over_s[i])
            for i in range(m):
                t[i] = max(max(-da[i] * over_a[i], da[i] * over_s[i]), 0.0)
                rhs[i] = max(max(-du[i] / u[i], -dv[i] / v[i]), 0.0)
            dual_step, primal_step = 1.0 / _largest(t), 1.0 / _largest(rhs)
            if corrector:
                break
            dual_step, primal_step = min(dual_step, 1.0), min(primal_step, 1.0)
            reached = 0.0
            for i in range(m):
                reached += (a[i] + dual_step * da[i]) * (u[i] + primal_step * du[i])
                reached += (s[i] - dual_step * da[i]) * (v[i] + primal_step * dv[i])
            target = mu * min(reached / (2 * m * mu), 1.0) ** 3
            # Were mu to fall ahead of the infeasibility, the steps that remove it would stall.
            target = max(target, 0.3 * infeasibility * (1.0 - dual_step), 0.01 * mu_final)
            for i in range(m):
                du[i] = (target - da[i] * du[i]) * over_a[i]
                dv[i] = (target + da[i] * dv[i]) * over_s[i]

        # After a short step, stay well off the boundary: hugging it is what causes stalls.
        share = 0.9 + 0.0995 * min(dual_step, primal_step, 1.0)
        dual_step, primal_step = min(share * dual_step, 1.0), min(share * primal_step, 1.0)
        infeasibility *= 1.0 - dual_step
        for j in range(p):
            b[j] += primal_step * db[j]
        for i in range(m):
            a[i] += dual_step * da[i]
            s[i] -= dual_step * da[i]
        for i in range(m):
            u[i] += primal_step * du[i]
            v[i] += primal_step * dv[i]
        mu = (dot(a, u) + dot(s, v)) / (2 * m)
    return b, work[:2]


@compiled
def duality_gap(Z: Floats, residuals: Floats, tau: float, duals: Floats) -> float:
    """The loss less the dual's value, as a sum of terms that are all positive.

    It is infinite unless the duals meet their constraints to within rounding.
    """
    a, s = duals[0], duals[1]
    worst = size = 0.0
    for z in Z:
        violation = total = 0.0
        for i in range(len(z)):
            violation += z[i] * (a[i] - (1.0 - tau))
            total += abs(z[i])
        worst, size = max(worst, abs(violation)), max(size, total)
    gap = 0.0
    for i in range(len(a)):
        gap += max(s[i] * residuals[i], -a[i] * residuals[i])
    return gap if worst <= 1e-10 * size and gap < np.inf else np.inf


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
