"""The rows from which landmarks and automatic settings come."""

from typing import NamedTuple, Self

import numpy as np

from dqr.blocks.block import Block
from dqr.blocks.draws import derive_seed
from dqr.blocks.matrix import Matrix
from dqr.engine.dataset import Dataset
from dqr.engine.numbering import collect, pilot_rows
from dqr.solvers.sample import Sample
from dqr.typing import Floats


class Pilot(NamedTuple):
    X: Floats  # without the intercept
    y: Floats
    w: Floats  # they add up to the effective number of rows
    intercept: bool

    @classmethod
    def draw(cls, data: Dataset, n_rows: int, size: int, seed: int) -> Self:
        """From all through numbered data, whatever its partitions."""
        blocks = collect(data, pilot_rows(n_rows, size, derive_seed(seed, "pilot")))
        (X, y, w, *_), intercept = Sample.whole(blocks), blocks[0].X.intercept
        w = w / w.max()
        return cls(np.ascontiguousarray(X[:, intercept:]), y, w * w.sum() / (w @ w), intercept)

    @property
    def block(self) -> Block:
        return Block.of(Matrix.of(self.X, self.intercept), self.y, sample_weight=self.w)

    @property
    def centre(self) -> Floats:
        return np.median(self.X, axis=0)

    @property
    def spreads(self) -> Floats:
        """Each column's standard deviation, tamed for outliers and dummies; 0 if it is constant."""
        low, high = np.quantile(self.X, [0.02, 0.98], axis=0)
        sd = np.clip(self.X - low, 0, high - low).std(axis=0)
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
