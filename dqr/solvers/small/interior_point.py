"""A primal-dual interior point for quantile regression on rows held in memory.

The dual of  min_b sum rho(y - Z'b)  is  max y'a  subject to  Z a = (1 - tau) Z 1  and
0 <= a <= 1.  With s = 1 - a, and the residual split as y - Z'b = v - u with u, v >= 0, the
central path is  a u = s v = mu.  Eliminating everything but b from its Newton equations leaves

    (Z Q Z') db = Z (Q t + a - (1 - tau)),    da = Q (t - Z' db),    Q = 1 / (u/a + v/s),

where t is the residual plus the centring terms. Steps follow Mehrotra's predictor-corrector rule.
"""

import numpy as np

from dqr.solvers.small import hinges
from dqr.solvers.small.kernels import (
    add_scaled,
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
    state, infeasibility = hinges.start(y, mu), mu
    for _ in range(_MAX_STEPS):
        if not max(mu, infeasibility) > mu_final:
            break
        factor = weighted_gram(Z, hinges.weigh(state))
        cholesky(factor, p)
        dual = primal = 0.0
        for corrector in range(2):
            rhs = hinges.pull(state, tau)
            for j in range(p):
                db[j] = dot(Z[j], rhs)
            cholesky_solve(factor, db)
            combine_rows(Z, db, state[hinges.DA])
            dual, primal = hinges.direct(state)
            if not corrector:
                dual, primal = min(dual, 1.0), min(primal, 1.0)
                predicted = hinges.slack_after(state, dual, primal) / (2 * m)
                left = infeasibility * (1.0 - dual)
                hinges.aim(state, hinges.next_target(mu, predicted, left, mu_final))

        dual, primal = hinges.safe_steps(dual, primal)
        infeasibility *= 1.0 - dual
        add_scaled(b, primal, db)
        mu = hinges.advance(state, dual, primal) / (2 * m)
    return b, state[:2]


@compiled
def duality_gap(Z: Floats, residuals: Floats, tau: float, duals: Floats) -> float:
    """The loss less the dual's value, as a sum of terms that are all positive.

    It is infinite unless the duals meet their constraints to within rounding.
    """
    a = duals[hinges.A]
    worst = size = 0.0
    for z in Z:
        violation = total = 0.0
        for i in range(len(z)):
            violation += z[i] * (a[i] - (1.0 - tau))
            total += abs(z[i])
        worst, size = max(worst, abs(violation)), max(size, total)
    gap = hinges.gap(duals, residuals)
    return gap if worst <= 1e-10 * size and gap < np.inf else np.inf
