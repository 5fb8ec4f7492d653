"""The sure way to the optimum, for data on which no band is narrow.

With counts, or many zeros, a fixed share of all rows lies exactly on the optimal fit. A tiny
row-keyed jitter of y gives those rows sides. Each round then makes one pass, which sums all rows
by side and holds a priority sample: every row near the centre, and ever fewer further out.

* The held rows with two pseudo-rows give a lower bound, and a candidate.
* The weighted sample, tilted so that its gradient is the exact one, gives the next centre. Its
  vertex without the jitter is a second candidate.

The rounds end when the best candidate's loss meets the bound. Losses are compared relative to
the linear function that the centre's sides define, so that outliers cost no digits.
"""

from typing import NamedTuple

import numpy as np

from dqr.blocks.draws import derive_seed
from dqr.passes.priority import Importance, Priority, PrioritySample, Staircase, row_sway
from dqr.solvers import plan, small
from dqr.solvers.batch import Solution, Steps
from dqr.solvers.problem import TIE_MARGIN, Problem, Reduced, ReducedSolver
from dqr.solvers.sample import Sample
from dqr.typing import Floats

_N_LIKELY_STEPS = 4


class _Model(NamedTuple):
    """A weighted sample that stands in for the data, with jittered residuals at `centre`."""

    centre: Floats
    X: Floats
    y: Floats
    w: Floats
    counts: Floats
    residuals: Floats


def priority_rounds(
    problem: Problem, sample: Sample, scale: float, solution: Solution, solve: ReducedSolver
) -> Steps:
    overview, rng = problem.overview, np.random.default_rng(problem.seed)
    n, p = overview.moments.n_rows, overview.basis.rank
    size = plan.priority_rows(n, p, overview.passes_are_cheap, problem.capacity)
    rounding = overview.rounding(solution.params)
    # Untied rows that the jitter puts on the wrong side loosen the bound by its square.
    jitter = max(0.1 * scale * np.sqrt(problem.tol), 3 * TIE_MARGIN * rounding, 1e-100)
    scales = (max(scale, jitter), jitter)

    residuals = sample.y - sample.X @ solution.params + jitter * (rng.random(len(sample.y)) - 0.5)
    model = _Model(solution.params, sample.X, sample.y, sample.w, sample.counts, residuals)
    candidates = [solution.params]
    if solution.loss == np.inf:  # otherwise passes have already done better than the sample can
        model, vertex = _recentre(problem, model, None, scales, solve)
        candidates.append(vertex)
    while True:
        centre, steps = model.centre, _likely_steps(problem, model, rng)
        importance = _importance(problem, model, steps, size)
        del model  # its rows make way for the next
        answer: PrioritySample = yield Priority(
            centre,
            np.array(candidates),
            steps,
            importance,
            float(2 * size / overview.moments.weight),
            float(jitter),
            derive_seed(problem.seed, "jitter"),
            derive_seed(problem.seed, solution.n_iter),
            int(min(2 * size, problem.capacity)),
        )
        sides, rows = answer.sides, answer.held.drain()
        chance, jittered = rows.note.T
        gradient = problem.gradient(sides)

        values = answer.excess - (np.array(candidates) - centre) @ gradient
        values += [problem.cost(candidate) for candidate in candidates]
        best = int(np.nanargmin(values))
        gap_before = solution.gap
        solution.params, solution.loss = candidates[best], sides.loss(problem.tau) + values[best]
        solution.gap = min(problem.carried(gap_before) - (values[0] - values[best]), solution.loss)
        allowance = problem.allowance(solution.params, solution.loss, scale)
        step, gain = solution.params - centre, 0.0
        if solution.gap > allowance / 1000:
            reduced = Reduced.of(problem, sides, rows, rows.y - rows.X @ centre, jittered < 0)
            # About the candidate, tied residuals are zeros and not of the jitter's size.
            reduced = reduced.moved(step)
            further, gap = solve(problem, reduced.merged(), solution.params)
            gain = problem.gain(reduced, sides, solution.params, further)
            bound = reduced.excess() - gradient @ step + problem.cost(solution.params) - gain - gap
            solution.gap = min(solution.gap, values[best] - bound)
            step += further
            del reduced
        # A bound above a loss that was reached would prove nothing but a fault.
        certified_before, solution.converged = solution.converged, abs(solution.gap) <= allowance
        # A neighbour of the optimal vertex is within the tolerance too, so try once for better.
        settled = gain <= problem.allowance(solution.params, solution.loss / 1000, scale / 1000)
        if solution.gap <= allowance and (settled or certified_before):
            return

        if solution.gap > 0.1 * gap_before:
            size = min(2 * size, plan.most_priority_rows(p, problem.capacity))
        counts = 1 / np.minimum(chance * answer.held.limit, 1.0)
        model = _Model(centre, rows.X, rows.y, rows.w, counts, jittered)
        model, vertex = _recentre(problem, model, gradient, scales, solve)
        candidates = [solution.params, centre + step, vertex]
        del rows


def _recentre(
    problem: Problem,
    model: _Model,
    gradient: Floats | None,
    scales: tuple[float, float],
    solve: ReducedSolver,
) -> tuple[_Model, Floats]:
    """The model at its own optimum, and the same vertex for the true y."""
    basis, tau, weights = problem.overview.basis, problem.tau, model.w * model.counts
    below, tilts, distances = model.residuals < 0, model.X[:0], np.empty(0)
    if gradient is not None:
        # One far row, on the steeper side of the loss, makes up the sample's error in gradient.
        slope = tau if tau > 0.5 else tau - 1
        tilts = (gradient - np.dot(weights * (tau - below), model.X))[None] / slope
        distances = np.sign(slope) * 10 * scales[0] * np.linalg.norm(tilts @ basis.matrix, axis=1)
    reduced = Reduced(model.X, model.residuals, weights, below, tilts, distances)
    if problem.penalty is None:
        coarse, fine = scales[0] * float(np.median(weights)), scales[1] * float(np.median(model.w))
        step, _, fitted = small.minimise(*reduced.stacked(basis), tau, 0.0, (coarse, fine))
        step, fitted, free = basis.matrix @ step, fitted[fitted < len(model.y)], basis.matrix
    else:
        step, _ = solve(problem._replace(tol=problem.tol * 1e-4), reduced, model.centre)
        fitted = np.flatnonzero(np.abs(model.residuals - model.X @ step) < scales[1])
        sizes = np.sqrt(problem.overview.moments.squares / problem.overview.moments.weight)
        # Coefficients that only the jitter keeps from zero go there.
        used = np.abs(model.centre + step) * sizes > 10 * scales[1]
        used |= problem.penalty.strengths == 0
        free = np.eye(len(used))[:, used] / (sizes[used] + 1e-300)
    model = model._replace(centre=model.centre + step, residuals=model.residuals - model.X @ step)

    X, y, near = model.X[fitted], model.y[fitted], model.centre * free.any(axis=1)
    return model, near + free @ np.linalg.lstsq(X @ free, y - X @ near, rcond=None)[0]


def _likely_steps(problem: Problem, model: _Model, rng: np.random.Generator) -> Floats:
    """A few draws of the centre's error: the inverse Hessian times noise in the gradient.

    Where rows are tied the centre is sure to within the jitter, and elsewhere far less so. The
    Hessian therefore gives each row a bandwidth in proportion to its sway, and iterates.
    """
    basis = problem.overview.basis
    Z, weights = basis.rows(model.X), model.w * model.counts
    noise = np.linalg.qr(rng.standard_normal((basis.rank, min(_N_LIKELY_STEPS, basis.rank))))[0]
    steps, n_near = noise, min(max(10 * basis.rank, len(weights) // 10), len(weights) // 2)
    for _ in range(4):
        sway = row_sway(steps.T @ Z)
        bandwidths = sway * (np.partition(np.abs(model.residuals) / sway, n_near)[n_near] + 1e-100)
        scaled = Z * np.sqrt(weights * bandwidths / (model.residuals**2 + bandwidths**2 + 1e-300))
        hessian = np.dot(scaled, scaled.T)
        hessian /= np.trace(hessian)
        steps = np.linalg.solve(hessian + 1e-13 * np.eye(basis.rank), noise)
        steps /= np.linalg.norm(steps)
    return (basis.matrix @ steps).T


def _importance(problem: Problem, model: _Model, steps: Floats, size: float) -> Importance:
    """Chances that fall with a row's rank by distance, scaled to hold about `size` rows."""
    overview, weights = problem.overview, model.w * model.counts
    total = overview.moments.weight
    sway, reach = row_sway(steps @ model.X.T), overview.reach_of(model.X)
    finest = total * size / (50 * overview.moments.n_rows)
    by_sway = _inverse_rank(model.residuals / sway, weights, finest)
    by_reach = _inverse_rank(model.residuals / reach, weights, finest)

    def scaled(factor: float) -> Importance:
        return Importance(
            by_sway._replace(heights=factor * by_sway.heights),
            by_reach._replace(heights=0.3 * factor * by_reach.heights),
            float(3 * factor / total),
        )

    chances, factor = model.w * scaled(1.0).of(model.residuals, sway, reach), size / 20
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
