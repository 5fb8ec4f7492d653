"""Rank regression with Wilcoxon scores, which minimises Jaeckel's dispersion E|r - r'| / 2.

On small data that is a median regression of all pairwise differences. Large data is fitted under
`RankScores`, whose mean bounds the dispersion from above, and touches it when its table is the
residuals' own distribution. So each pass takes a Newton step and brings a fresh table.

The dispersion ignores the intercept, which is set to the median residual.
"""

from contextlib import suppress
from functools import partial

import numpy as np
from scipy.linalg import solve_triangular

from dqr.blocks.block import Block
from dqr.blocks.forms import Dense
from dqr.blocks.matrix import Matrix
from dqr.engine.dataset import Dataset, MemoryDataset
from dqr.engine.rows import collect
from dqr.passes.expansion import Expand
from dqr.passes.ranks import ExpandAndRank, Grid
from dqr.passes.residuals import residuals_of
from dqr.solvers import exact, newton
from dqr.solvers.batch import Solution, Steps, run_batch
from dqr.solvers.descent import Gauge, NewtonRule, descend
from dqr.solvers.held import HeldLoss
from dqr.solvers.order import OrderStatistics
from dqr.solvers.overview import Columns, Overview
from dqr.solvers.sample import Sample
from dqr.solvers.start import Start
from dqr.typing import Floats

_MOST_PAIR_ENTRIES = 8e6
_SAMPLE_ROUNDS = 3


def solve(
    data: Dataset, sample: Sample, start: Start, scale: float, tol: float, max_iter: int
) -> Solution:
    """`start` is the sample's median fit, with an intercept, and `scale` a typical residual."""
    overview = start.problem.overview
    n, p = overview.moments.n_rows, overview.basis.rank
    if n * (n - 1) / 2 * (p + 5) <= _MOST_PAIR_ENTRIES:
        fit = _by_pairs(Sample.whole(collect(data)), start, min(tol, exact.TOL), max_iter)
    else:
        fit = Solution(start.solution.params)
        run_batch(data, [(_steps(overview, sample, Grid.of(scale, n), fit, tol), fit)], max_iter)
    fit.params[0] += _median_residual(data, sample, fit.params)
    return fit


def _by_pairs(rows: Sample, start: Start, tol: float, max_iter: int) -> Solution:
    overview, params = start.problem.overview, start.solution.params
    slopes, residuals = overview.basis.matrix[:, 1:], rows.y - rows.X @ params
    i, j = np.triu_indices(len(residuals), 1)
    gaps, w = residuals[i] - residuals[j], rows.w[i] * (rows.w[j] / overview.moments.weight)
    if not slopes.size:
        return Solution(params.copy(), float(np.abs(gaps) @ w), 0.0, True, 1)

    Z = (rows.X - rows.X[0]) @ slopes
    pairs = MemoryDataset([Block(Matrix((Dense(Z[i] - Z[j]),), len(i), False), gaps, 2 * w)])
    columns = Columns([""] * Z.shape[1], "", intercept=False)
    _, _, (fit,) = exact.solve(pairs, columns, [0.5], tol, max_iter, start.problem.seed)
    fit.params = params + slopes @ fit.params
    return fit


def _steps(overview: Overview, sample: Sample, grid: Grid, fit: Solution, tol: float) -> Steps:
    basis, weights = overview.basis, sample.w * sample.counts
    for _ in range(_SAMPLE_ROUNDS):
        loss = grid.scores(grid.cumulate(sample.y - sample.X @ fit.params, weights))
        gauge = Gauge.of(overview, sample, loss, fit.params, 0.5)
        held = HeldLoss.of(loss, sample.X, sample.y, weights, basis, fit.params)
        fit.params = held.minimise(gauge, basis.rank / len(weights), newton.MAX_ITER).params

    # Values under different tables do not compare finely, so slopes alone judge the steps.
    descent = descend(fit, _SecantRule(basis.matrix), gauge, tol, trust_values=False)
    params, rate = next(descent), newton.hessian_rate(gauge, overview, sample, 1)
    with suppress(StopIteration):
        while True:
            found, cumulated = yield ExpandAndRank(Expand(params, loss, basis.matrix, rate), grid)
            # The pass could only use the last table. The sample tells what the new one changes.
            stale, loss = loss, grid.scores(cumulated)
            residuals = (sample.y - sample.X @ params)[None]
            _, slopes, curvatures = loss.derivatives(residuals)
            gradient = found.gradient - weights * (slopes - stale.slope(residuals))[0] @ sample.X
            # No shift changes the dispersion, so a pull on the intercept is the table's error.
            shift = weights * curvatures[0] @ sample.X
            params = descent.send(
                found._replace(gradient=gradient - gradient[0] / shift[0] * shift)
            )


class _SecantRule:
    """Newton's rule, with each Hessian corrected by BFGS along the last step.

    The bound curves more than the dispersion does wherever residuals move together, as ties do.
    """

    def __init__(self, basis: Floats) -> None:
        self._basis, self._kept = basis, basis.any(axis=1)
        self._last: tuple[Floats, Floats] | None = None

    def penalty(self, params: Floats) -> float:
        return 0.0

    def step(self, params: Floats, gradient: Floats, hessian: Floats) -> tuple[Floats, float]:
        if self._last is not None:
            step = solve_triangular(self._basis[self._kept], (params - self._last[0])[self._kept])
            change, expected = (gradient - self._last[1]) @ self._basis, hessian @ step
            if step @ change > 0.02 * step @ expected:
                hessian = hessian + np.outer(change, change) / (step @ change)
                hessian -= np.outer(expected, expected) / (step @ expected)
        self._last = params, gradient
        return NewtonRule(self._basis).step(params, gradient, hessian)


def _median_residual(data: Dataset, sample: Sample, params: Floats) -> float:
    weights, residuals = sample.w * sample.counts, sample.y - sample.X @ params
    slack = min(3 * np.linalg.norm(weights) / weights.sum(), 0.5)  # six standard errors
    low, high = np.quantile(
        residuals, [0.5 - slack, 0.5 + slack], weights=weights, method="inverted_cdf"
    )
    ordered = OrderStatistics(
        data, partial(residuals_of, params=params), (np.nextafter(low, -np.inf), high)
    )
    return sum(ordered.at(ordered.weight * (0.5 + side)) for side in (-1e-13, 1e-13)) / 2
