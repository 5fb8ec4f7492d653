"""Penalised fits of one data set, at any alphas."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dqr.engine.dataset import Dataset
from dqr.penalties.kinds import KINDS, Family
from dqr.solvers import named, newton
from dqr.solvers.batch import Solution
from dqr.solvers.named.run import Run
from dqr.solvers.overview import Columns
from dqr.solvers.penalised import certified, levels, smoothed
from dqr.solvers.penalised.census import Response, describe_response, take_census
from dqr.solvers.penalised.task import Task
from dqr.typing import Floats, Indices

_ADAPTIVE_EPS = 1e-6


class Settings(NamedTuple):
    taus: Floats
    penalty: str
    l1_ratio: float
    concavity: float | None
    weights: Floats  # by column, with 0 for the intercept
    groups: Indices | None
    standardize: bool
    smoothing: float | str | None
    solver: str
    tol: float | None
    max_iter: int
    seed: int

    @property
    def ends_exactly(self) -> bool:
        """Otherwise the exact fit is only a start or a bound, and `tol` is not meant for it."""
        return self.solver == "auto" and self.smoothing is None


def _once(method: Callable[[Any], Any]) -> Any:
    """`cached_property`, less its lock in Python 3.11, on which fits that share passes deadlock."""

    def get(self: Any) -> Any:
        if method not in self._known:
            self._known[method] = method(self)
        return self._known[method]

    return property(get, doc=method.__doc__)


class Fitter:
    """It measures what the penalty needs of the data once, and only if it is needed."""

    def __init__(self, data: Dataset, columns: Columns, settings: Settings) -> None:
        self._data, self._columns, self._settings = data, columns, settings
        self._known: dict[Any, Any] = {}
        self.census = take_census(data, columns)

    def solve(self, alphas: Floats) -> tuple[list[Solution], Floats | None]:
        """The fits, in the order of the ravel of `alphas`, and their widths if they are smoothed.

        `alphas` has a column for each quantile.
        """
        data, settings = self._data, self._settings
        tasks = [
            self._task(k, self.families[k], alpha) for row in alphas for k, alpha in enumerate(row)
        ]
        order = np.argsort(-alphas.ravel(), kind="stable")
        fits = self._exactly([tasks[i] for i in order])
        fits = [fits[i] for i in np.argsort(order)]
        if settings.smoothing is not None:
            tasks = [task._replace(tol=settings.tol or newton.TOL) for task in tasks]
            return smoothed.solve(
                data, tasks, fits, settings.smoothing, settings.max_iter, settings.seed
            )
        if settings.solver != "auto":
            fits = named.solve(data, settings.solver, self._runs(tasks, fits), settings.max_iter)
        return fits, None

    def automatic_alphas(self) -> Floats:
        """For a penalty that selects."""
        if self._settings.penalty != "adaptive_l1":
            return self._pivotal
        # A coefficient as small as the lasso can detect keeps the lasso's penalty.
        return self._pivotal**2 / (1.0 if self._settings.standardize else self._ridge_unit)

    def grid(self, n_alphas: int) -> Floats:
        """From a fit with no slopes, or nearly, down to one with too many."""
        moments, taus = self.census.moments, self._settings.taus
        n = moments.weight**2 / moments.weight_squares
        if not self._settings.l1_ratio:
            unit = 1.0 if self._settings.standardize else self._ridge_unit
            return unit * np.geomspace(10, 1e-3 / n, n_alphas)
        flat = np.array([self._flat(tau) for tau in taus])
        top = max(
            levels.largest_alpha(self._data, self.census, family.at(1.0), taus[[k]], flat[[k]])
            for k, family in enumerate(self.families)
        )
        depth = 0.05 if n < len(flat[0]) else min(0.01, n**-0.5)
        depth **= 2 if self._settings.penalty == "adaptive_l1" else 1
        return 1.05 * (top or 1.0) * np.geomspace(1, depth, n_alphas)

    @_once
    def families(self) -> list[Family]:
        """By quantile."""
        family, taus = self._family, self._settings.taus
        if self._settings.penalty != "adaptive_l1":
            return [family] * len(taus)
        firsts = self._exactly([self._task(k, family, a) for k, a in enumerate(self._pivotal)])
        sizes = [np.abs(family.scales * first.params) / family.y_scale for first in firsts]
        return [family._replace(weights=family.weights / (each + _ADAPTIVE_EPS)) for each in sizes]

    @_once
    def _family(self) -> Family:
        settings, census = self._settings, self.census
        standardize = settings.standardize
        return Family(
            l1_ratio=settings.l1_ratio,
            concavity=settings.concavity,
            flat_start=KINDS[settings.penalty].flat_start,
            weights=settings.weights,
            groups=settings.groups,
            scales=census.sd if standardize else np.ones_like(census.sd),
            y_scale=(
                self._response.scale
                if standardize and settings.penalty not in ("l1", "group_lasso")
                else 1.0  # those two scale with y as the loss does
            ),
            total_weight=census.moments.weight,
        )

    @_once
    def _pivotal(self) -> Floats:
        unit, settings = self._family.at(1.0), self._settings
        return levels.pivotal_alphas(self._data, self.census, unit, settings.taus, settings.seed)

    @_once
    def _response(self) -> Response:
        return describe_response(self._data, self.census, self._settings.seed)

    @property
    def _ridge_unit(self) -> float:
        """What 1 in standardised terms is, for an alpha that multiplies squared coefficients."""
        sd = self.census.sd[self.census.intercept :]
        return float(np.mean(sd**2)) / self._response.scale if len(sd) else 1.0

    def _flat(self, tau: float) -> Floats:
        params = np.zeros_like(self.census.mean)
        params[0] = self.census.intercept * np.quantile(self._response.y, tau, method="lower")
        return params

    def _task(self, k: int, family: Family, alpha: float) -> Task:
        settings = self._settings
        tol = certified.TOL if settings.groups is None else certified.GROUP_TOL
        if settings.tol is not None:
            tol = settings.tol if settings.ends_exactly else min(tol, settings.tol / 10)
        return Task(float(settings.taus[k]), family.at(alpha), self.census, tol)

    def _exactly(self, tasks: Sequence[Task]) -> list[Solution]:
        settings = self._settings
        max_iter = settings.max_iter if settings.ends_exactly else certified.MAX_ITER
        return certified.solve(self._data, self._columns, tasks, max_iter, settings.seed)

    def _runs(self, tasks: Sequence[Task], exact: Sequence[Solution]) -> list[Run]:
        tol = self._settings.tol or named.SOLVERS[self._settings.solver].tol
        return [
            Run(tau, penalty, census, tol, self._flat(tau), self._response.scale, bound)
            for (tau, penalty, census, _), bound in zip(tasks, exact, strict=True)
        ]
