"""Ridge fits to the features of a data set, by the exact linear solver."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from scipy.linalg import solve_triangular

from dqr import config
from dqr.blocks.draws import derive_seed
from dqr.engine.dataset import Dataset, MemoryDataset
from dqr.engine.rows import collect
from dqr.engine.views import is_small, map_fits
from dqr.kernel.features import Nystrom
from dqr.kernel.passes import SketchedReach, totals_and_sample
from dqr.kernel.pilot import Pilot
from dqr.penalties.penalty import Penalty
from dqr.solvers import plan
from dqr.solvers.basis import complete_basis
from dqr.solvers.batch import Solution
from dqr.solvers.overview import Columns, Overview
from dqr.solvers.penalised import certified, tall
from dqr.solvers.penalised.census import Census, take_census
from dqr.solvers.penalised.task import Task
from dqr.solvers.sample import Sample
from dqr.typing import Floats

R = TypeVar("R")

_SKETCH = 16


class Ridge(NamedTuple):
    """A batch of fits. It serves the data under any weights and with any added noise."""

    nystrom: Nystrom
    taus: Floats
    alphas: Floats
    census: Census  # of the features: the data's size, with the pilot's means and spreads
    reach: SketchedReach
    middle: float  # of y
    tol: float
    max_iter: int
    seed: int

    @classmethod
    def of(
        cls,
        nystrom: Nystrom,
        taus: Floats,
        alphas: Floats,
        inputs: Census,
        pilot: Pilot,
        limits: tuple[float, int],
        seed: int,
    ) -> Self:
        """`inputs` is the census of the data itself, and `limits` holds tol and max_iter."""
        block, whole = nystrom.written_out(pilot.block), inputs.moments
        features = take_census(MemoryDataset([block]), _columns(block.X.n_columns, pilot.intercept))
        ratio = whole.weight / features.moments.weight
        census = inputs._replace(
            moments=whole._replace(
                sums=ratio * features.moments.sums, squares=ratio * features.moments.squares
            ),
            n_bytes=8 * whole.n_rows * (2 + nystrom.width),
            mean=features.mean,
            sd=features.sd,
        )
        middle = float(pilot.quantiles(pilot.y, [0.5])[0]) * pilot.intercept
        damping = alphas.min() * pilot.scale(pilot.y - middle)
        reach = _sketched_reach(block.X.dense(block.y), pilot.w, damping, seed)
        return cls(nystrom, taus, alphas, census, reach, middle, *limits, seed)

    def take(self, k: int) -> Self:
        return self._replace(taus=self.taus[k : k + 1], alphas=self.alphas[k : k + 1])

    @property
    def penalties(self) -> Floats:
        """(fits, columns), on the summed loss."""
        penalised = np.arange(len(self.census.mean)) >= self.census.intercept
        return self.census.moments.weight * np.outer(self.alphas, penalised)

    @property
    def is_tall(self) -> bool:
        return plan.is_tall(self.census.moments.n_rows, len(self.census.mean), selects=False)

    def can_keep(self, data: Dataset) -> bool:
        """Whether the features are made once, and not in every pass."""
        if not self.is_tall:
            return True
        if isinstance(data, MemoryDataset):
            return self.census.n_bytes <= min(config.client_memory() / 2, data.largest_block)
        return is_small(data, self.census.n_bytes)

    def featurise(self, data: Dataset) -> Dataset:
        if not self.is_tall and self.census.n_bytes > config.client_memory():
            raise ValueError(
                f"{self.nystrom.width:,} landmarks for {self.census.moments.n_rows:,} rows need "
                "more memory than the Dask setting 'dqr.memory.client' allows. Raise that, or "
                "lower n_landmarks."
            )
        if not self.can_keep(data):
            return data.view(self.nystrom.on_demand)
        held = data if isinstance(data, MemoryDataset) else MemoryDataset(collect(data))
        return held.view(self.nystrom.written_out)

    def solve(self, features: Dataset) -> list[Solution]:
        p = len(self.census.mean)
        tasks = [
            Task(tau, Penalty(np.ones(p), np.zeros(p), ridge), self.census, self.tol)
            for tau, ridge in zip(self.taus.tolist(), self.penalties, strict=True)
        ]
        if not self.is_tall:
            columns = _columns(p, self.census.intercept)
            return certified.solve(features, columns, tasks, self.max_iter, self.seed)
        features = features.view(self.reach.attach)
        surveyed = partial(self._survey, features)
        return tall.solve_after(surveyed, features, tasks, self.max_iter, self.seed)

    def map(self, data: Dataset, jobs: Sequence[Callable[[Dataset], R]]) -> list[R]:
        """`map_fits`, with no more side by side than leaves each room for this many columns."""
        room = plan.max_columns() ** 2 // (2 * len(self.census.mean) + 10) ** 2
        return map_fits(data, jobs, self.census.n_bytes, room)

    def _survey(self, features: Dataset, tail: float) -> tuple[Overview, Sample]:
        """One pass in which no tile's features are written out, unlike in the usual survey."""
        census, (n, weight, *_), p = self.census, self.census.moments, len(self.census.mean)
        is_cheap, capacity = isinstance(features, MemoryDataset), plan.capacity(p)
        size = plan.sample_rows(n, p, tail, is_cheap, capacity // (1 if is_cheap else 3))
        visit = partial(
            totals_and_sample, rate=size / weight, capacity=capacity, seed=derive_seed(self.seed)
        )
        x_total, held = features.reduce_rows(visit)
        sample = Sample.of(held.drain(), held.limit)
        reach: Any = self.reach
        return Overview(
            moments=census.moments,
            x_total=x_total,
            intercept=census.intercept,
            reach=reach,
            basis=complete_basis(sample.X, sample.w * sample.counts, census.mean, census.sd),
            start=self.middle * np.eye(1, p)[0],
            y_rounding=census.y_rounding,
            n_dropped=census.n_dropped,
            clusters=None,
            passes_are_cheap=is_cheap,
        ), sample


def _columns(p: int, intercept: bool) -> Columns:
    return Columns(["a kernel feature"] * p, "y", intercept)


def _sketched_reach(X: Floats, w: Floats, damping: float, seed: int) -> SketchedReach:
    """Leverage under a ridge, since directions that the ridge holds still do not move the fit."""
    p = X.shape[1]
    root = np.linalg.cholesky((X.T * w) @ X / w.sum() + (min(damping, 1.0) + 1e-10) * np.eye(p))
    mixing = np.linalg.qr(np.random.default_rng(seed).standard_normal((p, min(p, _SKETCH))))[0]
    sketch = solve_triangular(root.T, mixing).T
    mean = np.average(((X @ sketch.T) ** 2).sum(axis=1), weights=w)
    return SketchedReach(sketch / np.sqrt(mean))
