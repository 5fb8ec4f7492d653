"""One problem as a classical solver sees it, and the rule that stops the solver."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dqr.passes.reweighting import NormalEquations, Reweight
from dqr.solvers.batch import Steps
from dqr.solvers.problem import Problem, Solution
from dqr.typing import Floats, Indices

_PATIENCE = 8  # passes in which the gap should halve


@dataclass
class Monitor:
    problem: Problem
    start: Floats
    scale: float  # of the residuals at the start
    exact: Solution  # which gives the lower bound
    improved: bool = field(init=False, default=False)  # by the last pass
    astray: bool = field(init=False, default=False)  # whether that was far worse than the best

    def __post_init__(self) -> None:
        self.solution, self._floor = Solution(self.start), self.scale / 4
        self.summary, self.penalty = self.problem.summary, self.problem.penalty_or_zero

    def ask(
        self, centre: Floats, basis: Floats | None = None, columns: Indices | None = None
    ) -> Reweight:
        floor = max(self._floor, self.summary.rounding(centre))
        return Reweight(centre, self.problem.tau, float(floor), basis, columns)

    def watch(self, steps: Steps) -> Steps:
        """Keep the best of the solver's iterates, and sharpen the loss as the gap closes."""
        solution, waited, mark = self.solution, 0, np.inf
        bound, request = self.exact.objective - self.exact.gap, next(steps)
        while True:
            assert isinstance(request, Reweight)
            sums: NormalEquations = yield request
            objective = sums.loss + self.penalty.value(request.centre)
            self.improved = solution.offer(request.centre, objective)
            solution.gap = gap = float(np.clip(solution.objective - bound, 0.0, solution.objective))
            self.astray = objective > solution.objective + 10 * gap
            if gap <= self.problem.tolerance(solution.params, solution.objective, np.inf):
                solution.converged = True
                return
            waited, mark = (0, gap) if gap < mark / 2 else (waited + 1, mark)
            self._sharpen(gap, stalled=waited > 0 and waited % _PATIENCE == 0)
            request = steps.send(sums)

    def _sharpen(self, gap: float, stalled: bool) -> None:
        """A floor costs about its square on each row, and itself on each row on the fit.

        With ties those may be most rows, which shows as a stall. Too low a floor slows every step.
        """
        moments, n_fitted = self.summary.moments, np.count_nonzero(self.solution.params) + 1
        least = gap / moments.weight
        harmless = min(np.sqrt(least * self.scale), least * moments.n_rows / n_fitted) / 4
        self._floor = min(self._floor, max(least if stalled else harmless, self._floor / 4))

    @cached_property
    def spread(self) -> Floats:
        """How far a unit of each of the penalty's u moves the fit. Equal within a group."""
        squares = (self.summary.sd / self.penalty.scales) ** 2
        return np.sqrt(self.penalty.totals(squares) / self.penalty.totals(np.ones(len(squares))))

    def descent(self, sums: NormalEquations) -> Floats:
        """The descending gradient in terms of u."""
        return self.summary.centred(sums.gradient) / self.penalty.scales

    def u_of(self, params: Floats) -> Floats:
        """The intercept's entry is the fit at the columns' means."""
        return self.penalty.scales * np.append(params[0] + self.summary.mean @ params, params[1:])

    def params_of(self, u: Floats) -> Floats:
        return self.summary.uncentred(u / self.penalty.scales)
