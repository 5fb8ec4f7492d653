"""Column moments, and the reach of each row that follows from them.

Let L^2 be 1 plus a row's squared distance from the mean, in standard deviations. Its *reach* is

    (1 + L^2 / p) / 2,

which averages 1. A row of a rare level or with an extreme x has a long reach: it matters more
to the fit, and the fit is less sure where it passes. So rows are sampled in proportion to
reach, and a row's distance from a fit is its residual over its reach.

By Cauchy-Schwarz a step d moves a row's fit by at most L |d|, with d in the same units, and
L <= sqrt(p) reach. That bound, `Moments.largest_move`, is what lets a band certify itself.
"""

from typing import NamedTuple

import numpy as np

from dqr.arrays import beside, namespace, to_host
from dqr.blocks.block import Block
from dqr.blocks.forms import Codes
from dqr.blocks.matrix import Matrix
from dqr.typing import Array, Floats


class Moments(NamedTuple):
    n_rows: int
    weight: float
    weight_squares: float
    sums: Floats
    squares: Floats
    y_magnitude: float

    def spread(self, intercept: bool) -> tuple[Floats, Floats]:
        """Column centres and variances. Without an intercept, columns are not centred."""
        second = self.squares / self.weight
        mean = self.sums / self.weight * intercept
        # The floor keeps rounding in one-sweep variances from reaching the leverages.
        return mean, np.maximum(second - mean**2, 1e-11 * second)

    def largest_move(self, step: Floats, intercept: bool) -> float:
        """An upper bound on |x'step| / reach over all rows."""
        mean, variance = self.spread(intercept)
        return float(np.sqrt(len(step) * ((mean @ step) ** 2 + variance @ step**2)))


@np.errstate(all="ignore")  # values that are not finite show in the result
def column_moments(block: Block) -> Moments:
    xp, w = namespace(block.y), block.weights()
    sums = beside(np.zeros((1, block.X.n_columns)), w)
    squares = xp.zeros_like(sums)
    for rows, tile in block.tiles():
        squares += tile.X.squared().project(w[None, rows])
        sums += tile.X.project(w[None, rows])
    scalars = xp.stack([xp.sum(w), block.total(w), block.total(xp.abs(block.y))])
    sums, squares, (weight, weight_squares, y_magnitude) = to_host(sums, squares, scalars)
    return Moments(block.n_rows, weight, weight_squares, sums[0], squares[0], y_magnitude)


def row_reach(X: Matrix, moments: Moments, like: Array) -> Array:
    # Reach is a quadratic in x: squares @ x^2 + linear @ x + constant.
    mean, variance = moments.spread(X.intercept)
    squares = np.divide(1.0, variance, out=np.zeros_like(variance), where=variance > 0)
    squares[0] *= not X.intercept
    linear, constant = -2 * mean * squares, 1 + mean**2 @ squares
    for form, columns in X.runs():
        if isinstance(form, Codes) and form.has_baseline:
            # A baseline has no column to stand out in, but may be as rare as any level.
            share = 1 - moments.sums[columns].sum() / moments.weight
            bonus = 1 / share - 1 if share > 1e-12 else 0.0
            linear[columns] -= bonus
            constant += bonus
    halve = 0.5 / X.n_columns
    squares, linear = (beside(halve * terms[None, :], like) for terms in (squares, linear))

    xp = namespace(like)
    reach = xp.empty(X.n_rows, dtype=xp.float64, device=like.device)
    for rows, tile in X.tiles(xp is np):
        reach[rows] = (tile.squared().predict(squares) + tile.predict(linear))[0, :]
    reach += float(0.5 + halve * constant)
    return reach


def with_reach(block: Block, moments: Moments) -> Block:
    return block._replace(reach=row_reach(block.X, moments, block.y))
