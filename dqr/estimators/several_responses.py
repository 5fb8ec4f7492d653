"""The results of a fit to several responses. Axes go by response, then quantile, then term."""

from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from dqr import options
from dqr.arrays import asarray_like, namespace, to_host
from dqr.blocks.block import Block
from dqr.data.layouts import Layout, is_xarray
from dqr.data.needs import Needs
from dqr.data.opening import opened
from dqr.data.outputs import RowFunction, map_rows
from dqr.data.source import held_out_data
from dqr.data.training import are_several
from dqr.estimators import many_results
from dqr.estimators.inferring import InferringEstimator
from dqr.estimators.outcome import Outcome, redundancy
from dqr.estimators.report import Summary
from dqr.estimators.response_fitting import fit_several, flattened, several_inputs
from dqr.exceptions import warn
from dqr.losses import check_loss
from dqr.many import tables
from dqr.many.fits import Fits
from dqr.typing import Floats


class SeveralResponses(InferringEstimator):
    """With one response, every method is the parent's."""

    quantile: Any
    _fits: Fits | None = None
    _layout: Layout

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to arrays, sparse matrices or frames, in memory or in Dask, or to files by path.

        Parameters
        ----------
        X : array, sparse matrix, frame, lazy query, path or URL
        y : array, series or column name
            Left out with a formula. For a fit to each of several responses, a 2-D array, a frame, a
            list of names or an xarray `DataArray`.
        sample_weight : array, series or column name, optional
        groups : array, series, column name or a list of two, optional
            Labels of clusters of dependent rows, for `inference`.

        Rows pair by position. Indexes with the same labels in another order raise.
        """
        if not are_several(y, self.formula):
            return super().fit(X, y, sample_weight, groups)
        self._check_all(groups is not None)
        seed = options.check_seed(self.random_state)
        fits, layout, inputs, data, design, columns, aliasing = fit_several(
            self, X, y, sample_weight, groups, seed
        )
        self._remember(inputs, design, y, seed)
        self._begin_results(data, design, columns)
        self._fits, self._layout, self._aliasing, self._covariance = fits, layout, aliasing, None
        self._taus, self.term_names_ = options.check_quantiles(self.quantile), design.names
        self.converged_ = bool((fits.converged | np.isnan(fits.gap[:, 0])).all())
        self._warnings = tuple(many_results.troubles(fits, layout.label, "responses"))
        many_results.warn_of(self._warnings)
        if aliasing is not None:
            warn(message := str(warning := redundancy(aliasing)), type(warning))
            self._warnings += (message,)
        return self

    def predict(self, X: Any, rearrange: bool = True) -> Any:
        """The fitted values, in the kind of container that X is, and lazy if X is.

        A table in memory gives an array if the fit's y was one. With `rearrange`, each row's values
        are sorted, so that quantiles never cross. Several responses add an axis after the rows.

        Parameters
        ----------
        X : anything that `fit` takes, or a dict of one row's values
        rearrange : bool

        Examples
        --------
        >>> model = dqr.QuantileRegression(formula="foodexp ~ income").fit(engel)
        >>> model.predict({"income": 1000}).round().tolist()
        [642.0]
        """
        if self._fits is None:
            return super().predict(X, rearrange)
        layout, quantiles = self._layout, self._quantile_axis
        X = opened(X, Needs()) if is_xarray(X) else X
        as_array = self._predicts_arrays or layout.row_dimension is not None
        values = map_rows(self._predictor(rearrange), X, type(self).__name__, as_array)
        if hasattr(values, "loc"):
            columns = pd.MultiIndex.from_product([layout.index, self._labels])
            values.columns = columns if quantiles else layout.index
        elif not hasattr(values, "columns"):
            values = values.reshape(-1, layout.size, *map(len, quantiles))
            labels = X.index if isinstance(X, pd.DataFrame) else range(len(values))
            return layout.arranged(values, quantiles, [pd.Index(labels, name=layout.row_dimension)])
        return values

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The negative mean loss of the unsorted predictions, over any quantiles and responses."""
        if self._fits is None:
            return super().score(X, y, sample_weight)
        inputs, _ = several_inputs(self, X, y, sample_weight, None, self._design)
        with held_out_data(flattened(inputs), self._encoder, type(self).__name__) as data:
            losses, weights = data.reduce(partial(_losses, fits=self._fits, taus=self._taus))
        return -float(np.mean(losses[weights > 0] / weights[weights > 0]))

    def summary(self) -> Summary:
        """The estimates and the facts of the fit. Of several responses, it prints their spread."""
        if self._fits is None:
            return super().summary()
        labels = self._layout.index.to_frame(index=False)
        table = tables.tidy(self._fits, labels, self._taus, self.term_names_)
        title = f"{self._title} of {self._layout.size:,} responses"
        return many_results.summary_of(title, self._fits, table, self.warnings_)

    def conf_int(self, level: float = 0.95, uniform: bool = False) -> Any:
        """Lower and upper ends, along the last axis.

        With `uniform`, each coefficient's intervals hold for all the quantiles at once.
        """
        if self._fits is None:
            return super().conf_int(level, uniform)
        if level != 0.95 or uniform:
            raise ValueError("Of several responses, only the pointwise 95% intervals are kept.")
        return self._by_term(self._errors[..., 2:], pd.Index(["lower", "upper"], name="end"))

    @property
    def stderr_(self) -> Any:
        return super().stderr_ if self._fits is None else self._by_term(self._errors[..., 0])

    @property
    def pvalues_(self) -> Any:
        """Two-sided, for each coefficient being zero."""
        return super().pvalues_ if self._fits is None else self._by_term(self._errors[..., 1])

    @property
    def pvalues_fdr_(self) -> Any:
        """Of several responses: adjusted for false discoveries, for each quantile and term."""
        return self._by_term(np.apply_along_axis(tables.adjusted, 0, self._errors[..., 1]))

    @property
    def estimates_(self) -> Any:
        """`params_` with labels. Several responses have a row each, at each quantile."""
        if self._fits is None:
            return super().estimates_
        axes, terms = [*self._layout.axes, *self._quantile_axis], self.term_names_
        index = pd.MultiIndex.from_product(axes) if len(axes) > 1 else axes[0]
        return pd.DataFrame(
            self._fits.params.reshape(len(index), -1), index, pd.Index(terms, name="term")
        )

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """The results of several responses are labelled when they are asked for."""
            fits = self._fits if name.endswith("_") and not name.startswith("_") else None
            first = fits and int(self._design.intercept)
            match fits and name:
                case "params_":
                    return self._by_term(fits.params)
                case "coef_":
                    return self._by_term(fits.params)[..., first:]
                case "intercept_":
                    return self._by_response(fits.params[..., 0] * first)
                case "objective_" | "gap_":
                    return self._by_response(getattr(fits, name[:-1]))
                case "n_samples_":
                    return self._layout.arranged(fits.n_rows)
                case "status_":
                    return many_results.status_of(fits, self._layout.index)
            return object.__getattribute__(self, name)  # which raises

    def _store(self, outcome: Outcome) -> None:
        for name in ("_fits", "_layout"):
            self.__dict__.pop(name, None)
        super()._store(outcome)

    def _starts(self, columns: Any) -> Floats | None:
        return super()._starts(columns) if self._fits is None else None

    def _check_one_fit(self) -> None:
        if self._fits is not None:
            raise ValueError("This needs a model of one response, and this one has several.")
        super()._check_one_fit()

    def _predictor(self, rearrange: bool = True) -> RowFunction:
        if self._fits is None:
            return super()._predictor(rearrange)
        ranks = np.argsort(np.argsort(self._taus)) if rearrange and len(self._taus) > 1 else None
        labels = [f"{name} {label}" for name in self._layout.index for label in self._labels]
        return RowFunction(partial(self._fits.predict, ranks=ranks), labels, False, self._encoder)

    @property
    def _errors(self) -> Floats:
        if self._fits is None or not self._fits.errors.size:
            raise AttributeError("This needs standard errors: fit with inference='auto'.")
        return self._fits.errors

    @property
    def _quantile_axis(self) -> list[pd.Index]:
        return [pd.Index(self._taus, name="quantile")] * np.ndim(self.quantile)

    def _by_response(self, values: Floats, *axes: pd.Index) -> Any:
        values = values if np.ndim(self.quantile) else values[:, 0]
        return self._layout.arranged(values, [*self._quantile_axis, *axes])

    def _by_term(self, values: Floats, *axes: pd.Index) -> Any:
        return self._by_response(values, pd.Index(self.term_names_, name="term"), *axes)


def _losses(block: Block, fits: Fits, taus: Floats) -> tuple[Floats, ...]:
    """By response and quantile, the summed loss and the weight of the rows that have one."""
    xp, (m, k, _) = namespace(block.y), fits.params.shape
    if block.y.shape[0] != m:
        raise ValueError(f"y has {block.y.shape[0]} responses, and the fit had {m}.")
    sums = asarray_like(np.zeros((2, m * k)), block.y)
    for _, tile in block.tiles(m * k):
        fitted = xp.reshape(fits.predict(tile.X, tile.y, None), (m, k, -1))
        losses = check_loss(tile.y[:, None] - fitted, asarray_like(taus[:, None], tile.y))
        is_known = ~xp.isnan(losses := xp.reshape(losses, (m * k, -1)))
        sums += xp.stack([tile.total(xp.where(is_known, each, 0.0)) for each in (losses, 1.0)])
    return tuple(to_host(sums)[0])
