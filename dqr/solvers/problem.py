"""One quantile regression in a batch, and its reduction to the rows that the client holds."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, Self

import numpy as np

from dqr.losses import check_excess
from dqr.passes.moments import Moments
from dqr.passes.rows import Rows
from dqr.passes.scan import Sides
from dqr.penalties.penalty import Penalty
from dqr.solvers import small
from dqr.solvers.basis import Basis
from dqr.solvers.overview import Overview
from dqr.typing import Floats, Mask

# Residuals within this many roundings of zero count as tied with the fit.
TIE_MARGIN = 100


class Problem(NamedTuple):
    tau: float
    tail: float  # the share of rows on the thinner side of the fit
    overview: Overview
    n_problems: int  # in its batch
    capacity: int  # rows that it may hold
    tol: float
    seed: int
    penalty: Penalty | None = None

    def gradient(self, sides: Sides) -> Floats:
        """The direction in which the loss falls."""
        return self.tau * self.overview.x_total - sides.x_below

    def cost(self, params: Floats) -> float:
        """The penalty. Wherever a solver speaks of a loss, this is part of it."""
        return 0.0 if self.penalty is None else self.penalty.value(params)

    def loss(self, params: Floats, sides: Sides) -> float:
        return sides.loss(self.tau) + self.cost(params)

    def gain(self, reduced: "Reduced", sides: Sides, centre: Floats, step: Floats) -> float:
        saved = self.cost(centre) - self.cost(centre + step)
        return reduced.gain(step, self.gradient(sides)) + saved

    def carried(self, gap: float) -> float:
        """A gap from an earlier bound. Without convexity, a bound holds only where it was found."""
        return gap if self.penalty is None or self.penalty.is_convex else np.inf

    def allowance(self, params: Floats, loss: float, scale: float) -> float:
        cost = min(self.cost(params), loss)
        return allowed_gap(self.overview, self.tol, params, loss - cost, scale, cost)


class Measured(Protocol):
    @property
    def moments(self) -> Moments: ...

    @property
    def n_dropped(self) -> int: ...

    def rounding(self, params: Floats) -> float: ...


def allowed_gap(
    data: Measured, tol: float, params: Floats, loss: float, scale: float, cost: float
) -> float:
    """The gap that counts as none. Outliers inflate the loss, so `scale` caps it."""
    weight = data.moments.weight
    return tol * (min(loss, 10 * weight * scale) + cost) + weight * data.rounding(params)


class Reduced(NamedTuple):
    """Held rows, and two pseudo-rows that sum all others by side, as a problem in the step.

    The check loss of a sum is at most the sum of the losses, so this problem's least loss is a
    lower bound for the whole data. It is the optimum if no summed row changes sides.
    """

    X: Floats
    residuals: Floats
    w: Floats
    below: Mask
    far_X: Floats
    far_residuals: Floats

    @classmethod
    def of(cls, problem: Problem, sides: Sides, rows: Rows, residuals: Floats, below: Mask) -> Self:
        """`below` must be the sides that the pass itself gave the rows."""
        by_side = np.array([below, ~below]) * rows.w
        far_X = np.array([sides.x_below, problem.overview.x_total - sides.x_below])
        far_residuals = np.array([sides.residual_below, sides.residual_above])
        return cls(
            rows.X,
            residuals,
            rows.w,
            below,
            far_X - np.dot(by_side, rows.X),
            far_residuals - by_side @ residuals,
        )

    def moved(self, step: Floats) -> Self:
        """The same problem, posed about the point that `step` leads to."""
        return self._replace(
            residuals=self.residuals - self.X @ step,
            far_residuals=self.far_residuals - self.far_X @ step,
        )

    def standing_in(self, X: Floats, residuals: Floats, w: Floats) -> Self:
        """With some weighted rows in place of part of the pseudo-rows. No longer a lower bound."""
        below = residuals < 0
        by_side = np.array([below, ~below]) * w
        return type(self)(
            np.concatenate([self.X, X]),
            np.concatenate([self.residuals, residuals]),
            np.concatenate([self.w, w]),
            np.concatenate([self.below, below]),
            self.far_X - np.dot(by_side, X),
            self.far_residuals - by_side @ residuals,
        )

    def merged(self) -> Self:
        """With equal rows made one. Tied data often has few distinct rows."""
        mixture = np.random.default_rng(0).uniform(1, 2, self.X.shape[1])
        labels = np.dot(self.X, mixture) + self.residuals
        _, first, places = np.unique(labels, return_index=True, return_inverse=True)
        twin = first[places]
        if (
            2 * len(first) > len(labels)
            or (self.X[twin] != self.X).any()
            or (self.residuals != self.residuals[twin]).any()
        ):
            return self
        w = np.bincount(places, self.w).astype(float)
        return self._replace(
            X=self.X[first], residuals=self.residuals[first], w=w, below=self.below[first]
        )

    def stacked(self, basis: Basis) -> tuple[Floats, Floats]:
        """All its rows and their residuals, weighted, as the small solver takes them."""
        m = len(self.w)
        Z = np.empty((basis.rank, m + len(self.far_X)))
        np.matmul(basis.matrix.T, self.X.T, out=Z[:, :m])
        Z[:, :m] *= self.w
        Z[:, m:] = basis.rows(self.far_X)
        return Z, np.concatenate([self.residuals * self.w, self.far_residuals])

    def excess(self) -> float:
        """The loss, less the linear function that the sides from the pass define."""
        far = check_excess(self.far_residuals, np.array([True, False]))
        return float(check_excess(self.residuals, self.below) @ self.w + far.sum())

    def gain(self, step: Floats, gradient: Floats) -> float:
        """How much `step` lowers the loss. Outliers, which change no side, cost it no digits."""
        return float(gradient @ step) + self.excess() - self.moved(step).excess()


# Returns the best step, and how far its summed loss can be above the least.
ReducedSolver = Callable[[Problem, Reduced, Floats], tuple[Floats, float]]


def solve_directly(problem: Problem, reduced: Reduced, centre: Floats) -> tuple[Floats, float]:
    basis = problem.overview.basis
    noise = TIE_MARGIN * problem.overview.rounding(centre) * small.typical_size(reduced.w, 0.0)
    step, gap, _ = small.minimise(*reduced.stacked(basis), problem.tau, noise)
    return basis.matrix @ step, gap
