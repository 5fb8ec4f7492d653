"""Widths for smooth losses that follow the residuals, and so not the units or the partitions."""

from collections.abc import Sequence
from math import log
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from dqr.engine.dataset import Dataset, MemoryDataset
from dqr.engine.numbering import collect, pilot_rows
from dqr.solvers import tuning
from dqr.solvers.exact import solver as exact
from dqr.solvers.exact.start import Start
from dqr.solvers.quantiles import weighted_quantile
from dqr.solvers.sample import Sample
from dqr.solvers.summary import Columns, DataSummary
from dqr.typing import Floats

_FEWEST_NEAR = 10  # rows that a size is measured by


class Pilot(NamedTuple):
    """The residuals of a fit to a few thousand rows, without those that the fit passes through."""

    residuals: Floats
    w: Floats

    def size(self, share: float) -> float:
        """The size that this share of the residuals fall under, and 0 if there are none."""
        if not len(self.w):
            return 0.0
        share = min(max(share, _FEWEST_NEAR / len(self.w)), 0.5)
        return float(weighted_quantile(np.abs(self.residuals), self.w, share))


def for_smoothing(
    setting: float | str, data: Dataset, columns: Columns, starts: Sequence[Start]
) -> Floats:
    """The h of each quantile, for the value of the `smoothing` option."""
    if setting != "auto":
        return _resolvable(float(setting), starts)
    problems = [start.problem for start in starts]
    summary, taus = problems[0].summary, [problem.tau for problem in problems]
    n = summary.n_observations
    found = zip(pilots(data, columns, summary, taus, problems[0].seed), taus, strict=True)
    return _resolvable([smoothing_width(*each, n, summary.basis.rank) for each in found], starts)


def for_scale(setting: float | str, data: Dataset, columns: Columns, start: Start) -> Floats:
    """The scale of a robust loss, for the value of the `scale` option."""
    if setting == "auto":
        problem = start.problem
        setting = robust_scale(*pilots(data, columns, problem.summary, [0.5], problem.seed))
    return _resolvable(float(setting), [start])


def smoothing_width(pilot: Pilot, tau: float, n: float, p: int) -> float:
    """h for n rows and p columns, shrinking at the rate of conquer's default.

    Both the size and the count are those of the quantile's thinner side, so that the share of
    rows that smoothing moves across the fit is small beside that side, however y is skewed.
    """
    tail = min(tau, 1 - tau)
    return pilot.size(tail) * min(((p + log(n)) / (n * tail)) ** 0.4, 0.5)


def robust_scale(pilot: Pilot) -> float:
    """The median size of a residual, scaled to be the standard deviation of normal errors."""
    return pilot.size(0.5) / NormalDist().inv_cdf(0.75)


def pilots(
    data: Dataset, columns: Columns, summary: DataSummary, taus: Sequence[float], seed: int
) -> list[Pilot]:
    """One for each quantile, from data that has been summarised. Out of core it takes a pass."""
    size = max(tuning.WIDTH_PILOT_ROWS, 10 * summary.basis.rank)
    blocks = collect(data, pilot_rows(summary.moments.n_rows, size, seed))
    X, y, w, *_ = Sample.whole(blocks)
    if not X.any():
        return [Pilot(y[y != 0], w[y != 0])] * len(taus)
    # At a round quantile the optimum is often not unique, and rounding would choose among them.
    nudged = [tau + 1e-4 * tau * (1 - tau) for tau in taus]
    problems, sample = exact.pose(rows := MemoryDataset(blocks), columns, nudged, exact.TOL, seed)
    found = []
    for fit in exact.solve(rows, problems, exact.MAX_ITER, sample):
        residuals = y - X @ fit.params
        off_the_fit = np.abs(residuals) > problems[0].summary.noise(fit.params)
        found.append(Pilot(residuals[off_the_fit], w[off_the_fit]))
    return found


def _resolvable(widths: Sequence[float] | float, starts: Sequence[Start]) -> Floats:
    """One width for each fit, raised if it would be lost in the rounding of the residuals."""
    roundings = [start.problem.summary.rounding(start.solution.params) for start in starts]
    return np.maximum(widths, 10 * np.array(roundings))
