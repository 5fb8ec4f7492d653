"""Each row's score, and its sums under bootstrap weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dqr.arrays import (
    as_float,
    asarray_like,
    namespace,
    product,
    to_host,
    weighted_gram,
)
from dqr.blocks.block import Block
from dqr.blocks.resampling import Resampler
from dqr.losses import Smooth
from dqr.passes.densities import ByRow
from dqr.typing import Array, Floats


class Slopes(NamedTuple):
    """The derivative of each fit's check loss. Rows on the fit count as above it."""

    params: Floats
    taus: Floats
    noise: Floats

    def of(self, tile: Block) -> Array:
        params, taus, noise = (asarray_like(each, tile.y) for each in self)
        return taus[:, None] - as_float(tile.residuals(params) < -noise[:, None])


class SmoothSlopes(NamedTuple):
    params: Floats
    loss: Smooth

    def of(self, tile: Block) -> Array:
        return self.loss.slope(tile.residuals(asarray_like(self.params, tile.y)))


class SquaredSlopes(NamedTuple):
    """The factor that makes the sum of w f x x' the variance of a smooth loss's gradient."""

    params: Floats
    loss: Smooth
    counted: bool  # a row that stands for w rows adds w times its square, and not w^2 times

    def of(self, tile: Block) -> Array:
        squares = SmoothSlopes(self.params, self.loss).of(tile) ** 2
        return squares if self.counted else tile.weigh(squares)


def factor_moments(block: Block, slopes: ByRow, curvature: ByRow) -> Sequence[Floats]:
    """The weighted sums of the curvatures by fit, and of the slopes' products by pair of fits."""
    n_fits = len(slopes.params)
    sums, products = (
        asarray_like(np.zeros(shape), block.y) for shape in (n_fits, (n_fits, n_fits))
    )
    for _, tile in block.tiles(n_fits):
        sums += tile.total(curvature.of(tile))
        products += weighted_gram(slopes.of(tile).T, tile.weights())
    return to_host(sums, products)


def scaled_rows(tile: Block, factors: Array, basis: Array = None) -> Array:
    """(rows, factors x columns): each weighted row, once for each of its factors."""
    X = tile.X.dense(tile.y)
    scaled = (
        tile.weigh(factors).T[:, :, None] * (X if basis is None else product(X, basis))[:, None, :]
    )
    return namespace(scaled).reshape(scaled, (tile.n_rows, -1))


def replicate_sums(block: Block, slopes: ByRow, resampler: Resampler, keys: Array) -> Floats:
    """The sum of (bootstrap weight) w slope x, as (replicates, fits, columns).

    The weights exist for one tile at a time.
    """
    shape = (len(keys), len(slopes.params), block.X.n_columns)
    total = asarray_like(np.zeros((shape[0], shape[1] * shape[2])), block.y)
    for _, tile in block.tiles(max(shape[0], shape[1] * shape[2])):
        weights = resampler.weights(resampler.units(tile), keys, tile.w)
        total += product(weights, scaled_rows(tile, slopes.of(tile)))
    return to_host(total)[0].reshape(shape)
