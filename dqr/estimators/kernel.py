"""Quantile regression with a Gaussian kernel, also for inputs that are measured with error."""

from collections.abc import Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from dqr import options
from dqr.blocks.matrix import Matrix
from dqr.data.designs import Design
from dqr.data.partitions import is_sparse
from dqr.data.source import Inputs
from dqr.engine.dataset import Dataset
from dqr.engine.numbering import count_rows
from dqr.estimators import by_column
from dqr.estimators.intervals import IntervalMixin
from dqr.estimators.outcome import Outcome
from dqr.exceptions import InferenceWarning, listed
from dqr.inference.covariance import Covariance
from dqr.inference.limits import size_warnings
from dqr.inference.methods import Bootstrap
from dqr.kernel import fitting
from dqr.kernel.features import KernelCurves
from dqr.kernel.gcv import gcv
from dqr.kernel.pilot import Pilot
from dqr.kernel.row_functions import band_tile
from dqr.losses import Check
from dqr.solvers import tuning
from dqr.solvers.exact import solver as exact
from dqr.solvers.summary import Columns, no_rows_error
from dqr.typing import Floats

_TOL = 1e-9
_MAX_ITER = 4 * exact.MAX_ITER  # orthogonal weights can take many refreshes
_NAMED_BOOTSTRAPS = {"auto": Bootstrap(method="score"), "bootstrap": Bootstrap()}
_PLOTTED_ROWS, _PLOTTED_STEPS = 3000, 200


class KernelQuantileRegression(IntervalMixin):
    """Smooth quantile curves, exact on small data and from Nystrom landmarks on large.

    It minimises the weighted mean check loss plus alpha / 2 times the curve's squared norm, under
    the kernel exp(-|(x - z) / length_scale|^2 / 2). The intercept is free.

    Options by column take one number, one for each column or term, or a mapping by name. All are
    in the data's own units.

    Parameters
    ----------
    quantile : float or list of float
    alpha : "auto", float, or one float for each quantile
    length_scale : "auto", or by column
    error_ratio : "auto", or by column
        The variance of an input's error over that of y's. Each row's loss is then divided by
        sqrt(1 + sum of error_ratio * slope^2), which is KBOQR. This does not remove the errors'
        bias, and what "auto" picks by GCV is no estimate of the true ratio.
    x_error_std : by column, optional
        The known standard deviation of the inputs' errors. Simulation-extrapolation then removes
        most of their bias.
    n_landmarks : "auto" or int
        The most to use. Fewer are used if they explain the kernel to rounding. "auto" is exact up
        to 500 rows, and takes at most 500 landmarks, or 1,000 if short length scales need them.
    inference : "auto", "bootstrap" or Bootstrap, optional
        For `quantile_interval`. Its methods here are "weighted", "pairs" and "score". "auto" is
        the score bootstrap, which needs no refits.
    formula, fit_intercept, missing, device, tol, max_iter
        As for `QuantileRegression`. `max_iter` also limits the refreshes of KBOQR's weights.
    random_state : int, Generator, RandomState or None
        It seeds the landmarks, the added noise and the bootstrap.

    Attributes
    ----------
    alpha_, length_scale_, error_ratio_, n_landmarks_ : what was used. Given as options, they
        repeat the fit.
    objective_ : the mean loss, under KBOQR's weights, plus the penalty. With `x_error_std` it is
        that of the uncorrected fit.
    Others are as for `QuantileRegression`, without coefficients and standard errors.

    Examples
    --------
    >>> x = np.linspace(0, 6, 300)
    >>> y = np.sin(x) + np.random.default_rng(0).normal(0, 0.1, 300)
    >>> dqr.KernelQuantileRegression().fit(x[:, None], y).predict([[1.57], [4.71]]).round(1)
    array([ 1., -1.])
    """

    _title = "Kernel quantile regression"
    _curves: KernelCurves

    def __init__(
        self,
        quantile: float | Sequence[float] = 0.5,
        *,
        alpha: float | Sequence[float] | str = "auto",
        length_scale: Any = "auto",
        error_ratio: Any = 0.0,
        x_error_std: Any = None,
        n_landmarks: int | str = "auto",
        inference: Bootstrap | str | None = None,
        formula: str | None = None,
        fit_intercept: bool = True,
        missing: str = "raise",
        device: str = "auto",
        tol: float | None = None,
        max_iter: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.quantile = quantile
        self.alpha = alpha
        self.length_scale = length_scale
        self.error_ratio = error_ratio
        self.x_error_std = x_error_std
        self.n_landmarks = n_landmarks
        self.inference = inference
        self.formula = formula
        self.fit_intercept = fit_intercept
        self.missing = missing
        self.device = device
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def gradient(self, X: Any) -> Any:
        """The slopes of the unsorted curves at the rows of X, in the kind of container that X is.

        There is a column for each of the model's columns, and those repeat for each quantile.
        """
        check_is_fitted(self)
        labels = [f"{label} {name}" for label in self._labels for name in self._names]
        return self._map_rows(X, self._curves.gradient, labels)

    def quantile_interval(self, X: Any, level: float = 0.95) -> Any:
        """Pointwise confidence bands for the curves: a lower and an upper column for each quantile.

        They say where the true quantile is, not where a new observation will fall.
        """
        return self._map_rows(X, self._band(level), self._interval_labels)

    def plot(self, X: Any, y: Any = None, column: int | str = 0, level: float = 0.95) -> Any:
        """A matplotlib figure of the curves and their bands, over a sample of the rows.

        The curves run along one column, with all others at their medians. Each row's y is moved
        by what the fit says that those others add, so that the points show how well it fits.
        """
        from dqr.estimators.plots import curve_plot

        check_is_fitted(self)
        names = self._names
        if column not in (*names, *range(len(names))):
            raise ValueError(f"{column!r} is not among the model's columns, which are {names}.")
        j = names.index(column) if isinstance(column, str) else column
        with self._held_out_data(X, y, None) as (data, _):
            if not (n_rows := count_rows(data).n_rows):
                raise no_rows_error(0)
            sample = Pilot.draw(data, n_rows, _PLOTTED_ROWS, seed=0)
        x, points = sample.X[:, j], np.tile(sample.centre, (_PLOTTED_STEPS, 1))
        held, note = np.where(np.arange(len(names)) == j, sample.X, sample.centre), ""
        if others := [f"{names[i]} = {at:.4g}" for i, at in enumerate(sample.centre) if i != j]:
            note = f"Curves and points are moved to {listed(others, 6)}"
        there, here = (
            self._curves.predict(Matrix.of(rows, sample.intercept), x) for rows in (held, sample.X)
        )
        y = sample.y + (there - here).mean(axis=0)
        points[:, j] = grid = np.linspace(x.min(), x.max(), _PLOTTED_STEPS)
        line, order = Matrix.of(points, sample.intercept), np.argsort(self._taus)
        values, bands = self._curves.predict(line, grid), None
        if self._covariance is not None:
            bands = self._band(level)(line, grid).reshape(len(order), 2, -1)[order]
        curves = {self._labels[k]: values[k] for k in order}
        return curve_plot((x, y), grid, curves, bands, (names[j], self._response), note)

    def _columns(self, inputs: Inputs, design: Design) -> Columns:
        if is_sparse(inputs.example) and self.x_error_std is not None and _is_set(self.x_error_std):
            raise ValueError("x_error_std must be 0 for sparse columns. Pass X dense.")
        return super()._columns(inputs, design)

    def _check(self, clustered: bool) -> None:
        options.check_alpha(self.alpha, len(options.check_quantiles(self.quantile)), positive=True)
        if not _is_auto(self.length_scale):
            by_column.check_sizes("length_scale", self.length_scale, positive=True)
        if not _is_auto(self.error_ratio):
            by_column.check_sizes("error_ratio", self.error_ratio)
        if self.x_error_std is not None:
            by_column.check_sizes("x_error_std", self.x_error_std)
            if _is_set(self.error_ratio) and _is_set(self.x_error_std):
                raise ValueError(
                    "error_ratio and x_error_std treat the same errors in two ways. If their size "
                    "is known, keep x_error_std."
                )
        count, limit = self.n_landmarks, 2 * tuning.max_columns() - 1
        if not (_is_auto(count) or (isinstance(count, Integral) and 1 <= int(count) <= limit)):
            raise ValueError(
                f"n_landmarks must be 'auto' or an integer from 1 to {limit}, not {count!r}. The "
                "limit grows with the Dask setting 'dqr.memory.client'."
            )
        if self._bootstrap() is None and clustered:
            raise ValueError("groups affects only the bands, so pass inference='auto' too.")

    def _bootstrap(self) -> Bootstrap | None:
        method = self.inference
        if isinstance(method, str):
            method = _NAMED_BOOTSTRAPS.get(method, method)
        if method is None or (isinstance(method, Bootstrap) and method.method != "blb"):
            return method
        raise ValueError(
            f"inference={method!r} does not apply to a kernel model. Use 'auto', "
            "'bootstrap', or Bootstrap with the method 'weighted', 'pairs' or 'score'."
        )

    def _solve(self, data: Dataset, columns: Columns, seed: int) -> Outcome:
        given = (
            None
            if _is_auto(self.alpha)
            else np.full((1, np.size(self.quantile)), self.alpha, float)
        )
        return self._solve_path(data, columns, seed, given)

    def _solve_path(
        self, data: Dataset, columns: Columns, seed: int, alphas: Floats | None
    ) -> Outcome:
        settings = self._settings(columns, seed, alphas)
        ridge, curves, solutions, deviations = fitting.fit(data, columns, settings)
        taus, summary = ridge.taus, ridge.summary
        outcome = Outcome.of(taus, Check(taus), summary, solutions, settings.max_iter)
        outcome = outcome._replace(curves=curves, by_quantile={"alpha_": ridge.alphas})
        if settings.bootstrap is None:
            return outcome
        covariance = Covariance.of_draws(settings.bootstrap.method, deviations, summary.n_clusters)
        n_beyond = summary.moments.n_rows * min(taus.min(), 1 - taus.max())
        messages = size_warnings(n_beyond, summary.n_clusters, "bands")
        warnings = [InferenceWarning(" ".join(messages))] if messages else []
        return outcome._replace(covariance=covariance, warnings=warnings)

    def _settings(self, columns: Columns, seed: int, alphas: Floats | None) -> fitting.Settings:
        if len(columns.names) == columns.intercept:
            raise ValueError("A kernel model needs a column besides the intercept.")

        def numbers(name: str, values: Any) -> Any:
            if _is_auto(values):
                return None
            return by_column.numbers_by_column(name, values, columns, 0.0)

        length_scales = numbers("length_scale", self.length_scale)
        if length_scales is not None and not length_scales.all():
            absent = np.array(columns.names[columns.intercept :])[length_scales == 0].tolist()
            raise ValueError(f"length_scale needs a value for every column, and lacks {absent}.")
        return fitting.Settings(
            taus=options.check_quantiles(self.quantile),
            alphas=alphas,
            length_scales=length_scales,
            error_ratios=numbers("error_ratio", self.error_ratio),
            x_error_stds=numbers(
                "x_error_std", 0 if self.x_error_std is None else self.x_error_std
            ),
            n_landmarks=None if _is_auto(self.n_landmarks) else int(self.n_landmarks),
            bootstrap=self._bootstrap(),
            tol=options.check_tol(self.tol, _TOL),
            max_iter=options.check_max_iter(self.max_iter, _MAX_ITER),
            seed=seed,
        )

    def _gcv(self, data: Dataset, outcome: Outcome) -> Floats:
        """Of the uncorrected fit, since the corrected one is for inputs that the data lacks."""
        curves = outcome.curves
        assert isinstance(curves, KernelCurves)
        if curves.uncorrected is not None:
            curves = curves._replace(params=curves.uncorrected)
        losses = self._mean_losses(data, Columns([], "y", False), curves, outcome.loss)
        return gcv(data, curves, outcome.taus, outcome.by_quantile["alpha_"], losses)

    def _store(self, outcome: Outcome) -> None:
        super()._store(outcome)
        nystrom = self._curves.nystrom
        self.length_scale_, self.n_landmarks_ = nystrom.length_scales.copy(), nystrom.width
        self.error_ratio_ = self._curves.error_ratios.copy()

    @property
    def _names(self) -> list[str]:
        return list(self._design.names[self._design.intercept :])

    def _band(self, level: float) -> Any:
        check_is_fitted(self)
        if (covariance := self._covariance) is None:
            raise AttributeError("Bands need a fit with inference='auto'.")
        return partial(
            band_tile,
            curves=self._curves,
            roots=covariance.roots,
            multiples=covariance.critical_values(level, uniform=False).max(axis=1),
        )

    def _facts(self) -> dict[str, str]:
        facts = super()._facts() | {"Landmarks": f"{self.n_landmarks_:,}"}
        if self._curves.uncorrected is not None:
            facts["Correction"] = "simulation-extrapolation"
        if (covariance := self._covariance) is not None:
            facts["Bands"] = covariance.method
            if covariance.n_clusters is not None:
                facts["Clusters"] = f"{covariance.n_clusters:,}"
        return facts

    def _table(self) -> pd.DataFrame:
        """The settings, since the coefficients mean nothing by themselves."""
        shared = {"length_scale": self.length_scale_}
        if self.error_ratio_.any():
            shared["error_ratio"] = self.error_ratio_
        terms = ["alpha", *(f"{option}[{name}]" for option in shared for name in self._names)]
        rows = [np.hstack([alpha, *shared.values()]) for alpha in np.atleast_1d(self.alpha_)]
        return pd.DataFrame(
            {
                "quantile": np.repeat(self._taus, len(terms)),
                "term": terms * len(self._taus),
                "estimate": np.concatenate(rows),
            }
        )


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def _is_set(by_column: Any) -> bool:
    """Whether an option by column is anything but zeros."""
    return _is_auto(by_column) or bool(pd.Series(by_column).any())
