"""The quick way to the optimum: Newton passes, then an exact solve on a band of near rows."""

from collections.abc import Generator
from typing import Any

import numpy as np

from dqr.passes.scan import Band, BandRows, Curvature, Newton
from dqr.solvers import plan
from dqr.solvers.batch import Request, Solution
from dqr.solvers.problem import Problem, Reduced, ReducedSolver
from dqr.solvers.start import Guess

_MAX_NEWTON_PASSES = 8
_MAX_BANDS = 4


def newton_passes(
    problem: Problem, guess: Guess, solution: Solution
) -> Generator[Request, Any, Guess]:
    """Block-wise IRLS, until a band around the fit is affordable or progress stalls."""
    moments, basis = problem.overview.moments, problem.overview.basis
    n, p = moments.n_rows, basis.rank
    design_effect = n * moments.weight_squares / moments.weight**2
    params, drift, density, scale = guess
    setback = False
    for _ in range(_MAX_NEWTON_PASSES):
        if plan.band_rows(drift, p) <= _affordable(problem):
            break
        width = float(plan.newton_rows(n, p, problem.tail, drift) / density)
        near: Curvature = yield Newton(
            params, width, float(max(3 * width, scale / 4)), basis.matrix
        )
        if not solution.offer(params, near.sides.loss(problem.tau)):
            if setback:
                return Guess(solution.params, np.inf, density, scale)
            params, drift, setback = (params + solution.params) / 2, 2 * drift, True
            continue
        if near.n_near < 2 * p:
            density /= 4
            continue
        density = near.n_near / width
        # A little of the average curvature tames directions that few near rows see.
        damping = np.median(np.diag(near.hessian)) * p / near.n_near
        gradient = problem.gradient(near.sides) @ basis.matrix
        step = np.linalg.solve(near.hessian + damping * np.eye(p), gradient)
        params = params + basis.matrix @ step
        crossed = density * float(np.linalg.norm(step)) / 2
        before, drift = drift, plan.drift_after_newton(crossed, near.n_near, p, design_effect)
        if 0.8 * before < drift < 1.25 * before:
            break
    return Guess(params, drift, density, scale)


def band_passes(
    problem: Problem, guess: Guess, solution: Solution, solve: ReducedSolver
) -> Generator[Request, Any, None]:
    """Solve bands until one certifies its answer, or until bands look hopeless."""
    overview, p = problem.overview, problem.overview.basis.rank
    params, drift, density, scale = guess
    vertex_gap = None  # of the last band's solve, while `params` is its answer
    for _ in range(_MAX_BANDS):
        if plan.band_rows(drift, p) > min(problem.capacity, 8 * _affordable(problem)):
            return
        size = _band_size(problem, drift)
        band: BandRows = yield Band(
            params, float(size / density), int(min(4 * size, problem.capacity))
        )
        loss = band.sides.loss(problem.tau)
        if not solution.offer(params, loss):
            params, drift, vertex_gap = solution.params, 4 * drift, None
            continue
        allowance = problem.allowance(params, loss, scale)
        negligible = problem.allowance(params, loss / 1000, scale / 1000)
        if vertex_gap is not None and solution.gap <= min(vertex_gap + negligible, allowance):
            solution.converged = True  # the loss is what the last band said it would be
            return
        width, rows = band.held.limit, band.held.drain()
        if not width:
            return
        reduced = Reduced.of(problem, band.sides, rows, rows.note, rows.note < 0)
        step, gap = solve(problem, reduced, params)
        gain = reduced.gain(step, problem.gradient(band.sides))
        solution.gap = min(solution.gap, max(gain, 0.0) + gap)

        largest_move = overview.reach.largest_move(step[None, :])[0]
        if gap <= allowance and largest_move < width:  # so no summed row changed sides
            solution.params, solution.loss, solution.gap = params + step, loss - gain, gap
            solution.converged = True
            return
        if vertex_gap is not None and gain <= negligible and solution.gap <= allowance:
            solution.converged = True
            return

        # Most likely no row changed sides even so, and a thin band will show it.
        density = max(rows.n_rows / width, density / 4)
        moves = np.abs(rows.X @ step) / overview.reach_of(rows.X)
        overshoot = float(np.sqrt(np.mean(moves**2))) / width if len(moves) else 1.0
        drift = p + rows.n_rows * min(overshoot, 1.0) ** 3
        params, vertex_gap = params + step, gap
        del rows, reduced


def _affordable(problem: Problem) -> float:
    overview = problem.overview
    in_memory = plan.affordable_band(
        overview.moments.n_rows, overview.basis.rank, problem.n_problems
    )
    return min(in_memory if overview.passes_are_cheap else np.inf, 0.9 * problem.capacity)


def _band_size(problem: Problem, drift: float) -> float:
    """Wide enough for the step bound if that is affordable, since it spares a pass."""
    p = problem.overview.basis.rank
    certifying = plan.band_rows(drift, p, problem.overview.certifying_margin())
    if certifying <= min(_affordable(problem) + plan.band_rows(drift, p), 1.1 * problem.capacity):
        return float(min(certifying, 0.9 * problem.capacity))
    return plan.band_rows(drift, p)
