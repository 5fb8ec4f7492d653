"""Scores summed by cluster, wherever a cluster's rows lie.

A block deals its clusters' sums into shards by their ids. Each shard is then joined where it lies,
and only sums over its clusters reach the client.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dqr.arrays import asarray_like, download, namespace, take_rows, to_host
from dqr.blocks.block import Block
from dqr.blocks.matrix import tile_entries
from dqr.passes.densities import ByRow
from dqr.passes.scores import scaled_rows
from dqr.typing import Array, Floats

WAYS = ("first", "second", "both")  # with two kinds of groups, the clusters that can be formed


def cluster_ids(block: Block, way: str) -> Array:
    if way == "first":
        return block.groups
    second = block.vectors["second_groups"]
    return second if way == "second" else block.groups * 0x2545F4914F6CDD1D + second


def count_clusters(block: Block, ways: Sequence[str]) -> Floats:
    xp = namespace(block.y)
    return np.array([xp.unique_values(cluster_ids(block, way)).shape[0] for way in ways])


def in_runs(block: Block, length: int) -> Block:
    """With each run of so many neighbouring rows as a cluster. The rows must be numbered."""
    xp, first = namespace(block.y), block.first_row
    rows = xp.arange(first, first + block.n_rows, dtype=xp.int64, device=block.y.device)
    return block.with_vectors(groups=rows // length * 2)  # even, as hashes of labels are


class Shard(NamedTuple):
    ids: Array
    sums: Floats  # by cluster: the sum of w slope z for each fit, then of w z, then of w

    @classmethod
    def joined(cls, pieces: Sequence[Shard]) -> Shard:
        """With each cluster once."""
        ids, places = np.unique(np.concatenate([each.ids for each in pieces]), return_inverse=True)
        sums, start = np.zeros((len(ids), pieces[0].sums.shape[1])), 0
        for piece in pieces:
            np.add.at(sums, places[start : (start := start + len(piece.ids))], piece.sums)
        return cls(ids, sums)


def deal_clusters(
    block: Block, way: str, slopes: ByRow | None, basis: Floats, shards: range
) -> Sequence[Shard]:
    """The block's clusters, dealt into `shards.stop` shards, of which `shards` are wanted."""
    xp, p = namespace(block.y), block.X.n_columns
    n_factors = 1 if slopes is None else len(slopes.params) + 1
    block = block.with_vectors(groups=cluster_ids(block, way))
    # Sorted by cluster, a sum is a difference of running totals, which any array library has.
    order = xp.argsort(block.groups, stable=False)
    matrix = asarray_like(basis, block.y)
    ids, sums = [np.empty(0, np.int64)], [np.empty((0, n_factors * basis.shape[1] + 1))]
    step = tile_entries(block.y) // p + 256  # rows copied at a time
    pieces = (order[i : min(i + step, block.n_rows)] for i in range(0, block.n_rows, step))
    for _, tile in (each for rows in pieces for each in block.take(rows).tiles(n_factors * p)):
        factors = xp.ones_like(tile.y)[None, :]
        factors = factors if slopes is None else xp.concat([slopes.of(tile), factors])
        rows = xp.concat([scaled_rows(tile, factors, matrix), tile.weights()[:, None]], axis=1)
        last = xp.concat([tile.groups[1:] != tile.groups[:-1], asarray_like([True], tile.y)])
        ends = xp.nonzero(last)[0]
        ids.append(download(xp.take(tile.groups, ends)))
        (running,) = to_host(take_rows(xp.cumulative_sum(rows, axis=0), ends))
        sums.append(np.diff(running, axis=0, prepend=0))
    found = Shard(np.concatenate(ids), np.concatenate(sums))
    shard = (found.ids >> 1) % shards.stop
    return [Shard(found.ids[shard == i], found.sums[shard == i]) for i in shards]


class ClusterSums(NamedTuple):
    """Sums over the clusters. See `dqr.inference.clusters` for the terms."""

    n_clusters: int
    outer: Floats  # of s s', for the scores s of all fits; empty if it is not wanted
    squares: Floats  # by column: the squared influence under each fit, and last the exposure
    fourths: Floats  # the squares of those
    hidden: Floats  # by column: the exposure to clusters whose own level the model fits


def join_clusters(
    *pieces: Shard, inverse: Floats, basis: Floats, total_weight: float, outer: bool
) -> ClusterSums:
    """One shard's sums. `inverse` is that of the sum of w z z'.

    `basis` is scaled so that the rows, were each a cluster, would have a total exposure of 1.
    """
    (ids, sums), rank = Shard.joined(pieces), len(inverse)
    scores, totals, weights = sums[:, : -rank - 1], sums[:, -rank - 1 : -1], sums[:, -1]
    by_fit = sums[:, :-1].reshape(len(ids), sums.shape[1] // rank, rank)
    squares = (by_fit @ (inverse @ basis.T)) ** 2
    is_fitted = np.einsum("gj,gj->g", totals @ inverse, totals) > 0.99 * weights
    hidden = is_fitted @ squares[:, -1]
    squares[:, -1] += weights[:, None] / total_weight  # for the rows' own noise
    products = np.dot(scores.T, scores) if outer else np.empty(0)
    return ClusterSums(len(ids), products, squares.sum(axis=0), (squares**2).sum(axis=0), hidden)
