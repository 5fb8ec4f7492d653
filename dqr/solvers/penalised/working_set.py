"""The penalised optimum over any number of columns, found on a working set of them.

One pass brings the working columns to the client, which solves for them exactly. The next takes
every column's gradient under that solution's dual. Columns that the penalty cannot hold at zero
join the set, until there are none.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from dqr import config
from dqr.blocks.block import Block, join_blocks
from dqr.engine.dataset import Dataset, MemoryDataset
from dqr.engine.rows import collect
from dqr.passes.columns import PackedSlopes, column_pulls
from dqr.penalties.penalty import Penalty
from dqr.solvers import plan, small
from dqr.solvers.penalised.rows import HeldRows
from dqr.solvers.penalised.task import Answer, Task
from dqr.solvers.problem import TIE_MARGIN
from dqr.typing import Floats, Indices, Mask

_FIRST_COLUMNS = 24
_NEARLY_IN = 0.8  # of the strength; such columns join early, which saves rounds


def solve(data: Dataset, tasks: Sequence[Task], max_iter: int) -> list[Answer]:
    """Each task starts from the one before at its quantile, so give them in falling alpha."""
    census = tasks[0].census
    rows = _hold(data, tasks[0], np.arange(0))
    firsts = {}
    for tau in {task.tau for task in tasks}:
        params = np.zeros(len(census.mean))
        params[0] = census.intercept * small.rough_quantile(rows.y, tau)
        firsts[tau] = starting_at(params, rows.y - params[0], tau, census.rounding(params))
    lassos = _along(data, [task.convex for task in tasks], [firsts[t.tau] for t in tasks], max_iter)
    if tasks[0].penalty.is_convex:
        return lassos
    return _along(data, tasks, lassos, max_iter)


def starting_at(params: Floats, residuals: Floats, tau: float, rounding: float) -> Answer:
    """Rows on the fit share the slope that balances the others."""
    slopes, tied = tau - (residuals < 0), np.abs(residuals) <= TIE_MARGIN * rounding
    if tied.any():
        slopes[tied] = np.clip(-slopes[~tied].sum() / tied.sum(), tau - 1, tau)
    return Answer(params, slopes)


def _along(
    data: Dataset, tasks: Sequence[Task], starts: Sequence[Answer], max_iter: int
) -> list[Answer]:
    """In memory each task has a working set of its own. Elsewhere they share passes, and one."""
    if not isinstance(data, MemoryDataset):
        return grow(data, tasks, starts, max_iter)
    answers = []
    last: dict[float, Answer] = {}
    for task, start in zip(tasks, starts, strict=True):
        warm = last.get(task.tau, start) if task.penalty.is_convex else start
        last[task.tau] = grow(data, [task], [warm], max_iter)[0]
        answers.append(last[task.tau])
    return answers


def grow(
    data: Dataset, tasks: Sequence[Task], starts: Sequence[Answer], max_iter: int
) -> list[Answer]:
    answers, p = list(starts), len(starts[0].params)
    working, open_, rows = np.zeros(p, dtype=bool), list(range(len(tasks))), None
    for iteration in range(max_iter + 1):
        if unknown := [k for k in open_ if answers[k].gradient is None and p > 2 * _FIRST_COLUMNS]:
            pulls = _gradients(data, tasks[0], [(tasks[k].tau, answers[k]) for k in unknown], rows)
            for k, gradient in zip(unknown, pulls, strict=True):
                answers[k] = answers[k]._replace(gradient=gradient)
        if iteration:
            open_ = [k for k in open_ if _is_open(tasks[k].penalty, answers[k], working)]
        if not open_ or iteration == max_iter:
            break
        wishes = [
            wanted(tasks[k].penalty, answers[k].params, answers[k].gradient, working) for k in open_
        ]
        working = np.any(wishes, axis=0)
        columns = np.flatnonzero(working)
        check_size(tasks[0].penalty.take(columns), tasks[0].census.moments.n_rows)
        rows = _hold(data, tasks[0], columns)
        narrow_tasks = [tasks[k].take(columns) for k in open_]
        narrow = [Answer(answers[k].params[columns], answers[k].slopes) for k in open_]
        if len(open_) > 1:
            narrow = _along(MemoryDataset([rows]), narrow_tasks, narrow, max_iter)
        else:
            narrow = [HeldRows(rows, narrow_tasks[0]).solve(narrow[0])]
        for k, answer in zip(open_, narrow, strict=True):
            params = np.zeros(p)
            params[columns] = answer.params
            answers[k] = answer._replace(params=params, gradient=None, n_iter=iteration + 1)
        if working.all():
            return answers
    for k in open_:
        answers[k] = answers[k]._replace(gap=answers[k].objective, converged=False)
    return answers


def wanted(penalty: Penalty, params: Floats, gradient: Floats | None, working: Mask) -> Mask:
    """The groups in use, and those under most pressure to be. The set at most doubles."""
    if gradient is None:
        return np.ones(len(params), dtype=bool)
    pressure = penalty.pressure(gradient)
    kept = working | (penalty.norms(params) > 0) | (penalty.strengths == 0)
    pressure[kept] = 0.0
    room = min(max(_FIRST_COLUMNS, int(kept.sum())), len(params) - 1)
    least = max(-np.partition(-pressure, room)[room], _NEARLY_IN)
    chosen = pressure >= least
    if chosen.sum() > 4 * room:  # equal pressures, as sparse columns have
        order = np.argsort(-pressure, kind="stable")
        chosen = penalty.norms(np.isin(np.arange(len(params)), order[:room]) * 1.0) > 0
    chosen |= kept
    chosen[np.argmax(pressure)] |= not chosen.any()
    return penalty.norms(chosen * 1.0) > 0


def check_size(penalty: Penalty, n_rows: int) -> None:
    """Columns under a ridge alone cost no more than as many as there are rows."""
    ridged = int(((penalty.strengths == 0) & (penalty.ridge > 0)).sum())
    if len(penalty.ridge) - ridged + min(ridged, n_rows) > 2 * plan.max_columns():
        raise plan.too_large(f"{len(penalty.ridge):,} columns at once")


def _is_open(penalty: Penalty, answer: Answer, working: Mask) -> bool:
    assert answer.gradient is not None
    return bool((penalty.pressure(answer.gradient)[~working] > 1).any())


def _hold(data: Dataset, task: Task, columns: Indices) -> Block:
    census = task.census
    n, share = census.moments.n_rows, len(columns) / len(census.mean)
    is_copy = share < 1 or not isinstance(data, MemoryDataset)
    if is_copy and 8 * 12 * n + 2 * share * census.n_bytes > config.client_memory():
        raise plan.too_large(f"{len(columns):,} columns of {n:,} rows")
    return join_blocks(collect(data, None, columns))


def _gradients(
    data: Dataset, task: Task, answers: list[tuple[float, Answer]], rows: Block | None
) -> Floats:
    slopes = [PackedSlopes.of(answer.slopes, tau) for tau, answer in answers]
    pulls, y_pulls = data.reduce_rows(partial(column_pulls, slopes=slopes))
    if rows is not None:
        expected = [answer.slopes @ rows.weigh(rows.y) for _, answer in answers]
        if np.abs(y_pulls - expected).max() > 1e-9 * rows.total(np.abs(rows.y)):
            raise ValueError(
                "The input's rows changed their order between two passes, which a fit of this "
                "many columns cannot follow. Persist the input or write it to disk, and fit again."
            )
    return task.census.centred(pulls)
