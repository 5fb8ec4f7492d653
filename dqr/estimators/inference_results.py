"""What a fitted linear model offers once it has a covariance."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dqr.data.effects import mean_moves
from dqr.data.needs import Needs
from dqr.data.opening import opened
from dqr.data.source import Inputs
from dqr.estimators.base import LinearEstimator
from dqr.estimators.report import by_quantile
from dqr.exceptions import listed
from dqr.inference import hypotheses
from dqr.inference.covariance import Covariance, WaldTest
from dqr.inference.estimates import Estimates, percentile_tile, tail_of
from dqr.inference.ratios import ratio
from dqr.passes.evaluate import interval_tile, shifted_tile
from dqr.typing import Floats, Mask

_COLUMNS = ("estimate", "stderr", "lower", "upper")


class InferenceResults(LinearEstimator):
    """Needs `inference` or `infer`. Results have a leading axis if `params_` has."""

    @property
    def stderr_(self) -> Floats:
        return self._like_params(self._inferred.stderr)

    @property
    def pvalues_(self) -> Floats:
        """Two-sided, for each coefficient being zero."""
        return self._coefficients.pvalues().reshape(self.params_.shape)

    @property
    def cov_(self) -> Floats:
        return self._like_params(self._inferred.matrices)

    @property
    def bootstrap_params_(self) -> Floats:
        """One `params_` for each replicate."""
        if (replicates := self._inferred.replicates) is None:
            raise AttributeError("bootstrap_params_ needs a fit with a bootstrap for inference.")
        return replicates.reshape(-1, *self.params_.shape)

    def conf_int(self, level: float = 0.95, uniform: bool = False) -> Floats:
        """Lower and upper ends, along the last axis.

        With `uniform`, each coefficient's intervals hold for all the quantiles at once.
        """
        multiples = self._inferred.critical_values(level, uniform).ravel()
        return self._coefficients.intervals(multiples).reshape(*self.params_.shape, 2)

    def quantile_interval(self, X: Any, level: float = 0.95) -> Any:
        """Confidence intervals for the fitted quantiles at the rows of X.

        The result is of the same kind as X, with a lower and an upper column for each quantile.
        It says where the true quantile is, not where a new observation will fall.
        """
        self._check_one_fit()
        covariance, params = self._inferred, self._curves.params
        if self._design.absorbed:
            raise ValueError(
                "Absorbed effects have no standard errors, so fitted quantiles have no intervals. "
                "For sums of slopes, use contrast."
            )
        multiples, unknown = covariance.critical_values(level, False), covariance.unknown(params)
        if (deviations := covariance.deviations(params)) is None:
            tile = partial(interval_tile, roots=covariance.roots)
        else:
            tile = partial(percentile_tile, deviations=deviations, rounding=covariance.rounding)
        tile = partial(tile, params=params, multiples=multiples, unknown=unknown)
        if np.any(covariance.shift):
            tile = partial(shifted_tile, tile=tile, shift=np.asarray(covariance.shift))
        return self._map_rows(X, tile, self._interval_labels)

    def contrast(
        self, expression: str, relative_to: str | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """A sum of coefficients, or the ratio of two such sums, with its interval.

        Parameters
        ----------
        expression : str
            Terms and numbers, as in ``"treated + 2 * treated:age"``.
        relative_to : str, optional
            Another, to divide by. If that may be zero, the interval is unbounded.
        level : float

        Returns
        -------
        DataFrame
            A row for each quantile, with `estimate`, `stderr`, `lower` and `upper`.

        Examples
        --------
        >>> model = dqr.QuantileRegression([0.25, 0.75], formula="foodexp ~ income").fit(engel)
        >>> model.infer(engel).contrast("Intercept + 1000 * income").estimate.round().tolist()
        [570.0, 706.0]
        """
        self._check_one_fit()
        tail, (weights, top) = tail_of(level), self._sum(expression)
        if relative_to is None:
            return self._frame(self._identified(_with_ends(top, tail), weights[0, :1]))
        others, bottom = self._sum(relative_to)
        columns = ratio(top, bottom, self._inferred.between(weights, others), tail)
        return self._frame(
            self._identified(self._identified(columns, weights[0, :1]), others[0, :1])
        )

    def marginal_effects(self, X: Any, level: float = 0.95) -> pd.DataFrame:
        """The effect of each input column on the fitted quantiles, averaged over the rows of X.

        For a number that is the slope, through all terms that use it. For a factor it is each
        level's difference from the first. Times inside expressions are left out.

        Returns
        -------
        DataFrame
            A row for each quantile and `term`, with the columns of `contrast`. Without standard
            errors, it has the estimates alone.

        Examples
        --------
        >>> model = dqr.QuantileRegression(formula="foodexp ~ income + I(income**2)").fit(engel)
        >>> model.marginal_effects(engel).term.tolist()
        ['income']
        """
        self._check_one_fit()
        tail, params = tail_of(level), self._curves.params
        inputs = Inputs.of(opened(X, Needs(designs=(self._design,))))
        moves = mean_moves(inputs, self._encoder, type(self).__name__)
        rows = np.reshape(list(moves.values()), (-1, params.shape[1]))
        if self._covariance is None:
            columns = [(params @ rows.T).ravel()]
        else:
            weights = self._at_each_quantile(rows)
            columns = _with_ends(self._covariance.combinations(params, weights, 0.0), tail)
        return self._frame(self._identified(columns, rows), list(moves))

    def wald_test(
        self,
        hypothesis: str | Sequence[str] | Floats | None = None,
        value: float | Floats = 0.0,
        *,
        equal_across_quantiles: bool = False,
    ) -> WaldTest:
        """An F test of linear restrictions, jointly at all the quantiles.

        Parameters
        ----------
        hypothesis : str, list of str, or array
            Constraints on the terms, as in ``"a = 2 * b, c = 0"``, where a bare name means that
            it is zero. A factor's or a spline's name stands for all its columns. Or a matrix R,
            for ``R @ params = value``, with a column for each term, or for each term of each
            quantile. Default: all slopes.
        equal_across_quantiles : bool
            Test that those combinations are the same at every quantile, whatever their value.

        Examples
        --------
        >>> model = dqr.QuantileRegression([0.25, 0.75], formula="foodexp ~ income").fit(engel)
        >>> model.infer(engel).wald_test("income", equal_across_quantiles=True).pvalue < 0.01
        True
        """
        self._check_one_fit()
        params = self._curves.params
        matrix: Any
        matrix, values = self._constraints(hypothesis, value)
        contrasts: Any = np.eye(len(params))
        if equal_across_quantiles:
            if len(params) < 2 or matrix.shape[1] != params.shape[1]:
                raise ValueError(
                    "Equality needs two or more quantiles, and a column for each term."
                )
            contrasts, values = np.diff(contrasts, axis=0), 0 * values
        if matrix.shape[1] == params.shape[1]:
            matrix, values = np.kron(contrasts, matrix), np.tile(values, len(contrasts))
        if matrix.shape[1] != params.size:
            raise ValueError(
                f"R has {matrix.shape[1]} columns, but there are {params.shape[1]} terms."
            )
        restrictions = matrix.reshape(-1, *params.shape)
        if (lacking := (restrictions.any(axis=0) & self._inferred.undefined).any(axis=0)).any():
            terms = listed(np.array(self.term_names_)[lacking].tolist())
            raise ValueError(f"The test involves terms that have no standard error: {terms}.")
        return self._inferred.wald_test(params, restrictions, values, equal_across_quantiles)

    def plot(self, terms: Sequence[str] | None = None, level: float = 0.95) -> Any:
        """A matplotlib figure of each coefficient against the quantile, with its bands.

        Parameters
        ----------
        terms : list of str, optional
            The name of a factor or a spline stands for all its columns. By default, those of over
            three columns are left out, unless the model has nothing else.
        level : float

        Examples
        --------
        >>> model = dqr.QuantileRegression([0.1, 0.5, 0.9], formula="foodexp ~ income").fit(engel)
        >>> model.infer(engel).plot("income").savefig("engel.png")
        """
        from dqr.estimators.plots import coefficient_plot, plotted_columns

        self._check_one_fit()
        names, bands = self.term_names_, {}
        if self._covariance is not None:
            for kind in ("uniform", "pointwise")[len(self._taus) == 1 :]:
                band = self.conf_int(level, kind == "uniform")
                bands[f"{100 * level:g}% {kind}"] = band.reshape(len(self._taus), -1, 2)
        columns = plotted_columns(names, [terms] if isinstance(terms, str) else terms)
        params = np.where(np.isin(names, self._omitted), np.nan, np.atleast_2d(self.params_))
        figure = coefficient_plot(self._taus, params, columns, bands)
        for axes in figure.axes:
            axes.xaxis.set_visible(hasattr(self, "quantile"))  # a robust fit has none
        return figure

    def _facts(self) -> dict[str, str]:
        facts = super()._facts()
        if (covariance := self._covariance) is not None:
            facts["Errors"] = covariance.method
            if covariance.n_clusters is not None and "Blocks" not in covariance.facts:
                facts["Clusters"] = f"{covariance.n_clusters:,}"
            facts |= covariance.facts
        if hasattr(self, "pseudo_r2_"):
            facts["Pseudo-R2"] = by_quantile(self.pseudo_r2_, ".4f")
        return facts

    def _table(self) -> pd.DataFrame:
        table = super()._table()
        if self._covariance is None:
            return table
        lower, upper = self.conf_int().reshape(-1, 2).T
        stderr, pvalues = self.stderr_.ravel(), self.pvalues_.ravel()
        table = table.assign(stderr=stderr, pvalue=pvalues, lower=lower, upper=upper)
        shift = np.ravel(self._covariance.correction)
        is_material = (np.abs(shift) > stderr).any()
        return table.assign(jackknife=table["estimate"] + shift) if is_material else table

    def _constraints(self, hypothesis: Any, value: Any) -> tuple[Floats, Floats]:
        names = self.term_names_
        if hypothesis is None:
            hypothesis = np.eye(len(names))[~self._redundant][self._design.intercept :]
            if not len(hypothesis):
                raise ValueError("The model has no slopes to test. Try wald_test('Intercept').")
        if np.asarray(hypothesis).dtype.kind in "fiub":
            matrix = np.atleast_2d(hypothesis).astype(float)
            return matrix, np.broadcast_to(value, len(matrix)).astype(float)
        parts = [hypothesis] if isinstance(hypothesis, str) else hypothesis
        matrix, values = hypotheses.parse(parts, names, self._redundant)
        return matrix, values + value

    def _sum(self, expression: str) -> tuple[Floats, Estimates]:
        """Its weights and its estimates, at each quantile."""
        matrix, values = hypotheses.parse([expression], self.term_names_, self._redundant)
        if len(matrix) != 1:
            raise ValueError(
                f"{expression!r} stands for {len(matrix)} sums, and a contrast is one. Name a "
                "single column, or test them together with wald_test."
            )
        weights = self._at_each_quantile(matrix)
        return weights, self._inferred.combinations(self._curves.params, weights, -values)

    def _identified(self, columns: list[Floats], rows: Floats) -> list[Floats]:
        """With NaN for those of the combinations that redundant columns or censoring leave open."""
        is_open = self._unidentified.leaves_open(rows).ravel() if self._unidentified else False
        if self._aliasing is not None:
            is_open = is_open | np.tile(self._aliasing.leaves_open(rows), len(self._taus))
        return [np.where(is_open, np.nan, column) for column in columns]

    def _at_each_quantile(self, rows: Floats) -> Floats:
        params = self._curves.params
        return np.kron(np.eye(len(params)), rows).reshape(-1, *params.shape)

    def _frame(self, columns: list[Floats], terms: list[str] | None = None) -> pd.DataFrame:
        labels: dict[str, Any] = {}
        if hasattr(self, "quantile"):  # a robust fit has none
            labels["quantile"] = np.repeat(self._taus, 1 if terms is None else len(terms))
        if terms is not None:
            labels["term"] = terms * len(self._taus)
        return pd.DataFrame(labels | dict(zip(_COLUMNS, columns, strict=False)))

    @property
    def _redundant(self) -> Mask:
        covariance = self._inferred
        return np.all(covariance.undefined & ~covariance.unknown(self._curves.params), axis=0)

    @property
    def _coefficients(self) -> Estimates:
        return self._inferred.coefficients(self._curves.params)

    @property
    def _inferred(self) -> Covariance:
        covariance: Covariance | None = getattr(self, "_covariance", None)
        if covariance is None:
            raise AttributeError(
                "This needs standard errors: fit with inference='auto', or call infer."
            )
        return covariance

    def _like_params(self, by_quantile: Floats) -> Floats:
        return by_quantile if self.params_.ndim == 2 else by_quantile[0]


def _with_ends(estimates: Estimates, tail: float) -> list[Floats]:
    return [estimates.values, estimates.stderr, *estimates.intervals(estimates.multiples(tail)).T]
