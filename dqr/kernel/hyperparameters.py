"""Automatic length scales and alphas, from the pilot and without a single quantile fit.

1. A robust mean curve gives a pseudo-response for each quantile.
2. The length scales are the most probable under their `Evidence`, which also gives the variance
   s^2 of each curve.
3. That search starts from long scales and few landmarks, to which a fast curve looks like noise.
   While the residuals show a `Misfit`, it starts again from the misfit's widths.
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
from dqr.kernel.misfit import find_misfit
from dqr.kernel.noise import excess_noise
from dqr.kernel.pilot import Pilot
from dqr.kernel.pseudo_responses import RobustFit
from dqr.typing import Floats

IGNORED = 1e100  # the length scale of a column that does not vary

# The prior of the log length scales, in spreads: of what they share, and of each one's own part.
_USUAL, _SHARED_SD, _OWN_SD = 2.0, 0.5, 0.4
_PRIOR_CORNER = 3.0  # standard deviations, beyond which its tails are only exponential
_EASING = 0.6  # of the penalty; too little smoothing costs less than too much
_LEAST_SPARSITY = 5e-3  # in y's scale; lower, a noiseless y's objective is too small to certify
_TRIALS = -np.log(3.0) * np.arange(4)  # logarithms, from the usual length
_SHORTEST = -9.0  # under the gap between pilot rows
_LONGEST = 20.0  # at which a column changes no kernel value
_MAX_EVALUATIONS = 25
_FURTHER_LANDMARKS = (400, 800)  # by restart; a cycle of a curve takes about three
_RESTART_EVALUATIONS = 10  # these are dear, and start near their end
_LEAST_GAIN = 0.01  # in the cost, for each row: 1% of the residuals' variance
_UNEXPLAINED = 1e-4  # of the kernel at a restart, which leaves room to shorten its scales by half


class Tuning(NamedTuple):
    length_scales: Floats
    penalties: Floats  # by quantile: alpha times the effective number of rows
    noise: float  # the residuals' scale
    n_landmarks: int  # that the search took


class _Search(NamedTuple):
    """For rows and landmarks in base lengths. `logs` are those of multiples of these."""

    pilot: Pilot
    x: Floats
    z: Floats
    noise: Floats

    def smoother(self, logs: Floats) -> Smoother:
        lengths = np.exp(np.minimum(logs, _LONGEST))
        return Smoother(self.pilot, self.x / lengths, self.z / lengths, self.noise)

    def most_probable(self, responses: Floats, start: Floats, n_evaluations: int) -> Floats:
        def cost(logs: Floats) -> tuple[float, Floats]:
            evidence = Evidence(self.smoother(logs), responses)
            prior, slopes = _prior(logs)
            return evidence.cost + prior, evidence.gradient() + slopes

        # Costs are on the scale of chi-squared, where a slope of 0.3 leaves nothing to gain.
        options = {"maxfun": n_evaluations, "gtol": 0.3, "ftol": 0.0}
        # With an upper bound too, L-BFGS-B would begin by leaping to a corner.
        bounds = [(_SHORTEST, None)] * len(start)
        return minimize(cost, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x


class _Candidate(NamedTuple):
    logs: Floats
    smoother: Smoother

    def cost(self, responses: Floats) -> float:
        return Evidence(self.smoother, responses).cost + _prior(self.logs)[0]


def tune(
    pilot: Pilot, taus: Floats, length_scales: Floats | None, most_landmarks: int, seed: int
) -> Tuning:
    """Length scales that are given are kept."""
    spreads = pilot.spreads
    searches = length_scales is None and spreads.any()
    usual = np.where(spreads > 0, _USUAL * np.sqrt(np.count_nonzero(spreads)) * spreads, IGNORED)
    base = usual if length_scales is None else length_scales
    y = pilot.y - pilot.middle
    unit = pilot.scale(y) or abs(float(pilot.y[0])) or 1.0
    pilot, x = pilot._replace(y=y / unit), (pilot.X - pilot.centre) / base

    def landmarks(logs: Floats | float, count: int, enough: float) -> Floats:
        count = min(count, most_landmarks)
        return x[pivots(x / np.exp(logs), pilot.own_weights, count, enough, seed)[0]]

    def candidate(logs: Floats, count: int) -> _Candidate:
        z = landmarks(logs, count, _UNEXPLAINED)
        return _Candidate(logs, search._replace(z=z).smoother(logs))

    def best_trial(responses: Floats) -> _Candidate:
        return min(trials, key=lambda trial: trial.cost(responses))

    effort = int(np.clip(2 * np.sqrt(pilot.counts.sum() + 0.5), 64, 200))
    z = landmarks(-np.log(4) if searches else 0.0, effort, 0.0)
    search = _Search(pilot, x, z, excess_noise(pilot, x, z))
    starts = np.outer(_TRIALS if searches else [0.0], np.ones(len(base)))
    trials = [_Candidate(logs, search.smoother(logs)) for logs in starts]
    fit = RobustFit.first(pilot, x, lambda responses: best_trial(responses).smoother)
    logs, smoother = best_trial(fit.pseudo_responses(taus))
    if searches:
        logs = search.most_probable(fit.pseudo_responses(taus), logs, _MAX_EVALUATIONS)
        fit = RobustFit.of(smoother := search.smoother(logs), fit.winsorised)

    for count in _FURTHER_LANDMARKS:
        responses = fit.pseudo_responses(taus)
        if (widths := _missed_widths(smoother, responses[:, np.argsort(taus)])) is None:
            break
        # Either the length scales are too long, or the landmarks are too few for them.
        shorter = np.clip(np.log(widths / base), _SHORTEST, logs)
        restarts = [candidate(each, count) for each in ([logs, shorter] if searches else [logs])]
        restart = min(restarts, key=lambda each: each.cost(responses))
        gain = _Candidate(logs, smoother).cost(responses) - restart.cost(responses)
        if gain < _LEAST_GAIN * pilot.own_weights.sum():
            break
        logs, smoother = restart
        search = search._replace(z=smoother.z * np.exp(logs))
        fit = RobustFit.of(smoother, fit.winsorised)
        if searches:
            logs = search.most_probable(fit.pseudo_responses(taus), logs, _RESTART_EVALUATIONS)
            fit = RobustFit.of(smoother := search.smoother(logs), fit.winsorised)

    noise = max(pilot.scale(fit.residuals), 1e-4)
    sparsities = np.array([_sparsity(pilot, fit.residuals, noise, tau) for tau in taus])
    evidence = Evidence(smoother, fit.pseudo_responses(taus))
    signals = np.maximum(evidence.signal_variances, 1e-6 * noise**2)
    sparsities = np.maximum(sparsities, _LEAST_SPARSITY)
    penalties = _EASING * taus * (1 - taus) * sparsities / signals / unit
    length_scales = np.where(spreads > 0, base * np.exp(logs), base)
    return Tuning(length_scales, penalties, noise * unit, len(smoother.z))


def _missed_widths(smoother: Smoother, responses: Floats) -> Floats | None:
    """For responses in the order of their quantiles. The others lie between the outer two."""
    outer = responses[:, sorted({0, responses.shape[1] - 1})]
    for residuals in Evidence(smoother, outer).residuals():
        if (misfit := find_misfit(smoother.pilot, residuals / smoother.noise)) is not None:
            return misfit.widths
    return None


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
    square = float(logs @ slopes)
    share = _PRIOR_CORNER / max(np.sqrt(square), _PRIOR_CORNER)
    return square * share * (2 - share), 2 * share * slopes
