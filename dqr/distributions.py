"""The distributions whose negative log-likelihoods are the log-cosh losses."""

from typing import Any

import numpy as np
from scipy import optimize, special, stats

from dqr.losses import LogCosh
from dqr.typing import Array, Floats

__all__ = ["cosh", "fisher_information", "skewed_cosh"]

cosh = stats.hypsecant  # with density 1 / (pi cosh x)


def fisher_information(tau: Array = 0.5, scale: Array = 1.0) -> Array:
    """What one draw from `skewed_cosh` tells about its location. The default is for `cosh`."""
    _check_parameters(tau, scale)
    return (1 - np.square(np.subtract(tau, 0.5))) / (2 * np.square(scale))


class SkewedCosh(stats.rv_continuous):
    """The density exp(-a x) cos(pi a / 2) / (pi cosh x), where a = tau - 1/2 lies in (-1, 1).

    It is that of half the logit of a Beta((1 - a) / 2, (1 + a) / 2) variable.
    """

    def _argcheck(self, tau: Floats) -> Array:
        return np.abs(tau - 0.5) < 1

    def _logpdf(self, x: Floats, tau: Floats) -> Floats:
        log_cosh = _LOG_COSH.value(np.reshape(x, (1, -1))).reshape(np.shape(x))
        return np.log(np.cos(np.pi / 2 * (tau - 0.5)) / np.pi) - (tau - 0.5) * x - log_cosh

    def _pdf(self, x: Floats, tau: Floats) -> Floats:
        return np.exp(self._logpdf(x, tau))

    def _cdf(self, x: Floats, tau: Floats) -> Floats:
        # Each side works from its own end of (0, 1), where floats are dense.
        (p, q), near = _beta_shapes(tau), special.expit(-2 * np.abs(x))
        return np.where(x < 0, special.betainc(p, q, near), special.betaincc(q, p, near))

    def _sf(self, x: Floats, tau: Floats) -> Floats:
        return self._cdf(-x, 1 - tau)

    def _ppf(self, share: Floats, tau: Floats) -> Floats:
        p, q = _beta_shapes(tau)
        return np.log(special.betaincinv(p, q, share) / special.betainccinv(q, p, share)) / 2

    def _isf(self, share: Floats, tau: Floats) -> Floats:
        return -self._ppf(share, 1 - tau)

    def _stats(self, tau: Floats) -> tuple[Floats, ...]:
        p, q = _beta_shapes(tau)
        mean, variance, third, fourth = (
            (special.polygamma(k, p) - (-1) ** k * special.polygamma(k, q)) / 2 ** (k + 1)
            for k in range(4)
        )
        return mean, variance, third / variance**1.5, fourth / variance**2

    def fit(self, data: Any, *guesses: float, **options: Any) -> tuple[float, ...]:
        """Maximum likelihood for (tau, loc, scale), of which `ftau`, `floc` or `fscale` fix any.

        It works in the data's own units and with exact gradients, unlike SciPy's general method,
        to which any other option is passed on.
        """
        names = ("ftau", "floc", "fscale")
        if guesses or isinstance(data, stats.CensoredData) or options.keys() - set(names):
            return tuple(super().fit(data, *guesses, **options))
        x, (tau, loc, scale) = np.ravel(data).astype(float), map(options.get, names)
        if not (len(x) and np.isfinite(x).all() and (scale is not None or np.ptp(x) > 0)):
            raise ValueError("The data must be finite, and not constant unless fscale is given.")
        _check_parameters(0.5 if tau is None else tau, 1.0 if scale is None else scale)
        centre = np.median(x) if loc is None else loc
        unit = np.mean(np.abs(x - centre)) if scale is None else scale
        limits = [
            (-1 + 1e-6, 1 - 1e-6) if tau is None else (tau - 0.5, tau - 0.5),
            (None, None) if loc is None else (0, 0),
            (-30, 30) if scale is None else (0, 0),
        ]
        a, shift, log_scale = optimize.minimize(
            _mean_surprise,
            [0.0 if tau is None else tau - 0.5, 0.0, 0.0],
            args=((x - centre) / unit,),
            jac=True,
            bounds=limits,
            options={"ftol": 1e-15, "gtol": 1e-10},
        ).x
        return float(a + 0.5), float(centre + unit * shift), float(unit * np.exp(log_scale))


_LOG_COSH = LogCosh(np.ones(1))
skewed_cosh = SkewedCosh(name="skewed_cosh", shapes="tau")


def _check_parameters(tau: Array, scale: Array) -> None:
    if not (np.all(skewed_cosh._argcheck(np.asarray(tau))) and np.all(np.greater(scale, 0))):
        raise ValueError("tau must lie strictly between -0.5 and 1.5, and scale must be positive.")


def _beta_shapes(tau: Floats) -> tuple[Floats, Floats]:
    return (1.5 - tau) / 2, (0.5 + tau) / 2


def _mean_surprise(point: Floats, x: Floats) -> tuple[float, Floats]:
    """The mean negative log-likelihood at (a, location, log of the scale), and its gradient."""
    a, loc, log_scale = point
    z = (x - loc) * np.exp(-log_scale)
    slope = _LOG_COSH.slope(z[None])[0] + a
    gradient = [
        z.mean() + np.pi / 2 * np.tan(np.pi / 2 * a),
        -slope.mean() * np.exp(-log_scale),
        1 - (slope * z).mean(),
    ]
    return log_scale - skewed_cosh._logpdf(z, a + 0.5).mean(), np.array(gradient)
