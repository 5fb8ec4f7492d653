"""Pointwise losses: residuals in, values out. Nothing here sees X.

Residuals are (fits, rows), in any array library, and each field of a loss has an entry for each
fit. All losses are in the units of y: a function rho of width s is applied as s rho(u / s).
"""

from collections.abc import Sequence
from math import pi, sqrt
from typing import Any, NamedTuple, Self

import numpy as np

from dqr.arrays import as_float, asarray_like, namespace
from dqr.typing import Array, Floats, Indices

HUBER_DELTA = 1.345  # 95% efficient for normal errors


def check_loss(residual: Array, tau: Array) -> Array:
    """rho(u) = u (tau - 1{u < 0}), written with operators that every array library has."""
    return 0.5 * abs(residual) + (tau - 0.5) * residual


class Check(NamedTuple):
    """The check loss of residuals that have a row for each fit."""

    taus: Floats

    def value(self, residuals: Array) -> Array:
        return check_loss(residuals, asarray_like(self.taus[:, None], residuals))


def check_excess(residual: Array, below: Array) -> Array:
    """How far the check loss lies above its linear piece for the side that `below` names.

    It is zero for a row on that side, so a sum of these loses nothing to outliers.
    """
    return namespace(residual).where((residual < 0) != below, abs(residual), 0.0)


class Derivatives(NamedTuple):
    value: Array
    slope: Array
    curvature: Array


class Smooth:
    """A loss with two derivatives. Subclasses are named tuples, and define `derivatives`."""

    __slots__ = ()

    def derivatives(self, residuals: Array) -> Derivatives:
        """All three, for about the price of one."""
        raise NotImplementedError

    def value(self, residuals: Array) -> Array:
        return self.derivatives(residuals).value

    def slope(self, residuals: Array) -> Array:
        return self.derivatives(residuals).slope

    def curvature(self, residuals: Array) -> Array:
        return self.derivatives(residuals).curvature

    @property
    def kink(self) -> Floats | float:
        """If this is a check loss with a rounded corner, how wide the rounding is.

        That is the standard deviation of the curvature, taken as a density.
        """
        return np.inf


class _Widths(NamedTuple):
    widths: Floats


class _TausAndWidths(NamedTuple):
    taus: Floats
    widths: Floats


class _Table(NamedTuple):
    knots: Floats
    shares: Floats  # a distribution function at the knots, from 0 to 1
    kink: Floats


def select(loss: Any, fits: Sequence[int] | Indices) -> Any:
    """The loss of some of its fits."""
    return loss._make(field[np.asarray(fits)] for field in loss)


def stack(losses: Sequence[Any]) -> Any:
    """Losses of one type, as the loss of all their fits."""
    return losses[0]._make(map(np.concatenate, zip(*losses, strict=True)))


class SmoothCheck(_TausAndWidths, Smooth):
    """h log cosh(u / 2h) + (tau - 1/2) u: the check loss under logistic noise, less h log 2."""

    @property
    def kink(self) -> Floats:
        return pi / sqrt(3) * self.widths

    def derivatives(self, residuals: Array) -> Derivatives:
        tilts = asarray_like(self.taus[:, None] - 0.5, residuals)
        value, slope, curvature = LogCosh(2 * self.widths).derivatives(residuals, 0.5)
        value += tilts * residuals
        slope += tilts
        return Derivatives(value, slope, curvature)


class LogCosh(_Widths, Smooth):
    @property
    def kink(self) -> Floats:
        return pi / sqrt(12) * self.widths

    @np.errstate(over="ignore")  # tanh takes an infinite argument in its stride
    def derivatives(self, residuals: Array, times: float = 1.0) -> Derivatives:
        """cosh z = exp|z| / (1 + tanh|z|), so one tanh gives all three and nothing overflows."""
        xp, widths = namespace(residuals), asarray_like(self.widths[:, None], residuals)
        slope = xp.tanh(residuals * (1 / widths))
        value = xp.log1p(xp.abs(slope))
        value *= -widths
        value += xp.abs(residuals)
        curvature = slope * slope
        curvature -= 1.0
        curvature *= -times / widths
        value *= times
        slope *= times
        return Derivatives(value, slope, curvature)


class Huber(_Widths, Smooth):
    """z^2 / 2 up to `HUBER_DELTA`, and linear beyond."""

    @property
    def kink(self) -> Floats:
        return HUBER_DELTA / sqrt(3) * self.widths

    def derivatives(self, residuals: Array) -> Derivatives:
        xp, widths = namespace(residuals), asarray_like(self.widths[:, None], residuals)
        inside = xp.minimum(xp.maximum(residuals, -HUBER_DELTA * widths), HUBER_DELTA * widths)
        slope, curvature = inside / widths, as_float(inside == residuals) / widths
        return Derivatives(slope * (residuals - 0.5 * inside), slope, curvature)


class Cauchy(_Widths, Smooth):
    """log(1 + z^2). It is not convex: the curvature is negative beyond one width."""

    def derivatives(self, residuals: Array) -> Derivatives:
        """In terms of the angle whose tangent is z, so that z is never squared."""
        xp, widths = namespace(residuals), asarray_like(self.widths[:, None], residuals)
        length = xp.hypot(residuals, widths)
        sine, cosine = residuals / length, widths / length
        value = 2 * widths * xp.log1p(residuals / widths * (sine / (1 + cosine)))
        curvature = 2 * cosine / length * (cosine - sine) * (cosine + sine)
        return Derivatives(value, 2 * sine * cosine, curvature)


class Squared(_Widths, Smooth):
    """z^2 / 2."""

    def derivatives(self, residuals: Array) -> Derivatives:
        xp, widths = namespace(residuals), asarray_like(self.widths[:, None], residuals)
        slope = residuals / widths
        return Derivatives(0.5 * slope * residuals, slope, xp.ones_like(slope) / widths)


class RankScores(_Table, Smooth):
    """The loss whose slope is Wilcoxon's score 2 F(u) - 1, for a piecewise linear F.

    It is the integral of F^2 up to u plus that of (1 - F)^2 beyond. For residuals that follow G
    its mean is their dispersion, E|r - r'| / 2, plus the integral of (F - G)^2.
    """

    @classmethod
    def of(cls, knots: Floats, weight_up_to: Floats) -> Self:
        shares = np.append(0.0, weight_up_to[1:] / weight_up_to[-1])
        return cls(knots[None], shares[None], np.array([np.inf]))

    def derivatives(self, residuals: Array) -> Derivatives:
        tables = enumerate(zip(self.knots, self.shares, strict=True))
        by_fit = [_tabulated(residuals[k, :], *table) for k, table in tables]
        return Derivatives(*map(namespace(residuals).stack, zip(*by_fit, strict=True)))


def _tabulated(residuals: Array, knots: Floats, shares: Floats) -> Derivatives:
    def integral_of_square(first: Array, last: Array, length: Array) -> Array:
        return length * (first * (first + last) + last * last) / 3

    xp, lengths = namespace(residuals), np.diff(knots)
    # Summed inwards from the ends, where the squares vanish, far knots cost no digits.
    left = integral_of_square(shares[:-1], shares[1:], lengths)
    right = integral_of_square(1 - shares[:-1], 1 - shares[1:], lengths)
    others = np.append(0.0, np.cumsum(left[:-1])) + np.append(np.cumsum(right[:0:-1])[::-1], 0.0)

    inside = xp.minimum(xp.maximum(residuals, float(knots[0])), float(knots[-1]))
    cells = xp.searchsorted(asarray_like(knots[1:-1], residuals), inside)
    by_cell = asarray_like(
        np.array([knots[:-1], knots[1:], shares[:-1], shares[1:], others]), residuals
    )
    start, stop, first, last, value = (xp.take(by_cell[j, :], cells) for j in range(5))
    density = (last - first) / (stop - start)
    share = first + density * (inside - start)
    value += integral_of_square(first, share, inside - start) + xp.abs(residuals - inside)
    value += integral_of_square(1 - share, 1 - last, stop - inside)
    return Derivatives(value, 2 * share - 1, 2 * density * as_float(inside == residuals))
