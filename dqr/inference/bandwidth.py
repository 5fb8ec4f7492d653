"""Rules for the half-width, in probability, of the window in which a density is estimated."""

from statistics import NormalDist

_NORMAL = NormalDist()
_Z = _NORMAL.inv_cdf(0.975)


def _hall_sheather(tau: float, n: float) -> float:
    x = _NORMAL.inv_cdf(tau)
    return float((1.5 * (_Z * _NORMAL.pdf(x)) ** 2 / (2 * x * x + 1) / n) ** (1 / 3))


def _bofinger(tau: float, n: float) -> float:
    x = _NORMAL.inv_cdf(tau)
    return float((4.5 * _NORMAL.pdf(x) ** 4 / (2 * x * x + 1) ** 2 / n) ** (1 / 5))


def _chamberlain(tau: float, n: float) -> float:
    return float(_Z * (tau * (1 - tau) / n) ** 0.5)


RULES = {"hsheather": _hall_sheather, "bofinger": _bofinger, "chamberlain": _chamberlain}
NAMES = {"hsheather": "Hall-Sheather", "bofinger": "Bofinger", "chamberlain": "Chamberlain"}


def probability_width(rule: str, tau: float, n: float) -> float:
    """The rule's width, halved until the window lies inside (0, 1)."""
    width = RULES[rule](tau, n)
    while width >= min(tau, 1 - tau):
        width /= 2
    return width


def normal_width(rule: str, tau: float, n: float) -> float:
    """That window's length for a standard normal variable."""
    width = probability_width(rule, tau, n)
    return _NORMAL.inv_cdf(tau + width) - _NORMAL.inv_cdf(tau - width)
