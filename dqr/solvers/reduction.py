"""Pseudo-rows, and the lower bound that they give.

The check loss is convex and positively homogeneous, so the loss of a sum of rows is at most the
sum of their losses, with equality if they all lie on one side of the fit. Retain some rows, and
replace the others by two sums, of those below a fit and of those above it. The optimum of that
subproblem is a lower bound for all the data, and is their optimum if no summed row changed sides
(Portnoy and Koenker, 1997). A convex penalty adds the same to both.

A subproblem's gain is not the difference of two totals. It is taken relative to the linear function
that the rows' sides define, so only rows that change sides count, and outliers cost no digits.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from dqr.losses import check_excess
from dqr.passes.retained import Rows
from dqr.passes.scan import Sides
from dqr.solvers.basis import Basis
from dqr.typing import Floats, Mask

_FAR_BELOW = np.array([True, False])  # the sides of the two pseudo-rows


def sums_by_side(X: Any, residuals: Floats, below: Mask, w: Any) -> tuple[Floats, Floats]:
    """Two pseudo-rows and their residuals: the weighted sums of the rows below, and of the rest."""
    weights = np.array([below, ~below], dtype=float)
    weights *= w
    return np.dot(weights, X) if isinstance(X, np.ndarray) else weights @ X, weights @ residuals


class Subproblem(NamedTuple):
    """Retained rows and pseudo-rows, as a problem in the step from the fit with `residuals`."""

    X: Floats
    residuals: Floats
    w: Floats
    below: Mask
    far_X: Floats
    far_residuals: Floats

    @classmethod
    def of(cls, x_total: Floats, sides: Sides, rows: Rows, residuals: Floats, below: Mask) -> Self:
        """`below` must be the sides that the pass itself gave the rows."""
        X, y = sums_by_side(rows.X, residuals, below, rows.w)
        far_X = np.array([sides.x_below, x_total - sides.x_below]) - X
        far_residuals = np.array([sides.residual_below, sides.residual_above]) - y
        return cls(rows.X, residuals, rows.w, below, far_X, far_residuals)

    def moved(self, step: Floats) -> Self:
        """The same problem, posed about the point that `step` leads to."""
        return self._replace(
            residuals=self.residuals - self.X @ step,
            far_residuals=self.far_residuals - self.far_X @ step,
        )

    def with_sample(self, X: Floats, residuals: Floats, w: Floats) -> Self:
        """With some weighted rows in place of part of the pseudo-rows. No longer a lower bound."""
        more = X, residuals, w, residuals < 0
        far_X, far_residuals = sums_by_side(X, residuals, residuals < 0, w)
        rows = map(np.concatenate, zip(self, more, strict=False))
        return type(self)._make([*rows, self.far_X - far_X, self.far_residuals - far_residuals])

    def merged(self) -> Self:
        """With equal rows made one. Tied data often has few distinct rows."""
        mixture = np.random.default_rng(0).uniform(1, 2, self.X.shape[1])
        labels = np.dot(self.X, mixture) + self.residuals
        _, first, places = np.unique(labels, return_index=True, return_inverse=True)
        twin = first[places]
        if 2 * len(first) > len(labels) or (self.residuals != self.residuals[twin]).any():
            return self
        pieces = (slice(start, start + 4096) for start in range(0, len(twin), 4096))
        if any((self.X[rows] != self.X.take(twin[rows], axis=0)).any() for rows in pieces):
            return self
        w = np.bincount(places, self.w).astype(float)
        return self._replace(
            X=self.X[first], residuals=self.residuals[first], w=w, below=self.below[first]
        )

    def stacked(self, basis: Basis) -> tuple[Floats, Floats]:
        """All its rows and their residuals, weighted, as the interior point takes them."""
        m = len(self.w)
        Z = np.empty((basis.rank, m + len(self.far_X)))
        np.matmul(basis.matrix.T, self.X.T, out=Z[:, :m])
        if (self.w != 1).any():
            Z[:, :m] *= self.w
        Z[:, m:] = basis.rows(self.far_X)
        return Z, np.concatenate([self.residuals * self.w, self.far_residuals])

    def excess(self) -> float:
        """The loss, less the linear function that the sides from the pass define."""
        far = check_excess(self.far_residuals, _FAR_BELOW)
        return float(check_excess(self.residuals, self.below) @ self.w + far.sum())

    def gain(self, step: Floats, descent: Floats) -> float:
        """How much `step` lowers the loss, whose negative gradient on those sides is `descent`."""
        return float(descent @ step) + self.excess() - self.moved(step).excess()
