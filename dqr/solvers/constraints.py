"""Linear constraints on the coefficients, and how the solvers keep them.

A constraint is an exact penalty: a steep price on its violation. That is one more row of the check
loss, less a linear term, which a far row takes out. So both solvers for rows in memory serve as
they are. The penalised optimum is a lower bound at any price, and is the optimum if it is feasible.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import null_space

from dqr.solvers.basis import Basis
from dqr.solvers.interior_point import systems
from dqr.solvers.interior_point.path import Optimum
from dqr.typing import Floats, Indices, Mask

PRICES = 30.0 ** np.arange(6)  # as multiples of the total weight, which is nearly always enough
_ACTIVE = 1e-9  # slack, as a share of the fit's size


class Constraints(NamedTuple):
    """`matrix @ params >= bounds`. An equality is two of these."""

    matrix: Floats
    bounds: Floats
    is_equality: Mask

    @property
    def columns(self) -> Mask:
        """Those that they involve."""
        return np.any(self.matrix != 0, axis=0)

    def take(self, columns: Indices) -> Self:
        return self._replace(matrix=self.matrix[:, columns])

    def in_units_of_y(self, sd: Floats) -> Self:
        """So that a unit of slack is about what moves the fit by 1, for columns of this spread."""
        sizes = np.linalg.norm(self.matrix / sd, axis=1)
        return self._replace(matrix=self.matrix / sizes[:, None], bounds=self.bounds / sizes)

    def slack(self, params: Floats) -> Floats:
        return self.matrix @ params - self.bounds

    def hold(self, params: Floats, sd: Floats) -> bool:
        return bool((self.slack(params) >= -self._margin(params, sd)).all())

    def active(self, params: Floats, sd: Floats) -> Mask:
        return self.slack(params) <= self._margin(params, sd)

    def _margin(self, params: Floats, sd: Floats) -> Floats:
        return _ACTIVE * (np.abs(sd * params).max() + np.abs(self.bounds))

    def along(self, directions: Floats, params: Floats, sd: Floats) -> Floats:
        """The combinations of these directions that keep the active constraints as they are."""
        rows = self.matrix[self.active(params, sd)] @ directions
        return directions @ null_space(rows) if rows.size else directions

    def met_exactly(self, params: Floats, sd: Floats) -> Floats:
        """With the rounding taken out of the active constraints. Exact zeros stay."""
        params, active = params.copy(), self.active(params, sd)
        free = params != 0
        for row, bound in zip(self.matrix[active], self.bounds[active], strict=True):
            if len(column := np.flatnonzero(row)) == 1:
                params[column], free[column] = bound / row[column] + 0.0, False
        if active.any() and free.any():
            rows = self.matrix[active][:, free] / sd[free]
            params[free] -= np.linalg.lstsq(rows, self.slack(params)[active])[0] / sd[free]
        return params

    def pinned(self, params: Floats, sd: Floats) -> Mask:
        """The coefficients that the active constraints leave no freedom."""
        return np.linalg.norm(self.along(np.diag(1 / sd), params, sd), axis=1) * sd < 1e-8

    def widened(self, basis: Basis, sd: Floats) -> Basis:
        """With the directions that the data leaves open, but that the constraints can feel."""
        added, kept, nulls = list[Floats](), list[int](), list[Floats]()
        for column, direction in zip(basis.redundant, basis.null_space, strict=True):
            length = np.linalg.norm(direction * sd)
            others = np.reshape(added, (-1, len(sd))).T
            rest = (
                direction
                - others @ np.linalg.lstsq(self.matrix @ others, self.matrix @ direction)[0]
            )
            if np.linalg.norm(self.matrix @ rest) > 1e-9 * length:
                added.append(rest / length)
            else:
                kept.append(column)
                nulls.append(rest)
        matrix = np.column_stack([basis.matrix, *added])
        return Basis(matrix, np.array(kept, np.intp), np.reshape(nulls, (-1, len(sd))))

    def minimise(
        self,
        solve: Callable[[Any, Floats], Optimum],
        rows: tuple[Any, Floats],
        params_at: Callable[[Floats], Floats],
        coordinates: Floats,
        centre: Floats,
        summary: Any,
    ) -> Optimum:
        """`solve(Z, y)` for these rows, under the constraints.

        The residuals y are those at the coefficients `centre`. A step s of the solver moves those
        by `coordinates @ s`, and `params_at` gives the coefficients for its answer.
        """
        (Z, y), weight, m = rows, summary.moments.weight, len(rows[1])
        slack, normals = self.slack(centre), -(self.matrix @ coordinates).T
        reach = 1e3 * (np.abs(slack).max() + summary.moments.y_magnitude / weight) + 1e-100
        for price in PRICES:
            # The far row stays above the fit, where its loss undoes that of the others' slack.
            more = np.column_stack([normals, -normals.sum(axis=1)]) * (price * weight)
            targets = np.append(slack, price * reach * len(slack)) * (price * weight)
            optimum = solve(systems.take(Z, np.arange(m), more=more), np.append(y, targets))
            params = params_at(optimum.x)
            is_far = np.abs(self.matrix @ (params - centre)).max() < reach * price / 2
            if is_far and self.hold(params, summary.sd):
                break
        else:
            optimum = optimum._replace(gap=np.inf)
        return optimum._replace(dual=optimum.dual[:m])
