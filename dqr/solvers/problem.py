"""What a solver is asked, and what it answers."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from dqr.passes.scan import Sides
from dqr.penalties.penalty import Penalty
from dqr.solvers.constraints import Constraints
from dqr.solvers.summary import DataSummary
from dqr.typing import Array, Floats, Indices

_ROUNDING = 1e-14  # of a summed loss


class Problem(NamedTuple):
    """Minimise the weighted sum of the check loss, plus the penalty if there is one."""

    tau: float
    summary: DataSummary
    tol: float
    penalty: Penalty | None = None
    start: Floats | None = None  # coefficients that are thought to be near the optimum
    seed: int = 0
    n_problems: int = 1  # that share its passes, and the client's memory
    constraints: Constraints | None = None  # in the units of y

    @property
    def tail(self) -> float:
        """The share of rows on the thinner side of the fit."""
        return min(self.tau, 1 - self.tau)

    @property
    def convex(self) -> Self:
        return self if self.penalty is None else self._replace(penalty=self.penalty.convex)

    @property
    def is_convex(self) -> bool:
        return self.penalty is None or self.penalty.is_convex

    @property
    def penalty_or_zero(self) -> Penalty:
        return Penalty.none(self.summary.sd) if self.penalty is None else self.penalty

    def take(self, columns: Indices) -> Self:
        return self._replace(
            penalty=self.penalty_or_zero.take(columns),
            summary=self.summary.take(columns),
            constraints=self.constraints and self.constraints.take(columns),
        )

    def constrained(self, constraints: Constraints | None) -> Self:
        if constraints is None:
            return self
        constraints, summary = constraints.in_units_of_y(self.summary.sd), self.summary
        summary = (
            summary._replace(basis=constraints.widened(summary.basis, summary.sd))
            if len(summary.basis.redundant)
            else summary
        )
        return self._replace(constraints=constraints, summary=summary)

    def without_rounding(self, params: Floats) -> Floats:
        """So that a coefficient on its bound is exactly there."""
        if self.constraints is None:
            return params
        return self.constraints.met_exactly(params, self.summary.sd)

    def allows(self, params: Floats) -> bool:
        return self.constraints is None or self.constraints.hold(params, self.summary.sd)

    def cost(self, params: Floats) -> float:
        return 0.0 if self.penalty is None else self.penalty.value(params)

    def descent(self, sides: Sides) -> Floats:
        """The negative gradient of the loss, for a fit with these rows below it."""
        return self.tau * self.summary.moments.sums - sides.x_below

    def tolerance(self, params: Floats, objective: float, scale: float) -> float:
        """The absolute tolerance on the duality gap, with a floor for rounding.

        Outliers inflate the loss, so it counts as at most ten typical residuals, `scale`, a row.
        """
        weight, cost = self.summary.moments.weight, min(self.cost(params), objective)
        loss = min(objective - cost, 10 * weight * scale)
        return self.tol * (loss + cost) + weight * self.summary.rounding(params)


@dataclass
class Solution:
    """The best fit so far. Its solver keeps it current, so a batch can stop at any pass."""

    params: Floats
    objective: float = np.inf  # summed over the rows, with weights
    gap: float = np.inf  # the objective is at most this far above the least
    converged: bool = False
    n_iter: int = 0
    dual: Array = None  # a subgradient of each row's loss, if the client holds all rows
    descent: Array = None  # every column's negative gradient under that dual, once it is known

    def offer(self, params: Floats, objective: float) -> bool:
        """Take this fit unless it is worse by more than rounding. The lower bound carries over."""
        if not objective <= self.objective * (1 + _ROUNDING):
            return False
        bound = max(self.objective * (1 - _ROUNDING) - self.gap, 0.0) if self.gap < np.inf else 0.0
        self.params, self.objective, self.gap = params, objective, objective - bound
        return True
