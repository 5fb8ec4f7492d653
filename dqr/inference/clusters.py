"""What the clusters say: the variance of the gradient, and how many of them count.

Two numbers measure a cluster's part in a coefficient. Its *influence* is its summed score, carried
through (X'X)^-1. Its *exposure* is the square of the move that a shift of all its rows would cause.
With a for either the squared influence or the exposure, there are (sum a)^2 / sum a^2 effective
clusters (after Carter, Schnepel and Steigerwald, 2017), and the lesser count is taken. Exposure
sees clusters that are large or alone in being treated. Influence sees a tail that few reach.

If the model fits a cluster's own level, as with a dummy for it, a shift of the cluster leaves no
residual. A coefficient that is exposed to such clusters has an error that no method can see.
"""

from collections.abc import Callable
from functools import partial
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from dqr.engine.dataset import Dataset, add_all
from dqr.inference.context import Context
from dqr.inference.methods import most_clustered_terms
from dqr.passes.cluster_scores import WAYS, ClusterSums, deal_clusters, join_clusters
from dqr.passes.densities import ByRow
from dqr.typing import Floats, Mask

_SHARD_BYTES = 2**25
_MOST_HIDDEN = 0.3  # of a variance; with that much unseen, a 95% interval covers 90%


class Clusters(NamedTuple):
    counts: list[int]  # for each kind of groups
    meat: Floats | None  # the variance of all fits' gradients, unless it is too large to hold
    effective: Floats  # (fits, columns)
    hidden: Mask  # by column: whether its error cannot be seen


def measure(context: Context, slopes: ByRow, gram: Floats, n_pieces: Floats) -> Clusters:
    """`n_pieces` counts the clusters of each way, once for each block that they are in."""
    basis, inverse = context.summary.basis.matrix, np.linalg.pinv(gram, hermitian=True)
    weight = context.summary.moments.weight
    variances = np.einsum("jk,jk->j", basis @ inverse, basis) * weight / context.n_observations
    scaled = basis / np.sqrt(np.where(variances > 0, variances, 1.0))[:, None]
    outer = context.params.size <= most_clustered_terms()
    join = partial(join_clusters, inverse=inverse, basis=scaled, total_weight=weight, outer=outer)
    found = [_sums(context, slopes, join, *each) for each in zip(WAYS, n_pieces, strict=False)]

    meat = None
    if outer:
        meat = meat_of([(sums.outer, sums.n_clusters) for sums in found])
    ways = found[:2]
    effective = np.min([_effective(sums) for sums in ways], axis=0)
    hidden = np.any([sums.hidden > _MOST_HIDDEN * sums.squares[-1] for sums in ways], axis=0)
    return Clusters([sums.n_clusters for sums in ways], meat, effective, hidden)


def meat_of(ways: list[tuple[Floats, int]]) -> Floats:
    """From each way's sum of its scores' outer products, and its number of clusters.

    Two ways go by inclusion and exclusion (Cameron, Gelbach and Miller, 2011).
    """
    parts = [outer * (count / max(count - 1, 1)) for outer, count in ways]
    return parts[0] + parts[1] - parts[2] if len(parts) > 1 else parts[0]


def by_cluster[T](
    data: Dataset, deal: Callable[..., Any], join: Callable[..., T], n_bytes: float
) -> T:
    """The sum of `join` over the shards that `deal` makes, which hold so many bytes in all."""
    n_shards = ceil(n_bytes / _SHARD_BYTES)
    # Sums that would not fit beside the blocks are taken in several passes.
    n_rounds = min(int(n_bytes // data.shuffle_room) + 1, n_shards)
    rounds = (range(first, n_shards, n_rounds) for first in range(n_rounds))
    return add_all(
        data.reduce_by_key(partial(deal, shards=each), len(each), join) for each in rounds
    )


def _effective(sums: ClusterSums) -> Floats:
    counts = np.full_like(sums.squares, sums.n_clusters)
    np.divide(sums.squares**2, sums.fourths, out=counts, where=sums.fourths > 0)
    return np.minimum(counts[:-1], counts[-1])


def _sums(
    context: Context, slopes: ByRow, join: partial[ClusterSums], way: str, n_pieces: float
) -> ClusterSums:
    data, basis = context.data, context.summary.basis.matrix
    n_bytes = 8 * n_pieces * (2 + (len(context.taus) + 1) * basis.shape[1])
    deal = partial(deal_clusters, way=way, slopes=slopes, basis=basis)
    return by_cluster(data, deal, join, n_bytes)
