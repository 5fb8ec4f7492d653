"""Weighted column moments."""

from typing import NamedTuple

import numpy as np

from dqr.arrays import beside, namespace, to_host
from dqr.blocks.block import Block
from dqr.typing import Floats


class Moments(NamedTuple):
    n_rows: int
    weight: float
    weight_squares: float
    sums: Floats
    squares: Floats
    y_magnitude: float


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
