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
from dqr.typing import Floats

# These two were chosen on the tuning data of the benchmark `default-alpha`.
_NEGLIGIBLE = 0.005  # a share of the loss that is not worth a smaller alpha and more columns
_PATIENCE = 12  # so many more columns, for no gain, are taken to be noise

_ON_FIT = 1e-5  # of the mean loss; a thousand times the loosest tolerance of the exact solver
_QUICK_FIT = 2e8  # rows times columns squared: about a tenth of a second, by timing
_STEPS_PER_ENTRY = 20  # of those products cost as much as a fit's passes spend on an entry of X
_GROWTH = 6  # a step can treble the columns in use, and a working set can be twice those


class Trial(NamedTuple):
    alpha: float  # for all rows
    fit: Solution  # of the pilot
    log_loss: float
    optimism: float  # how much higher that would be on new rows

    @property
    def risk(self) -> float:
        return self.log_loss + self.optimism

    @property
    def n_used(self) -> int:
        return int(np.count_nonzero(self.fit.params))


def price(taus: Any) -> Any:
    """With d parameters and n rows, the loss on new rows is higher by a share of this times d / n.

    The excess is tau (1 - tau) d / (n f), where f is the errors' density at their quantile. For
    standard normal errors, f and the mean loss both equal the normal density there.
    """
    return taus * (1 - taus) * 2 * pi * np.exp(ndtri(taus) ** 2)


def rows_needed(taus: Floats, p: int) -> Floats:
    """With these, fitting every column costs 1% of the loss, which is half of the optimism."""
    return 50 * p * price(taus)


def least_risk(pilot: Pilot, pose: Callable[[float], Problem], alphas: Floats) -> Trial:
    """The first of the falling `alphas` whose risk is negligibly above the least.

    `pose` gives the pilot's problem for an alpha. Each fit starts from the one before and costs
    more, so the walk ends as soon as it can.
    """
    data, most_columns = MemoryDataset([pilot.block]), _most_columns(pilot.whole)

    def trial(alpha: float, solve: Callable[[Problem], Solution]) -> Trial:
        problem = pose(alpha)
        fit = solve(problem)
        return Trial(alpha, fit, *_judge(pilot, problem.tau, fit.params))

    def from_latest(problem: Problem) -> Solution:
        return working_set.grow(data, [problem], [walk[-1].fit], MAX_ITER)[0]

    def on_all_columns(problem: Problem) -> Solution:
        return WholeColumns(pilot.block, problem).solve(walk[0].fit)

    first, *others = alphas.tolist()
    walk = [trial(first, lambda problem: working_set.solve(data, [problem], MAX_ITER)[0])]
    # Correlated columns and rare levels can hide a gain behind a plateau, which this sees past.
    end = trial(others.pop(), on_all_columns) if _affords_all_columns(pilot) else None
    end = end if end is not None and end.fit.converged else None
    for alpha in others:
        if _is_settled(walk, end) or walk[-1].n_used > most_columns:
            break
        if (latest := trial(alpha, from_latest)).fit.converged:
            walk.append(latest)
    return _best(walk, end)


def _judge(pilot: Pilot, tau: float, params: Floats) -> tuple[float, float]:
    """The logarithm of the mean loss, and its optimism."""
    block, summary = pilot.block, pilot.summary
    residuals = block.residuals(params[None])[0]
    loss = float(block.total(check_loss(residuals, tau))) / summary.moments.weight
    loss += summary.noise(params)  # so that perfect fits are equal
    # The degrees of freedom are the rows on the fit, which are fewer than the coefficients under a
    # ridge or a group norm. Ties put more rows there, and add no freedom.
    n_on_fit = np.count_nonzero(np.abs(residuals) <= _ON_FIT * loss)
    share = min(n_on_fit, np.count_nonzero(params)) / summary.n_effective
    # As in generalised cross-validation, the optimism has no bound as the fit nears every row.
    return log(loss), -price(tau) * log(1 - share) if share < 1 else inf


def _best(walk: list[Trial], end: Trial | None) -> Trial:
    trials = walk if end is None else [*walk, end]
    least = min(trial.risk for trial in trials)
    return next(trial for trial in trials if trial.risk <= least + _NEGLIGIBLE)


def _is_settled(walk: list[Trial], end: Trial | None) -> bool:
    """Whether no smaller alpha is likely to be better."""
    best, latest = _best(walk, end), walk[-1]
    if best is end:
        return False
    # No later fit has less loss than the end, or much less optimism than the latest.
    least_loss = -inf if end is None else end.log_loss
    if latest.optimism == inf or best.risk <= least_loss + latest.optimism + _NEGLIGIBLE:
        return True
    return latest.n_used >= best.n_used + _PATIENCE and latest.risk > walk[-2].risk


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
