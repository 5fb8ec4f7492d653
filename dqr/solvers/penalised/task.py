"""One penalised problem, and an answer to it."""

from typing import NamedTuple, Self

import numpy as np

from dqr.penalties.penalty import Penalty
from dqr.solvers.penalised.census import Census
from dqr.solvers.problem import allowed_gap
from dqr.typing import Floats, Indices


class Task(NamedTuple):
    tau: float
    penalty: Penalty
    census: Census
    tol: float

    def take(self, columns: Indices) -> Self:
        return self._replace(penalty=self.penalty.take(columns), census=self.census.take(columns))

    @property
    def convex(self) -> Self:
        return self._replace(penalty=self.penalty.convex)

    def allowance(self, params: Floats, loss: float, scale: float) -> float:
        return allowed_gap(self.census, self.tol, params, loss, scale, self.penalty.value(params))


class Answer(NamedTuple):
    params: Floats
    slopes: Floats  # the dual: a slope of each row's loss
    gradient: Floats | None = None  # of those slopes, for the centred columns
    objective: float = np.inf  # summed over the rows
    gap: float = np.inf
    converged: bool = False
    n_iter: int = 0
