"""The interior point for a panel, whose levels' effects are eliminated from every step.

The driver sees only the other coefficients, so penalties work as they do without levels.
"""

from dataclasses import dataclass

import numpy as np

from dqr.passes.panel.rows import PanelRows
from dqr.solvers.interior_point import hinges, path, systems
from dqr.solvers.interior_point.linalg import cholesky_solve
from dqr.solvers.interior_point.path import Optimum, Program
from dqr.typing import Floats

_RIDGE = 1e-13  # of the diagonal, so that LAPACK meets no lost pivot where the optimum is flat
_FEASIBLE = 1e-9  # of the sum of a column's sizes; it counts only times the error of the answer


@dataclass
class LevelSystem(systems.System):
    """Each row is multiplied by its entry in `w`.

    The tilts are the negative gradients of a linear term in the objective, which stands for rows
    that are taken to stay on their sides.
    """

    rows: PanelRows
    w: Floats
    tilt: Floats
    level_tilts: Floats

    def gram(self, weights: Floats) -> Floats:
        runs, self._weights = self.rows.runs, weights * self.w * self.w
        self._inverses = runs.is_profiled / (runs.sums(self._weights) + 1e-300)
        matrix = self.rows.gram(self._weights)
        np.einsum("jj->j", matrix)[:] *= 1 + _RIDGE
        return matrix

    def rmatvec(self, values: Floats) -> Floats:
        runs, values = self.rows.runs, values * self.w
        self._shifts = (runs.sums(values) + self.level_tilts) * self._inverses
        values -= self._weights * runs.spread(self._shifts)
        return self.rows.rmatvec(values) + self.tilt

    def matvec(self, x: Floats) -> Floats:
        """With the effects' move for the last right-hand side."""
        fitted = self.rows.matvec(x)
        fitted += self.rows.runs.spread(self._shifts - self.means(fitted))
        return fitted * self.w

    def means(self, values: Floats) -> Floats:
        """By level, under the last weights."""
        return self.rows.runs.sums(self._weights * values) * self._inverses


def minimise(program: Program, mu: float, goal: float) -> tuple[Optimum, Floats]:
    """With the residuals there. `program.Z` is a `LevelSystem`."""
    return path.minimise_system(program, mu, goal, _certified)


@np.errstate(all="ignore")  # a breakdown shows in the gap
def _certified(found: path.Path, goal: float) -> tuple[Optimum, Floats]:
    (Z, y, _, origin, penalty), state = found.program, found.state
    assert penalty is not None
    rows, runs, dual, sizes = Z.rows, Z.rows.runs, Z.w * found.dual, np.abs(Z.w)
    gradient, unbalanced = rows.rmatvec(dual) + Z.tilt, runs.sums(dual) + Z.level_tilts
    rounding = _FEASIBLE * rows._replace(dense=np.abs(rows.dense)).rmatvec(sizes)
    if not (np.abs(unbalanced) * runs.is_profiled <= _FEASIBLE * runs.sums(sizes)).all():
        return Optimum(origin, found.dual, np.inf), y

    # The driver keeps the residuals, and not the effects, which are what those leave to explain.
    fitted = y - state[hinges.V] + state[hinges.U]
    matrix, candidates = Z.gram(weights := hinges.weigh(state)), []
    for x in [found.x.copy(), *path.with_zeros(penalty, found.x, gradient, goal)][::-1]:
        moves = rows.matvec(x - origin)
        candidates.append((x, y - Z.w * (moves + runs.spread(Z.means(fitted / Z.w - moves)))))
    if not (penalty.strengths.any() or penalty.ridge.any()):
        # Least squares under the last weights moves the fit exactly onto the rows that define it.
        (x, residuals), level = candidates[-1], LevelSystem(rows, Z.w, 0 * origin, 0 * unbalanced)
        level._weights, level._inverses = Z._weights, Z._inverses
        systems.factorise(matrix, len(x))
        cholesky_solve(matrix, step := level.rmatvec(weights * residuals))
        candidates = [(x + step, residuals - level.matvec(step)), (x, residuals)]
    gaps = [
        hinges.gap(state, residuals) + path.penalty_gap(penalty, x, gradient, rounding)
        for x, residuals in candidates
    ]
    best = int(np.argmin(np.maximum(np.nan_to_num(gaps, nan=np.inf), goal)))
    (x, residuals), gap = candidates[best], gaps[best]
    return Optimum(x, found.dual, gap if gap >= 0 else np.inf), residuals
