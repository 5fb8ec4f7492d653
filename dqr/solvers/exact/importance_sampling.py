"""The sure way to the optimum, for data on which no narrow set of rows can be active.

With counts, or many zeros, a fixed share of all rows lies exactly on the optimal fit. A tiny
row-keyed jitter of y gives those rows sides. Each round then makes one pass, which sums all rows
by side and draws an importance sample: every row near the centre, and ever fewer further out.

* The drawn rows with two pseudo-rows give a lower bound, and a candidate.
* The weighted sample, tilted so that its gradient is the exact one, gives the next centre. Its
  vertex without the jitter is a second candidate.

The rounds end when the best candidate's loss meets the bound. Losses are compared relative to
the linear function that the centre's sides define, so that outliers cost no digits.
"""

from typing import NamedTuple

import numpy as np

from dqr.blocks.draws import derive_seed
from dqr.passes.importance import (
    DrawByImportance,
    Importance,
    ImportanceSample,
    Staircase,
    prediction_error,
)
from dqr.solvers import tuning
from dqr.solvers.batch import Steps
from dqr.solvers.exact.subproblems import solve_subproblem, unpenalised
from dqr.solvers.problem import Problem, Solution
from dqr.solvers.reduction import Subproblem
from dqr.solvers.sample import Sample
from dqr.typing import Floats

_N_LIKELY_STEPS = 4
_PATIENCE = 3  # rounds that fail to halve the gap, with as many rows as fit


class _Model(NamedTuple):
    """A weighted sample that stands in for the data, with jittered residuals at `centre`."""

    centre: Floats
    X: Floats
    y: Floats
    w: Floats
    counts: Floats
    residuals: Floats


def importance_rounds(
    problem: Problem, sample: Sample, scale: float, solution: Solution, may_give_up: bool = False
) -> Steps:
    """With `may_give_up` it ends if it stalls at its share of the memory, to get a larger one."""
    summary, rng = problem.summary, np.random.default_rng(problem.seed)
    n, p = summary.moments.n_rows, summary.basis.rank
    capacity, n_stalled = tuning.capacity_of(problem), 0
    size = tuning.importance_rows(n, p, summary.passes_are_cheap, capacity)
    # Untied rows that the jitter puts on the wrong side loosen the bound by its square.
    jitter = max(0.1 * scale * np.sqrt(problem.tol), 3 * summary.noise(solution.params), 1e-100)
    scales = (max(scale, jitter), jitter)

    residuals = sample.y - sample.X @ solution.params + jitter * (rng.random(len(sample.y)) - 0.5)
    model = _Model(solution.params, sample.X, sample.y, sample.w, sample.counts, residuals)
    candidates = [solution.params]
    if solution.objective == np.inf:  # otherwise passes have done better than the sample can
        model, vertex = _recentre(problem, model, None, scales)
        candidates.append(vertex)
    while True:
        centre, steps = model.centre, _likely_steps(problem, model, rng)
        importance = _importance(problem, model, steps, size)
        del model  # its rows make way for the next
        answer: ImportanceSample = yield DrawByImportance(
            centre,
            np.array(candidates),
            steps,
            importance,
            float(2 * size / summary.moments.weight),
            float(jitter),
            derive_seed(problem.seed, "jitter"),
            derive_seed(problem.seed, solution.n_iter),
            int(min(2 * size, capacity)),
        )
        sides, rows = answer.sides, answer.retained.drain()
        chance, jittered = rows.vectors["chance"], rows.vectors["jittered"]
        gradient = problem.descent(sides)

        values = answer.excess - (np.array(candidates) - centre) @ gradient
        values += [problem.cost(candidate) for candidate in candidates]
        best = int(np.nanargmin(values))
        gap_before = solution.gap
        solution.params = candidates[best]
        solution.objective = sides.loss(problem.tau) + values[best]
        earlier = gap_before if problem.is_convex else np.inf
        solution.gap = min(earlier - (values[0] - values[best]), solution.objective)
        tolerance = problem.tolerance(solution.params, solution.objective, scale)
        step, gain = solution.params - centre, 0.0
        if solution.gap > tolerance / 1000:
            subproblem = Subproblem.of(
                summary.moments.sums, sides, rows, rows.y - rows.X @ centre, jittered < 0
            )
            # About the candidate, tied residuals are zeros and not of the jitter's size.
            subproblem = subproblem.moved(step)
            further, gap = solve_subproblem(problem, subproblem.merged(), solution.params)
            gain = subproblem.gain(further, gradient)
            gain += problem.cost(solution.params) - problem.cost(solution.params + further)
            bound = (
                subproblem.excess() - gradient @ step + problem.cost(solution.params) - gain - gap
            )
            solution.gap = min(solution.gap, values[best] - bound)
            step += further
            del subproblem
        # A bound above a loss that was reached would prove nothing but a fault.
        certified_before, solution.converged = solution.converged, abs(solution.gap) <= tolerance
        # A neighbour of the optimal vertex is within the tolerance too, so try once for better.
        settled = gain <= problem.tolerance(
            solution.params, solution.objective / 1000, scale / 1000
        )
        if solution.gap <= tolerance and (settled or certified_before):
            return

        if solution.gap > 0.1 * gap_before:
            before, size = size, min(2 * size, tuning.most_importance_rows(p, capacity))
            n_stalled += size == before and solution.gap > gap_before / 2
        if n_stalled == _PATIENCE and may_give_up:
            return
        counts = 1 / np.minimum(chance * answer.retained.limit, 1.0)
        model = _Model(centre, rows.X, rows.y, rows.w, counts, jittered)
        model, vertex = _recentre(problem, model, gradient, scales)
        candidates = [solution.params, centre + step, vertex]
        del rows


def _recentre(
    problem: Problem,
    model: _Model,
    gradient: Floats | None,
    scales: tuple[float, float],
) -> tuple[_Model, Floats]:
    """The model at its own optimum, and the same vertex for the true y."""
    basis, tau, weights = problem.summary.basis, problem.tau, model.w * model.counts
    below, tilts, distances = model.residuals < 0, model.X[:0], np.empty(0)
    if gradient is not None:
        # One far row, on the steeper side of the loss, makes up the sample's error in gradient.
        slope = tau if tau > 0.5 else tau - 1
        tilts = (gradient - np.dot(weights * (tau - below), model.X))[None] / slope
        distances = np.sign(slope) * 10 * scales[0] * np.linalg.norm(tilts @ basis.matrix, axis=1)
    subproblem = Subproblem(model.X, model.residuals, weights, below, tilts, distances)
    if problem.penalty is None:
        finest = scales[1] * float(np.median(model.w))
        step, *_, fitted = unpenalised(problem, subproblem, model.centre, 0.0, finest)
        step, fitted, free = (
            basis.matrix @ step,
            fitted[(fitted >= 0) & (fitted < len(model.y))],
            basis.matrix,
        )
    else:
        step, _ = solve_subproblem(
            problem._replace(tol=problem.tol * 1e-4), subproblem, model.centre
        )
        fitted = np.flatnonzero(np.abs(model.residuals - model.X @ step) < scales[1])
        sizes = np.sqrt(problem.summary.moments.squares / problem.summary.moments.weight)
        # Coefficients that only the jitter keeps from zero go there.
        used = np.abs(model.centre + step) * sizes > 10 * scales[1]
        used |= problem.penalty.strengths == 0
        used &= sizes > 0
        free = np.eye(len(used))[:, used] / sizes[used]
    model = model._replace(centre=model.centre + step, residuals=model.residuals - model.X @ step)

    X, y, near = model.X[fitted], model.y[fitted], model.centre * free.any(axis=1)
    if problem.constraints is not None:
        free = problem.constraints.along(free, near, problem.summary.sd)
    vertex = near + free @ np.linalg.lstsq(X @ free, y - X @ near, rcond=None)[0]
    return model, vertex if problem.allows(vertex) else model.centre


def _likely_steps(problem: Problem, model: _Model, rng: np.random.Generator) -> Floats:
    """A few draws of the centre's error: the inverse Hessian times noise in the gradient.

    Where rows are tied the centre is sure to within the jitter, and elsewhere far less so. The
    Hessian therefore gives each row a bandwidth in proportion to its prediction error.
    """
    basis = problem.summary.basis
    Z, weights = basis.rows(model.X), model.w * model.counts
    noise = np.linalg.qr(rng.standard_normal((basis.rank, min(_N_LIKELY_STEPS, basis.rank))))[0]
    steps, n_near = noise, min(max(10 * basis.rank, len(weights) // 10), len(weights) // 2)
    for _ in range(4):
        error = prediction_error(steps.T @ Z)
        bandwidths = error * (
            np.partition(np.abs(model.residuals) / error, n_near)[n_near] + 1e-100
        )
        scaled = Z * np.sqrt(weights * bandwidths / (model.residuals**2 + bandwidths**2 + 1e-300))
        hessian = np.dot(scaled, scaled.T)
        hessian /= np.trace(hessian)
        steps = np.linalg.solve(hessian + 1e-13 * np.eye(basis.rank), noise)
        steps /= np.linalg.norm(steps)
    return (basis.matrix @ steps).T


def _importance(problem: Problem, model: _Model, steps: Floats, size: float) -> Importance:
    """Chances that fall with a row's rank by distance, scaled to hold about `size` rows."""
    summary, weights = problem.summary, model.w * model.counts
    total = summary.moments.weight
    error, leverage = prediction_error(steps @ model.X.T), summary.leverage_of(model.X)
    finest = total * size / (50 * summary.moments.n_rows)
    by_error = _inverse_rank(model.residuals / error, weights, finest)
    by_leverage = _inverse_rank(model.residuals / leverage, weights, finest)

    def scaled(factor: float) -> Importance:
        return Importance(
            by_error._replace(heights=factor * by_error.heights),
            by_leverage._replace(heights=0.3 * factor * by_leverage.heights),
            float(3 * factor / total),
        )

    chances, factor = model.w * scaled(1.0).of(model.residuals, error, leverage), size / 20
    for _ in range(6):
        factor *= size / (np.minimum(factor * chances, 1.0) @ model.counts)
    return scaled(float(factor))


def _inverse_rank(distances: Floats, weights: Floats, finest: float) -> Staircase:
    """One over the weight that lies between the centre and a signed distance."""
    sides = []
    for sign in (-1, 1):
        side = np.flatnonzero(sign * distances > 0)
        side = side[np.argsort(sign * distances[side])]
        ranks = np.cumsum(weights[side])
        levels = finest * 2.0 ** np.arange(48)
        edges = distances[side[np.searchsorted(ranks, levels[levels < ranks[-1:].sum()])]]
        sides.append((edges, 1 / levels[1 : len(edges) + 1]))
    (left, left_heights), (right, right_heights) = sides
    heights = np.concatenate([left_heights[::-1], [1 / finest], right_heights])
    return Staircase(np.concatenate([left[::-1], right]), heights)
