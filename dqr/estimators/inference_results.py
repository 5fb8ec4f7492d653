"""What a fitted linear model offers once it has a covariance."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dqr.estimators.base import LinearEstimator
from dqr.inference.covariance import Covariance, WaldTest
from dqr.passes.clusters import EXACT_UP_TO
from dqr.passes.evaluate import interval_tile
from dqr.typing import Floats


class InferenceMixin(LinearEstimator):
    """Needs a fit with `inference`. Results have a leading axis if `params_` has."""

    @property
    def stderr_(self) -> Floats:
        return self._like_params(self._inferred.stderr)

    @property
    def pvalues_(self) -> Floats:
        """Two-sided, for each coefficient being zero."""
        return self._like_params(self._inferred.pvalues(np.atleast_2d(self.params_)))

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
        margins = self._inferred.critical_values(level, uniform) * self._inferred.stderr
        return self.params_[..., None] + self._like_params(margins)[..., None] * [-1, 1]

    def quantile_interval(self, X: Any, level: float = 0.95) -> Any:
        """Confidence intervals for the fitted quantiles at the rows of X.

        The result is of the same kind as X, with a lower and an upper column for each quantile.
        It says where the true quantile is, not where a new observation will fall.
        """
        covariance = self._inferred
        # A redundant column has no error of its own, and spoils no prediction.
        unknown = covariance.undefined & (np.atleast_2d(self.params_) != 0)
        tile = partial(
            interval_tile,
            params=np.atleast_2d(self.params_),
            roots=covariance.roots,
            multiples=covariance.critical_values(level, uniform=False),
            unknown=unknown,
        )
        return self._map_rows(X, tile, self._interval_labels)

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
            it is zero and odd names take backticks. Or a matrix R, for ``R @ params = value``,
            with a column for each term, or for each term of each quantile. Default: all slopes.
        equal_across_quantiles : bool
            Test that those combinations are the same at every quantile, whatever their value.
        """
        params = np.atleast_2d(self.params_)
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
        misses = matrix @ params.ravel() - values
        return self._inferred.wald_test(matrix.reshape(-1, *params.shape), misses)

    def plot(self, terms: Sequence[str] | None = None, level: float = 0.95) -> Any:
        """A matplotlib figure of each coefficient against the quantile, with its bands."""
        from dqr.estimators.plots import coefficient_plot

        names, bands = self.term_names_, {}
        terms = names if terms is None else [terms] if isinstance(terms, str) else terms
        if unknown := [term for term in terms if term not in names]:
            raise ValueError(f"{unknown} are not among the terms, which are {names}.")
        if self._covariance is not None:
            for kind in ("uniform", "pointwise")[len(self._taus) == 1 :]:
                band = self.conf_int(level, kind == "uniform")
                bands[f"{100 * level:g}% {kind}"] = band.reshape(len(self._taus), -1, 2)
        columns = {term: names.index(term) for term in terms}
        figure = coefficient_plot(self._taus, np.atleast_2d(self.params_), columns, bands)
        for axes in figure.axes:
            axes.xaxis.set_visible(hasattr(self, "quantile"))  # a robust fit has none
        return figure

    def _facts(self) -> dict[str, str]:
        facts = super()._facts()
        if (covariance := self._covariance) is not None:
            facts["Errors"] = covariance.method
            if (count := covariance.n_clusters) is not None:
                estimated = covariance.replicates is not None and count > EXACT_UP_TO
                facts["Clusters"] = f"about {round(count, -3):,}" if estimated else f"{count:,}"
        return facts

    def _table(self) -> pd.DataFrame:
        table = super()._table()
        if self._covariance is None:
            return table
        lower, upper = self.conf_int().reshape(-1, 2).T
        stderr, pvalues = self.stderr_.ravel(), self.pvalues_.ravel()
        return table.assign(stderr=stderr, pvalue=pvalues, lower=lower, upper=upper)

    def _constraints(self, hypothesis: Any, value: Any) -> tuple[Floats, Floats]:
        names = self.term_names_
        if hypothesis is None:
            redundant = ((np.atleast_2d(self.params_) == 0) & self._inferred.undefined).all(axis=0)
            hypothesis = np.eye(len(names))[~redundant][self._design.intercept :]
        if np.asarray(hypothesis).dtype.kind in "fiub":
            matrix = np.atleast_2d(hypothesis).astype(float)
            return matrix, np.broadcast_to(value, len(matrix)).astype(float)

        from formulaic.errors import FormulaicError
        from formulaic.utils.constraints import LinearConstraints

        parts = [hypothesis] if isinstance(hypothesis, str) else hypothesis
        text = ", ".join(f"`{part}`" if part in names else part for part in parts)
        try:
            parsed = LinearConstraints.from_spec(text, variable_names=names)
        except (FormulaicError, KeyError, RuntimeError) as error:
            raise ValueError(f"Cannot read {text!r} ({error}). The terms are {names}.") from None
        return parsed.constraint_matrix.astype(float), parsed.constraint_values + value

    @property
    def _inferred(self) -> Covariance:
        covariance: Covariance | None = getattr(self, "_covariance", None)
        if covariance is None:
            raise AttributeError(
                "This needs a fit with standard errors: pass inference='sandwich'."
            )
        return covariance

    def _like_params(self, by_quantile: Floats) -> Floats:
        return by_quantile if self.params_.ndim == 2 else by_quantile[0]
