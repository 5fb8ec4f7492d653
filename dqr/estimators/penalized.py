"""Penalised linear quantile regression."""

import warnings
from collections.abc import Sequence
from itertools import compress
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from dqr import options
from dqr.engine.dataset import Dataset
from dqr.estimators import by_column, restrictions
from dqr.estimators.base import LinearEstimator
from dqr.estimators.candidates import as_candidates
from dqr.estimators.fixed_effects import with_effects
from dqr.estimators.intervals import IntervalMixin
from dqr.estimators.outcome import Outcome
from dqr.estimators.quantile import QuantileRegression
from dqr.estimators.regularisation_path import Path
from dqr.estimators.report import by_quantile
from dqr.losses import Check
from dqr.penalties.kinds import KINDS
from dqr.selection.folds import check_splitter, make_folds
from dqr.selection.trials import run_trials
from dqr.solvers import classical, tuning
from dqr.solvers.exact import solver as exact
from dqr.solvers.panel.penalised import PanelFitter
from dqr.solvers.penalized_fits import Fitter, Settings
from dqr.solvers.smooth import newton
from dqr.solvers.summary import Columns
from dqr.typing import Floats

_SHARED = ("smoothing", "tol", "max_iter", "constraints", "positive", "monotonic_cst")
_RIDGE_ALPHAS = 16
_RIDGE_FOLDS = 5


class PenalizedQuantileRegression(IntervalMixin, LinearEstimator):
    """Linear quantile regression with a penalty, solved to a certified optimum at any size.

    It minimises the weighted mean check loss plus the penalty. The intercept is free.

    Parameters
    ----------
    quantile : float or list of float
    penalty : str
        "none", "l1", "l2", "elasticnet", "adaptive_l1", "scad", "mcp", "group_lasso",
        "group_scad" or "group_mcp".
    alpha : "auto", float, or one float for each quantile
        For "l1", "elasticnet" and "group_lasso", "auto" aims at the best predictions, by an
        information criterion, and for "l2" by cross-validation. For the others it is the pivotal
        rule, which keeps noise columns out.
    l1_ratio : float
        The share of "elasticnet" that is l1.
    concavity : float, optional
        3.7 for SCAD and 3 for MCP by default.
    feature_groups : optional
        For group penalties: a label for each column, or lists of columns by position or name.
        By default a factor's dummies, or a spline's columns, form a group.
    penalty_weights : optional
        Multiples of alpha, for each column or in a mapping by name. 0 leaves a column free.
    standardize : bool
        Apply the penalty with columns in standard deviations and y in a robust scale.
        Coefficients are reported in the data's units either way.
    smoothing : None, float or "auto"
        As for `QuantileRegression`.
    solver : {"auto", "irls", "irls_cd", "fista", "lbfgs", "admm"}
        "auto" is exact, and the fastest. The others stop within `tol` of its optimum.
    constraints, positive, monotonic_cst
        As for `QuantileRegression`.
    formula, fit_intercept, missing, device, tol, max_iter, warm_start, random_state
        As for `QuantileRegression`.

    Attributes
    ----------
    alpha_ : the alpha that was used.
    objective_ : the mean loss plus the penalty, in the units of y.
    gap_ : how far that can be above the optimum, as a share of it. For SCAD and MCP, it is the
        gap of the problem linearised at the fit, so zero means a stationary point.
    Others are as for `QuantileRegression`, without standard errors.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(300, 1000))
    >>> y = 2 * X[:, 0] - 2 * X[:, 7] + rng.standard_t(3, 300)
    >>> np.flatnonzero(dqr.PenalizedQuantileRegression(penalty="scad").fit(X, y).coef_)
    array([0, 7])
    """

    _title = "Penalised quantile regression"

    def __init__(
        self,
        quantile: float | Sequence[float] = 0.5,
        *,
        penalty: str = "l1",
        alpha: float | Sequence[float] | str = "auto",
        l1_ratio: float = 0.5,
        concavity: float | None = None,
        feature_groups: Any = None,
        penalty_weights: Any = None,
        standardize: bool = True,
        smoothing: float | str | None = None,
        solver: str = "auto",
        constraints: Any = None,
        positive: bool = False,
        monotonic_cst: Any = None,
        formula: str | None = None,
        fit_intercept: bool = True,
        missing: str = "raise",
        device: str = "auto",
        tol: float | None = None,
        max_iter: int | None = None,
        warm_start: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.quantile = quantile
        self.penalty = penalty
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.concavity = concavity
        self.feature_groups = feature_groups
        self.penalty_weights = penalty_weights
        self.standardize = standardize
        self.smoothing = smoothing
        self.solver = solver
        self.constraints = constraints
        self.positive = positive
        self.monotonic_cst = monotonic_cst
        self.formula = formula
        self.fit_intercept = fit_intercept
        self.missing = missing
        self.device = device
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.random_state = random_state

    def path(self, X: Any, y: Any = None, sample_weight: Any = None, *, alphas: Any = 50) -> Path:
        """Fit many alphas, each from its neighbour's fit. The estimator is left as it is.

        `alphas` lists them, or says how many to take, from no slopes down to too many.

        Examples
        --------
        >>> model = dqr.PenalizedQuantileRegression(formula="foodexp ~ income")
        >>> model.path(engel, alphas=[1.0, 0.001]).coefs.round(2).tolist()
        [[0.0], [0.56]]
        """
        self._check_all(clustered=False)
        is_count = isinstance(alphas, Integral)
        by_column.check_sizes("alphas", alphas, positive=is_count)
        inputs = self._inputs(X, y, sample_weight, None)
        with self._training_data(inputs) as (data, _, columns):
            settings = self._settings(columns, options.check_seed(self.random_state))
            fitter = _fitter(data, columns, settings)
            grid = fitter.grid(alphas) if is_count else np.array(alphas, dtype=float, ndmin=1)
            outcome = self._outcome(fitter, settings, np.tile(grid, (len(settings.taus), 1)).T)
        if not outcome.converged.all():
            warnings.warn(self._shortfall(outcome), ConvergenceWarning, stacklevel=2)
        return Path.of(grid, outcome, columns, bool(np.ndim(self.quantile)), data.n_passes)

    def _check(self, clustered: bool) -> None:
        options.check_choice("penalty", self.penalty, KINDS)
        options.check_choice("solver", self.solver, ("auto", *classical.SOLVERS))
        options.check_flag("standardize", self.standardize)
        options.check_alpha(self.alpha, len(options.check_quantiles(self.quantile)))
        options.check_smoothing(self.smoothing, self.solver)
        restrictions.check(self)
        options.check_exact(restrictions.first_set(self), self.smoothing, self.solver)
        kind = KINDS[self.penalty]
        if self.solver != "auto" and self.penalty not in classical.SOLVERS[self.solver].penalties:
            able = [
                name for name, each in classical.SOLVERS.items() if self.penalty in each.penalties
            ]
            raise ValueError(
                f"solver={self.solver!r} needs a smooth penalty, 'none' or 'l2'. For "
                f"{self.penalty!r}, use one of {', '.join(map(repr, ['auto', *able]))}."
            )
        for name, is_set, applies in [
            ("l1_ratio", self.l1_ratio != 0.5, kind.l1_ratio is None),
            ("concavity", self.concavity is not None, kind.concavity is not None),
            ("feature_groups", self.feature_groups is not None, kind.grouped),
            ("penalty_weights", self.penalty_weights is not None, self.penalty != "none"),
        ]:
            if is_set and not applies:
                raise ValueError(f"{name} does not apply to penalty={self.penalty!r}.")
        if not (isinstance(self.l1_ratio, Real) and 0 <= self.l1_ratio <= 1):
            raise ValueError(f"l1_ratio must lie between 0 and 1, not {self.l1_ratio!r}.")
        concavity, least = self.concavity, kind.least_concavity
        if not (concavity is None or (isinstance(concavity, Real) and least < concavity < np.inf)):
            raise ValueError(f"concavity must exceed {least} here, not {concavity!r}.")
        if self.penalty_weights is not None:
            by_column.check_sizes("penalty_weights", self.penalty_weights)
        if clustered and not self._has_folds:
            raise ValueError(
                "groups affects only folds here, so pass it to GridSearchCV, or leave it out."
            )

    @property
    def _cannot_absorb(self) -> str | None:
        if self._has_folds:
            return "A ridge whose alpha is 'auto'"
        return options.departure(restrictions.first_set(self), self.smoothing, self.solver)

    @property
    def _l1_ratio(self) -> float:
        fixed = KINDS[self.penalty].l1_ratio
        return self.l1_ratio if fixed is None else fixed

    @property
    def _is_ridge(self) -> bool:
        return not self._l1_ratio and self.penalty != "none"

    @property
    def _has_folds(self) -> bool:
        return self._is_ridge and isinstance(self.alpha, str)

    def _max_columns(self) -> int:
        """Solvers with a working set, or with no matrix, need only vectors of all columns."""
        if self.penalty == "none" or self.solver in ("irls", "admm"):
            return tuning.max_columns()
        return tuning.max_working_set_columns()

    def _solve(self, data: Dataset, columns: Columns, seed: int) -> Outcome:
        return self._solve_path(data, columns, seed, None)

    def _solve_path(
        self, data: Dataset, columns: Columns, seed: int, alphas: Floats | None
    ) -> Outcome:
        settings = self._settings(columns, seed)
        zeros = np.zeros((1, len(settings.taus)))
        if self.penalty == "none" and self.solver == "auto" and alphas is None:
            shared = {name: getattr(self, name) for name in _SHARED}
            outcome = QuantileRegression(self.quantile, **shared)._solve(data, columns, seed)
            return outcome._replace(by_quantile={**outcome.by_quantile, "alpha_": zeros[0]})
        fitter = _fitter(data, columns, settings)
        starts = self._starts(columns) if alphas is None and not columns.absorption else None
        if alphas is None and not isinstance(self.alpha, str):
            alphas = zeros + self.alpha
        elif alphas is None and not settings.weights.any():
            alphas = zeros
        elif alphas is None and self._l1_ratio:
            alphas = fitter.automatic_alphas()[None]
        elif alphas is None:
            alphas = self._validated_alphas(data, columns, seed, fitter)[None]
        return self._outcome(fitter, settings, alphas, starts)

    def _validated_alphas(
        self, data: Dataset, columns: Columns, seed: int, fitter: Fitter
    ) -> Floats:
        summary, n_taus = fitter.summary, np.size(self.quantile)
        grid, n_rows = fitter.grid(_RIDGE_ALPHAS), summary.moments.n_rows
        n_units = n_rows if summary.n_clusters is None else summary.n_clusters
        if n_units < 2:
            return np.full(n_taus, grid[0])
        cv = check_splitter(min(_RIDGE_FOLDS, n_units), columns.clustered)
        candidates = as_candidates(self, columns, seed, grid)
        folds = make_folds(cv, data, n_rows, columns.clustered)
        trials = run_trials(data, summary.n_bytes, len(columns.names), [candidates], folds)
        return grid[trials.losses.mean(axis=1).argmin(axis=0)]

    def _outcome(
        self, fitter: Fitter, settings: Settings, alphas: Floats, starts: Floats | None = None
    ) -> Outcome:
        taus = np.tile(settings.taus, len(alphas))
        fits, widths = fitter.solve(alphas, starts)
        outcome = Outcome.of(taus, Check(taus), fitter.summary, fits, settings.max_iter)
        if isinstance(fitter, PanelFitter):
            outcome = with_effects(outcome, fitter.data, fitter.panel, fits, fitter.columns)
        smoothing = {} if widths is None else {"smoothing_": widths}
        return outcome._replace(by_quantile={"alpha_": alphas.ravel(), **smoothing})

    def _settings(self, columns: Columns, seed: int) -> Settings:
        kind, first = KINDS[self.penalty], int(columns.intercept)
        given = (
            1.0 * (self.penalty != "none") if self.penalty_weights is None else self.penalty_weights
        )
        weights = by_column.numbers_by_column("penalty_weights", given, columns, 1.0)
        groups = None
        if kind.grouped:
            labels = by_column.groups_by_column(self.feature_groups, columns)
            if (pd.Series(weights).groupby(labels).nunique() > 1).any():
                raise ValueError("penalty_weights must be equal within each of the feature_groups.")
            if len(set(labels.tolist())) < len(labels):
                groups = np.append(np.zeros(first, dtype=np.intp), labels + first)
        most = exact.MAX_ITER if self.solver == "auto" else classical.MAX_ITER
        most = most if self.smoothing is None else newton.MAX_ITER
        return Settings(
            taus=options.check_quantiles(self.quantile),
            penalty=self.penalty,
            l1_ratio=self._l1_ratio,
            concavity=self.concavity or kind.concavity,
            weights=np.append(np.zeros(first), weights),
            groups=groups,
            standardize=bool(self.standardize),
            smoothing=self.smoothing,
            solver=self.solver,
            tol=self.tol,
            max_iter=options.check_max_iter(self.max_iter, most),
            seed=seed,
            constraints=restrictions.constraints_of(self, columns),
        )

    @property
    def _hidden(self) -> list[str]:
        is_zero = ~self._curves.params.any(axis=0)
        return [*super()._hidden, *compress(self.term_names_, is_zero)]

    def _facts(self) -> dict[str, str]:
        alphas = by_quantile(self.alpha_, ".4g")
        counts = by_quantile(np.count_nonzero(np.atleast_2d(self.coef_), axis=1), ",")
        return super()._facts() | {
            "Penalty": f"{self.penalty}, alpha {alphas}",
            "Selected": f"{counts} of {self.coef_.shape[-1]:,} columns",
        }


def _fitter(data: Dataset, columns: Columns, settings: Settings) -> Fitter:
    return (Fitter if columns.absorption is None else PanelFitter)(data, columns, settings)
