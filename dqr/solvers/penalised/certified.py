"""The exact penalised solver: by rows where there are many, and else by columns."""

from collections.abc import Sequence

from dqr.engine.dataset import Dataset, MemoryDataset
from dqr.engine.rows import collect
from dqr.engine.views import is_small
from dqr.solvers import exact, plan
from dqr.solvers.batch import Solution
from dqr.solvers.overview import Columns
from dqr.solvers.penalised import tall, working_set
from dqr.solvers.penalised.task import Task

TOL = exact.TOL
GROUP_TOL = 1e-8  # cones lose digits near their boundary
MAX_ITER = exact.MAX_ITER


def solve(
    data: Dataset, columns: Columns, tasks: Sequence[Task], max_iter: int, seed: int
) -> list[Solution]:
    """Tasks at one quantile start from each other's fits, so give them in falling alpha."""
    census = tasks[0].census
    n, p = census.moments.n_rows, len(census.mean)
    if plan.is_tall(n, p, any(task.penalty.strengths.any() for task in tasks)):
        return tall.solve(data, columns, tasks, max_iter, seed)
    if is_small(data, census.n_bytes) and not isinstance(data, MemoryDataset):
        data = MemoryDataset(collect(data))
    return [
        Solution(each.params, each.objective, each.gap, each.converged, each.n_iter)
        for each in working_set.solve(data, tasks, max_iter)
    ]
