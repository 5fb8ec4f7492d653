"""Ridge fits to the features of a data set, by the exact linear solver."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import solve_triangular

from dqr import config
from dqr.engine.dataset import Dataset, MemoryDataset
from dqr.engine.numbering import collect
from dqr.engine.views import is_small, map_fits
from dqr.kernel.features import Nystrom
from dqr.kernel.pilot import Pilot
from dqr.passes.leverage import SketchedLeverage
from dqr.penalties.penalty import Penalty
from dqr.solvers import tuning
from dqr.solvers.exact import solver as exact
from dqr.solvers.problem import Problem, Solution
from dqr.solvers.summary import Columns, DataSummary, summarise
from dqr.typing import Floats

_SKETCH = 16


class Ridge(NamedTuple):
    """A batch of fits. It serves the data under any weights and with any added noise."""

    nystrom: Nystrom
    taus: Floats
    alphas: Floats
    summary: DataSummary  # of the features: the data's size, with the pilot's means and spreads
    tol: float
    max_iter: int
    seed: int

    @classmethod
    def of(
        cls,
        nystrom: Nystrom,
        taus: Floats,
        alphas: Floats,
        inputs: DataSummary,
        pilot: Pilot,
        limits: tuple[float, int],
        seed: int,
    ) -> Self:
        """`inputs` is the summary of the data itself, and `limits` holds tol and max_iter."""
        block, whole = nystrom.written_out(pilot.block), inputs.moments
        columns = Columns(["a kernel feature"] * block.X.n_columns, "y", pilot.intercept)
        features = summarise(MemoryDataset([block]), columns)
        ratio = whole.weight / features.moments.weight
        summary = inputs._replace(
            moments=whole._replace(
                sums=ratio * features.moments.sums, squares=ratio * features.moments.squares
            ),
            n_bytes=8 * whole.n_rows * (2 + nystrom.width),
            mean=features.mean,
            sd=features.sd,
        )
        leverage = _sketched_leverage(block.X.dense(block.y), pilot.w, damping(pilot, alphas), seed)
        return cls(nystrom, taus, alphas, summary._replace(leverage=leverage), *limits, seed)

    def take(self, k: int) -> Self:
        return self._replace(taus=self.taus[k : k + 1], alphas=self.alphas[k : k + 1])

    @property
    def penalties(self) -> Floats:
        """(fits, columns), on the summed loss."""
        penalised = np.arange(len(self.summary.mean)) >= self.summary.intercept
        return self.summary.moments.weight * np.outer(self.alphas, penalised)

    @property
    def is_tall(self) -> bool:
        return tuning.is_tall(self.summary.moments.n_rows, len(self.summary.mean), selects=False)

    def can_keep(self, data: Dataset) -> bool:
        """Whether the features are made once, and not in every pass."""
        if not self.is_tall:
            return True
        if data.passes_are_local:
            return self.summary.n_bytes <= min(config.client_memory() / 2, data.largest_block)
        return is_small(data, self.summary.n_bytes)

    def featurise(self, data: Dataset) -> Dataset:
        if not self.is_tall and self.summary.n_bytes > config.client_memory():
            raise ValueError(
                f"{self.nystrom.width:,} landmarks for {self.summary.moments.n_rows:,} rows need "
                "more memory than the Dask setting 'dqr.memory.client' allows. Raise that, or "
                "lower n_landmarks."
            )
        if not self.can_keep(data):
            return data.view(self.nystrom.on_demand)
        local = data if data.passes_are_local else MemoryDataset(collect(data))
        return local.view(self.nystrom.written_out)

    def solve(self, features: Dataset, starts: Floats | None = None) -> list[Solution]:
        """It leaves the features with their leverage."""
        summary = self.summary._replace(passes_are_cheap=features.passes_are_local)
        flat = Penalty.none(np.ones_like(summary.mean))
        firsts = [None] * len(self.taus) if starts is None else starts
        problems = [
            Problem(tau, summary, self.tol, flat._replace(ridge=ridge), start, self.seed)
            for tau, ridge, start in zip(self.taus.tolist(), self.penalties, firsts, strict=True)
        ]
        return exact.solve(features, problems, self.max_iter)

    def map[R](self, data: Dataset, jobs: Sequence[Callable[[Dataset], R]]) -> list[R]:
        """`map_fits`, with no more side by side than leaves each room for twice these columns."""
        room = tuning.fits_at_once(2 * len(self.summary.mean) + 10)
        return map_fits(data, jobs, self.summary.n_bytes, room)


def damping(pilot: Pilot, alphas: Floats) -> float:
    """About the least ridge, on the scale of the features' mean squares."""
    return float(alphas.min()) * pilot.scale(pilot.y - pilot.middle)


def _sketched_leverage(X: Floats, w: Floats, damping: float, seed: int) -> SketchedLeverage:
    """Leverage under a ridge, since directions that the ridge holds still do not move the fit."""
    p = X.shape[1]
    root = np.linalg.cholesky((X.T * w) @ X / w.sum() + (min(damping, 1.0) + 1e-10) * np.eye(p))
    mixing = np.linalg.qr(np.random.default_rng(seed).standard_normal((p, min(p, _SKETCH))))[0]
    sketch = solve_triangular(root.T, mixing).T
    mean = np.average(((X @ sketch.T) ** 2).sum(axis=1), weights=w)
    return SketchedLeverage(sketch / np.sqrt(mean))
