"""Intervals and p-values of some estimates, from their standard errors or their replicates.

Both come from one function for each side of an estimate: the margin at a given multiple t. An
interval takes t from the t distribution, and a p-value asks at which t the margin reaches zero. So
the two always agree.

With standard errors, the margin is t times the error. With B replicates, the margin that reaches
the i-th from the end belongs to the t that cuts off i / (B + 1). It is linear between those, and
beyond the outermost that can be trusted it goes on straight, as a normal tail would.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from dqr.arrays import asarray_like, namespace
from dqr.blocks.matrix import Matrix
from dqr.passes.evaluate import row_multiples
from dqr.typing import Array, Floats, Mask

_OUTERMOST = 0.01  # the last percentile that is read from the replicates


class Percentiles(NamedTuple):
    """The margins of several estimates, in any array library."""

    multiples: Array  # (knots, 1), from 0
    margins: Array  # (2, knots, estimates): below, then above
    slopes: Array  # (2, estimates), beyond the last knot

    @classmethod
    def of(cls, deviations: Array, least_slope: Array | float = 0.0) -> Self:
        """From (replicates, estimates), less the estimates."""
        xp, n = namespace(deviations), deviations.shape[0]
        ranks = np.arange(n // 2, max(round(_OUTERMOST * (n + 1)), 1) - 1, -1)
        multiples = np.append(0.0, -special.stdtrit(n - 1, ranks / (n + 1)))
        ordered = xp.sort(deviations, axis=0)
        lower, upper = (
            xp.take(ordered, asarray_like(places, ordered), axis=0)
            for places in (ranks - 1, n - ranks)
        )
        margins = xp.maximum(xp.stack([-lower, upper]), 0.0)
        margins = xp.concat([xp.zeros_like(margins[:, :1, :]), margins], axis=1)
        spread = xp.sqrt(xp.mean((ordered - xp.mean(ordered, axis=0)) ** 2, axis=0))
        slopes = xp.maximum(margins[:, -1, :] / float(multiples[-1]), spread)
        slopes = xp.maximum(slopes, least_slope)
        return cls(asarray_like(multiples[:, None], ordered), margins, slopes)

    def at(self, t: Array) -> Array:
        """(2, estimates): the margins at each estimate's own multiple."""
        xp, knots, margins = namespace(t), self.multiples, self.margins
        passed = xp.clip((t - knots[:-1, :]) / (knots[1:, :] - knots[:-1, :]), 0.0, 1.0)
        inside = xp.sum(passed * (margins[:, 1:, :] - margins[:, :-1, :]), axis=1)
        return inside + self.slopes * xp.maximum(t - knots[-1, :], 0.0)

    @np.errstate(divide="ignore", invalid="ignore")
    def reaching(self, distances: Floats) -> Floats:
        """(2, estimates): the least multiples at which the margins reach so far. On the host."""
        left = distances - self.margins
        passed = np.where(left[:, :-1] > 0, left[:, :-1] / np.diff(self.margins, axis=1), 0.0)
        beyond = np.where(left[:, -1] > 0, left[:, -1] / self.slopes, 0.0)
        return (np.minimum(passed, 1.0) * np.diff(self.multiples, axis=0)).sum(axis=1) + beyond


class Estimates(NamedTuple):
    """Each field has an entry for each estimate."""

    values: Floats
    stderr: Floats  # NaN where there is none
    df: Floats
    deviations: Floats | None  # of the replicates, which come first
    rounding: Floats  # estimates that are closer than this count as equal
    resolution: Floats  # for a rounded y, the least slope of a tail
    shift: Floats  # to the other end of the range that a bias leaves open; intervals span it

    @property
    def extensions(self) -> Floats:
        """(2, estimates): what the shift adds to the lower and upper ends."""
        return np.array([np.minimum(self.shift, 0.0), np.maximum(self.shift, 0.0)])

    def multiples(self, tail: Floats | float) -> Floats:
        """That leave this chance on each side."""
        return -special.stdtrit(self.df, tail)

    def intervals(self, multiples: Floats) -> Floats:
        """(estimates, 2)."""
        if self.deviations is None:
            margins = np.array([multiples * self.stderr] * 2)
        else:
            margins = Percentiles.of(self.deviations, self.resolution).at(multiples)
        ends = self.values + margins * [[-1], [1]] + 0 * self.stderr
        ends += self.extensions
        # The true quantile of a rounded y can be an end, which rounding must not shut out.
        return np.where(
            np.abs(ends) <= self.rounding, 0.0, ends + np.outer([-1, 1], self.rounding)
        ).T

    @np.errstate(divide="ignore", invalid="ignore")
    def pvalues(self) -> Floats:
        """Two-sided, for each being zero."""
        towards_zero = np.maximum(-np.sign(self.values) * self.shift, 0.0)
        distances = np.maximum(np.abs(self.values) - towards_zero - self.rounding, 0.0)
        if self.deviations is None:
            t = np.where(distances > 0, distances / self.stderr, 0.0)
        else:
            below, above = Percentiles.of(self.deviations, self.resolution).reaching(distances)
            t = np.where(self.values > 0, below, above)
        return 2 * special.stdtr(self.df, -t) + 0 * self.stderr


def percentile_tile(
    X: Matrix,
    like: Array,
    params: Floats,
    deviations: Floats,
    rounding: Floats | float,
    multiples: Floats,
    unknown: Mask,
) -> Array:
    """As `interval_tile`, from the percentiles of each row's replicates."""
    xp, parts = namespace(like), []
    for _, tile in X.tiles(like, len(deviations)):
        fitted, ends = tile.matvec(asarray_like(params, like)), []
        slack = asarray_like(np.broadcast_to(rounding, params.shape) ** 2, like)
        slack = xp.sqrt(tile.squared().matvec(slack))
        for k, t in enumerate(row_multiples(tile, like, multiples, unknown)):
            replicates = tile.matvec(asarray_like(deviations[:, k], like))
            margins = Percentiles.of(replicates).at(t) + slack[k, :]
            ends += [fitted[k, :] - margins[0, :], fitted[k, :] + margins[1, :]]
        parts.append(xp.stack(ends))
    return xp.concat(parts, axis=1)


def tail_of(level: float) -> float:
    if not 0.5 <= level < 1:
        hint = f" For {1 - level:.0%} confidence, pass {1 - level:g}." if 0 < level < 0.5 else ""
        raise ValueError(f"level is the coverage, from 0.5 up to 1, not {level}.{hint}")
    return (1 - level) / 2
