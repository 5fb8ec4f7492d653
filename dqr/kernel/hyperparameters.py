"""Automatic length scales and alphas, from the pilot and without a single quantile fit.

1. A robust mean curve gives residuals r.
2. If x moves the location and the spread of y, the mean of y + c |r| / mean |r| is the quantile,
   where c is that quantile of r. These responses stand in for the quantiles.
3. The length scales are the most probable under their `Evidence`, which also gives the variance
   s^2 of each curve.
4. Near the fit, the check loss is a square with the weight f, the density at the quantile, and its
   slope has the variance tau (1 - tau). So the penalty that suits s^2 is tau (1 - tau) / (f s^2),
   on the summed loss. That does not depend on n, and so carries over from the pilot.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from dqr.inference.bandwidth import normal_width, probability_width
from dqr.kernel.evidence import Evidence, Smoother
from dqr.kernel.landmarks import pivots
from dqr.kernel.pilot import Pilot
from dqr.typing import Floats

IGNORED = 1e100  # the length scale of a column that does not vary

# The prior of the log length scales, in spreads: of what they share, and of each one's own part.
_USUAL, _SHARED_SD, _OWN_SD = 2.0, 0.5, 0.4
_EASING = 0.6  # of the penalty; too little smoothing costs less than too much
_TRIALS = 3.0 ** np.arange(0, -4, -1)  # times the usual length
_BOUNDS = (-6.0, 6.0)
_MAX_EVALUATIONS = 25
_FAR = 100.0  # spreads, beyond which a row is alone in any case
_HUBER = 2.5


class Tuning(NamedTuple):
    length_scales: Floats
    penalties: Floats  # by quantile: alpha times the effective number of rows
    noise: float  # the residuals' scale


def tune(
    pilot: Pilot, taus: Floats, length_scales: Floats | None, n_landmarks: int, seed: int
) -> Tuning:
    """Length scales that are given are kept."""
    spreads = pilot.spreads
    usual = np.where(spreads > 0, _USUAL * np.sqrt(np.count_nonzero(spreads)) * spreads, IGNORED)
    base = usual if length_scales is None else length_scales
    x = np.clip(pilot.X - pilot.centre, -_FAR * spreads, _FAR * spreads) / base
    x = np.clip(x, -10 * _FAR, 10 * _FAR)
    z = x[pivots(x * (4 if length_scales is None else 1), pilot.w, n_landmarks, 0.0, seed)[0]]

    y = pilot.y - pilot.intercept * pilot.quantiles(pilot.y, [0.5])
    unit = pilot.scale(y) or abs(float(pilot.y[0])) or 1.0
    y = y / unit
    trials = _TRIALS if length_scales is None else _TRIALS[:1]
    smoothers = {np.log(t): Smoother(pilot, x / t, z / t) for t in trials}

    def best_trial(responses: Floats) -> float:
        def cost(log: float) -> float:
            return Evidence(smoothers[log], responses).cost + _prior(np.full(len(base), log))[0]

        return min(smoothers, key=cost)

    tamed = np.clip(y, -2 * _HUBER, 2 * _HUBER)
    tamed, residuals = _robust_fit(smoothers[best_trial(tamed[:, None])], y, tamed)
    responses = _stand_ins(pilot, tamed, residuals, taus)
    logs = np.full(len(base), start := best_trial(responses))
    smoother = smoothers[start]
    if length_scales is None and spreads.any():
        logs = _most_probable(pilot, x, z, responses, logs)
        smoother = Smoother(pilot, x / np.exp(logs), z / np.exp(logs))
        tamed, residuals = _robust_fit(smoother, y, tamed)
        responses = _stand_ins(pilot, tamed, residuals, taus)

    noise = max(pilot.scale(residuals), 1e-4)
    sparsities = np.array([_sparsity(pilot, residuals, noise, tau) for tau in taus])
    signals = np.maximum(Evidence(smoother, responses).signal_variances, 1e-6 * noise**2)
    penalties = _EASING * taus * (1 - taus) * sparsities / signals / unit
    return Tuning(np.where(spreads > 0, base * np.exp(logs), base), penalties, noise * unit)


def _robust_fit(smoother: Smoother, y: Floats, tamed: Floats) -> tuple[Floats, Floats]:
    """y with its outliers pulled in to the curve, as Huber's fit does, and its residuals."""
    for _ in range(3):
        residuals, leverages = Evidence(smoother, tamed[:, None]).residuals()
        fitted, shrinkage = tamed - residuals, np.sqrt(np.maximum(1 - leverages, 0.05))
        limit = _HUBER * smoother.pilot.scale((y - fitted) / shrinkage)
        tamed = fitted + np.clip(y - fitted, -limit, limit)
    return tamed, (y - fitted) / shrinkage


def _stand_ins(pilot: Pilot, tamed: Floats, residuals: Floats, taus: Floats) -> Floats:
    sizes = np.minimum(np.abs(residuals), 2 * _HUBER * pilot.scale(residuals))
    relative = sizes / (np.average(sizes, weights=pilot.w) or 1.0)
    offsets = np.clip(pilot.quantiles(residuals, taus), -sizes.max(), sizes.max())
    return tamed[:, None] + np.outer(relative, offsets)


def _sparsity(pilot: Pilot, residuals: Floats, noise: float, tau: float) -> float:
    """One over the density at the quantile, kept near a normal law's against ties and outliers."""
    n = float(pilot.w.sum())
    width = probability_width("bofinger", tau, n)
    low, high = pilot.quantiles(residuals, [tau - width, tau + width])
    normal = noise * normal_width("bofinger", tau, n)
    return float(np.clip(high - low, normal / 3, 5 * normal)) / (2 * width)


def _prior(logs: Floats) -> tuple[float, Floats]:
    """Minus twice its logarithm, and the gradient of that."""
    shared = logs.mean()
    slopes = (logs - shared) / _OWN_SD**2 + shared / (_OWN_SD**2 + len(logs) * _SHARED_SD**2)
    return float(logs @ slopes), 2 * slopes


def _most_probable(pilot: Pilot, x: Floats, z: Floats, responses: Floats, start: Floats) -> Floats:
    def cost(logs: Floats) -> tuple[float, Floats]:
        evidence = Evidence(Smoother(pilot, x / np.exp(logs), z / np.exp(logs)), responses)
        prior, slopes = _prior(logs)
        return evidence.cost + prior, evidence.gradient() + slopes

    # Costs are on the scale of chi-squared, where a slope of 0.3 leaves nothing to gain.
    options = {"maxfun": _MAX_EVALUATIONS, "gtol": 0.3, "ftol": 0.0}
    return minimize(
        cost, start, jac=True, method="L-BFGS-B", bounds=[_BOUNDS] * len(start), options=options
    ).x
