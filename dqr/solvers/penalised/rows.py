"""The penalised optimum of a block that the client holds, found on a working set of its rows.

The rows near the fit go to the interior point, with two pseudo-rows that sum the others. Rows
that then change sides join the near ones, until none does.
"""

import numpy as np

from dqr.blocks.block import Block
from dqr.losses import check_loss
from dqr.penalties.penalty import Penalty
from dqr.solvers import plan, small
from dqr.solvers.penalised.task import Answer, Task
from dqr.solvers.problem import TIE_MARGIN
from dqr.solvers.small import penalised
from dqr.typing import Floats, Indices, Mask

_MAX_LINEARISATIONS = 200
_MAX_BANDS = 30
_MARGIN = 6  # rows held for each row of drift; see `dqr.solvers.plan`


class HeldRows:
    def __init__(self, block: Block, task: Task) -> None:
        self._X = block.X.tile(slice(0, block.n_rows))
        self._y, self._w, self._task = block.y, block.weights(), task
        census, (n, p) = task.census, (block.n_rows, block.X.n_columns)
        leverage = self._X.squared().predict(1 / (census.sd**2 + census.mean**2)[None])[0]
        self._reach = (1 + leverage / p) / 2
        self._usual_weight = small.typical_size(self._w, 0.0)
        self._capacity = min(n, plan.dense_rows(p))

    def solve(self, start: Answer) -> Answer:
        """Linearise the penalty and solve, until that gains nothing. Once, if it is convex."""
        penalty, answer = self._task.penalty, start
        linear = penalty.linearised(start.params)
        for _ in range(_MAX_LINEARISATIONS):
            before, answer = answer, self._solve_convex(linear, answer)
            solved, linear = linear, penalty.linearised(answer.params)
            if not answer.converged or np.array_equal(linear.strengths, solved.strengths):
                return answer
            # The point before is stationary if its own linearisation could not improve on it.
            gain = self._objective(solved, before.params) - self._objective(solved, answer.params)
            if (gap := max(gain, 0.0) + answer.gap) <= self._allowance(before.params) / 2:
                objective = self._objective(penalty, before.params)
                if before is not start:
                    return answer._replace(params=before.params, objective=objective, gap=gap)
        return answer._replace(gap=gap, converged=False)

    def _solve_convex(self, penalty: Penalty, start: Answer) -> Answer:
        params, slopes, (n, p) = start.params, start.slopes, (len(self._y), len(start.params))
        census = self._task.census
        gradient = census.centred(self._X.project((slopes * self._w)[None])[0])
        drift = np.linalg.norm(penalty.imbalance(params, gradient) / census.sd) / self._usual_weight
        size = _MARGIN * drift + 2.5 * p + 100
        blur = 0.0
        if size > n / 3 > 4 * p + 200:
            params, size, blur = self._rough_fit(penalty, params)

        gap, residuals = np.inf, self._residuals(params)
        held = np.abs(residuals) < blur  # which takes in ties, however many
        for attempt in range(_MAX_BANDS):
            held |= self._nearest(residuals, params, size)
            if attempt and 3 * held.sum() > n == self._capacity:  # rows crowd the fit
                held[:] = True
            if held.sum() > self._capacity:
                raise plan.too_large(f"{held.sum():,} rows of {p:,} columns")
            moved, slopes, gap = self._solve_band(penalty, params, residuals, held)
            after = self._residuals(moved)
            crossed = ((after < 0) != (residuals < 0)) & ~held
            if crossed.sum() > held.sum() or (gap == np.inf and not held.all()):
                size, gap = 2.5 * held.sum(), np.inf
                continue
            stalled = not crossed.any() and np.array_equal(moved, params)
            # The gap also counts what the rows that changed sides add to the loss.
            gap += float(self._w[crossed] @ np.abs(after[crossed]))
            loose = self._allowance(params, residuals) > 3 * self._allowance(moved, after)
            params, residuals, held = moved, after, held | crossed
            if gap <= self._allowance(params, residuals) or stalled or not (crossed.any() or loose):
                break
            size = held.sum() / 2
        objective = self._objective(self._task.penalty, params, residuals)
        converged = gap <= self._allowance(params, residuals)
        return Answer(params, slopes, None, objective, gap, converged, start.n_iter)

    def _rough_fit(self, penalty: Penalty, params: Floats) -> tuple[Floats, float, float]:
        """The first steps, on all rows or a sample.

        Also returns the size of a band for the last steps, and of residuals that may yet be zero.
        """
        n, p, tau = len(self._y), len(params), self._task.tau
        share = min(0.45 * (n * p) ** (2 / 3) + 3 * p / min(tau, 1 - tau), 0.7 * self._capacity) / n
        chances = np.minimum(share * self._reach * self._w / self._usual_weight, 1.0)
        if share > 0.6 and n == self._capacity:
            chances[:] = 1.0
        rows = np.flatnonzero(np.random.default_rng(0).random(n) < chances)
        X, w = self._X.take(rows).dense(self._y), self._w[rows] / chances[rows]
        Z, residuals = self._coordinates(X, w), w * (self._y[rows] - X @ params)
        u = start = penalty.scales * params
        noise = TIE_MARGIN * self._task.census.rounding(params) * np.median(w)
        # From far away, the residuals shrink on the way, and so does what counts as near.
        left, extent, mu = residuals, np.inf, 0.0
        while noise < (new_extent := small.rough_quantile(np.abs(left), 0.9)) < extent / 4:
            extent, mu = new_extent, small.typical_size(left, noise) / 100
            u = penalised.approach(Z, left, tau, penalty, u, 30 * mu, mu)
            left = residuals - (u - start) @ Z
        # Columns that the penalty holds at zero add nothing to the sample's error.
        n_free = ((penalty.strengths * penalty.norms(u) > 10 * mu) | (penalty.strengths == 0)).sum()
        drift = np.sqrt(n_free * tau * (1 - tau) * n * (n / len(rows) - 1))
        size = _MARGIN * drift + 4 * p + len(rows) / 16
        return self._moved(params, u), size, mu / float(np.median(w))

    def _nearest(self, residuals: Floats, params: Floats, size: float) -> Mask:
        if 1.5 * size >= len(residuals):
            return np.ones(len(residuals), dtype=bool)
        distances = np.abs(residuals) / self._reach
        width = np.partition(distances, int(size))[int(size)]
        return distances <= max(width, TIE_MARGIN * self._task.census.rounding(params))

    def _solve_band(
        self, penalty: Penalty, params: Floats, residuals: Floats, held: Mask
    ) -> tuple[Floats, Floats, float]:
        """The new coefficients, all rows' slopes, and the gap if no other row changed sides."""
        rows: Indices = np.flatnonzero(held)
        tau, below = self._task.tau, residuals < 0
        X, w, y = self._X.take(rows).dense(self._y), self._w[rows], (self._w * residuals)[rows]
        noise = TIE_MARGIN * self._task.census.rounding(params) * self._usual_weight
        scale = small.typical_size(y, noise) or small.typical_size(self._w * residuals, noise)
        if 2 * len(params) > len(held):  # the fit may pass through every row
            scale = max(scale, 3 * penalty.value(params) / len(held))
        Z = self._coordinates(X, w)
        if len(rows) < len(held):
            sides = np.array([below & ~held, ~(below | held)]) * self._w
            Z = np.hstack([Z, self._coordinates(self._X.project(sides), np.ones(2))])
            y = np.append(y, sides @ residuals)
        goal = self._allowance(params, residuals) / 4
        u = penalty.scales * params
        optimum = penalised.minimise(Z, y, tau, penalty, u, 0.3 * (scale or noise), goal)
        slopes = np.where(below, optimum.slopes[-2:][0], optimum.slopes[-1])  # the pseudo-rows'
        slopes[rows] = optimum.slopes[: len(rows)]
        return self._moved(params, optimum.u), slopes, optimum.gap

    def _coordinates(self, X: Floats, w: Floats) -> Floats:
        """Weighted rows, centred, in the penalty's scales, and transposed."""
        Z = np.multiply.outer(-self._task.census.mean, X[:, 0])
        Z += X.T
        Z *= 1 / self._task.penalty.scales[:, None]
        Z *= w
        return Z

    def _moved(self, params: Floats, u: Floats) -> Floats:
        """The intercept's entry of u is that of the centred columns, up to a constant."""
        moved = u / self._task.penalty.scales
        moved[0] -= self._task.census.mean @ (moved - params)
        return moved

    def _residuals(self, params: Floats) -> Floats:
        return self._y - self._X.predict(params[None])[0]

    def _loss(self, residuals: Floats) -> float:
        return float(check_loss(residuals, self._task.tau) @ self._w)

    def _objective(self, penalty: Penalty, params: Floats, known: Floats | None = None) -> float:
        residuals = self._residuals(params) if known is None else known
        return self._loss(residuals) + penalty.value(params)

    def _allowance(self, params: Floats, known: Floats | None = None) -> float:
        residuals = self._residuals(params) if known is None else known
        scale = small.typical_size(residuals, TIE_MARGIN * self._task.census.rounding(params))
        return self._task.allowance(params, self._loss(residuals), scale)
