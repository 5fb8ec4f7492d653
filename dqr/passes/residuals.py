"""The spread of the residuals, and their order statistics inside given brackets."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from dqr.arrays import as_float, asarray_like, namespace, to_host, where_true
from dqr.blocks.block import Block
from dqr.typing import Array, Floats

_MOST_VALUES = 2**22


def residuals_of(block: Block, params: Floats) -> Array:
    """Of one fit."""
    fit = asarray_like(params[None, :], block.y)
    return namespace(fit).concat([tile.residuals(fit)[0, :] for _, tile in block.tiles()])


@dataclass(frozen=True)
class Tally:
    """The weight under a bracket, and the distinct values inside it with their weights."""

    below: float
    values: Floats
    weights: Floats

    def __add__(self, other: Self) -> Self:
        values = np.concatenate([self.values, other.values])
        weights = np.concatenate([self.weights, other.weights])
        total = type(self)(self.below + other.below, values, weights)
        return total.merged() if len(values) > 1.5 * _MOST_VALUES else total

    def merged(self) -> Self:
        values, places = np.unique(self.values, return_inverse=True)
        return type(self)(self.below, values, np.bincount(places, self.weights).astype(float))

    def at(self, positions: Floats) -> Floats:
        """The values at these cumulative weights, and NaN outside. It must be merged."""
        ends = self.below + np.cumsum(np.append(0.0, self.weights))
        return np.concatenate([[np.nan], self.values, [np.nan]])[np.searchsorted(ends, positions)]


class ResidualSpread(NamedTuple):
    sums: Floats  # about `middles`, like `squares`
    squares: Floats
    tied: Floats  # the weight of the rows on each fit
    tallies: tuple[tuple[Tally, ...], ...]  # by fit, then by bracket


def residual_spread(
    block: Block, params: Floats, middles: Floats, noise: Floats, brackets: Floats, n_rows: int
) -> ResidualSpread:
    """`brackets` is (fits, brackets, 2), and `n_rows` counts all blocks' rows."""
    # With very many rows, values are rounded to a fine grid. That bounds a tally at any size.
    resolution = 2.0**-44 if n_rows < 4 * _MOST_VALUES else 1 / _MOST_VALUES
    xp, like = namespace(block.y), block.y
    (n_fits, n_brackets, _), edges = brackets.shape, asarray_like(brackets[..., None], like)
    params, middles, noise = (
        asarray_like(each, like) for each in (params, middles[:, None], noise[:, None])
    )
    sums, below = (
        asarray_like(np.zeros((3, n_fits)), like),
        asarray_like(np.zeros((n_brackets, n_fits)), like),
    )
    found = []
    for _, tile in block.tiles(n_fits):
        residuals = tile.residuals(params)
        centred, tied = residuals - middles, as_float(xp.abs(residuals) <= noise)
        sums += xp.stack([tile.total(each) for each in (centred, centred * centred, tied)])
        for j in range(n_brackets):
            under = residuals < edges[:, j, 0, :]
            below[j, :] += tile.total(as_float(under))
            inside = where_true(~under & (residuals <= edges[:, j, 1, :]))
            which = as_float(inside // tile.n_rows * n_brackets + j)
            values = xp.take(xp.reshape(residuals, (-1,)), inside)
            found.append(xp.stack([which, values, xp.take(tile.weights(), inside % tile.n_rows)]))

    sums, below, retained = to_host(sums, below, xp.concat(found, axis=1))
    retained = retained[:, np.argsort(retained[0], kind="stable")]
    pieces = np.split(
        retained, np.searchsorted(retained[0], np.arange(1, n_fits * n_brackets)), axis=1
    )

    def tally(k: int, j: int) -> Tally:
        _, values, weights = pieces[k * n_brackets + j]
        step = resolution * (brackets[k, j, 1] - brackets[k, j, 0])
        values = np.round(values / step) * step if 0 < step < np.inf else values
        return Tally(below[j, k], values, weights).merged()

    tallies = tuple(tuple(tally(k, j) for j in range(n_brackets)) for k in range(n_fits))
    return ResidualSpread(sums[0], sums[1], sums[2], tallies)
