"""How many rows to sample and to hold. These choices set the speed, never the answer.

`tail` is the smaller of tau and 1 - tau. *Drift* is the error of a fit, counted in the rows that
lie between it and the optimum.
"""

from math import isqrt, sqrt

from dqr import config

_COPIES = 3  # held rows as they arrive, joined, and in the solver's coordinates
_FEWEST_ROWS_PER_COLUMN = 12


def capacity(p: int) -> int:
    """Rows that the client may hold at once."""
    return config.client_memory() // (8 * _COPIES * (p + 5))


def max_columns() -> int:
    return max(isqrt(config.client_memory() // (8 * _COPIES * _FEWEST_ROWS_PER_COLUMN)) - 5, 0)


def direct_rows(p: int, tail: float) -> float:
    """Up to this many rows, passes cost more than they save the small solver."""
    return max(1e7 / (p * p + 25 * p + 400), 3 * _quick_sample(0, p, tail))


def sample_rows(n: float, p: int, tail: float, passes_are_cheap: bool) -> float:
    if n <= direct_rows(p, tail):
        return n
    quick = _quick_sample(n, p, tail)
    # Where passes are dear, go straight to a band. Its size falls as the sample's square root,
    # and this is where the two are about equal (Portnoy and Koenker, 1997).
    return quick if passes_are_cheap else max(quick, min((n * p) ** (2 / 3), n / 4))


def _quick_sample(n: float, p: int, tail: float) -> float:
    return max(25 * p + sqrt(n * p) * min(1.0, 25 / p), 3 * p / tail)


def newton_rows(n: int, p: int, tail: float, drift: float) -> float:
    """Near rows for a Hessian: few enough to cost less than the pass and to stay local."""
    return min(max(60 * p, min(4 * drift, n / (2.5 * p))), max(n * tail, 10 * p))


def drift_after_newton(step: float, n_near: int, p: int, design_effect: float) -> float:
    """The error of the Hessian, plus the noise in the count of rows that the step crossed."""
    hessian_error = 0.04 + sqrt(p * design_effect / max(n_near, 1))
    return step * hessian_error + sqrt(0.8 * p * step * design_effect) + p / 2


def band_rows(drift: float, p: int, margin: float = 4.5) -> float:
    """A band that reaches `margin` times the drift on each side."""
    return 2 * margin * drift + 10 * p


def affordable_band(n: int, p: int) -> float:
    """A band that costs about as much to solve as a pass over rows in memory."""
    return max(40 * p, 0.7 * n * (p + 20) / (p * p + 25 * p + 400))


def priority_rows(n: int, p: int) -> float:
    return 40 * p + 3 * sqrt(n * p)
