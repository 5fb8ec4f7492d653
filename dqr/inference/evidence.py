"""What every method learns about a fit before it starts, in one pass."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from dqr.inference import clusters, serial, spread
from dqr.inference.clusters import Clusters
from dqr.inference.context import Context
from dqr.inference.methods import Method, refits
from dqr.inference.small_levels import small_levels
from dqr.passes.cluster_scores import WAYS, count_clusters, in_runs
from dqr.passes.densities import ByRow, grams
from dqr.passes.scores import Slopes, SmoothSlopes
from dqr.typing import Floats


class Evidence:
    """The residuals' spread and order, X'X, and the small levels. Clusters take a second pass."""

    def __init__(self, context: Context, method: Method, two_way: bool) -> None:
        data, summary = context.data, context.summary
        self.context, self.two_way, self.levels = context, two_way, small_levels(context)
        self.block_size: int | None = None  # if runs of rows stand in for clusters

        self._order = serial.measure(context)
        self._grams = data.defer(partial(grams, basis=summary.basis.matrix))
        self._n_pieces: Callable[[], Floats] | None = None
        if two_way:
            self._n_pieces = data.defer(partial(count_clusters, ways=WAYS))
        elif summary.clusters is not None:
            self._n_pieces = partial(np.array, [summary.clusters.per_block])
        # A bootstrap that refits has no use for the spread, and its own first pass brings the rest.
        if not refits(method):
            by_ranks = method == "iid" and context.loss is None
            self.spread = spread.measure(context, by_ranks)

    @cached_property
    def order(self) -> serial.Order:
        return self._order()

    @property
    def gram(self) -> Floats:
        return self._grams()[0]

    @property
    def meat(self) -> Floats:
        """The covariance of the summed scores, over a single score's variance."""
        return self._grams()[0 if self.context.summary.counted else 1]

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
        self.block_size, self._n_pieces = size, partial(np.array, [n / size + data.n_blocks])

    @cached_property
    def clusters(self) -> Clusters | None:
        if self._n_pieces is None:
            return None
        return clusters.measure(self.context, self.slopes, self.gram, self._n_pieces())
