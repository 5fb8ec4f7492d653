"""The optimum over any number of columns, found on a working set of them.

Each round takes every column's gradient under the current dual, in one pass. The columns whose KKT
ratios most exceed 1 join the set. A second pass brings the set to the client, which solves for it
exactly. Once no column joins, the dual is feasible for all of them, so its gap holds for them all.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from dqr import config
from dqr.blocks.block import Block, join_blocks
from dqr.engine.dataset import Dataset, MemoryDataset
from dqr.engine.numbering import collect
from dqr.engine.views import local_if_small
from dqr.passes.columns import PackedDual, column_gradients
from dqr.penalties.penalty import Penalty
from dqr.solvers import tuning
from dqr.solvers.exact.whole_columns import WholeColumns
from dqr.solvers.problem import Problem, Solution
from dqr.solvers.quantiles import rough_quantile
from dqr.solvers.summary import DataSummary
from dqr.typing import Floats, Indices, Mask


def solve(data: Dataset, problems: Sequence[Problem], max_iter: int) -> list[Solution]:
    summary = problems[0].summary
    data = local_if_small(data, summary.n_bytes)
    y = _retain(data, summary, np.arange(0)).y

    def start_of(tau: float, params: Floats | None) -> Solution:
        if params is not None:
            used = np.flatnonzero(params)
            residuals = _retain(data, summary, used).residuals(params[None, used])[0]
            return starting_at(params, residuals, tau, summary.noise(params))
        flat = summary.intercept * rough_quantile(y, tau) * np.eye(1, len(summary.mean))[0]
        return starting_at(flat, y - flat[0], tau, summary.noise(flat))

    flats = {problem.tau: start_of(problem.tau, None) for problem in problems}
    starts = [
        flats[each.tau] if each.start is None else start_of(each.tau, each.start)
        for each in problems
    ]
    lassos = _along(data, [problem.convex for problem in problems], starts, max_iter)
    return lassos if problems[0].is_convex else _along(data, problems, lassos, max_iter)


def starting_at(params: Floats, residuals: Floats, tau: float, noise: float) -> Solution:
    """With a dual in which the rows on the fit share the value that balances the others."""
    dual, tied = tau - (residuals < 0), np.abs(residuals) <= noise
    if tied.any():
        dual[tied] = np.clip(-dual[~tied].sum() / tied.sum(), tau - 1, tau)
    return Solution(params, dual=dual)


def _along(
    data: Dataset, problems: Sequence[Problem], starts: Sequence[Solution], max_iter: int
) -> list[Solution]:
    """Where passes are local, each problem has a working set of its own. Else they share one."""
    if not data.passes_are_local:
        return grow(data, problems, starts, max_iter)
    solutions, last = [], dict[float, Solution]()
    for problem, start in zip(problems, starts, strict=True):
        follows = problem.is_convex and problem.start is None
        (solution,) = grow(
            data, [problem], [last.get(problem.tau, start) if follows else start], max_iter
        )
        solutions.append(solution)
        last[problem.tau] = solution
    return solutions


def grow(
    data: Dataset, problems: Sequence[Problem], starts: Sequence[Solution], max_iter: int
) -> list[Solution]:
    """Up to `max_iter` rounds. If columns are few, or none has a kink, all join at once."""
    summary, solutions, p = problems[0].summary, list(starts), len(starts[0].params)
    eligible = ~np.isin(np.arange(p), summary.basis.redundant)
    working, unfinished, block = np.zeros(p, dtype=bool), list(range(len(problems))), None
    for iteration in range(max_iter + 1):
        if p > 2 * tuning.FIRST_COLUMNS and any(
            each.penalty_or_zero.strengths.any() for each in problems
        ):
            _find_descents(
                data, summary, [(problems[k].tau, solutions[k]) for k in unfinished], block
            )
            gradients = {k: solutions[k].descent for k in unfinished}
            ratios = {k: problems[k].penalty_or_zero.kkt_ratio(gradients[k]) for k in unfinished}
            unfinished = [k for k in ratios if not iteration or (ratios[k][~working] > 1).any()]
            if not unfinished or iteration == max_iter:
                break
            wishes = [
                wanted(problems[k].penalty_or_zero, solutions[k].params, gradients[k], working)
                for k in unfinished
            ]
            working = np.any(wishes, axis=0)
            if (constraints := problems[0].constraints) is not None:
                # Outside the set, a column's KKT ratio would need the constraints' multipliers.
                working = (
                    problems[0].penalty_or_zero.norms(1.0 * (working | constraints.columns)) > 0
                )
        else:
            working = eligible
        columns = np.flatnonzero(working)
        check_size(problems[0].penalty_or_zero.take(columns), summary.moments.n_rows)
        block = _retain(data, summary, columns)
        narrow = [problems[k].take(columns) for k in unfinished]
        firsts = [
            replace(solutions[k], params=solutions[k].params[columns], descent=None)
            for k in unfinished
        ]
        if len(narrow) > 1:
            found = _along(MemoryDataset([block]), narrow, firsts, max_iter)
        else:
            found = [WholeColumns(block, narrow[0]).solve(firsts[0])]
        for k, solution in zip(unfinished, found, strict=True):
            solutions[k] = replace(solution, params=np.zeros(p), descent=None, n_iter=iteration + 1)
            solutions[k].params[columns] = solution.params
        if working[eligible].all():
            return solutions
    for k in unfinished:
        solutions[k].gap, solutions[k].converged = solutions[k].objective, False
    return solutions


def wanted(penalty: Penalty, params: Floats, descent: Floats, working: Mask) -> Mask:
    """The groups in use, and those with the highest KKT ratios. The set at most doubles."""
    ratios = penalty.kkt_ratio(descent)
    kept = working | (penalty.norms(params) > 0) | (penalty.strengths == 0)
    ratios[kept] = 0.0
    room = min(max(tuning.FIRST_COLUMNS, int(kept.sum())), len(params) - 1)
    chosen = ratios >= max(-np.partition(-ratios, room)[room], tuning.NEARLY_ACTIVE)
    if chosen.sum() > 4 * room:  # equal ratios, as sparse columns have
        chosen = np.isin(np.arange(len(params)), np.argsort(-ratios, kind="stable")[:room])
    chosen |= kept
    chosen[np.argmax(ratios)] |= not chosen.any()
    return penalty.norms(chosen * 1.0) > 0


def check_size(penalty: Penalty, n_rows: int) -> None:
    """Columns under a ridge alone cost no more than as many as there are rows."""
    ridged = int(penalty.is_ridge_only.sum())
    if len(penalty.ridge) - ridged + min(ridged, n_rows) > 2 * tuning.max_columns():
        raise tuning.too_large(f"{len(penalty.ridge):,} columns at once")


def _retain(data: Dataset, summary: DataSummary, columns: Indices) -> Block:
    n, share = summary.moments.n_rows, len(columns) / len(summary.mean)
    is_copy = share < 1 or not data.passes_are_local
    if is_copy and tuning.whole_column_bytes(n, share * summary.n_bytes) > config.client_memory():
        raise tuning.too_large(f"{len(columns):,} columns of {n:,} rows")
    return join_blocks(collect(data, None, columns))


def _find_descents(
    data: Dataset, summary: DataSummary, fits: list[tuple[float, Solution]], block: Block | None
) -> None:
    """Set each `descent`, for the centred columns. `block` holds the rows that the duals are of."""
    if not (fits := [(tau, solution) for tau, solution in fits if solution.descent is None]):
        return
    duals = [PackedDual.of(solution.dual, tau) for tau, solution in fits]
    gradients, y_sums = data.reduce_rows(partial(column_gradients, duals=duals))
    if block is not None:
        expected = [solution.dual @ block.weigh(block.y) for _, solution in fits]
        if np.abs(y_sums - expected).max() > 1e-9 * block.total(np.abs(block.y)):
            raise ValueError(
                "The input's rows changed their order between two passes, which a fit of this "
                "many columns cannot follow. Persist the input or write it to disk, and fit again."
            )
    for (_, solution), descent in zip(fits, summary.centred(gradients), strict=True):
        solution.descent = descent
