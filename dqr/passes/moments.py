"""Weighted column moments."""

from typing import NamedTuple, Self

import numpy as np

from dqr.arrays import asarray_like, namespace, to_host
from dqr.blocks.block import Block
from dqr.passes import fused
from dqr.typing import Floats


class Moments(NamedTuple):
    n_rows: int
    weight: float
    weight_squares: float
    sums: Floats
    squares: Floats
    y_magnitude: float

    @classmethod
    def of_survey(cls, survey: fused.Survey) -> Self:
        (weight, weight_squares, y_magnitude), n = survey.totals.tolist(), len(survey.leverage)
        return cls(n, weight, weight_squares, survey.sums, survey.squares, y_magnitude)


@np.errstate(all="ignore")  # values that are not finite show in the result
def column_moments(block: Block) -> Moments:
    if fused.serves(block.X, block.y):
        return Moments.of_survey(fused.survey(block, np.zeros((2, block.X.n_columns))))
    xp, X = namespace(block.y), block.X.without_intercept()
    w = block.weights()[None, :]
    sums = asarray_like(np.zeros((1, X.n_columns)), w)
    squares = xp.zeros_like(sums)
    for rows, tile in X.tiles(w, copies=5) if X.forms else ():
        squares += tile.squared().rmatvec(w[:, rows])
        sums += tile.rmatvec(w[:, rows])
    scalars = xp.stack([xp.sum(w), block.total(w[0, :]), block.total(xp.abs(block.y))])
    sums, squares, (weight, weight_squares, y_magnitude) = to_host(sums, squares, scalars)
    sums, squares = (np.append([weight] * block.X.intercept, each) for each in (sums, squares))
    return Moments(block.n_rows, weight, weight_squares, sums, squares, y_magnitude)
