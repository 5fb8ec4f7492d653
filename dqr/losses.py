"""Pointwise losses: residuals in, values out. Nothing here sees X."""

from typing import NamedTuple

from dqr.arrays import beside, namespace
from dqr.typing import Array, Floats


def check_loss(residual: Array, tau: Array) -> Array:
    """rho(u) = u (tau - 1{u < 0}), written with operators that every array library has."""
    return 0.5 * abs(residual) + (tau - 0.5) * residual


class Check(NamedTuple):
    """The check loss of residuals that have a row for each fit."""

    taus: Floats

    def value(self, residuals: Array) -> Array:
        return check_loss(residuals, beside(self.taus[:, None], residuals))


def check_excess(residual: Array, below: Array) -> Array:
    """How far the check loss lies above its linear piece for the side that `below` names.

    It is zero for a row on that side, so a sum of these loses nothing to outliers.
    """
    return namespace(residual).where((residual < 0) != below, abs(residual), 0.0)
