"""The optimum for columns of which the client holds every row.

SCAD and MCP are concave, so the lasso with their slopes at a point lies above them. Solving that
lasso and linearising again lowers the objective until the point is stationary (Zou and Li, 2008).
"""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse

from dqr.blocks.block import Block
from dqr.losses import check_loss
from dqr.penalties.penalty import Penalty
from dqr.solvers import in_memory, tuning
from dqr.solvers.interior_point import linalg
from dqr.solvers.interior_point.path import Optimum, Program
from dqr.solvers.problem import Problem, Solution
from dqr.solvers.quantiles import typical_size
from dqr.typing import Floats

_MAX_LINEARISATIONS = 200


class WholeColumns:
    def __init__(self, block: Block, problem: Problem) -> None:
        self._block = block._replace(X=block.X.tile(slice(0, block.n_rows)))
        self._problem, self._w = problem, block.weights()
        self._usual_weight = typical_size(self._w, 0.0)
        self._Z, self._centre = _design(
            self._block, problem.summary.mean, problem.penalty_or_zero.scales
        )

    def solve(self, start: Solution) -> Solution:
        """`start` must have a dual, from which the distance to the optimum is judged."""
        penalty, now = self._problem.penalty_or_zero, start
        linear = penalty.linearised(start.params)
        for _ in range(_MAX_LINEARISATIONS):
            before, now = now, self._solve_convex(linear, now)
            solved, linear = linear, penalty.linearised(now.params)
            if not now.converged or np.array_equal(linear.strengths, solved.strengths):
                return now
            # The point before is stationary if its own linearisation could not improve on it.
            gain = before.objective - penalty.value(before.params) + solved.value(before.params)
            gain -= now.objective - penalty.value(now.params) + solved.value(now.params)
            gap = max(gain, 0.0) + now.gap
            if before is not start and gap <= self._measure(before.params)[1] / 2:
                return replace(now, params=before.params, objective=before.objective, gap=gap)
        return replace(now, gap=gap, converged=False)

    def _solve_convex(self, penalty: Penalty, start: Solution) -> Solution:
        params, summary = start.params, self._problem.summary

        def params_at(x: Floats) -> Floats:
            """The first entry of x is the intercept of the centred columns, up to a constant."""
            moved = x / penalty.scales
            moved[0] -= self._centre @ (moved - params)
            return moved

        def goal(program: Program) -> float:
            return self._measure(params_at(program.origin), program.y[: len(self._w)])[1] / 4

        violation = penalty.kkt_residual(params, self._Z @ start.dual * penalty.scales)
        sign_changes = float(np.linalg.norm(violation / summary.sd)) / self._usual_weight
        y = self._w * self._block.residuals(params[None])[0]
        program = Program(self._Z, y, self._problem.tau, penalty.scales * params, penalty)
        noise = summary.noise(params) * self._usual_weight

        def solve(Z: Any, y: Floats) -> Optimum:
            posed = program._replace(Z=Z, y=y)
            return in_memory.minimise_penalised(posed, goal, noise, sign_changes)

        if (constraints := self._problem.constraints) is None:
            x, dual, gap, _ = solve(self._Z, y)
        else:
            coordinates = np.diag(1 / penalty.scales)
            coordinates[0] -= self._centre / penalty.scales
            sign_changes = np.inf
            x, dual, gap, _ = constraints.minimise(
                solve, (self._Z, y), params_at, coordinates, params, summary
            )
        objective, tolerance = self._measure(params_at(x))
        return Solution(params_at(x), objective, gap, gap <= tolerance, start.n_iter, dual)

    def _measure(self, params: Floats, weighted: Floats | None = None) -> tuple[float, float]:
        """The objective, and the tolerance on its gap, given the weighted residuals if known."""
        problem = self._problem
        y = self._w * self._block.residuals(params[None])[0] if weighted is None else weighted
        objective = float(check_loss(y, problem.tau).sum()) + problem.cost(params)
        scale = typical_size(y / self._w, problem.summary.noise(params))
        return objective, problem.tolerance(params, objective, scale)


def _design(block: Block, mean: Floats, scales: Floats) -> tuple[Any, Floats]:
    """The weighted rows in the penalty's scales, transposed, and the centre taken from them.

    In a sparse design only full columns are centred, so that the others keep their zeros.
    """
    if not tuning.is_sparse(block.n_rows, block.X.n_columns, block.X.n_stored):
        Z = np.ones((block.X.n_columns, block.n_rows))
        for form, run in block.X.runs():
            Z[run] = form.dense().T
        linalg.standardise(Z, mean, 1 / scales, block.weights())
        return Z, mean
    X = block.X.sparse()
    centre = mean * (2 * np.bincount(X.indices, minlength=len(mean)) > block.n_rows)
    X = X - X[:, [0]] @ scipy.sparse.csr_array(centre[None])
    weighted = scipy.sparse.diags_array(block.weights()) @ X @ scipy.sparse.diags_array(1 / scales)
    return weighted.tocsr().T, centre
