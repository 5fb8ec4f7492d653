"""Several quantiles at once, such that none crosses the next in the box of the columns' ranges.

Let d be the difference of two neighbours' coefficients, and let column j lie between l_j and u_j.
The least of x'd in the box is not negative if and only if there are t_j with

    t_j >= 0,     t_j >= -(u_j - l_j) d_j,     sum l_j d_j >= sum t_j

(Bondell, Reich and Wang, 2010). That makes one linear program of all the quantiles. It starts from
their free fits, and takes the steps of `dqr.solvers.exact.active_rows` for all of them together.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from dqr.engine.dataset import Dataset
from dqr.passes.ranges import Ranges
from dqr.passes.scan import ActiveRows, Newton
from dqr.solvers import tuning
from dqr.solvers.constraints import PRICES
from dqr.solvers.exact.start import Guess, guess_at
from dqr.solvers.interior_point import coupled
from dqr.solvers.problem import Problem, Solution
from dqr.solvers.reduction import Subproblem
from dqr.solvers.sample import Sample
from dqr.typing import Floats

_MAX_NEWTON_PASSES = 15
_MAX_WIDENINGS = 10
_ROUNDING = 1e-14  # of a summed loss


class _Joint(NamedTuple):
    """The problems by rising quantile, and their constraints as `links @ (params, t) >= bounds`."""

    problems: Sequence[Problem]
    ranges: Ranges
    links: Any
    bounds: Floats

    @classmethod
    def of(cls, problems: Sequence[Problem], ranges: Ranges) -> _Joint:
        k, spans = len(problems), ranges.high - ranges.low
        eye, kron = scipy.sparse.eye_array, scipy.sparse.kron
        differences, varying = eye(k - 1, k, k=1) - eye(k - 1, k), np.diag(spans)[spans > 0]
        own = eye((k - 1) * len(varying))
        rows = [
            [None, own],
            [kron(differences, varying), own],
            [kron(differences, ranges.low[None]), -kron(eye(k - 1), np.ones((1, len(varying))))],
        ]
        bounds = np.zeros(2 * own.shape[0] + k - 1)
        if (constraints := problems[0].constraints) is not None:
            rows.append([kron(eye(k), constraints.matrix), None])
            bounds = np.append(bounds, np.tile(constraints.bounds, k))
        return cls(problems, ranges, scipy.sparse.block_array(rows, format="csr"), bounds)

    def holds(self, params: Floats) -> bool:
        noise = max(map(self.problems[0].summary.noise, params))
        is_ordered = bool((self.ranges.least(np.diff(params, axis=0)) >= -noise).all())
        return is_ordered and all(map(self.problems[0].allows, params))

    def step(
        self,
        params: Floats,
        bases: list[Floats],
        scale: float,
        blocks: Any,
        goal: float,
        descent: Any = None,
    ) -> tuple[Floats, float]:
        """The move of the coefficients, and its gap. The last three go to `coupled.minimise`."""
        spans, weight = self.ranges.high - self.ranges.low, self.problems[0].summary.moments.weight
        t = np.maximum(-np.diff(params, axis=0) * spans, 0.0)[:, spans > 0].ravel()
        slack = self.links @ np.append(params, t) - self.bounds
        links = self.links @ scipy.sparse.block_diag(
            [*bases, scipy.sparse.eye_array(len(t))], "csr"
        )
        # The path is joined so high up that no constraint starts settled, or its steps stall.
        size = 0.3 * max(scale, -slack.min() / 10)
        for price in weight * PRICES:
            priced = price * links, price * slack
            x, _, gap, _ = coupled.minimise(blocks, *priced, price * size, goal, descent)
            steps = np.split(x[: len(x) - len(t)], len(bases))
            moves = np.array([basis @ each for basis, each in zip(bases, steps, strict=True)])
            # What the last digits leave of a crossing is cheaper to take out of the intercepts.
            lifts = np.cumsum(np.maximum(-self.ranges.least(np.diff(params + moves, axis=0)), 0.0))
            if self.problems[0].summary.intercept and weight * lifts.sum() <= 30 * goal:
                moves[1:, 0] += lifts
                gap += weight * lifts.sum()
            if self.holds(params + moves):
                return moves, gap
        return moves, np.inf


def check_size(n_quantiles: int, p: int) -> None:
    if n_quantiles * p > (limit := tuning.max_joint_columns()):
        raise ValueError(
            f"non_crossing takes {limit:,} coefficients over all quantiles, and this fit has "
            f"{n_quantiles * p:,}. The limit grows with the Dask setting 'dqr.memory.client'."
        )


def solve(
    data: Dataset, problems: Sequence[Problem], free: list[Solution], ranges: Ranges, sample: Sample
) -> list[Solution]:
    """From the problems' own optima, which are the answer if they do not cross."""
    order = np.argsort([problem.tau for problem in problems])
    joint = _Joint.of([problems[k]._replace(n_problems=len(order)) for k in order], ranges)
    params = np.array([free[k].params for k in order])
    if joint.holds(params):
        return free
    guesses = list(map(partial(guess_at, sample=sample), joint.problems, params, strict=True))
    if sample.is_all(n := problems[0].summary.moments.n_rows):
        data.amend(problems[0].summary.leverage.attach)
    if sample.is_all(n) and n <= tuning.capacity_of(joint.problems[0]):
        widths = np.full(len(order), np.inf)
    else:
        params, widths = _newton_passes(data, joint, params, guesses)
    solutions = _active_row_passes(data, joint, params, widths, guesses)
    for solution in solutions:
        solution.n_iter += free[0].n_iter
        solution.params = problems[0].without_rounding(solution.params)
    return [solutions[k] for k in np.argsort(order)]


def _newton_passes(
    data: Dataset, joint: _Joint, params: Floats, guesses: list[Guess]
) -> tuple[Floats, Floats]:
    """Near the optimum, with the widths within which rows must be active there."""
    problems, summary = joint.problems, joint.problems[0].summary
    basis, n, p = summary.basis.matrix, summary.moments.n_rows, summary.basis.rank
    densities, scales, n_tied = np.array([guess[2:] for guess in guesses]).T
    changes = np.full(len(params), np.sqrt(n * p))
    most = min(
        tuning.joint_rows(n, p, summary.passes_are_cheap), tuning.capacity_of(problems[0]) / 2
    )
    last, least = params, np.inf
    for k in range(_MAX_NEWTON_PASSES):
        counts = [tuning.newton_rows(n, p, each.tail, changes.max()) for each in problems]
        widths = np.maximum(counts, tuning.TIED_ROWS * n_tied) / densities
        widest = np.maximum(3 * widths, scales / 4)
        requests = [Newton(*each, basis) for each in zip(params, widths, widest, strict=True)]
        found = data.reduce_rows(partial(Newton.answer, requests=requests))
        loss = sum(a.sides.loss(b.tau) for a, b in zip(found, problems, strict=True))
        if loss > least:
            params = last + (params - last) / 4
            continue
        last, least = params, loss if k else np.inf  # the free fits cross, so theirs is too low
        n_near = np.array([max(each.n_near, 1) for each in found])
        bases, descents, densities = [], [], np.maximum(n_near / widths, densities / 4)
        for problem, near, width in zip(problems, found, widths, strict=True):
            ridge = p * summary.moments.weight / (2 * n * width)  # as of p more near rows
            bases.append(
                basis @ np.linalg.inv(np.linalg.cholesky(near.hessian + ridge * np.eye(p))).T
            )
            descents.append(problem.descent(near.sides) @ bases[-1])
        blocks = [(np.empty((p, 0)), np.empty(0), 0.5)] * len(params)
        goal = 0.01 * float(np.mean(1 / densities)) * summary.moments.weight / n * len(params)
        moves, _ = joint.step(
            params, bases, float(np.median(scales)) / 10, blocks, goal, np.concatenate(descents)
        )
        params, before = params + moves, changes.max()
        crossed = densities * np.linalg.norm(moves @ np.linalg.pinv(basis).T, axis=1) / 2
        effect = n / summary.n_effective
        changes = np.array(
            [
                tuning.sign_changes_after_newton(*each, p, effect)
                for each in zip(crossed, n_near, strict=True)
            ]
        )
        if tuning.active_rows(changes.mean(), p) <= most or 0.8 < changes.max() / before < 1.25:
            break
    sizes = np.maximum([tuning.active_rows(each, p) for each in changes], tuning.TIED_ROWS * n_tied)
    return params, sizes / densities


def _active_row_passes(
    data: Dataset, joint: _Joint, params: Floats, widths: Floats, guesses: list[Guess]
) -> list[Solution]:
    problems, summary = joint.problems, joint.problems[0].summary
    basis, capacity = summary.basis, tuning.capacity_of(problems[0])
    scale = float(np.median([guess.scale for guess in guesses]))

    def scan(params: Floats, widths: Floats) -> tuple[Any, Floats]:
        requests = [ActiveRows(*each, capacity) for each in zip(params, widths, strict=True)]
        found = data.reduce_rows(partial(ActiveRows.answer, requests=requests))
        return found, np.array([a.sides.loss(b.tau) for a, b in zip(found, problems, strict=True)])

    best, bound = (params, np.full(len(params), np.inf)), 0.0
    for n_iter in range(1, _MAX_WIDENINGS + 1):  # noqa: B007
        found, losses = scan(params, widths)
        if losses.sum() < best[1].sum() and joint.holds(params):
            best = params, losses
        tolerance = 4 * _ROUNDING * losses.sum() + sum(
            each.tolerance(fit, loss, scale)
            for each, fit, loss in zip(problems, params, losses, strict=True)
        )
        parts, limits = [], np.array([each.retained.limit for each in found])
        for each in found:
            residuals = (rows := each.retained.drain()).vectors["residual"]
            parts.append(
                Subproblem.of(summary.moments.sums, each.sides, rows, residuals, residuals < 0)
            )
        blocks = [(*a.merged().stacked(basis), b.tau) for a, b in zip(parts, problems, strict=True)]
        size = float(np.median(np.minimum(limits / 2, scale)))
        moves, gap = joint.step(params, [basis.matrix] * len(params), size, blocks, tolerance / 4)
        gains = [
            part.gain(move, problem.descent(each.sides))
            for part, move, problem, each in zip(parts, moves, problems, found, strict=True)
        ]
        bound, reached = max(bound, (losses - gains).sum() - gap), losses - gains
        if (summary.leverage.largest_move(moves) >= limits).any():  # a summed row may have crossed
            reached = scan(params + moves, np.zeros(len(params)))[1]
        if reached.sum() < best[1].sum() and joint.holds(params + moves):
            best = params + moves, reached
        has_all_rows = (limits < widths) | np.isinf(widths)  # that the client can hold
        if best[1].sum() - bound <= tolerance or (has_all_rows.all() and best[0] is params):
            break
        has_crossed = reached - (losses - gains) > tolerance / len(params)
        params, widths = best[0], widths * np.where(has_crossed | ~has_crossed.any(), 4.0, 1.5)

    gap = max(best[1].sum() - bound, 0.0)
    params, losses = best if gap < np.inf else (params, losses)  # if none was feasible
    shares = losses / losses.sum() if 0 < gap < np.inf else np.ones(len(params))
    return [
        Solution(fit, loss, gap * share, gap <= tolerance, n_iter)
        for fit, loss, share in zip(params, losses, shares, strict=True)
    ]
