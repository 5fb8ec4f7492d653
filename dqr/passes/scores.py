"""Each row's score, summed by cluster or under bootstrap weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dqr.arrays import (
    as_float,
    asarray_like,
    download,
    namespace,
    product,
    take_rows,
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

    def of(self, tile: Block) -> Array:
        return tile.weigh(SmoothSlopes(*self).of(tile) ** 2)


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


def _scaled_rows(tile: Block, factors: Array, basis: Array = None) -> Array:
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
        weights = resampler.weights(resampler.units(tile), keys)
        total += product(weights, _scaled_rows(tile, slopes.of(tile)))
    return to_host(total)[0].reshape(shape)


class ClusterScores(NamedTuple):
    ids: Array
    sums: Floats  # (clusters, fits x coordinates)


def cluster_scores(
    block: Block, slopes: ByRow, basis: Floats, shards: range
) -> Sequence[ClusterScores]:
    """The block's clusters, dealt by id into `shards.stop` shards, of which `shards` are wanted."""
    xp, n_fits, p = namespace(block.y), len(slopes.params), block.X.n_columns
    # Sorted by cluster, a sum is a difference of running totals, which any array library has.
    order = xp.argsort(block.groups, stable=False)
    matrix = asarray_like(basis, block.y)
    ids, sums = [np.empty(0, np.int64)], [np.empty((0, n_fits * basis.shape[1]))]
    step = 2**22 // p + 1  # rows copied at a time
    pieces = (order[i : min(i + step, block.n_rows)] for i in range(0, block.n_rows, step))
    for _, tile in (each for rows in pieces for each in block.take(rows).tiles(n_fits * p)):
        running = xp.cumulative_sum(_scaled_rows(tile, slopes.of(tile), matrix), axis=0)
        last = xp.concat([tile.groups[1:] != tile.groups[:-1], asarray_like([True], tile.y)])
        ends = xp.nonzero(last)[0]
        ids.append(download(xp.take(tile.groups, ends)))
        sums.append(np.diff(to_host(take_rows(running, ends))[0], axis=0, prepend=0))
    scores = ClusterScores(np.concatenate(ids), np.concatenate(sums))
    shard = (scores.ids >> 1) % shards.stop
    return [ClusterScores(scores.ids[shard == i], scores.sums[shard == i]) for i in shards]


def cluster_outer_products(*pieces: ClusterScores) -> tuple[Floats, int]:
    """Join one shard's pieces: the sum of its clusters' s s', and their number."""
    ids, places = np.unique(np.concatenate([piece.ids for piece in pieces]), return_inverse=True)
    sums, start = np.zeros((len(ids), pieces[0].sums.shape[1])), 0
    for piece in pieces:
        np.add.at(sums, places[start : (start := start + len(piece.ids))], piece.sums)
    return np.dot(sums.T, sums), len(ids)
