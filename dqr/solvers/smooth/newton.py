"""Block-wise Newton for smooth losses, from the exact fit of the sample under the check loss.

That start needs no tuning: outliers cannot drag it, which a loss that is not convex relies on,
and it is where a loss with a narrow kink ends up.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from dqr.engine.dataset import Dataset
from dqr.losses import Smooth, select
from dqr.passes.expansion import Expand
from dqr.passes.scan import ActiveRows, ActiveSample
from dqr.solvers import tuning
from dqr.solvers.batch import Steps, run_batch, wrapped
from dqr.solvers.exact import solver as exact
from dqr.solvers.exact.start import Start
from dqr.solvers.problem import Solution
from dqr.solvers.sample import Sample
from dqr.solvers.smooth.descent import NewtonRule, Rule, Scales, descend
from dqr.solvers.smooth.retained_loss import RetainedLoss, RetainedRule
from dqr.solvers.summary import DataSummary
from dqr.typing import Floats

TOL = 1e-9
MAX_ITER = 200
_SLOW = 0.04  # of the gap, left after a step


def solve(
    data: Dataset, sample: Sample, starts: Sequence[Start], loss: Smooth, tol: float, max_iter: int
) -> list[Solution]:
    """One fit for each of the starts that `exact.begin` gave, and for each of the loss's."""
    fits = [Solution(start.solution.params) for start in starts]
    solvers = [
        (_steps(start, sample, select(loss, [k]), fit, tol, max_iter), fit)
        for k, (start, fit) in enumerate(zip(starts, fits, strict=True))
    ]
    run_batch(data, solvers, max_iter)
    return fits


def is_narrow(scales: Scales, summary: DataSummary) -> bool:
    """Whether the loss is the check loss for all but a handful of rows."""
    return scales.n_on_kink < tuning.FEWEST_ON_KINK * summary.basis.rank


def hessian_rate(scales: Scales, summary: DataSummary, sample: Sample, n_problems: int) -> float:
    """A `rate` for `Expand`, at which Hessians cost less than the pass that they come with."""
    n, p = summary.moments.n_rows, summary.basis.rank
    rows = tuning.hessian_rows(n, p, summary.passes_are_cheap, n_problems)
    return rows / scales.curvature if max(rows, len(sample.y)) < n else np.inf


def _steps(
    start: Start, sample: Sample, loss: Smooth, fit: Solution, tol: float, max_iter: int
) -> Steps:
    problem, summary = start.problem, start.problem.summary
    basis, n = summary.basis, summary.moments.n_rows
    scales = Scales.of(summary, sample, loss, fit.params, problem.tail)
    on_sample = partial(RetainedLoss.of, loss, sample.X, sample.y, sample.w * sample.counts, basis)
    if start.guess is None:  # the sample is the data, so further digits are nearly free
        vars(fit).update(vars(on_sample(fit.params).minimise(scales, tol / 1000, max_iter)))
        return

    if is_narrow(scales, summary):
        yield from exact.steps(start, sample)
        fit.params = start.solution.params
        capacity = min(tuning.NEAR_KINK_ROWS * basis.rank, tuning.capacity_of(problem))
        near: ActiveSample = yield ActiveRows(fit.params, np.inf, capacity)
        X, y, w, *_ = near.retained.drain()
    else:
        in_sample = scales._replace(n_on_kink=scales.n_on_kink * len(sample.y) / n)
        # A slight smoothing moves the sample's fit by less than one cheap pass would gain.
        is_slight = summary.passes_are_cheap and np.min(loss.kink) < 0.2 * scales.scale
        if not (is_slight or is_narrow(in_sample, summary)):
            sampling_error = basis.rank / len(sample.y)
            fit.params = on_sample(fit.params).minimise(scales, sampling_error, MAX_ITER).params
            scales = scales._replace(rounding=summary.rounding(fit.params))
        X, y, w = (column[sample.chance >= 1] for column in sample[:3])

    rule: Rule = RetainedRule(loss, X, y, w, basis, scales) if len(y) else NewtonRule(basis.matrix)
    rate, last_gap = hessian_rate(scales, summary, sample, problem.n_problems), np.inf
    is_broad, reused = scales.n_on_kink == np.inf, False
    # Near the optimum the Hessian barely changes, and in memory it is a third of a pass.
    may_reuse = is_broad and summary.passes_are_cheap and not len(y)

    def request(params: Floats) -> Expand:
        nonlocal rate, last_gap, reused
        # Under a broad loss, only too thin a Hessian makes for slow progress.
        if is_broad and not reused and _SLOW * last_gap < fit.gap < last_gap:
            rate *= 8
        reused, last_gap = may_reuse and fit.gap < _SLOW * last_gap < np.inf, fit.gap
        return Expand(params, loss) if reused else Expand(params, loss, basis.matrix, rate)

    yield from wrapped(descend(fit, rule, scales, tol), request)
