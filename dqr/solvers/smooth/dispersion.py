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
from dqr.blocks.matrix import Matrix
from dqr.engine.dataset import Dataset, MemoryDataset
from dqr.engine.numbering import collect
from dqr.passes.expansion import Expand
from dqr.passes.ranks import ExpandAndRank, Grid
from dqr.passes.residuals import residuals_of
from dqr.solvers.batch import Steps, run_batch
from dqr.solvers.exact import solver as exact
from dqr.solvers.exact.start import Start
from dqr.solvers.order_statistics import OrderStatistics
from dqr.solvers.problem import Solution
from dqr.solvers.quantiles import weighted_quantile
from dqr.solvers.sample import Sample
from dqr.solvers.smooth import newton
from dqr.solvers.smooth.descent import NewtonRule, Scales, descend
from dqr.solvers.smooth.retained_loss import RetainedLoss
from dqr.solvers.summary import Columns, DataSummary
from dqr.typing import Floats

_MOST_PAIR_ENTRIES = 8e6
_SAMPLE_ROUNDS = 3


def solve(
    data: Dataset, sample: Sample, start: Start, scale: float, tol: float, max_iter: int
) -> Solution:
    """`start` is the sample's median fit, with an intercept, and `scale` a typical residual."""
    summary = start.problem.summary
    n, p = summary.moments.n_rows, summary.basis.rank
    if n * (n - 1) / 2 * (p + 5) <= _MOST_PAIR_ENTRIES:
        fit = _by_pairs(Sample.whole(collect(data)), start, min(tol, exact.TOL), max_iter)
    else:
        fit = Solution(start.solution.params)
        run_batch(data, [(_steps(summary, sample, Grid.of(scale, n), fit, tol), fit)], max_iter)
    fit.params[0] += _median_residual(data, sample, fit.params)
    return fit


def _by_pairs(rows: Sample, start: Start, tol: float, max_iter: int) -> Solution:
    summary, params = start.problem.summary, start.solution.params
    slopes, residuals = summary.basis.matrix[:, 1:], rows.y - rows.X @ params
    i, j = np.triu_indices(len(residuals), 1)
    gaps, w = residuals[i] - residuals[j], rows.w[i] * (rows.w[j] / summary.moments.weight)
    if not slopes.size:
        return Solution(params.copy(), float(np.abs(gaps) @ w), 0.0, True, 1)

    Z = (rows.X - rows.X[0]) @ slopes
    pairs = MemoryDataset([Block.of(Matrix.of(Z[i] - Z[j], False), gaps, sample_weight=2 * w)])
    columns = Columns([""] * Z.shape[1], "", intercept=False)
    problems, sample = exact.pose(pairs, columns, [0.5], tol, start.problem.seed)
    (fit,) = exact.solve(pairs, problems, max_iter, sample)
    fit.params = params + slopes @ fit.params
    return fit


def _steps(summary: DataSummary, sample: Sample, grid: Grid, fit: Solution, tol: float) -> Steps:
    basis, weights = summary.basis, sample.w * sample.counts
    for _ in range(_SAMPLE_ROUNDS):
        loss = grid.scores(grid.cumulate(sample.y - sample.X @ fit.params, weights))
        scales = Scales.of(summary, sample, loss, fit.params, 0.5)
        retained = RetainedLoss.of(loss, sample.X, sample.y, weights, basis, fit.params)
        fit.params = retained.minimise(scales, basis.rank / len(weights), newton.MAX_ITER).params

    # Values under different tables do not compare finely, so slopes alone judge the steps.
    descent = descend(fit, _SecantRule(basis.matrix), scales, tol, trust_values=False)
    params, rate = next(descent), newton.hessian_rate(scales, summary, sample, 1)
    with suppress(StopIteration):
        while True:
            found, cumulated = yield ExpandAndRank(Expand(params, loss, basis.matrix, rate), grid)
            # The pass could only use the last table. The sample tells what the new one changes.
            stale, loss = loss, grid.scores(cumulated)
            residuals = (sample.y - sample.X @ params)[None]
            _, slopes, curvatures = loss.derivatives(residuals)
            gradient = found.gradient - weights * (slopes - stale.slope(residuals))[0] @ sample.X
            # No shift changes the dispersion, so a gradient in the intercept is the table's error.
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
    low, high = weighted_quantile(residuals, weights, [0.5 - slack, 0.5 + slack])
    ordered = OrderStatistics(
        data, partial(residuals_of, params=params), (np.nextafter(low, -np.inf), high)
    )
    return sum(ordered.at(ordered.weight * (0.5 + side)) for side in (-1e-13, 1e-13)) / 2
