"""From a panel's problems to their certified optima.

Every pass profiles the loss at a centre, and retains the rows that are near their pivots. Far from
the optimum those give a Hessian, and the solver takes Newton's step. Once that step stays among
them, they give an exact step and a lower bound, which the next pass compares with the true loss.
A step that fails widens the set of rows, at worst to all of them.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dqr.engine.dataset import Dataset, MemoryDataset
from dqr.engine.threads import thread_map
from dqr.engine.waves import waves
from dqr.passes.panel.pairs import Effects, NearPivots, Pairs
from dqr.passes.panel.within import with_leverage
from dqr.solvers import tuning
from dqr.solvers.batch import Request, Steps, run_batch
from dqr.solvers.panel.barrier import barrier_passes
from dqr.solvers.panel.subproblem import Subproblem
from dqr.solvers.panel.summary import Panel
from dqr.solvers.problem import Problem, Solution
from dqr.solvers.proximal import newton_step
from dqr.typing import Floats

MAX_ITER = 300  # the barrier takes 30 passes or more
_MAX_NEWTON_PASSES = 6
_MAX_FAILURES = 4  # with as many rows as the client holds
_SAMPLE_TOL = 1e-4


@dataclass
class PanelSolution(Solution):
    effects: Effects | None = None  # of the profiled levels at `params`, once it has converged


def solve(
    data: Dataset,
    panel: Panel,
    problems: Sequence[Problem],
    max_iter: int,
    with_effects: bool = True,
) -> list[PanelSolution]:
    n, p = panel.summary.moments.n_rows, panel.rank
    need = 3 * tuning.panel_affordable_rows(n, p, panel.summary.passes_are_cheap)
    need = n if _is_direct(panel, problems[0]._replace(n_problems=1)) else need
    most = min(_capacity(panel, 1) / need, tuning.hessians_at_once(max(p, 1)))
    solutions = []
    for wave in waves(problems, most):
        wave = [problem._replace(n_problems=len(wave)) for problem in wave]
        solvers = list(thread_map(partial(_begin, panel, with_effects), wave))
        run_batch(data, solvers, max_iter)
        solutions += [solution for _, solution in solvers]
    # Ties may have stopped some for want of room, and others have no effects yet.
    lacking = [k for k, each in enumerate(solutions) if with_effects and each.effects is None]
    centres = [(solutions[k].params, problems[k].tau) for k in lacking]
    for k, found in zip(lacking, evaluate(data, panel, centres), strict=True):
        solutions[k].effects = found.effects
        solutions[k].objective = found.loss + problems[k].cost(solutions[k].params)
    return solutions


def evaluate(data: Dataset, panel: Panel, fits: Sequence[tuple[Floats, float]]) -> Sequence[Pairs]:
    """The loss and the effects at some coefficients and quantiles."""
    requests = [NearPivots(params, tau, 0.0, 0, panel.rarity, True) for params, tau in fits]
    return data.reduce_rows(partial(NearPivots.answer, requests=requests)) if fits else []


def _begin(panel: Panel, with_effects: bool, problem: Problem) -> tuple[Steps, PanelSolution]:
    """Fit the sample, and see from it how wide the first pass must be."""
    params = np.zeros(len(panel.summary.sd)) if problem.start is None else problem.start
    width, n, p = np.inf, panel.summary.moments.n_rows, panel.rank
    if not p:
        width = 0.0  # each level's quantile is the whole fit
    elif not _is_direct(panel, problem) and (m := panel.sample.n_rows):
        sample = with_leverage(panel.sample, panel.n_slopes)
        if problem.start is None:
            fit, share = PanelSolution(params), m / n
            penalty = problem.penalty and problem.penalty.convex.times(share)
            moments = problem.summary.moments
            moments = moments._replace(n_rows=m, weight=share * moments.weight)
            summary = problem.summary._replace(moments=moments)
            rough = Problem(problem.tau, summary, _SAMPLE_TOL, penalty)
            run_batch(MemoryDataset([sample]), [(_steps(panel, rough, fit, np.inf, False), fit)], 4)
            params = fit.params
        request = NearPivots(params, problem.tau, np.inf, m, panel.rarity)
        distances = NearPivots.answer(sample, [request])[0].retained.drain().key
        if len(distances):
            # A larger share of the sample, since its own fit passes through p of its rows.
            size = min(tuning.newton_rows(n, p, problem.tail, n / 200), _capacity(panel, 1) / 4)
            share = min(max(size / n, (4 * p + 40) / m), 0.9)
            width = float(np.quantile(distances, share)) * min(size / n / share, 1.0)
    solution = PanelSolution(params)
    return _steps(panel, problem, solution, width, with_effects), solution


def _steps(
    panel: Panel, problem: Problem, solution: PanelSolution, width: float, with_effects: bool
) -> Steps:
    scale = yield from _near_pivots(panel, problem, solution, width, with_effects)
    if not solution.converged and problem.penalty is None:
        yield from barrier_passes(panel, problem, solution, scale)
        solution.effects = None


def _near_pivots(
    panel: Panel, problem: Problem, solution: PanelSolution, width: float, with_effects: bool
) -> Generator[Request, Any, float]:
    """Returns the size of a typical residual."""
    summary, tau, params = problem.summary, problem.tau, solution.params
    n, p, capacity = summary.moments.n_rows, panel.rank, _capacity(panel, problem.n_problems)
    affordable = min(tuning.panel_affordable_rows(n, p, summary.passes_are_cheap), capacity / 2)
    n_newton, n_failures, is_exact, scale = _MAX_NEWTON_PASSES, 0, False, 0.0
    while n_failures < _MAX_FAILURES:
        # After an exact step a pass only checks it, and so needs few rows.
        is_check = is_exact and problem.is_convex
        asked = (0.0 if width == np.inf else width / 8) if is_check else width
        wants_effects = with_effects and (is_exact or not p)
        found: Pairs = yield NearPivots(params, tau, asked, capacity, panel.rarity, wants_effects)
        objective, was_exact, is_exact = found.loss + problem.cost(params), is_exact, False
        sizes, noise = np.concatenate(found.sizes), summary.noise(params)
        if not solution.offer(params, objective):
            n_failures += width == np.inf or found.retained.limit < asked
            params, width, n_newton = solution.params, max(4 * width, scale / 1e4), 0
            continue
        scale = float(np.quantile(sizes[sizes > noise], 0.75)) if (sizes > noise).any() else 0.0
        tolerance, solution.effects = problem.tolerance(params, objective, scale), found.effects
        solution.gap = 0.0 if not p else solution.gap if problem.is_convex else objective
        if solution.gap <= tolerance:
            solution.converged = True
            break
        limit, pairs = found.retained.limit, found.retained.drain()
        if limit < asked and limit <= noise:
            break  # more rows are tied than the client can hold
        near, n_near = Subproblem.of(panel, pairs, tau), pairs.n_rows
        del pairs

        if n_newton and not was_exact and limit < np.inf and 2 * p < n_near < n / 2:
            n_newton, density = n_newton - 1, n_near / limit
            hessian = near.hessian(tau, limit, max(3 * limit, scale / 4))
            ahead, moved = _newton_step(panel, problem, hessian, found.descent, params, limit)
            crossed = density * moved / 2
            if tuning.active_rows(crossed, p) > n_near or n_near > 3 * affordable:
                left = tuning.sign_changes_after_newton(crossed, n_near, p, n / summary.n_effective)
                size = tuning.active_rows(left, p, margin=6)
                if size > affordable:
                    size = min(max(tuning.newton_rows(n, p, problem.tail, left), affordable), size)
                if crossed > n_near / 20:  # otherwise the rows are many because they are tied
                    params, width = ahead, min(size, capacity / 2) / density
                    continue

        reach = max(1e3 * sizes.max() if limit == np.inf else 3 * limit, scale / 100, noise)
        step = near.solve(panel, problem, params, found.descent, reach, scale, tolerance / 4)
        del near
        solution.gap = min(solution.gap, max(step.gain, 0.0) + step.gap)
        if solution.gap <= tolerance:
            solution.converged = True
            break
        if step.gap < np.inf and (not was_exact or step.gain > 0):
            params, is_exact = step.params, True
        elif not is_check:
            params, width = step.params, max(4 * width, scale / 1e4)
        n_newton = 0
        n_failures += not is_check and (limit < asked or (limit == np.inf and step.gap > tolerance))
        if 2 * n_near > n and n <= capacity:
            width = np.inf
    return scale


def _newton_step(
    panel: Panel, problem: Problem, hessian: Floats, descent: Floats, params: Floats, width: float
) -> tuple[Floats, float]:
    """The next coefficients, and how far that typically moves a row of average leverage."""
    moments, p = panel.summary.moments, panel.n_slopes
    shares = (moments.sums[p:] / moments.weight)[panel.is_free]
    variances = np.append(panel.units**-2, shares)
    # The curvature of one more near row for each column tames directions that few rows see.
    hessian += np.diag(variances * panel.rank * moments.weight / (moments.n_rows * 4 * width))
    if problem.penalty is None:
        x = np.linalg.solve(hessian, panel.gradient(descent))
        return params + panel.step(x), float(np.sqrt(x**2 @ variances))
    used, ahead = np.append(np.ones(p, dtype=bool), panel.is_free), params.copy()
    penalty = problem.penalty.take(used)
    ahead[used], x = newton_step(
        hessian, panel.gradient(descent), np.diag(1 / penalty.scales), params[used], penalty
    )
    return ahead, float(np.sqrt(x**2 @ variances))


def _capacity(panel: Panel, n_problems: int) -> int:
    return tuning.pair_capacity(panel.n_slopes, panel.n_factors, n_problems)


def _is_direct(panel: Panel, problem: Problem) -> bool:
    n = panel.summary.moments.n_rows
    fits = n <= _capacity(panel, problem.n_problems)
    return fits and tuning.panel_is_direct(n, panel.n_slopes, len(panel.is_free), problem.tail)
