"""Penalised fits of one data set, at any alphas."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from dqr.blocks.block import join_blocks
from dqr.engine.dataset import Dataset
from dqr.engine.numbering import collect, pilot_rows
from dqr.penalties.kinds import KINDS, Family
from dqr.solvers import classical, tuning
from dqr.solvers.alphas import entry_alphas, falling_alphas, largest_alpha, pivotal_alpha
from dqr.solvers.classical.monitor import Monitor
from dqr.solvers.constraints import Constraints
from dqr.solvers.exact import solver as exact
from dqr.solvers.least_risk import least_risk, rows_needed
from dqr.solvers.pilot import Pilot, draw_pilots
from dqr.solvers.problem import Problem, Solution
from dqr.solvers.quantiles import weighted_median
from dqr.solvers.smooth import newton, proximal_newton
from dqr.solvers.summary import Columns, DataSummary, summarise
from dqr.typing import Floats, Indices

_ADAPTIVE_EPS = 1e-6
_SD_PER_MAD = 1.482602218505602


class Response(NamedTuple):
    y: Floats  # all of it, or a million rows
    scale: float

    @classmethod
    def of(cls, y: Floats, w: Floats) -> Self:
        """The scale is the median absolute deviation as a standard deviation, without zeros."""
        sizes = np.abs(y - weighted_median(y, w))
        if not (moved := sizes > 0).any():
            return cls(y, float(abs(y[0])) or 1.0)
        return cls(y, _SD_PER_MAD * weighted_median(sizes[moved], w[moved]))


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
    constraints: Constraints | None = None

    @property
    def ends_exactly(self) -> bool:
        """Otherwise the exact fit is only a start or a bound, and `tol` is not meant for it."""
        return self.solver == "auto" and self.smoothing is None

    @property
    def exact_tol(self) -> float:
        return exact.TOL if self.groups is None else exact.GROUP_TOL


class Fitter:
    """It measures what the penalty needs of the data once, and only if it is needed."""

    def __init__(
        self,
        data: Dataset,
        columns: Columns,
        settings: Settings,
        summary: DataSummary | None = None,
    ) -> None:
        self.data, self.columns, self._settings = data, columns, settings
        self._solved: dict[tuple[int, float], Solution] = {}  # while choosing alpha, by quantile
        self.summary = summarise(data, columns) if summary is None else summary

    def solve(
        self, alphas: Floats, starts: Floats | None = None
    ) -> tuple[list[Solution], Floats | None]:
        """The fits, in the order of the ravel of `alphas`, and their widths if they are smoothed.

        `alphas` has a column for each quantile, and `starts` a row for each fit.
        """
        data, settings = self.data, self._settings
        pairs = [pair for row in alphas.tolist() for pair in enumerate(row)]
        problems = [self._problem(k, self.families[k], alpha) for k, alpha in pairs]
        if starts is not None:
            problems = [
                problem._replace(start=start)
                for problem, start in zip(problems, starts, strict=True)
            ]
        descending = np.argsort(-alphas.ravel(), kind="stable").tolist()
        order = [i for i in descending if pairs[i] not in self._solved]
        found = dict(zip(order, self._exactly([problems[i] for i in order]), strict=True))
        fits = [found[i] if i in found else self._solved[pair] for i, pair in enumerate(pairs)]
        if settings.smoothing is not None:
            problems = [problem._replace(tol=settings.tol or newton.TOL) for problem in problems]
            return proximal_newton.solve(
                data, problems, fits, settings.smoothing, settings.max_iter
            )
        if settings.solver != "auto":
            fits = classical.solve(
                data, settings.solver, self._monitors(problems, fits), settings.max_iter
            )
        return fits, None

    def automatic_alphas(self) -> Floats:
        """For a penalty that selects.

        The pivotal alpha keeps noise out, but a penalty that shrinks all effects by that much
        predicts badly.
        """
        if KINDS[self._settings.penalty].shrinks:
            return self._least_risk()
        if self._settings.penalty != "adaptive_l1":
            return self._pivotal
        # A coefficient as small as the lasso can detect keeps the lasso's penalty.
        return self._pivotal**2 / (1.0 if self._settings.standardize else self._ridge_unit)

    def grid(self, n_alphas: int) -> Floats:
        """From a fit with no slopes, or nearly, down to one with too many."""
        n = self.summary.n_effective
        if not self._settings.l1_ratio:
            unit = 1.0 if self._settings.standardize else self._ridge_unit
            return unit * np.geomspace(10, 1e-3 / n, n_alphas)
        depth = 0.05 if n < len(self.summary.mean) else min(0.01, n**-0.5)
        depth **= 2 if self._settings.penalty == "adaptive_l1" else 1
        return 1.05 * (self._largest_alpha() or 1.0) * np.geomspace(1, depth, n_alphas)

    def _largest_alpha(self) -> float:
        taus = self._settings.taus
        flat = np.array([self._flat(tau) for tau in taus])
        return max(
            largest_alpha(self.data, self.summary, family.at(1.0), taus[[k]], flat[[k]])
            for k, family in enumerate(self.families)
        )

    @cached_property
    def families(self) -> list[Family]:
        """By quantile."""
        family, taus = self._family, self._settings.taus
        if self._settings.penalty != "adaptive_l1":
            return [family] * len(taus)
        firsts = self._exactly([self._problem(k, family, a) for k, a in enumerate(self._pivotal)])
        sizes = [np.abs(family.scales * first.params) / family.y_scale for first in firsts]
        return [family._replace(weights=family.weights / (each + _ADAPTIVE_EPS)) for each in sizes]

    @cached_property
    def _family(self) -> Family:
        settings, summary = self._settings, self.summary
        standardize = settings.standardize
        return Family(
            l1_ratio=settings.l1_ratio,
            concavity=settings.concavity,
            flat_start=KINDS[settings.penalty].flat_start,
            weights=settings.weights,
            groups=settings.groups,
            scales=summary.sd if standardize else np.ones_like(summary.sd),
            y_scale=(
                self._response.scale
                if standardize and settings.penalty not in ("l1", "group_lasso")
                else 1.0  # those two scale with y as the loss does
            ),
            total_weight=summary.moments.weight,
        )

    @cached_property
    def _pivotal(self) -> Floats:
        return np.array([pivotal_alpha(entries) for entries in self._entries()])

    def _least_risk(self) -> Floats:
        settings, summary = self._settings, self.summary
        wanted = rows_needed(settings.taus, len(summary.mean))
        pilots = draw_pilots(self.data, self.columns, summary, wanted, settings.seed)
        sizes, alphas = (summary.sd / self._family.scales)[settings.weights > 0], []
        has_ridge = bool(self._family.at(1.0).ridge.any())
        for k, (pilot, entries) in enumerate(zip(pilots, self._entries(), strict=True)):
            candidates = falling_alphas(entries, sizes.max() / sizes.min(), has_ridge)
            best = least_risk(pilot, partial(self._pilot_problem, k, pilot), candidates)
            alphas.append(best.alpha)
            if pilot.is_complete and settings.tol is None and best.fit.n_iter <= settings.max_iter:
                self._solved[k, best.alpha] = best.fit
        return np.array(alphas)

    def _entries(self) -> Floats:
        unit, settings = self._family.at(1.0), self._settings
        return entry_alphas(self.data, self.summary, unit, settings.taus, settings.seed)

    @cached_property
    def _response(self) -> Response:
        rows = pilot_rows(
            self.summary.moments.n_rows, tuning.RESPONSE_PILOT_ROWS, self._settings.seed
        )
        block = join_blocks(collect(self.data, rows, np.arange(0)))
        return Response.of(block.y, block.weights())

    @property
    def _ridge_unit(self) -> float:
        """What 1 in standardised terms is, for an alpha that multiplies squared coefficients."""
        sd = self.summary.sd[self.summary.intercept :]
        return float(np.mean(sd**2)) / self._response.scale if len(sd) else 1.0

    def _flat(self, tau: float) -> Floats:
        params = np.zeros_like(self.summary.mean)
        params[0] = self.summary.intercept * np.quantile(self._response.y, tau, method="lower")
        return params

    def _problem(self, k: int, family: Family, alpha: float) -> Problem:
        settings, tol = self._settings, self._settings.exact_tol
        if settings.tol is not None:
            tol = settings.tol if settings.ends_exactly else min(tol, settings.tol / 10)
        return Problem(
            float(settings.taus[k]), self.summary, tol, family.at(alpha), seed=settings.seed
        ).constrained(settings.constraints)

    def _pilot_problem(self, k: int, pilot: Pilot, alpha: float) -> Problem:
        """It ignores `tol`, since only an exact fit shows its degrees of freedom."""
        family = self._family._replace(total_weight=pilot.summary.moments.weight)
        problem = self._problem(k, family, pilot.inflation * alpha)
        return problem._replace(summary=pilot.summary, tol=self._settings.exact_tol)

    def _exactly(self, problems: Sequence[Problem]) -> list[Solution]:
        settings = self._settings
        max_iter = settings.max_iter if settings.ends_exactly else exact.MAX_ITER
        return exact.solve(self.data, problems, max_iter) if problems else []

    def _monitors(self, problems: Sequence[Problem], bounds: Sequence[Solution]) -> list[Monitor]:
        tol = self._settings.tol or classical.SOLVERS[self._settings.solver].tol
        starts = [self._flat(each.tau) if each.start is None else each.start for each in problems]
        return [
            Monitor(problem._replace(tol=tol), start, self._response.scale, bound)
            for problem, start, bound in zip(problems, starts, bounds, strict=True)
        ]
