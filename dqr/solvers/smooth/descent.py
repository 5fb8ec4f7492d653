"""Damped Newton descent. It yields the points that it wants expanded, whoever expands them."""

from collections.abc import Callable, Generator
from typing import NamedTuple, Protocol, Self

import numpy as np

from dqr.losses import Smooth
from dqr.passes.expansion import Expansion
from dqr.solvers.problem import Solution
from dqr.solvers.quantiles import rough_quantile
from dqr.solvers.sample import Sample
from dqr.solvers.summary import DataSummary
from dqr.typing import Floats

type Descent = Generator[Floats, Expansion]

# The least curvature that any direction is given, as a share of the usual.
_FIRST_FLOOR, _LEAST_FLOOR = 1e-2, 1e-6
_SUFFICIENT = 1e-4  # of the fall that a step's slope promises
_SHORTEST = 1e-14


class Rule(Protocol):
    """What an objective adds to the loss, and how it steps."""

    def penalty(self, params: Floats) -> float:
        """On the scale of the summed loss."""

    def step(self, params: Floats, gradient: Floats, hessian: Floats) -> tuple[Floats, float]:
        """A step in the user's columns, and how much it should lower the objective.

        The arguments are the loss's `Expansion`, with the Hessian made positive definite.
        """


class NewtonRule(NamedTuple):
    basis: Floats

    def penalty(self, params: Floats) -> float:
        return 0.0

    def step(self, params: Floats, gradient: Floats, hessian: Floats) -> tuple[Floats, float]:
        descent = -gradient @ self.basis
        step = np.linalg.solve(hessian, descent)
        return self.basis @ step, float(descent @ step) / 2


class Scales(NamedTuple):
    """The natural sizes of a problem, which keep a descent free of units and of outliers."""

    weight: float  # of all rows
    curvature: float  # the Hessian's usual eigenvalue, if the basis has unit mean squares
    scale: float  # a typical residual
    rounding: float  # the error in a residual
    kink_gain: float  # a gain that is small even for one row on the loss's kink
    n_on_kink: float  # rows there, if the kink is narrow beside the residuals; else infinite

    @classmethod
    def of(
        cls, summary: DataSummary, sample: Sample, loss: Smooth, params: Floats, tail: float
    ) -> Self:
        """From the sample, near a fit that has a share `tail` of the rows on its thinner side."""
        moments, rounding, kink = summary.moments, summary.rounding(params), np.min(loss.kink)
        residuals = sample.y - sample.X @ params
        sizes = np.abs(residuals[np.abs(residuals) > summary.noise(params)])
        sizes = sizes if len(sizes) else np.array([summary.noise(params)])
        window = rough_quantile(sizes, min(max(tail / 2, 10 / len(sizes)), 0.5))
        n_near = sample.counts[np.abs(residuals) <= window].sum()
        span = max(window, kink) if kink < np.inf else window
        rises = loss.slope(residuals[None] + span) - loss.slope(residuals[None] - span)
        return cls(
            weight=moments.weight,
            curvature=float(np.abs(rises[0]) @ (sample.w * sample.counts)) / (2 * span),
            scale=rough_quantile(sizes, 0.5),
            rounding=rounding,
            kink_gain=0.01 * kink * moments.weight / moments.n_rows,
            n_on_kink=n_near * kink / window if kink < 0.1 * window else np.inf,
        )

    def tolerance(self, objective: float, tol: float) -> float:
        """The absolute tolerance on the predicted gain.

        Outliers inflate the objective, so the scale caps it. And a row on the kink makes the loss
        look curved where it is about to be straight, hiding all but a gain of the kink's size.
        """
        return min(tol * min(abs(objective), 10 * self.curvature * self.scale**2), self.kink_gain)


def descend(
    solution: Solution, rule: Rule, scales: Scales, tol: float, trust_values: bool = True
) -> Descent:
    """Improve `solution` until the predicted gain, which becomes its gap, is within `tol`."""
    params, floor, gained = solution.params, _FIRST_FLOOR, 0.0
    here = yield params
    while True:
        if here.hessian is not None:  # otherwise the last one still serves
            hessian, largest = at_least(here.hessian, floor * scales.curvature)
        step, gain = rule.step(params, here.gradient, hessian)
        objective = here.loss + rule.penalty(params)
        solution.params, solution.objective, solution.gap = params, objective, max(gain, 0.0)
        unresolved = largest * scales.rounding**2 + 1e-28 * gained  # a long way costs digits too
        if gain <= scales.tolerance(objective, tol) + unresolved:
            # So short a step needs no check, and it gains the coefficients several digits.
            solution.params, solution.objective = params + step, objective - solution.gap
            solution.converged = True
            return

        length, noise = (
            1.0,
            1e-13 * abs(here.loss) + scales.weight * scales.rounding if trust_values else np.inf,
        )
        while True:
            move = length * step
            there = yield params + move
            extra = rule.penalty(params + move) - rule.penalty(params)
            promised = float(here.gradient @ move) + extra
            change = _rise(here, there, move, noise) + extra
            if change <= _SUFFICIENT * promised:
                break
            # To the least of the parabola through what is known. NaN takes the shortest step.
            length *= min(max(0.1, -0.5 * promised / (change - promised or np.inf)), 0.5)
            if length < _SHORTEST:
                return
        params, here, gained = params + move, there, gained - change
        floor = max(floor / 10, _LEAST_FLOOR) if length == 1 else min(10 * floor / length, 1.0)


def _rise(here: Expansion, there: Expansion, move: Floats, noise: float) -> float:
    """The change of the loss. Where outliers or rounding blur it, the two slopes settle it."""
    measured, by_slopes = there.loss - here.loss, (here.gradient + there.gradient) @ move / 2
    return float(np.clip(by_slopes, measured - noise, measured + noise))


def at_least(matrix: Floats, floor: float) -> tuple[Floats, float]:
    """A symmetric matrix with its eigenvalues raised to `floor`, and the largest of them."""
    values, vectors = np.linalg.eigh(matrix)
    values = np.maximum(values, max(floor, 1e-15 * values[-1]))  # less would be lost to rounding
    return vectors * values @ vectors.T, float(values[-1])


def on_client(descent: Descent, expand: Callable[[Floats], Expansion], max_iter: int) -> int:
    """Run a descent that needs no pass. Returns how many points it took."""
    params = next(descent)
    for n_iter in range(1, max_iter + 1):
        try:
            params = descent.send(expand(params))
        except StopIteration:
            return n_iter
    return max_iter
