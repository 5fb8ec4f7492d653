"""Smooth losses of rows that the client holds."""

from typing import NamedTuple, Self

import numpy as np

from dqr.arrays import weighted_gram
from dqr.losses import Smooth
from dqr.passes.expansion import Expansion
from dqr.solvers.basis import Basis
from dqr.solvers.problem import Solution
from dqr.solvers.smooth.descent import NewtonRule, Scales, at_least, descend, on_client
from dqr.typing import Floats

_INNER_TOL = 1e-12
_INNER_MAX_ITER = 300


class RetainedLoss(NamedTuple):
    """The rows' summed loss, as a function of a step from `centre` in the basis's coordinates."""

    loss: Smooth
    Z: Floats
    residuals: Floats
    w: Floats
    basis: Floats
    centre: Floats

    @classmethod
    def of(
        cls, loss: Smooth, X: Floats, y: Floats, w: Floats, basis: Basis, centre: Floats
    ) -> Self:
        return cls(loss, np.dot(X, basis.matrix), y - X @ centre, w, basis.matrix, centre)

    def expand(self, step: Floats) -> Expansion:
        value, slope, curvature = self.loss.derivatives((self.residuals - self.Z @ step)[None])
        bent = np.flatnonzero(curvature[0])
        hessian = weighted_gram(self.Z[bent], (self.w * curvature[0])[bent], signed=True)
        return Expansion(float(value[0] @ self.w), -(self.w * slope[0]) @ self.Z, hessian)

    def minimise(self, scales: Scales, tol: float, max_iter: int) -> Solution:
        fit = Solution(np.zeros(self.Z.shape[1]))
        descent = descend(fit, NewtonRule(np.eye(len(fit.params))), scales, tol)
        fit.n_iter = on_client(descent, self.expand, max_iter)
        fit.params = self.centre + self.basis @ fit.params
        return fit


class RetainedRule(NamedTuple):
    """Newton's rule, with the true loss in place of the quadratic for some rows.

    A quadratic is a good model for the sum of many rows, and a poor one where a few rows decide a
    coefficient: in a rare level, or under a narrow kink. Those are solved here, between passes.
    """

    loss: Smooth
    X: Floats
    y: Floats
    w: Floats
    basis: Basis
    scales: Scales

    def penalty(self, params: Floats) -> float:
        return 0.0

    def step(self, params: Floats, gradient: Floats, hessian: Floats) -> tuple[Floats, float]:
        matrix, zero = self.basis.matrix, np.zeros(self.basis.rank)
        retained = RetainedLoss.of(self.loss, self.X, self.y, self.w, self.basis, params)
        own = retained.expand(zero)
        other_gradient = gradient @ matrix - own.gradient
        other_hessian, _ = at_least(hessian - own.hessian, 1e-6 * self.scales.curvature)

        def model(step: Floats) -> Expansion:
            loss, slope, curvature = retained.expand(step)
            descent = other_hessian @ step
            loss += float((other_gradient + descent / 2) @ step)
            return Expansion(loss, slope + other_gradient + descent, curvature + other_hessian)

        fit = Solution(zero)
        descent = descend(fit, NewtonRule(np.eye(len(zero))), self.scales, _INNER_TOL)
        on_client(descent, model, _INNER_MAX_ITER)
        _, decrement = NewtonRule(matrix).step(params, gradient, hessian)
        return matrix @ fit.params, decrement
