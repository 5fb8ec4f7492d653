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
from dqr.passes.scan import Band, BandRows
from dqr.solvers import exact
from dqr.solvers.batch import Solution, Steps, run_batch
from dqr.solvers.descent import Gauge, NewtonRule, Rule, descend, in_passes
from dqr.solvers.held import HeldLoss, HeldRule
from dqr.solvers.overview import Overview
from dqr.solvers.sample import Sample
from dqr.solvers.start import Start
from dqr.typing import Floats

TOL = 1e-9
MAX_ITER = 200
_SLOW = 0.04  # of the gap, left after a step

# In rows for each column.
_FEWEST_ON_KINK = 10  # with fewer, a Hessian is mostly noise
_BAND_ROWS = 300
_HESSIAN_ROWS = 100  # these give a step that is right to a tenth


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


def is_narrow(gauge: Gauge, overview: Overview) -> bool:
    """Whether the loss is the check loss for all but a handful of rows."""
    return gauge.n_on_kink < _FEWEST_ON_KINK * overview.basis.rank


def hessian_rate(gauge: Gauge, overview: Overview, sample: Sample, n_problems: int) -> float:
    """A `rate` for `Expand`, at which Hessians cost less than the pass that they come with."""
    n, p = overview.moments.n_rows, overview.basis.rank
    affordable = n / (2.5 * p) if overview.passes_are_cheap else n / n_problems
    rows = max(affordable, _HESSIAN_ROWS * p)
    return rows / gauge.stiffness if max(rows, len(sample.y)) < n else np.inf


def _steps(
    start: Start, sample: Sample, loss: Smooth, fit: Solution, tol: float, max_iter: int
) -> Steps:
    problem, overview = start.problem, start.problem.overview
    basis, n = overview.basis, overview.moments.n_rows
    gauge = Gauge.of(overview, sample, loss, fit.params, problem.tail)
    on_sample = partial(HeldLoss.of, loss, sample.X, sample.y, sample.w * sample.counts, basis)
    if start.guess is None:  # the sample is the data, so further digits are nearly free
        vars(fit).update(vars(on_sample(fit.params).minimise(gauge, tol / 1000, max_iter)))
        return

    if is_narrow(gauge, overview):
        yield from exact.steps(start, sample)
        fit.params = start.solution.params
        capacity = min(_BAND_ROWS * basis.rank, problem.capacity)
        band: BandRows = yield Band(fit.params, np.inf, capacity)
        X, y, w, *_ = band.held.drain()
    else:
        in_sample = gauge._replace(n_on_kink=gauge.n_on_kink * len(sample.y) / n)
        # A slight smoothing moves the sample's fit by less than one cheap pass would gain.
        is_slight = overview.passes_are_cheap and np.min(loss.kink) < 0.2 * gauge.scale
        if not (is_slight or is_narrow(in_sample, overview)):
            sampling_error = basis.rank / len(sample.y)
            fit.params = on_sample(fit.params).minimise(gauge, sampling_error, MAX_ITER).params
            gauge = gauge._replace(rounding=overview.rounding(fit.params))
        X, y, w = (column[sample.chance >= 1] for column in sample[:3])

    rule: Rule = HeldRule(loss, X, y, w, basis, gauge) if len(y) else NewtonRule(basis.matrix)
    rate, last_gap = hessian_rate(gauge, overview, sample, problem.n_problems), np.inf
    is_broad, reused = gauge.n_on_kink == np.inf, False
    # Near the optimum the Hessian barely changes, and in memory it is a third of a pass.
    may_reuse = is_broad and overview.passes_are_cheap and not len(y)

    def request(params: Floats) -> Expand:
        nonlocal rate, last_gap, reused
        # Under a broad loss, only too thin a Hessian makes for slow progress.
        if is_broad and not reused and _SLOW * last_gap < fit.gap < last_gap:
            rate *= 8
        reused, last_gap = may_reuse and fit.gap < _SLOW * last_gap < np.inf, fit.gap
        return Expand(params, loss) if reused else Expand(params, loss, basis.matrix, rate)

    yield from in_passes(descend(fit, rule, gauge, tol), request)
