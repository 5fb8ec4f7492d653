"""The fit of the sample, and what it tells about the passes to come."""

from typing import NamedTuple

import numpy as np

from dqr.losses import check_loss
from dqr.solvers import plan, small
from dqr.solvers.batch import Solution
from dqr.solvers.problem import TIE_MARGIN, Problem, Reduced, ReducedSolver
from dqr.solvers.sample import Sample
from dqr.typing import Floats


class Guess(NamedTuple):
    params: Floats
    drift: float  # see `dqr.solvers.plan`
    density: float  # rows within a distance d of the fit, over d
    scale: float  # a typical residual
    n_tied: float  # rows that lie exactly on the fit, besides those that define it


class Start(NamedTuple):
    problem: Problem
    solution: Solution
    guess: Guess | None  # None if the sample was all the data, so that the work is done


def fit_sample(problem: Problem, sample: Sample, solve: ReducedSolver) -> Start:
    overview, tau = problem.overview, problem.tau
    n, p = overview.moments.n_rows, overview.basis.rank
    complete = len(sample.y) == n and bool(np.isinf(sample.chance).all())
    if not complete:
        size = plan.sample_rows(n, p, problem.tail, overview.passes_are_cheap, len(sample.y))
        sample = sample.thin(size)
    counts = sample.counts
    weights, params = sample.w * counts, overview.start.copy()
    residuals = sample.y - sample.X @ params
    if overview.intercept:
        offset = small.rough_quantile(residuals, tau)
        params[0] += offset
        residuals -= offset

    rows = Reduced(sample.X, residuals, weights, residuals < 0, sample.X[:0], residuals[:0])
    step, gap = solve(problem, rows, params)
    params += step
    residuals = sample.y - sample.X @ params
    noise = TIE_MARGIN * overview.rounding(params)
    scale = small.typical_size(residuals, noise)
    if complete:
        loss = float(check_loss(residuals, tau) @ weights) + problem.cost(params)
        # Ill-conditioned columns leave ties further from zero than rounding alone would.
        scale = small.typical_size(residuals, 1e4 * noise) or scale
        converged = min(gap, loss) <= problem.allowance(params, loss, scale)
        return Start(problem, Solution(params, loss, min(gap, loss), converged, 1), None)

    m, reach = len(residuals), overview.reach_of(sample.X)
    on_fit = np.abs(residuals) <= noise
    n_on_fit = int(on_fit.sum())
    # A few more than p is chance, or a duplicated row.
    n_tied = (
        counts[on_fit].sum() * (1 - p / n_on_fit) if n_on_fit > 1.25 * p + 2 + m / 1000 else 0.0
    )
    n_near = min(max(2 * p + max(40, int(m * problem.tail / 4)), 3 * n_on_fit), m - 1)
    distances = np.abs(residuals) / reach
    width = np.partition(distances, n_near)[n_near]
    density = counts[distances <= width].sum() / width if width else np.inf
    # The standard error of the sample's gradient, in rows of average weight.
    variances = weights * (weights - sample.w) * (tau - (residuals < 0)) ** 2
    drift = np.sqrt(variances @ np.maximum(p * (2 * reach - 1), 1)) * n / overview.moments.weight
    return Start(problem, Solution(params), Guess(params, drift + p, density, scale, n_tied))
