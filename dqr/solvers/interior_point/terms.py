"""The parts of a penalty, as the interior point steps through them.

It sees a penalty as the `Term`s that `terms_of` returns. docs/architecture.md lists all that a new
penalty needs.
"""

from typing import TYPE_CHECKING

import numpy as np

from dqr.solvers.interior_point import hinges
from dqr.solvers.interior_point.systems import System
from dqr.typing import Floats, Indices

if TYPE_CHECKING:
    from dqr.solvers.interior_point.path import Program


class Term:
    """It keeps its own slack and dual variables. Each step calls these methods in this order.

    After `aim`, `add_right_hand_side` and `direct` run once more, for the corrector.
    """

    n_pairs = 0  # its hinges or cones; the driver counts two complementary products for each
    is_linear = True  # if not, the primal and dual steps must be equally long

    def weigh(self) -> None:
        """Begin a step."""

    def add_curvature(self, matrix: Floats) -> None:
        """Add to the left side of the normal equations."""

    def add_right_hand_side(self, total: Floats) -> None:
        """Add to their right side, once for the predictor and once for the corrector."""

    def direct(self, move: Floats) -> tuple[float, float]:
        """Take their solution, and return the longest dual and primal steps along it."""
        return np.inf, np.inf

    def slack_after(self, dual_step: float, primal_step: float) -> float:
        """The sum of the pairs' products that these steps would leave."""
        return 0.0

    def aim(self, target: float) -> None:
        """Set up the corrector for this barrier weight."""

    def advance(self, dual_step: float, primal_step: float) -> float:
        """Take the steps, and return the sum of the pairs' products."""
        return 0.0


def terms_of(program: Program, state: Floats, mu: float) -> list[Term]:
    """For a path that begins at the origin, with the rows in `state`."""
    Z, y, tau, x, penalty = program
    assert penalty is not None
    terms: list[Term] = [Ridge(penalty.ridge, x)] if penalty.ridge.any() else []
    alone, strengths = penalty.totals(np.ones(len(x))) == 1, penalty.strengths
    if len(columns := np.flatnonzero(alone & (strengths > 0))):
        terms.append(Absolutes(columns, strengths[columns], x, mu))
    if penalty.groups is not None and len(columns := np.flatnonzero(~alone & (strengths > 0))):
        terms.append(Norms(columns, penalty.groups[columns], strengths[columns], x, mu))
    if len(x) > len(y) and not isinstance(Z, System):
        terms.append(Damping(Z, tau, state, np.abs(y).mean() + np.abs(x[1:] @ Z[1:]).mean()))
    return terms


class Ridge(Term):
    """ridge x^2 / 2"""

    is_linear = False

    def __init__(self, ridge: Floats, x: Floats) -> None:
        self._ridge, self._x, self._columns = ridge, x.copy(), np.arange(len(x))

    def add_curvature(self, matrix: Floats) -> None:
        matrix[self._columns, self._columns] += self._ridge

    def add_right_hand_side(self, total: Floats) -> None:
        total -= self._ridge * self._x
        self._move = total  # which is solved in place

    def advance(self, dual_step: float, primal_step: float) -> float:
        self._x += primal_step * self._move
        return 0.0


class Absolutes(Term):
    """strength |x|, which is the median's check loss of a row whose one entry is 2 strength."""

    def __init__(self, columns: Indices, strengths: Floats, x: Floats, mu: float) -> None:
        self._columns, self._entries, self.n_pairs = columns, 2 * strengths, len(columns)
        self._state = hinges.start(-self._entries * x[columns], mu)

    def add_curvature(self, matrix: Floats) -> None:
        matrix[self._columns, self._columns] += self._entries**2 * hinges.weigh(self._state)

    def add_right_hand_side(self, total: Floats) -> None:
        total[self._columns] += self._entries * hinges.right_hand_side(self._state, 0.5)

    def direct(self, move: Floats) -> tuple[float, float]:
        self._state[hinges.DA] = self._entries * move[self._columns]
        return hinges.direct(self._state)

    def slack_after(self, dual_step: float, primal_step: float) -> float:
        return hinges.slack_after(self._state, dual_step, primal_step)

    def aim(self, target: float) -> None:
        hinges.aim(self._state, target)

    def advance(self, dual_step: float, primal_step: float) -> float:
        return hinges.advance(self._state, dual_step, primal_step)


class Damping(Term):
    """For more columns than rows, whose weights would drown the penalty's curvature in rounding.

    A proximal term on the rows' duals caps their weights. It lets the slacks lag behind the
    residuals, which the next step makes up.
    """

    def __init__(self, Z: Floats, tau: float, state: Floats, size: float) -> None:
        self._Z, self._tau, self._state, self._size = Z, tau, state, size
        self._lag = np.zeros(state.shape[1])

    def weigh(self) -> None:
        duals, weights = self._state[hinges.A] - (1 - self._tau), self._state[hinges.Q]
        self._damping = 1e-8 * self._size / (np.abs(duals).mean() + 1e-8)
        weights /= 1 + self._damping * weights

    def add_right_hand_side(self, total: Floats) -> None:
        self._state[hinges.T] += self._lag
        total += self._Z @ (self._state[hinges.Q] * self._lag)

    def advance(self, dual_step: float, primal_step: float) -> float:
        self._lag += primal_step * (self._damping * self._state[hinges.DA] - self._lag)
        return 0.0


class Norms(Term):
    """strength ||u||, for groups, as second-order cones.

    The primal point of a group is x = strength (t, u) with t >= ||u||, and the dual is s = (1, z)
    with ||z|| <= 1. Both are held as one flat array, with all the heads first. Steps use Nesterov
    and Todd's scaling W, for which W s = x / W is the point `_middle`.
    """

    is_linear = False

    def __init__(
        self, columns: Indices, groups: Indices, strengths: Floats, u: Floats, mu: float
    ) -> None:
        labels = np.unique(groups, return_inverse=True)[1]
        self.n_pairs = count = int(labels.max()) + 1
        self._columns, self._strengths = columns, strengths
        self._cone = np.concatenate([np.arange(count), labels])
        self._sign = np.where(np.arange(len(self._cone)) < count, 1.0, -1.0)
        self._pairs = np.nonzero(labels[:, None] == labels)
        tails = strengths * u[columns]
        heads = mu + np.sqrt(mu**2 + np.bincount(labels, tails**2))
        self._x = np.concatenate([heads, tails])
        self._s = np.concatenate([np.ones(count), -tails / heads[labels]])

    def add_curvature(self, matrix: Floats) -> None:
        x, s, n = self._x, self._s, self.n_pairs
        x_size, s_size = np.sqrt(self._det(x)), np.sqrt(self._det(s))
        x, s = x / x_size, s / s_size
        self._w = (x + self._sign * s) / np.sqrt(2 + 2 * self._dot(x, s))
        self._eta = np.sqrt(x_size / s_size)
        self._middle = self._scaled(self._s)
        self._goal = -self._x  # for dx + W^2 ds
        self._flat = 2 / (2 * self._w[self._cone] ** 2 - 1)[n:]
        (i, j), w, factors = self._pairs, self._w[n:], self._strengths / self._eta[n:]
        entries = factors[i] * factors[j] * ((i == j) - self._flat[i] * w[i] * w[j])
        matrix[self._columns[i], self._columns[j]] += entries

    def add_right_hand_side(self, total: Floats) -> None:
        n = self.n_pairs
        total[self._columns] += self._strengths * (self._s[n:] + self._respond(self._goal[n:]))

    def direct(self, move: Floats) -> tuple[float, float]:
        n, tails = self.n_pairs, self._strengths * move[self._columns]
        rest = self._goal[n:] - tails
        self._ds = np.concatenate([np.zeros(n), self._respond(rest)])
        along = np.bincount(self._cone[n:], self._flat * self._w[n:] * rest)
        self._dx = np.concatenate([self._goal[:n] - self._w[:n] * along, tails])
        return self._longest(self._s, self._ds), self._longest(self._x, self._dx)

    def slack_after(self, dual_step: float, primal_step: float) -> float:
        return float((self._x + primal_step * self._dx) @ (self._s + dual_step * self._ds))

    def aim(self, target: float) -> None:
        """Solve middle o v = 2 target e - (dx / W) o (W ds), where o is the Jordan product."""
        cone, is_head, middle = self._cone, self._sign > 0, self._middle
        ds = self._scaled(self._ds)
        dx = -middle - ds
        rest = np.where(is_head, 2 * target - self._dot(dx, ds), -dx[cone] * ds - ds[cone] * dx)
        head = self._dot(middle, self._sign * rest) / self._det(middle)
        quotient = np.where(is_head, head, (rest - head * middle) / middle[cone])
        self._goal = self._scaled(quotient) - self._x

    def advance(self, dual_step: float, primal_step: float) -> float:
        self._x, self._s = self._x + primal_step * self._dx, self._s + dual_step * self._ds
        return float(self._x @ self._s)

    def _dot(self, a: Floats, b: Floats) -> Floats:
        """Within each cone, and repeated for each of its entries."""
        return np.bincount(self._cone, a * b)[self._cone]

    def _det(self, a: Floats) -> Floats:
        return self._dot(a, self._sign * a)

    def _scaled(self, a: Floats) -> Floats:
        """W a"""
        w, along = self._w, self._dot(self._w, a)
        tails = a + w * (a[self._cone] + along) / (1 + w[self._cone])
        return self._eta * np.where(self._sign > 0, along, tails)

    def _respond(self, tails: Floats) -> Floats:
        """Solve with the tails' block of W^2."""
        n, labels = self.n_pairs, self._cone[self.n_pairs :]
        along = np.bincount(labels, self._w[n:] * tails)[labels]
        return (tails - self._flat * along * self._w[n:]) / self._eta[n:] ** 2

    def _longest(self, point: Floats, direction: Floats) -> float:
        """The first root of det(point + step direction)."""
        det, cross = self._det(point), self._dot(point, self._sign * direction)
        root = np.sqrt(np.maximum(cross**2 - det * self._det(direction), 0.0))
        return 1 / max(float(((root - cross) / det).max()), 1e-300)
