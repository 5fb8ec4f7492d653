"""Weighted column moments."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dqr.arrays import asarray_like, namespace, to_host
from dqr.blocks.block import Block
from dqr.blocks.matrix import Matrix
from dqr.typing import Floats

# Takes a tile's rows, the tile without its intercept, and its squares.
TileVisitor = Callable[[slice, Matrix, Matrix], None]


class Moments(NamedTuple):
    n_rows: int
    weight: float
    weight_squares: float
    sums: Floats
    squares: Floats
    y_magnitude: float


@np.errstate(all="ignore")  # values that are not finite show in the result
def column_moments(block: Block, also: TileVisitor | None = None) -> Moments:
    """`also` visits each tile while it is in cache."""
    xp, X = namespace(block.y), block.X.without_intercept()
    w = block.weights()[None, :]
    sums = asarray_like(np.zeros((1, X.n_columns)), w)
    squares = xp.zeros_like(sums)
    for rows, tile in X.tiles(w, copies=5) if X.forms else ():
        squared = tile.squared()
        squares += squared.rmatvec(w[:, rows])
        sums += tile.rmatvec(w[:, rows])
        if also is not None:
            also(rows, tile, squared)
    scalars = xp.stack([xp.sum(w), block.total(w[0, :]), block.total(xp.abs(block.y))])
    sums, squares, (weight, weight_squares, y_magnitude) = to_host(sums, squares, scalars)
    sums, squares = (np.append([weight] * block.X.intercept, each) for each in (sums, squares))
    return Moments(block.n_rows, weight, weight_squares, sums, squares, y_magnitude)
