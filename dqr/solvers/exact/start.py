"""The fit of the sample, and what it tells about the passes to come."""

from typing import NamedTuple

import numpy as np

from dqr.losses import check_loss
from dqr.solvers import tuning
from dqr.solvers.exact.subproblems import solve_subproblem
from dqr.solvers.problem import Problem, Solution
from dqr.solvers.quantiles import rough_quantile, typical_size
from dqr.solvers.reduction import Subproblem
from dqr.solvers.sample import Sample
from dqr.typing import Floats


class Guess(NamedTuple):
    params: Floats
    sign_changes: float  # the rows expected to lie between this fit and the optimum
    density: float  # the rows within a distance d of the fit, over d
    scale: float  # a typical residual
    n_tied: float  # the rows that lie exactly on the fit, besides those that define it


class Start(NamedTuple):
    problem: Problem
    solution: Solution
    guess: Guess | None  # None if the sample was all the data, so that the work is done


def fit_sample(problem: Problem, sample: Sample, trusts_start: bool = True) -> Start:
    """With `trusts_start`, the problem's start is kept if the sample cannot fault it."""
    summary, tau = problem.summary, problem.tau
    n, p = summary.moments.n_rows, summary.basis.rank
    is_complete = sample.is_all(n)
    if not is_complete:
        sample = sample.thin(tuning.fitted_sample_rows(problem, len(sample.y)))
    params, weights = _first_point(problem, sample), sample.w * sample.counts
    residuals = sample.y - sample.X @ params
    leverage = np.empty(0) if is_complete else summary.leverage_of(sample.X)

    def gradient_error() -> float:
        """The standard error of the sample's gradient, in rows of average weight."""
        variances = weights * (weights - sample.w) * (tau - (residuals < 0)) ** 2
        total = variances @ np.maximum(p * (2 * leverage - 1), 1)
        return float(np.sqrt(total)) * n / summary.moments.weight

    trusts_start &= problem.constraints is None
    is_open = problem.start is None or is_complete or not trusts_start
    if is_open or _gradient_size(problem, sample, params, residuals) > 1.5 * gradient_error():
        rows = Subproblem(sample.X, residuals, weights, residuals < 0, sample.X[:0], residuals[:0])
        step, gap = solve_subproblem(problem, rows, params)
        params = params + step
        residuals = sample.y - sample.X @ params
    if is_complete:
        noise = summary.noise(params)
        objective = float(check_loss(residuals, tau) @ weights) + problem.cost(params)
        # Ill-conditioned columns leave ties further from zero than rounding alone would.
        gap = min(gap, objective)
        scale = typical_size(residuals, 1e4 * noise) or typical_size(residuals, noise)
        converged = gap <= problem.tolerance(params, objective, scale)
        return Start(problem, Solution(params, objective, gap, converged, 1), None)

    guess = _guess(problem, sample, params, residuals, leverage)
    return Start(problem, Solution(params), guess._replace(sign_changes=gradient_error() + p))


def guess_at(problem: Problem, params: Floats, sample: Sample) -> Guess:
    """For coefficients that were found in another way."""
    leverage = problem.summary.leverage_of(sample.X)
    return _guess(problem, sample, params, sample.y - sample.X @ params, leverage)


def _guess(
    problem: Problem, sample: Sample, params: Floats, residuals: Floats, leverage: Floats
) -> Guess:
    p, noise = problem.summary.basis.rank, problem.summary.noise(params)
    m, counts, on_fit = len(residuals), sample.counts, np.abs(residuals) <= noise
    n_on_fit = int(on_fit.sum())
    # A few more than p on the fit is chance, or a duplicated row.
    is_tied = n_on_fit > 1.25 * p + 2 + m / 1000
    n_tied = counts[on_fit].sum() * (1 - p / n_on_fit) if is_tied else 0.0
    n_near = min(max(2 * p + max(40, int(m * problem.tail / 4)), 3 * n_on_fit), m - 1)
    distances = np.abs(residuals) / leverage
    width = np.partition(distances, n_near)[n_near]
    density = counts[distances <= width].sum() / width if width else np.inf
    return Guess(params, 0.0, density, typical_size(residuals, noise), n_tied)


def _first_point(problem: Problem, sample: Sample) -> Floats:
    """The given start. Failing that, least squares or no slopes, moved to the quantile."""
    summary = problem.summary
    if problem.start is not None:
        return problem.start * summary.basis.matrix.any(axis=1)
    params = summary.least_squares * (problem.penalty is None)
    if summary.intercept:
        params[0] += rough_quantile(sample.y - sample.X @ params, problem.tau)
    return params


def _gradient_size(problem: Problem, sample: Sample, params: Floats, residuals: Floats) -> float:
    """How far the sample is from optimal at `params`, in rows of average weight."""
    summary = problem.summary
    descent = np.dot(sample.w * sample.counts * (problem.tau - (residuals < 0)), sample.X)
    violation = problem.penalty_or_zero.linearised(params).kkt_residual(params, descent)
    size = np.linalg.norm(violation @ summary.basis.matrix)
    return float(size) * summary.moments.n_rows / summary.moments.weight
