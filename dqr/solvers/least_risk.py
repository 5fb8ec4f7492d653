"""The alpha that predicts best, by an information criterion over a few fits of a pilot.

No formula in n and p gives it. It is near half of the pivotal alpha if a few columns matter, and
under a hundredth of it if the signal lies in the differences between correlated columns.
"""

from collections.abc import Callable
from math import inf, log, pi
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from dqr import config
from dqr.engine.dataset import MemoryDataset
from dqr.losses import check_loss
from dqr.solvers import tuning
from dqr.solvers.exact import working_set
from dqr.solvers.exact.solver import MAX_ITER
from dqr.solvers.exact.whole_columns import WholeColumns
from dqr.solvers.pilot import Pilot
from dqr.solvers.problem import Problem, Solution
from dqr.solvers.summary import DataSummary
from dqr.typing import Floats, Mask

# These three were chosen on the tuning data of the benchmark `default-alpha`.
_NEGLIGIBLE = 0.005  # a share of the loss that is not worth a smaller alpha and more columns
_PATIENCE = 12  # so many more columns, for no gain, are taken to be noise
_OUTLYING = 2  # times the price of a parameter: a row's loss, over the mean, that marks an outlier

_ON_FIT = 1e-5  # of the mean loss; a thousand times the loosest tolerance of the exact solver
_QUICK_FIT = 2e8  # rows times columns squared: about a tenth of a second, by timing
_STEPS_PER_ENTRY = 20  # so many of those products take as long as a fit's passes over one entry
_GROWTH = 6  # a step can treble the columns in use, and a working set can be twice those


class Trial(NamedTuple):
    alpha: float  # for all rows
    fit: Solution  # of the pilot
    freedom: int
    log_loss: float
    optimism: float  # how much higher that would be on new rows

    @property
    def risk(self) -> float:
        return self.log_loss + self.optimism


def price(taus: Any) -> Any:
    """With d parameters and n rows, the loss on new rows is higher by a share of this times d / n.

    The excess is tau (1 - tau) d / (n f), where f is the errors' density at their quantile. For
    standard normal errors, f and the mean loss both equal the normal density there.
    """
    return taus * (1 - taus) * 2 * pi * np.exp(ndtri(taus) ** 2)


def rows_needed(taus: Floats, p: int) -> Floats:
    """With these, fitting every column costs 2% of the loss, which is half of the optimism."""
    return 25 * p * price(taus)


def least_risk(pilot: Pilot, pose: Callable[[float], Problem], alphas: Floats) -> Trial:
    """The first of the falling `alphas` whose risk is negligibly above the least.

    `pose` gives the pilot's problem for an alpha. Each fit starts from the one before and costs
    more, so the walk ends as soon as it can.
    """
    first, *others = alphas.tolist()
    data, problem, most_columns = (
        MemoryDataset([pilot.block]),
        pose(first),
        _most_columns(pilot.whole),
    )
    (start,) = working_set.solve(data, [problem], MAX_ITER)
    walk = _Walk(pilot, problem.tau, first, start)
    if _affords_all_columns(pilot):
        walk.look_ahead(last := others.pop(), WholeColumns(pilot.block, pose(last)).solve(start))
    for alpha in others:
        if walk.is_settled() or np.count_nonzero(walk.latest.fit.params) > most_columns:
            break
        # The fit that goes too far costs the most, and its first round is enough to show that.
        (fit,) = working_set.grow(data, [problem := pose(alpha)], [walk.latest.fit], 1)
        if not fit.converged:
            if walk.is_too_far(alpha, fit):
                break
            (fit,) = working_set.grow(data, [problem], [fit], MAX_ITER)
        walk.step(alpha, fit)
    return walk.best()


class _Walk:
    """Fits at falling alphas, with their risks. One that is not certified is passed over."""

    def __init__(self, pilot: Pilot, tau: float, alpha: float, fit: Solution) -> None:
        self._pilot, self._tau = pilot, tau
        self._trials: list[Trial] = []
        self._end: Trial | None = None
        self._outlying = np.zeros(pilot.block.n_rows)
        self._add(alpha, fit)

    @property
    def latest(self) -> Trial:
        return self._trials[-1]

    def step(self, alpha: float, fit: Solution) -> None:
        if fit.converged:
            self._add(alpha, fit)

    def look_ahead(self, alpha: float, fit: Solution) -> None:
        """To the end, since correlated columns and rare levels can hide a gain behind a plateau."""
        if fit.converged:
            self._end = self._judge(alpha, fit)

    def best(self, *more: Trial) -> Trial:
        trials = [*self._trials, *more, *([self._end] if self._end else [])]
        least = min(trial.risk for trial in trials)
        return next(trial for trial in trials if trial.risk <= least + _NEGLIGIBLE)

    def is_settled(self, *more: Trial) -> bool:
        """Whether no smaller alpha is likely to be better."""
        best, latest = self.best(*more), more[-1] if more else self.latest
        if best is self._end:
            return False
        # No later fit has less loss than the end, or much less optimism than the latest.
        floor = self._end.log_loss + latest.optimism if self._end else -inf
        is_noise = latest.freedom >= best.freedom + _PATIENCE or latest.optimism == inf
        return is_noise or best.risk <= floor + _NEGLIGIBLE

    def is_too_far(self, alpha: float, unfinished: Solution) -> bool:
        trial = self._judge(alpha, unfinished)
        return trial.risk > self.latest.risk and self.is_settled(trial)

    def _add(self, alpha: float, fit: Solution) -> None:
        self._trials.append(self._judge(alpha, fit))
        residuals, loss, on_fit = self._measure(fit.params)
        excess = check_loss(residuals, self._tau) / loss - _OUTLYING * price(self._tau)
        self._outlying = np.where(on_fit, self._outlying, np.maximum(excess, 0.0))
        if self._end:
            self._end = self._judge(self._end.alpha, self._end.fit)

    def _judge(self, alpha: float, fit: Solution) -> Trial:
        _, loss, on_fit = self._measure(fit.params)
        # The degrees of freedom are the rows on the fit, which are fewer than the coefficients
        # under a ridge or a group norm. Ties put more rows there, and add no freedom.
        freedom = min(n_on_fit := int(on_fit.sum()), int(np.count_nonzero(fit.params)))
        share = freedom / self._pilot.summary.n_effective
        # As in generalised cross-validation, it has no bound as the fit nears every row.
        optimism = -price(self._tau) * log(1 - share) if share < 1 else inf
        # Bending to pass through a row that was an outlier until now gains nothing on new rows.
        optimism += self._mean(self._outlying * on_fit) * freedom / max(n_on_fit, 1)
        return Trial(alpha, fit, freedom, log(loss), optimism)

    def _measure(self, params: Floats) -> tuple[Floats, float, Mask]:
        """The residuals, the mean loss with a floor for rounding, and the rows on the fit."""
        residuals, noise = (
            self._pilot.block.residuals(params[None])[0],
            self._pilot.summary.noise(params),
        )
        loss = max(self._mean(check_loss(residuals, self._tau)), noise)
        return residuals, loss, np.abs(residuals) <= max(_ON_FIT * loss, noise)

    def _mean(self, values: Floats) -> float:
        return float(self._pilot.block.total(values)) / self._pilot.summary.moments.weight


def _affords_all_columns(pilot: Pilot) -> bool:
    n, m, p = pilot.whole.moments.n_rows, pilot.block.n_rows, len(pilot.whole.mean)
    is_quick = m * p * p <= max(_QUICK_FIT, _STEPS_PER_ENTRY * n * p)
    return is_quick and p < min(m, tuning.max_columns())


def _most_columns(summary: DataSummary) -> float:
    """The most in use from which one more step is sure to fit on the client, with all rows."""
    n, p = summary.moments.n_rows, len(summary.mean)
    if p <= tuning.max_columns():
        return p
    vectors, column = tuning.whole_column_bytes(n, 0), summary.n_bytes / p
    room = (config.client_memory() - vectors) / tuning.whole_column_bytes(0, column)
    return min(room, 2 * tuning.max_columns()) / _GROWTH
