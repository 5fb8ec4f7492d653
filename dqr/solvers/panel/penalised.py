"""Penalised slopes with free effects. Spreads and gradients are those within the levels."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from dqr.engine.dataset import Dataset
from dqr.passes.panel.profile import profile
from dqr.passes.panel.rows import Runs
from dqr.solvers.alphas import kkt_ratios
from dqr.solvers.basis import Basis
from dqr.solvers.panel import solver
from dqr.solvers.panel.summary import summarise
from dqr.solvers.penalized_fits import Fitter, Response, Settings
from dqr.solvers.problem import Problem, Solution
from dqr.solvers.summary import Columns
from dqr.typing import Floats

_DRAWS = 200


class PanelFitter(Fitter):
    def __init__(self, data: Dataset, columns: Columns, settings: Settings) -> None:
        absorption, p = columns.absorption, len(columns.names)
        panel = summarise(
            data, columns, absorption.n_rows, absorption.widths, settings.taus, settings.seed
        )
        n_coded, groups = len(panel.is_free), settings.groups
        settings = settings._replace(
            weights=np.pad(settings.weights, (0, n_coded)),
            groups=None if groups is None else np.append(groups, p + np.arange(n_coded)),
        )
        scales = panel.summary.sd[:p] if settings.standardize else np.ones(p)
        basis = Basis(np.diag(1 / scales), np.empty(0, np.intp), np.empty((0, p)))
        # A penalty settles the slopes, so only dependences among the effects are left open.
        self.panel = panel._replace(
            summary=panel.summary._replace(basis=basis),
            null_space=panel.null_space[len(panel.summary.basis.redundant) :],
            is_whitened=False,
        )
        super().__init__(data, columns, settings, self.panel.summary)

    def _least_risk(self) -> Floats:
        """A fit to a pilot of rows would need each level's effect, so the pivotal rule serves."""
        return self._pivotal

    def _entries(self) -> Floats:
        """As `entry_alphas`, with the normal law that the gradient has over many rows."""
        panel, taus, unit = self.panel, self._settings.taus, self._family.at(1.0)
        rng, covariance = np.random.default_rng(self._settings.seed), panel.covariance
        draws = rng.multivariate_normal(0 * covariance[0], covariance, _DRAWS, check_valid="ignore")
        ratios = [
            kkt_ratios(unit, each) for each in np.pad(draws, [(0, 0), (0, len(panel.is_free))])
        ]
        sizes = np.sqrt(taus * (1 - taus) * self.summary.moments.weight_squares)
        return np.multiply.outer(sizes, ratios)

    def _largest_alpha(self) -> float:
        """At the fit with every penalised slope at zero, which a large enough alpha gives."""
        units = [family.at(1.0) for family in self.families]
        steepest = self.summary.moments.weight * self.summary.sd
        problems = [
            self._problem(k, family, 2 * kkt_ratios(units[k], steepest).max(initial=0.0)).convex
            for k, family in enumerate(self.families)
        ]
        fits = zip(self._exactly(problems), self._settings.taus.tolist(), strict=True)
        found = solver.evaluate(self.data, self.panel, [(fit.params, tau) for fit, tau in fits])
        pairs = zip(units, found, strict=True)
        return max(kkt_ratios(unit, each.descent).max(initial=0.0) for unit, each in pairs)

    @cached_property
    def _response(self) -> Response:
        sample = self.panel.sample
        runs, w = Runs.of(sample.vectors["level"]), sample.weights()
        return Response.of(profile(sample.y.copy(), w, runs, 0.5).residuals, w)

    def _exactly(self, problems: Sequence[Problem]) -> list[Solution]:
        if not problems:
            return []
        solve, most = solver.solve, self._settings.max_iter
        fits = solve(self.data, self.panel, [problem.convex for problem in problems], most)
        if not problems[0].is_convex:
            pairs = zip(problems, fits, strict=True)
            problems = [problem._replace(start=fit.params) for problem, fit in pairs]
            fits = solve(self.data, self.panel, problems, most)
        return list(fits)
