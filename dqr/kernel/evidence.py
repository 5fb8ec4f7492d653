"""Kernel least squares as a Gaussian process, whose likelihood can judge length scales.

A response is an intercept, plus features times coefficients of variance s^2, plus noise of
variance lambda s^2. With the intercept and s^2 integrated out, minus twice the log likelihood is

    (n - 1) log(penalised sum of squares) + sum of log(1 + eigenvalue / lambda).

Like GCV it needs only the eigenvalues of an m x m matrix, but it varies far less between samples.
Lambda is averaged over a grid, by its likelihood.
"""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from dqr.kernel.features import gaussian_kernel
from dqr.kernel.pilot import Pilot
from dqr.typing import Floats

_JITTER = 1e-8
_FAR = 3000.0  # length scales, beyond which a kernel's rounding would pass the jitter
_LOG_RIDGES = np.arange(-22.0, 10.0, 0.25)
_RIDGES = np.exp(_LOG_RIDGES)
# The prior of log lambda is a t distribution, whose heavy tails let the data overrule it.
_USUAL_LOG_RIDGE, _LOG_RIDGE_SD = -2.0, 1.2


class Smoother:
    """For rows `x` and landmarks `z`, both in length scales. `noise` is each row's, relatively."""

    def __init__(self, pilot: Pilot, x: Floats, z: Floats, noise: Floats) -> None:
        x, z = np.clip(x, -_FAR, _FAR), np.clip(z, -_FAR, _FAR)
        self.noise, self.w = noise, pilot.own_weights / noise**2
        self.pilot, self.x, self.z, self.roots = pilot, x, z, np.sqrt(self.w)[:, None]
        self.kernel, self.inner = gaussian_kernel(x, z), gaussian_kernel(z, z)
        whitening = lapack.dtrtri(lapack.dpotrf(self.inner + _JITTER * np.eye(len(z)))[0])[0]
        self.features = self.centred(self.kernel @ whitening)
        values, self.vectors = np.linalg.eigh(self.features.T @ self.features)
        self.values = np.maximum(values, 0.0)
        self.to_duals = whitening @ self.vectors

    @cached_property
    def squares(self) -> Floats:
        """Of the features along their eigenvectors."""
        return (self.features @ self.vectors) ** 2

    def centred(self, columns: Floats) -> Floats:
        """Less their means if there is an intercept, and times the roots of the weights."""
        centred = columns - self.pilot.intercept * (self.w @ columns) / self.w.sum()
        centred *= self.roots
        return centred


class Evidence:
    """What some responses, one in each column, say of a smoother."""

    def __init__(self, smoother: Smoother, responses: Floats) -> None:
        self._smoother, self._y = smoother, smoother.centred(responses)
        self._n = max(smoother.pilot.own_weights.sum() - smoother.pilot.intercept, 1.0)
        self._along = self._y.T @ smoother.features @ smoother.vectors
        self._inverses = 1 / (smoother.values + _RIDGES[:, None])
        total = (self._y**2).sum(axis=0)[:, None]
        unexplained = total - self._along**2 @ self._inverses.T  # (responses, ridges)
        self._squares = np.maximum(unexplained, 1e-12 * total + 1e-30)
        costs = self._n * np.log(self._squares)
        costs -= np.log(self._inverses * _RIDGES[:, None]).sum(axis=1)
        costs += 5 * np.log1p(((_LOG_RIDGES - _USUAL_LOG_RIDGE) / _LOG_RIDGE_SD) ** 2 / 4)
        least = costs.min(axis=1, keepdims=True)
        odds = np.exp((least - costs) / 2)
        self._chances = odds / odds.sum(axis=1, keepdims=True)
        # The responses are versions of one y, so together they count once.
        self.cost = float(np.mean(least[:, 0] - 2 * np.log(odds.sum(axis=1))))

    @property
    def signal_variances(self) -> Floats:
        logs = np.log(self._squares / self._n) - _LOG_RIDGES
        return np.exp((self._chances * logs).sum(axis=1))

    def residuals(self) -> Floats:
        """(responses, rows)."""
        smoother, fits = self._smoother, self._chances @ self._inverses * self._along
        return ((self._y - smoother.features @ (smoother.vectors @ fits.T)) / smoother.roots).T

    def leverages(self) -> Floats:
        """Of the rows, in the first response's fit."""
        smoother, inverses = self._smoother, self._chances[0] @ self._inverses
        return (
            smoother.squares @ inverses + smoother.pilot.intercept * smoother.w / smoother.w.sum()
        )

    def gradient(self) -> Floats:
        """Of `cost`, in the logarithm of each length scale."""
        smoother, T = self._smoother, self._smoother.to_duals
        chances = self._chances / len(self._chances)
        fits = self._along[:, None, :] * self._inverses  # (responses, ridges, features)
        weighted = fits * (chances * self._n / self._squares)[:, :, None]

        def moment(factors: Floats) -> Floats:
            flat = (weighted * factors[:, None]).reshape(-1, len(T))
            diagonal = np.diag(chances.sum(axis=0) * factors @ self._inverses)
            return flat.T @ fits.reshape(flat.shape) + diagonal

        # The cost's derivatives in the entries of the two kernel matrices.
        by_kernel = smoother.features @ (smoother.vectors @ moment(np.ones(len(_RIDGES))) @ T.T)
        by_kernel -= self._y @ (weighted.sum(axis=1) @ T.T)
        by_kernel *= 2 * smoother.roots
        by_inner = T @ (moment(_RIDGES) - np.eye(len(T))) @ T.T
        x, z = smoother.x, smoother.z
        return _stretch(by_kernel * smoother.kernel, x, z) + _stretch(
            by_inner * smoother.inner, z, z
        )


def _stretch(weights: Floats, x: Floats, z: Floats) -> Floats:
    """For each column, the weighted sum of (x - z)^2 over all pairs."""
    squares = weights.sum(axis=1) @ x**2 + weights.sum(axis=0) @ z**2
    return squares - 2 * (x * (weights @ z)).sum(axis=0)
