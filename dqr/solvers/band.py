"""The quick way to the optimum: Newton passes, then an exact solve on a band of near rows."""

from collections.abc import Generator
from typing import Any

import numpy as np

from dqr.passes.scan import Band, BandRows, Curvature, Newton
from dqr.solvers import plan
from dqr.solvers.batch import Request, Solution
from dqr.solvers.problem import Problem, Reduced, ReducedSolver
from dqr.solvers.proximal import newton_step
from dqr.solvers.sample import Sample
from dqr.solvers.start import Guess
from dqr.typing import Floats

_MAX_NEWTON_PASSES = 8
_MAX_BANDS = 4


def newton_passes(
    problem: Problem, guess: Guess, sample: Sample, solution: Solution
) -> Generator[Request, Any, Guess]:
    """Block-wise IRLS, until a band around the fit is affordable or progress stalls."""
    moments, basis = problem.overview.moments, problem.overview.basis
    n, p = moments.n_rows, basis.rank
    design_effect = n * moments.weight_squares / moments.weight**2
    params, drift, density, scale, n_tied = guess
    # The rows at one value of a rounded y act as ties, even if the sample's fit missed them.
    n_alike = density * sample.y_spacing() / 2
    n_alike = max(n_tied, n_alike * plan.band_can_hold(n_alike, n, problem.capacity))
    setback = False
    for _ in range(_MAX_NEWTON_PASSES):
        if plan.band_rows(drift, p) <= _affordable(problem) + plan.TIED_BAND * n_tied:
            break
        n_near = max(plan.newton_rows(n, p, problem.tail, drift), plan.TIED_BAND * n_alike)
        width = float(n_near / density)
        widest = float(max(3 * width, scale / 4))
        near: Curvature = yield Newton(params, width, widest, basis.matrix)
        if not solution.offer(params, problem.loss(params, near.sides)):
            if setback:
                return Guess(solution.params, drift, density, scale, n_tied)
            n_tied = n_alike
            params, drift, setback = (params + solution.params) / 2, 2 * drift, True
            continue
        if near.n_near < 2 * p:
            density /= 4
            continue
        density = near.n_near / width
        # A little of the average curvature tames directions that few near rows see.
        damping = np.median(np.diag(near.hessian)) * p / near.n_near
        gradient = problem.gradient(near.sides) @ basis.matrix
        hessian = near.hessian + damping * np.eye(p)
        params, step = newton_step(hessian, gradient, basis.matrix, params, problem.penalty)
        crossed = density * float(np.linalg.norm(step)) / 2
        before, drift = drift, plan.drift_after_newton(crossed, near.n_near, p, design_effect)
        if 0.8 * before < drift < 1.25 * before:
            n_tied = n_alike
            break
    return Guess(params, drift, density, scale, n_tied)


def band_passes(
    problem: Problem, guess: Guess, sample: Sample, solution: Solution, solve: ReducedSolver
) -> Generator[Request, Any, None]:
    """Solve bands until one certifies its answer, or until bands look hopeless."""
    overview, p = problem.overview, problem.overview.basis.rank
    params, drift, density, scale, n_tied = guess
    tied_band = plan.TIED_BAND * n_tied
    hopeless = min(problem.capacity, 8 * _affordable(problem) + 3 * tied_band)
    vertex_gap = None  # of the last band's solve, while `params` is its answer
    for _ in range(_MAX_BANDS):
        if plan.band_rows(drift, p) > hopeless:
            return
        size = max(_band_size(problem, drift), tied_band)
        capacity = int(min(4 * size, problem.capacity))
        band: BandRows = yield Band(params, float(size / density), capacity)
        loss = problem.loss(params, band.sides)
        if not solution.offer(params, loss) and vertex_gap is not None:  # the last band misled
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
        step, gap = (None, np.inf) if n_tied else solve(problem, reduced, params)
        if step is None or _overshoot(problem, rows.X, step, width) > 0.5:
            step, gap = _solve_with_sample(problem, reduced, sample, params, width, solve)
        gain = problem.gain(reduced, band.sides, params, step)
        new_gap = max(gain - (loss - solution.loss), 0.0) + gap
        solution.gap = min(problem.carried(solution.gap), new_gap)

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
        drift = p + rows.n_rows * min(_overshoot(problem, rows.X, step, width), 1.0) ** 3
        params, vertex_gap = params + step, gap
        del rows, reduced


def _overshoot(problem: Problem, X: Floats, step: Floats, width: float) -> float:
    """The typical move of the band's rows, as a share of its width."""
    X = X[:: 1 + len(X) // 2000]
    moves = X @ step / problem.overview.reach_of(X)
    return float(np.sqrt(np.mean(moves**2))) / width if len(X) else 1.0


def _solve_with_sample(
    problem: Problem,
    band: Reduced,
    sample: Sample,
    centre: Floats,
    width: float,
    solve: ReducedSolver,
) -> tuple[Floats, float]:
    """Where a band is too narrow, nothing stops the step. Sampled rows from beyond it do.

    If none of them changes sides, they have changed nothing, and the gap holds.
    """
    sample = sample.thin(len(band.w) / 2 + 50 * problem.overview.basis.rank)
    residuals = sample.y - sample.X @ centre
    beyond = np.abs(residuals) >= width * problem.overview.reach_of(sample.X)
    # Under their full weight, so that the pseudo-rows are left far from the fit.
    w = 0.7 * (sample.w * sample.counts)[beyond]
    guarded = band.standing_in(sample.X[beyond], residuals[beyond], w)
    step, gap = solve(problem, guarded.merged(), centre)
    after = guarded.moved(step)
    far_below, far_above = after.far_residuals
    crossed = ((after.residuals < 0) != after.below)[len(band.w) :].any()
    return step, gap if far_below <= 0 <= far_above and not crossed else np.inf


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
