"""The rows from which landmarks and automatic settings come."""

from functools import partial
from typing import NamedTuple, Self

import numpy as np

from dqr.blocks.block import Block
from dqr.blocks.draws import derive_seed
from dqr.blocks.matrix import Matrix
from dqr.engine.dataset import Dataset
from dqr.engine.numbering import collect, pilot_rows
from dqr.kernel.outlying import Outlyingness
from dqr.solvers.sample import Sample
from dqr.solvers.summary import DataSummary
from dqr.solvers.tuning import KERNEL_OUTLYING_ROWS
from dqr.typing import Floats, Indices


class Pilot(NamedTuple):
    X: Floats  # without the intercept
    y: Floats
    w: Floats  # they add up to the effective number of rows
    intercept: bool
    counts: Floats  # how many rows of the data each stands for, which `w` includes

    @classmethod
    def of(cls, X: Floats, y: Floats, w: Floats, intercept: bool, counts: Floats) -> Self:
        w = _effective(w * counts)
        return cls(np.ascontiguousarray(X[:, intercept:]), y, w, intercept, counts)

    @classmethod
    def draw(cls, data: Dataset, n_rows: int, size: int, seed: int) -> Self:
        """Evenly from all through numbered data, whatever its partitions."""
        X, y, w, intercept = _even_rows(data, n_rows, size, seed)
        return cls.of(X, y, w, intercept, np.full(len(y), n_rows / len(y)))

    @classmethod
    def draw_widely(cls, data: Dataset, summary: DataSummary, size: int, seed: int) -> Self:
        """Like `draw`, but outlying rows are a stratum of their own, which takes one more pass."""
        if (n_rows := summary.moments.n_rows) <= size:
            return cls.draw(data, n_rows, size, seed)
        X, y, w, intercept = _even_rows(data, n_rows, size, seed)
        seed = derive_seed(seed, "outlying")
        measure = Outlyingness.of(X[:, intercept:], summary.sd[intercept:], n_rows, seed)
        drawn = data.reduce_rows(partial(measure.draw, capacity=KERNEL_OUTLYING_ROWS, seed=seed))
        outlying = drawn.drain()
        outlying = outlying.take(np.argsort(outlying.key))
        chances = np.minimum(outlying.vectors["outlyingness"] * drawn.limit, 1.0)
        near = measure.of_rows(X[:, intercept:]) <= measure.threshold
        even = X[near], y[near], w[near], np.full(near.sum(), n_rows / size)
        strata = even, (*outlying[:3], 1 / chances)
        X, y, w, counts = map(np.concatenate, zip(*strata, strict=True))
        return cls.of(X, y, w, intercept, counts)

    @property
    def own_weights(self) -> Floats:
        """For what is conditional on x, and so needs no allowance for how the rows were drawn."""
        return _effective(self.w / self.counts)

    @property
    def block(self) -> Block:
        return Block.of(Matrix.of(self.X, self.intercept), self.y, sample_weight=self.w)

    @property
    def centre(self) -> Floats:
        return np.median(self.X, axis=0)

    @property
    def middle(self) -> float:
        """The median of y, or 0 without an intercept."""
        return float(self.quantiles(self.y, [0.5])[0]) * self.intercept

    @property
    def spreads(self) -> Floats:
        """Each column's standard deviation, tamed for outliers and dummies; 0 if it is constant."""
        low, high = np.transpose([self.quantiles(column, [0.02, 0.98]) for column in self.X.T])
        tamed = np.clip(self.X - low, 0, high - low)
        tamed -= np.average(tamed, axis=0, weights=self.w)
        sd = np.sqrt(np.average(tamed**2, axis=0, weights=self.w))
        least, most = self.X.min(axis=0), self.X.max(axis=0)
        has_two_values = np.all((least == self.X) | (most == self.X), axis=0)
        return np.where(has_two_values | (sd == 0), (most - least) / 2, sd)

    def quantiles(self, values: Floats, levels: Floats | list[float]) -> Floats:
        order = np.argsort(values)
        middles = np.cumsum(self.w[order]) - self.w[order] / 2
        return np.interp(levels, middles / self.w.sum(), values[order])

    def scale(self, deviations: Floats) -> float:
        """A robust standard deviation about zero, for which ties at zero do not count."""
        sizes = np.abs(deviations)
        tied = np.average(sizes <= 1e-9 * self.quantiles(sizes, [0.9])[0], weights=self.w)
        return 1.4826 * float(self.quantiles(sizes, [(1 + tied) / 2])[0])


def distinct_rows(x: Floats) -> tuple[Indices, Indices]:
    """The first row of each kind, and the kind of each row. The columns must be of like size."""
    # One random combination tells rows apart, and is far quicker to sort than whole rows.
    mixed = (x * np.random.default_rng(0).random(x.shape[1])).sum(axis=1)
    return np.unique(mixed, return_index=True, return_inverse=True)[1:]


def _even_rows(
    data: Dataset, n_rows: int, size: int, seed: int
) -> tuple[Floats, Floats, Floats, bool]:
    """X, y and w, and whether X starts with an intercept."""
    blocks = collect(data, pilot_rows(n_rows, size, derive_seed(seed, "pilot")))
    X, y, w, *_ = Sample.whole(blocks)
    return X, y, w, blocks[0].X.intercept


def _effective(w: Floats) -> Floats:
    """Scaled to add up to the effective number of rows."""
    w = w / w.max()
    return w * w.sum() / (w @ w)
