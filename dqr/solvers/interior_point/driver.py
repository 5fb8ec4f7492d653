"""A primal-dual interior point for quantile regression on rows held in memory.

The dual of  min_b sum rho(y - Z'b)  is  max y'a  subject to  Z a = (1 - tau) Z 1  and
0 <= a <= 1.  With s = 1 - a, and the residual split as y - Z'b = v - u with u, v >= 0, the
central path is  a u = s v = mu.  Eliminating everything but b from its Newton equations leaves

    (Z Q Z') db = Z (Q t + a - (1 - tau)),    da = Q (t - Z' db),    Q = 1 / (u/a + v/s),

where t is the residual plus the centring terms. Each term of a penalty adds to the two sides of
the first equation, and limits the step. Steps follow Mehrotra's (1992) predictor-corrector rule.

`follow` is written once and runs in two ways. With no terms and a narrow, dense Z it is compiled,
since Python's overhead would double the time of a small fit. Otherwise it is interpreted, so that
terms can be ordinary classes and the system can use BLAS or SciPy's sparse arrays.
"""

from typing import Any

from dqr.compiling import compiled
from dqr.solvers.interior_point import hinges
from dqr.solvers.interior_point.linalg import add_scaled, cholesky_solve
from dqr.solvers.interior_point.systems import factorise, gram, matvec, rmatvec
from dqr.typing import Floats

_PATIENCE = 6  # steps in which the barrier weight should halve


def follow(
    Z: Any,
    tau: float,
    state: Floats,
    terms: Any,
    x: Floats,
    history: Floats,
    n_steps: int,
    target: float,
    floor: float,
    low: float,
    may_rejoin: bool,
) -> int:
    """Step until the barrier weight is down to `target`, and return the steps taken in all.

    `state`, `terms` and `x` are updated in place. Row k of `history` gets the barrier weight and
    the infeasibility after k steps, and its length limits the steps. No step aims below `floor`.
    It stops early if it stalls under `low`, which is rounding's doing, or, with `may_rejoin`, if
    the first steps show that the path was joined too low.
    """
    n_pairs, is_linear = 2 * state.shape[1], True
    if terms is not None:
        n_pairs += 2 * sum([term.n_pairs for term in terms])
        is_linear = all([term.is_linear for term in terms])  # noqa: C419, for Numba
    for k in range(n_steps, len(history) - 1):
        mu, infeasibility = history[k, 0], history[k, 1]
        reached, before = max(mu, infeasibility), history[max(k - _PATIENCE, 0)]
        is_stalled = k >= _PATIENCE and reached > max(before[0], before[1]) / 2
        may_stop = (may_rejoin and k == _PATIENCE) or reached < low
        if not (reached > target and mu > 0) or (is_stalled and may_stop):
            return k

        weights = hinges.weigh(state)
        if terms is not None:
            for term in terms:
                term.weigh()
        matrix = gram(Z, weights)
        if terms is not None:
            for term in terms:
                term.add_curvature(matrix)
        factorise(matrix, len(x))

        for is_predictor in (True, False):
            move = rmatvec(Z, hinges.right_hand_side(state, tau))
            if terms is not None:
                for term in terms:
                    term.add_right_hand_side(move)
            cholesky_solve(matrix, move)
            matvec(Z, move, state[hinges.DA])
            dual, primal = hinges.direct(state)
            if terms is not None:
                for longest in [term.direct(move) for term in terms]:
                    dual, primal = min(dual, longest[0]), min(primal, longest[1])
            if not is_linear:  # only a linear program can take steps of two lengths
                dual = primal = min(dual, primal)
            if is_predictor:
                dual, primal = min(dual, 1.0), min(primal, 1.0)
                slack = hinges.slack_after(state, dual, primal)
                if terms is not None:
                    slack += sum([term.slack_after(dual, primal) for term in terms])
                aim = _next_weight(mu, slack / n_pairs, infeasibility * (1.0 - dual), floor)
                hinges.aim(state, aim)
                if terms is not None:
                    for term in terms:
                        term.aim(aim)

        # After a short step, stay well off the boundary: hugging it is what causes stalls.
        share = 0.9 + 0.0995 * min(dual, primal, 1.0)
        dual, primal = min(share * dual, 1.0), min(share * primal, 1.0)
        add_scaled(x, primal, move)
        slack = hinges.advance(state, dual, primal)
        if terms is not None:
            slack += sum([term.advance(dual, primal) for term in terms])
        history[k + 1, 0], history[k + 1, 1] = slack / n_pairs, infeasibility * (1.0 - dual)
    return len(history) - 1


@compiled
def _next_weight(mu: float, predicted: float, infeasibility: float, floor: float) -> float:
    """Mehrotra's rule. Were mu to fall ahead of the infeasibility, later steps would stall."""
    return max(mu * min(predicted / mu, 1.0) ** 3, 0.3 * infeasibility, floor)


follow_compiled = compiled(follow)
