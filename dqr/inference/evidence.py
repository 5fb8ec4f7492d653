"""What every method learns about a fit before it starts, in one pass."""

from functools import cached_property, partial

import numpy as np

from dqr.inference import clusters, serial, spread
from dqr.inference.clusters import Clusters
from dqr.inference.context import Context
from dqr.inference.small_levels import small_levels
from dqr.passes.cluster_scores import WAYS, count_clusters, in_runs
from dqr.passes.densities import ByRow, grams
from dqr.passes.scores import Slopes, SmoothSlopes
from dqr.typing import Floats


class Evidence:
    """The residuals' spread and order, X'X, and the small levels. Clusters take a second pass."""

    def __init__(self, context: Context, two_way: bool, n_nearest: Floats | None) -> None:
        """`n_nearest` is as for `spread.measure`."""
        data, summary = context.data, context.summary
        self.context, self.two_way, self.levels = context, two_way, small_levels(context)
        self.block_size: int | None = None  # if runs of rows stand in for clusters
        self._n_pieces: Floats | None = None

        order = serial.measure(context)
        both_grams = data.defer(partial(grams, basis=summary.basis.matrix))
        if two_way:
            n_pieces = data.defer(partial(count_clusters, ways=WAYS))
        self.spread = spread.measure(context, n_nearest)
        self.order, (self.gram, squared) = order(), both_grams()
        self.meat = self.gram if summary.counted else squared  # over a score's variance
        if summary.clusters is not None:
            self._n_pieces = n_pieces() if two_way else np.array([summary.clusters.per_block])

    @property
    def is_clustered(self) -> bool:
        return self._n_pieces is not None

    @property
    def slopes(self) -> ByRow:
        """Each row's derivative of the loss."""
        context = self.context
        if context.loss is None:
            return Slopes(context.params, context.taus, context.noise)
        return SmoothSlopes(context.params, context.loss)

    def use_blocks(self, size: int) -> None:
        """From here on, each run of so many rows is a cluster."""
        data, n = self.context.data, self.context.summary.moments.n_rows
        data.amend(partial(in_runs, length=size))
        self.block_size, self._n_pieces = size, np.array([n / size + data.n_blocks])

    @cached_property
    def clusters(self) -> Clusters | None:
        if self._n_pieces is None:
            return None
        return clusters.measure(self.context, self.slopes, self.gram, self._n_pieces)
