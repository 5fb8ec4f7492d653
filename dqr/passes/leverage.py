"""Leverage: how far a row lies from the others, measured from the diagonal of X'X alone.

Let L^2 be 1 plus a row's squared distance from the mean, in standard deviations. Its leverage is

    (1 + L^2 / p) / 2,

which averages about 1. A row of a rare level or with an extreme x has a high leverage: it matters
more to the fit, and the fit is less sure where it passes. So rows are sampled in proportion to
leverage, and a row's distance from a fit is its residual over its leverage.

By Cauchy-Schwarz a step moves a row's fit by at most L times the step's length in the same
units, and L <= sqrt(p) leverage. That bound can prove that no inactive row changed sides.
"""

from typing import NamedTuple, Self

import numpy as np

from dqr.arrays import asarray_like, namespace
from dqr.blocks.block import Block
from dqr.blocks.forms import Codes
from dqr.blocks.matrix import Matrix
from dqr.passes import fused
from dqr.passes.moments import Moments
from dqr.typing import Array, Floats


class Leverage(NamedTuple):
    mean: Floats  # the centre; zero without an intercept
    variance: Floats
    # Combinations of columns with unit variance, which count in L like further columns. They
    # show rows that stand out in no single column, such as those of a rare baseline level.
    combinations: Floats

    @classmethod
    def of(cls, moments: Moments, intercept: bool) -> Self:
        second = moments.squares / moments.weight
        mean = moments.sums / moments.weight * intercept
        if (mean[1:] ** 2 < 0.02 * second[1:]).all():
            mean[1:] = 0.0  # any centre will do, and this one saves a product
        # The floor keeps the rounding of one-sweep variances out of the result.
        variance = np.maximum(second - mean**2, 1e-11 * second + 1e-30 * (second == 0))
        variance[0] *= not intercept
        return cls(mean, variance, np.empty((0, len(mean))))

    def suits(self, exact: Self) -> bool:
        """Whether this guess is about as good as the leverage from exact moments."""
        spread = exact.variance + (exact.mean - self.mean) ** 2
        return bool(((spread <= 2 * self.variance) & (self.variance <= 2 * exact.variance)).all())

    def attach(self, block: Block) -> Block:
        return block.with_vectors(leverage=self.of_rows(block.X, block.y))

    def of_rows(self, X: Matrix, like: Array) -> Array:
        xp, (coefficients, constant) = namespace(like), self.polynomial(X)
        leverage = xp.zeros(X.n_rows, dtype=xp.float64, device=like.device)
        if fused.serves(X, leverage):
            leverage = fused.survey(Block(X, leverage), coefficients, constant).leverage
        else:
            linear, squares = (asarray_like(each[None], like) for each in coefficients)
            for rows, tile in X.tiles(like, copies=5):
                total = tile.squared().matvec(squares) + tile.matvec(linear)
                leverage[rows] = total[0, :] + constant
        if len(self.combinations):
            combinations = asarray_like(np.sqrt(0.5 / X.n_columns) * self.combinations, like)
            for rows, tile in X.tiles(like, len(self.combinations)):
                leverage[rows] += xp.sum(tile.matvec(combinations) ** 2, axis=0)
        return leverage

    def polynomial(self, X: Matrix) -> tuple[Floats, float]:
        """The coefficients of x and of x * x, and the constant, but for the combinations."""
        mean, variance = self.mean, self.variance
        squares = np.divide(1.0, variance, out=np.zeros_like(variance), where=variance > 0)
        linear, constant = -2 * mean * squares, 1 + X.n_columns + mean**2 @ squares
        for form, columns in X.runs():
            if isinstance(form, Codes) and form.has_baseline and X.intercept:
                # A baseline has no column to stand out in, but may be as rare as any level.
                share = max(1 - (variance + mean**2)[columns].sum(), 1e-9)
                linear[columns] -= 1 / share - 1
                constant += 1 / share - 1
        halve = 0.5 / X.n_columns
        return halve * np.array([linear, squares]), float(halve * constant)

    def largest_move(self, steps: Floats) -> Floats:
        """For each row of `steps`, an upper bound on |x'step| / leverage over all the data."""
        lengths = self._standardised(steps)
        through: Array = np.zeros((len(steps), 0))
        if len(self.combinations):
            # Any part of a step may be charged to the combinations. This split costs least.
            U = self._standardised(self.combinations)
            through = np.linalg.solve(U @ U.T + np.eye(len(U)), U @ lengths.T).T
            lengths = lengths - through @ U
        return np.sqrt(len(self.mean) * ((lengths**2).sum(axis=1) + (through**2).sum(axis=1)))

    def widened(self, steps: Floats, X: Floats, intercept: bool) -> Self | None:
        """For steps whose `largest_move` exceeds 1. None if no skewed column of X is the cause.

        A skewed column's variance comes from a few rows, and overstates what is known of its
        slope. The bound holds for any centre and scale, so that column gets ones that suit it.
        """
        centre, sd = np.median(X, axis=0) * intercept, np.sqrt(self.variance)
        spread = np.median(np.abs(X - centre), axis=0)
        excess = 2 * len(sd) * sd * np.quantile(np.abs(steps), 0.75, axis=0)
        if not (is_long := (excess > 4) & (spread > 0) & (sd > 10 * spread)).any():
            return None
        variance = self.variance / np.where(is_long, excess, 1.0) ** 2
        return self._replace(mean=np.where(is_long, centre, self.mean), variance=variance)

    def _standardised(self, steps: Floats) -> Floats:
        return np.column_stack([steps @ self.mean, steps * np.sqrt(self.variance)])

    def seeing(self, basis: Floats, most: int = 8) -> Self | None:
        """With the combinations in which the columns nearly cancel, or None if there are none."""
        standardised = self._standardised(basis.T)
        inflation, directions = np.linalg.eigh(standardised @ standardised.T)
        directions = directions[:, inflation > 20][:, -most:]
        return self._replace(combinations=(basis @ directions).T) if directions.size else None


class SketchedLeverage(NamedTuple):
    """Leverage from a few random combinations of the columns, for columns made on demand.

    `Leverage` needs every entry written out, which for m kernel features is m^2 operations a row.
    This takes m. In exchange it bounds no step, so that a further pass certifies the fit.
    """

    sketch: Floats  # the squared norm of sketch @ x averages 1

    def of_rows(self, X: Matrix, like: Array) -> Array:
        xp, sketch = namespace(like), asarray_like(self.sketch, like)
        leverage = xp.empty(X.n_rows, dtype=xp.float64, device=like.device)
        for rows, tile in X.tiles(like, len(self.sketch)):
            leverage[rows] = 0.5 + 0.5 * xp.sum(tile.matvec(sketch) ** 2, axis=0)
        return leverage

    def attach(self, block: Block) -> Block:
        if block.leverage is not None:
            return block
        return block.with_vectors(leverage=self.of_rows(block.X, block.y))

    def largest_move(self, steps: Floats) -> Floats:
        return np.full(len(steps), np.inf)

    def seeing(self, basis: Floats) -> None:
        """A sketch sees every combination already."""
