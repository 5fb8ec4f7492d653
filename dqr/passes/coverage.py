"""Where observations fall among the curves of several quantiles."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dqr.arrays import as_float, asarray_like, namespace, to_host
from dqr.blocks.block import Block
from dqr.blocks.checks import raise_for_values
from dqr.blocks.matrix import Matrix
from dqr.passes.evaluate import Curves
from dqr.typing import Array, Floats, Indices

_ROUNDING = 1e-13  # of a fitted value, beside the size of y


class CrossingSums(NamedTuple):
    below: Floats  # by fit, the weight of the rows under it
    weight: float
    n_crossing: int
    n_rows: int


@np.errstate(all="ignore")
def crossing_sums(
    block: Block, curves: Curves, order: Indices, names: Sequence[str]
) -> CrossingSums:
    """`order` lists the fits from the lowest quantile up. Rounding makes no row cross or fall."""
    xp, usual = namespace(block.y), _usual_size(block.y)
    below, n_crossing = asarray_like(np.zeros(len(order)), block.y), asarray_like(0.0, block.y)
    for tile, fitted in _fitted_tiles(block, curves, names):
        noise = _ROUNDING * (xp.abs(fitted) + usual)
        below += tile.total(as_float(tile.y < fitted - noise))
        low, high = (
            xp.take(fitted + side * noise, asarray_like(order, fitted), axis=0) for side in (-1, 1)
        )
        n_crossing += xp.sum(as_float(xp.any(high[1:, :] < low[:-1, :], axis=0)))
    below, weight, n_crossing = to_host(below, xp.sum(block.weights()), n_crossing)
    return CrossingSums(below, float(weight), int(n_crossing), block.n_rows)


@np.errstate(all="ignore")
def misses(block: Block, curves: Curves, names: Sequence[str]) -> Array:
    """How far each y lies outside the outermost curves. Inside them it is negative."""
    xp = namespace(block.y)
    return xp.concat(
        [
            xp.maximum(xp.min(fitted, axis=0) - tile.y, tile.y - xp.max(fitted, axis=0))
            for tile, fitted in _fitted_tiles(block, curves, names)
        ]
    )


def prediction_interval_tile(
    X: Matrix, like: Array, curves: Curves, ranks: tuple[int, int], margin: float
) -> Array:
    """Two of the sorted curves, moved apart by `margin`. A negative one stops where they meet."""
    xp = namespace(like)
    fitted = xp.sort(curves.predict(X, like), axis=0)
    lower, upper = (fitted[rank, :] for rank in ranks)
    middle = (lower + upper) / 2
    return xp.stack([xp.minimum(lower - margin, middle), xp.maximum(upper + margin, middle)])


def _fitted_tiles(
    block: Block, curves: Curves, names: Sequence[str]
) -> Iterator[tuple[Block, Array]]:
    xp = namespace(block.y)
    for _, tile in block.tiles(len(curves.params)):
        fitted = curves.predict(tile.X, tile.y)
        if not xp.all(xp.isfinite(fitted - tile.y)):
            raise_for_values(block, names)
        yield tile, fitted


def _usual_size(y: Array) -> Array:
    """The geometric mean of the values that are not zero, which outliers barely move."""
    xp = namespace(y)
    logs = xp.log(xp.abs(xp.where(y == 0, 1.0, y)))
    return xp.exp(xp.sum(logs) / xp.maximum(xp.sum(as_float(y != 0)), 1.0))
