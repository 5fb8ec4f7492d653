"""The parts of a penalised objective, as the interior point steps through them.

Each keeps its own slack and dual variables. In a step it adds its curvature and its pull to the
normal equations, is told the resulting move, and says how far it can go that way.
"""

import numpy as np

from dqr.solvers.small import hinges
from dqr.solvers.small.kernels import weighted_gram
from dqr.typing import Floats, Indices

_BLAS_FROM = 48  # columns; narrower Gram matrices are quicker without it


class _Hinges:
    def __init__(self, residuals: Floats, mu: float) -> None:
        self.state, self.count = hinges.start(residuals, mu), len(residuals)

    def slack_after(self, dual_step: float, primal_step: float) -> float:
        return hinges.slack_after(self.state, dual_step, primal_step)

    def aim(self, target: float) -> None:
        hinges.aim(self.state, target)

    def advance(self, dual_step: float, primal_step: float) -> float:
        return hinges.advance(self.state, dual_step, primal_step)


class Loss(_Hinges):
    def __init__(self, Z: Floats, residuals: Floats, tau: float, mu: float) -> None:
        super().__init__(residuals, mu)
        self._Z, self._tau = Z, tau
        self._scaled = np.empty_like(Z) if len(Z) >= _BLAS_FROM else None

    @property
    def slopes(self) -> Floats:
        return self.state[hinges.A] - (1 - self._tau)

    def balance(self, columns: Indices) -> None:
        """Take out the gradient that rounding has left in some columns, if the slopes have room."""
        Z, a, s = self._Z[columns], self.state[hinges.A], self.state[hinges.S]
        room = np.minimum(a, s)
        shares = np.linalg.lstsq((Z * room) @ Z.T, Z @ self.slopes)[0] @ Z
        if np.abs(shares).max() < 0.5:
            a -= room * shares
            s += room * shares

    def curvature(self) -> Floats:
        weights = self._weights()
        if self._scaled is None:
            return weighted_gram(self._Z, weights)
        np.multiply(self._Z, np.sqrt(weights), out=self._scaled)
        return np.dot(self._scaled, self._scaled.T)

    def _weights(self) -> Floats:
        return hinges.weigh(self.state)

    def add_pull(self, total: Floats) -> None:
        total += np.dot(self._Z, hinges.pull(self.state, self._tau))

    def direct(self, move: Floats) -> tuple[float, float]:
        np.dot(move, self._Z, out=self.state[hinges.DA])
        return hinges.direct(self.state)


class DampedLoss(Loss):
    """For more columns than rows, whose weights would drown the penalty's curvature in rounding.

    A proximal term on the duals caps the weights. It lets the slacks lag behind the residuals,
    which the next step makes up.
    """

    def __init__(self, Z: Floats, residuals: Floats, tau: float, mu: float, size: float) -> None:
        super().__init__(Z, residuals, tau, mu)
        self._size, self._lag = size, np.zeros(len(residuals))

    def _weights(self) -> Floats:
        weights = super()._weights()
        self._damping = 1e-8 * self._size / (np.abs(self.slopes).mean() + 1e-8)
        weights /= 1 + self._damping * weights
        return weights

    def add_pull(self, total: Floats) -> None:
        pulls = hinges.pull(self.state, self._tau) + self.state[hinges.Q] * self._lag
        self.state[hinges.T] += self._lag
        total += np.dot(self._Z, pulls)

    def advance(self, dual_step: float, primal_step: float) -> float:
        self._lag += primal_step * (self._damping * self.state[hinges.DA] - self._lag)
        return super().advance(dual_step, primal_step)


class Absolutes(_Hinges):
    """strength |u| is the median's check loss of a row whose one entry is twice the strength."""

    def __init__(self, columns: Indices, strengths: Floats, u: Floats, mu: float) -> None:
        self._columns, self._entries = columns, 2 * strengths
        super().__init__(-self._entries * u[columns], mu)

    def add_curvature(self, matrix: Floats) -> None:
        matrix[self._columns, self._columns] += self._entries**2 * hinges.weigh(self.state)

    def add_pull(self, total: Floats) -> None:
        total[self._columns] += self._entries * hinges.pull(self.state, 0.5)

    def direct(self, move: Floats) -> tuple[float, float]:
        self.state[hinges.DA] = self._entries * move[self._columns]
        return hinges.direct(self.state)


class Norms:
    """strength ||u||, for groups, as second-order cones.

    The primal point of a group is x = strength (t, u) with t >= ||u||, and the dual is s = (1, z)
    with ||z|| <= 1. Both are held as one flat array, with all the heads first. Steps use Nesterov
    and Todd's scaling W, for which W s = x / W is the point `_middle`.
    """

    def __init__(
        self, columns: Indices, groups: Indices, strengths: Floats, u: Floats, mu: float
    ) -> None:
        labels = np.unique(groups, return_inverse=True)[1]
        self.count = count = int(labels.max()) + 1
        self._columns, self._strengths = columns, strengths
        self._cone = np.concatenate([np.arange(count), labels])
        self._sign = np.where(np.arange(len(self._cone)) < count, 1.0, -1.0)
        self._pairs = np.nonzero(labels[:, None] == labels)
        tails = strengths * u[columns]
        heads = mu + np.sqrt(mu**2 + np.bincount(labels, tails**2))
        self._x = np.concatenate([heads, tails])
        self._s = np.concatenate([np.ones(count), -tails / heads[labels]])

    def add_curvature(self, matrix: Floats) -> None:
        x, s, n = self._x, self._s, self.count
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

    def add_pull(self, total: Floats) -> None:
        n = self.count
        total[self._columns] += self._strengths * (self._s[n:] + self._respond(self._goal[n:]))

    def direct(self, move: Floats) -> tuple[float, float]:
        n, tails = self.count, self._strengths * move[self._columns]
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
        n, labels = self.count, self._cone[self.count :]
        along = np.bincount(labels, self._w[n:] * tails)[labels]
        return (tails - self._flat * along * self._w[n:]) / self._eta[n:] ** 2

    def _longest(self, point: Floats, direction: Floats) -> float:
        """The first root of det(point + step direction)."""
        det, cross = self._det(point), self._dot(point, self._sign * direction)
        root = np.sqrt(np.maximum(cross**2 - det * self._det(direction), 0.0))
        return 1 / max(float(((root - cross) / det).max()), 1e-300)
