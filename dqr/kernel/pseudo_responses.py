"""Pseudo-responses, whose mean curves are the quantile curves, so that least squares can tune.

A robust mean curve gives residuals r. If x moves the location and the spread of y, the mean of
y + c |r| / mean |r| is the quantile, where c is that quantile of r.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial import KDTree

from dqr.kernel.evidence import Evidence, Smoother
from dqr.kernel.pilot import Pilot
from dqr.typing import Floats

_HUBER = 2.5  # robust standard deviations, within which 99% of normal noise lies
_OUTLYING = 2 * _HUBER
_NEIGHBOURS = 5  # with the row itself, so that three rows which agree are no outliers


class RobustFit(NamedTuple):
    """Huber's fit to a y whose middle is 0 and whose scale is 1."""

    pilot: Pilot
    winsorised: Floats  # y with its outliers pulled in to the curve
    residuals: Floats  # of y itself, and enlarged by what fitting took from them
    noise: Floats  # each row's, relatively

    @classmethod
    def of(cls, smoother: Smoother, winsorised: Floats) -> Self:
        """Three steps on from `winsorised`."""
        pilot, noise = smoother.pilot, smoother.noise
        for _ in range(3):
            evidence = Evidence(smoother, winsorised[:, None])
            fitted = winsorised - evidence.residuals()[0]
            residuals = (pilot.y - fitted) / np.sqrt(np.maximum(1 - evidence.leverages(), 0.05))
            limit = _HUBER * pilot.scale(residuals / noise) * noise
            winsorised = fitted + np.clip(pilot.y - fitted, -limit, limit)
        return cls(pilot, winsorised, residuals, noise)

    @classmethod
    def first(cls, pilot: Pilot, x: Floats, smoother_for: Callable[[Floats], Smoother]) -> Self:
        """A large y is an outlier or a tall part of the curve. The absolute loss says which."""
        starts = [np.clip(pilot.y, -_OUTLYING, _OUTLYING)]
        if ((supported := _supported(x, pilot.y)) != starts[0]).any():
            starts.append(supported)
        fits = (cls.of(smoother_for(start[:, None]), start) for start in starts)
        return min(fits, key=lambda fit: pilot.own_weights @ np.abs(fit.residuals))

    def pseudo_responses(self, taus: Floats) -> Floats:
        """(rows, quantiles)."""
        pilot, winsorised, noise = self.pilot, self.winsorised, self.noise
        residuals = self.residuals / noise
        sizes = np.minimum(np.abs(residuals), _OUTLYING * pilot.scale(residuals))
        relative = sizes / (np.average(sizes, weights=pilot.w) or 1.0)
        offsets = np.clip(pilot.quantiles(residuals, taus), -sizes.max(), sizes.max())
        return winsorised[:, None] + np.outer(relative * noise, offsets)


def _supported(x: Floats, y: Floats) -> Floats:
    """y, pulled in only where it is large beside that of the nearest rows."""
    limits = np.full(len(y), _OUTLYING)
    if (large := np.abs(y) > _OUTLYING).any() and len(y) > _NEIGHBOURS:
        nearby = np.abs(np.median(y[KDTree(x).query(x[large], _NEIGHBOURS)[1]], axis=1))
        limits[large] *= np.where(nearby > _OUTLYING, nearby, 1.0)
    return np.clip(y, -limits, limits)
