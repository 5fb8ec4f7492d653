"""The quick way to the optimum: Newton passes, then an exact solve on the rows near the fit.

A row is active if its residual is under a width times its leverage. A pass retains the active rows
and sums the others by side, and their subproblem gives a step and a lower bound; see
`dqr.solvers.reduction`. The step is the optimum if no summed row changed sides. Often the bound in
`dqr.passes.leverage` proves that at once. If not, the next pass measures the true loss there.
"""

from collections.abc import Generator
from typing import Any

import numpy as np

from dqr.passes.scan import ActiveRows, ActiveSample, Curvature, Newton
from dqr.solvers import tuning
from dqr.solvers.batch import Request, Steps
from dqr.solvers.exact.start import Guess
from dqr.solvers.exact.subproblems import solve_subproblem
from dqr.solvers.problem import Problem, Solution
from dqr.solvers.proximal import constrained_step, newton_step
from dqr.solvers.reduction import Subproblem
from dqr.solvers.sample import Sample
from dqr.typing import Floats

_MAX_NEWTON_PASSES = 8
_MAX_ACTIVE_PASSES = 4
_CLEAR = 1e-4  # a residual that keeps this share of its size is well above any rounding


def newton_passes(
    problem: Problem, guess: Guess, sample: Sample, solution: Solution
) -> Generator[Request, Any, Guess]:
    """Newton's method on a narrowly smoothed loss, until few rows need be active or it stalls."""
    summary, basis = problem.summary, problem.summary.basis
    n, p = summary.moments.n_rows, basis.rank
    params, sign_changes, density, scale, n_tied = guess
    # The rows at one value of a rounded y act as ties, even if the sample's fit missed them.
    n_alike = density * spacing / 2 if (spacing := sample.y_spacing()) else 0.0
    can_be_active = tuning.ties_can_be_active(n_alike, n, tuning.capacity_of(problem))
    n_alike, has_overshot = max(n_tied, n_alike if can_be_active else 0.0), False
    # There is no Newton step for a penalty and constraints at once.
    for _ in range(0 if problem.penalty and problem.constraints else _MAX_NEWTON_PASSES):
        if tuning.active_rows(sign_changes, p) <= _affordable(problem) + tuning.TIED_ROWS * n_tied:
            break
        n_near = tuning.newton_rows(n, p, problem.tail, sign_changes)
        width = float(max(n_near, tuning.TIED_ROWS * n_alike) / density)
        near: Curvature = yield Newton(params, width, max(3 * width, scale / 4), basis.matrix)
        if not solution.offer(params, near.sides.loss(problem.tau) + problem.cost(params)):
            if has_overshot:
                return Guess(solution.params, sign_changes, density, scale, n_tied)
            params, sign_changes = (params + solution.params) / 2, 2 * sign_changes
            n_tied, has_overshot = n_alike, True
            continue
        if near.n_near < 2 * p:
            density /= 4
            continue
        density = near.n_near / width
        # A little of the average curvature tames directions that few near rows see.
        hessian = near.hessian + np.median(np.diag(near.hessian)) * p / near.n_near * np.eye(p)
        descent = problem.descent(near.sides) @ basis.matrix
        if problem.constraints is None:
            params, step = newton_step(hessian, descent, basis.matrix, params, problem.penalty)
        else:
            step = constrained_step(hessian, descent, basis.matrix, params, problem.constraints)
            params = params + basis.matrix @ step
            if not problem.allows(params):
                return Guess(solution.params, sign_changes, density, scale, n_tied)
        crossed, design_effect = density * float(np.linalg.norm(step)) / 2, n / summary.n_effective
        before = sign_changes
        sign_changes = tuning.sign_changes_after_newton(crossed, near.n_near, p, design_effect)
        if 0.8 * before < sign_changes < 1.25 * before:
            n_tied = n_alike
            break
    return Guess(params, sign_changes, density, scale, n_tied)


def active_row_passes(problem: Problem, guess: Guess, sample: Sample, solution: Solution) -> Steps:
    """Solve on the active rows until an answer is certified, or too many would have to be."""
    summary, p, capacity = problem.summary, problem.summary.basis.rank, tuning.capacity_of(problem)
    params, sign_changes, density, scale, n_tied = guess
    for_ties = tuning.TIED_ROWS * n_tied
    vertex_gap = None  # of the last subproblem, while `params` is its answer
    for _ in range(_MAX_ACTIVE_PASSES):
        if tuning.active_rows(sign_changes, p) > min(
            capacity, 8 * _affordable(problem) + 3 * for_ties
        ):
            return
        size = max(_active_size(problem, sign_changes), for_ties)
        request = ActiveRows(params, float(size / density), int(min(4 * size, capacity)))
        found: ActiveSample = yield request
        objective = found.sides.loss(problem.tau) + problem.cost(params)
        if not solution.offer(params, objective) and vertex_gap is not None:  # that step overshot
            params, sign_changes, vertex_gap = solution.params, 4 * sign_changes, None
            continue
        tolerance = problem.tolerance(params, objective, scale)
        negligible = problem.tolerance(params, objective / 1000, scale / 1000)
        if vertex_gap is not None and solution.gap <= min(vertex_gap + negligible, tolerance):
            solution.converged = True  # the loss is what the last subproblem said it would be
            return
        width, rows = found.retained.limit, found.retained.drain()
        if not width:
            return
        residuals = rows.vectors["residual"]
        subproblem = Subproblem.of(
            summary.moments.sums, found.sides, rows, residuals, residuals < 0
        )
        step, gap = (None, np.inf) if n_tied else solve_subproblem(problem, subproblem, params)
        if step is None or _overshoot(problem, rows.X, step, width) > 0.5:
            step, gap = _solve_with_sample(problem, subproblem, sample, params, width)
        gain = subproblem.gain(step, problem.descent(found.sides))
        gain += problem.cost(params) - problem.cost(params + step)
        # Without convexity, an earlier bound holds only where it was found.
        earlier = solution.gap if problem.is_convex else np.inf
        solution.gap = min(earlier, max(gain - (objective - solution.objective), 0.0) + gap)

        if gap <= tolerance and summary.leverage.largest_move(step[None, :])[0] < width:
            solution.params, solution.objective, solution.gap = params + step, objective - gain, gap
            solution.converged = True  # since no summed row can have changed sides
            return
        if vertex_gap is not None and gain <= negligible and solution.gap <= tolerance:
            solution.converged = True
            return

        # Most likely no row changed sides even so, and a pass with few active rows will show it.
        density = max(rows.n_rows / width, density / 4)
        sign_changes = p + rows.n_rows * min(_overshoot(problem, rows.X, step, width), 1.0) ** 3
        params, vertex_gap = params + step, gap
        del rows, subproblem


def _overshoot(problem: Problem, X: Floats, step: Floats, width: float) -> float:
    """The typical move of the active rows' fitted values, as a share of their width."""
    X = X[:: 1 + len(X) // 500]
    moves = X @ step / problem.summary.leverage_of(X)
    return float(np.sqrt(np.mean(moves**2))) / width if len(X) else 1.0


def _solve_with_sample(
    problem: Problem, active: Subproblem, sample: Sample, centre: Floats, width: float
) -> tuple[Floats, float]:
    """If the active rows are too few, nothing stops the step. Sampled rows from beyond them do.

    If those rows and the pseudo-rows all stay clear of the new fit, each on its own side, then they
    have changed nothing and the gap holds. One that the fit passes through has stopped the step.
    """
    sample = sample.thin(len(active.w) / 2 + 50 * problem.summary.basis.rank)
    residuals = sample.y - sample.X @ centre
    beyond = np.abs(residuals) >= width * problem.summary.leverage_of(sample.X)
    # With less than their full weight, so that the pseudo-rows are left far from the fit.
    w = 0.7 * (sample.w * sample.counts)[beyond]
    guarded = active.with_sample(sample.X[beyond], residuals[beyond], w)
    step, gap = solve_subproblem(problem, guarded.merged(), centre)
    after = guarded.moved(step)
    before = np.append(residuals[beyond], active.far_residuals)
    left = np.append(after.residuals[len(active.w) :], after.far_residuals)
    return step, gap if (left * before >= _CLEAR * before**2).all() else np.inf


def _affordable(problem: Problem) -> float:
    """The most active rows that are better solved than narrowed by one more pass."""
    summary, most = problem.summary, 0.9 * tuning.capacity_of(problem)
    rows = tuning.affordable_rows(summary.moments.n_rows, summary.basis.rank, problem.n_problems)
    return min(rows, most) if summary.passes_are_cheap else most


def _active_size(problem: Problem, sign_changes: float) -> float:
    """Enough for the bound on the step to hold if that is affordable, since it spares a pass."""
    basis, capacity = problem.summary.basis, tuning.capacity_of(problem)
    usual = tuning.active_rows(sign_changes, basis.rank)
    certifying = tuning.active_rows(
        sign_changes, basis.rank, tuning.certifying_margin(problem.summary)
    )
    is_affordable = certifying <= min(_affordable(problem) + usual, 1.1 * capacity)
    return min(certifying, 0.9 * capacity) if is_affordable else usual
