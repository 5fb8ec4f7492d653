"""What every estimator does: open the data, call its solver, store the outcome, and predict."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from operator import attrgetter
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning, DataConversionWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from dqr import options
from dqr.data.column_types import ColumnTypes, types_of
from dqr.data.designs import Design, Factor
from dqr.data.encoding import Encoder
from dqr.data.estimable import Aliasing, Unidentified
from dqr.data.findings import Report
from dqr.data.groups import LABELS, by_way
from dqr.data.needs import Needs
from dqr.data.opening import opened
from dqr.data.outputs import RowFunction, map_rows
from dqr.data.partitions import columns_of
from dqr.data.source import Handling, Inputs, choose_device, held_out_data
from dqr.data.training import Specification, are_several, check_absorbing, training_data
from dqr.engine.dataset import Dataset
from dqr.engine.threads import single_threaded_blas
from dqr.estimators.outcome import Outcome
from dqr.estimators.report import Summary, by_quantile, quantile_label
from dqr.exceptions import InferenceWarning, warn
from dqr.passes.evaluate import Curves, WithEffects, predict_tile, total_loss
from dqr.solvers import tuning
from dqr.solvers.summary import Columns
from dqr.typing import Floats

_LONG_FACTOR = 100  # dummy columns


class Estimator(RegressorMixin, BaseEstimator, ABC):
    """A subclass checks its own options and solves. `_solve` must leave the estimator as it is."""

    formula: str | None
    fit_intercept: bool
    missing: str
    device: str
    tol: float | None
    max_iter: int | None
    random_state: Any
    _title: str
    _aliasing: Aliasing | None = None  # if some columns were redundant
    _unidentified: Unidentified | None = None  # if censoring left some terms open
    _column_types: ColumnTypes | None = None  # if it was fitted to a table
    _predicts_arrays = False
    _takes_two_ways = False  # of clustering
    _seed: int | None = None
    _warnings: tuple[str, ...] = ()
    _more_facts: Mapping[str, str] = {}

    @abstractmethod
    def _check(self, clustered: bool) -> None:
        """Raise for a bad option, before any data is read."""

    @abstractmethod
    def _solve(self, data: Dataset, columns: Columns, seed: int) -> Outcome: ...

    def _fit(self, data: Dataset, columns: Columns, seed: int) -> Outcome:
        """`_solve`, and what a final fit needs beyond a search's trials."""
        return self._solve(data, columns, seed)

    def _max_columns(self) -> int:
        return tuning.max_columns()

    @property
    def _cannot_absorb(self) -> str | None:
        """What stands in the way of absorbed factors, if anything does."""
        return type(self).__name__

    @property
    def _limits(self) -> dict[str, Any]:
        """Of a censored y, as further inputs."""
        return {}

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to arrays, sparse matrices or frames, in memory or in Dask, or to files by path.

        `groups` labels clusters of dependent rows. With a frame, it, `y` and `sample_weight` may
        be column names, and `groups` a list of two. Rows pair by position; indexes with the same
        labels in another order raise.
        """
        self._check_all(groups is not None)
        seed = options.check_seed(self.random_state)
        inputs = self._inputs(X, y, sample_weight, groups)
        with self._training_data(inputs) as (data, design, columns):
            outcome = self._fit(data, columns, seed)
        self._remember(inputs, design, y, seed)
        return self._finish(outcome, data, design, columns)

    def _remember(self, inputs: Inputs, design: Design, y: Any, seed: int) -> None:
        used, self._seed = design.columns, seed
        self._column_types = types_of(columns_of(inputs.example, used)) if used else None
        # scikit-learn's wrappers pass y as an array, and expect one back.
        self._predicts_arrays = isinstance(y, np.ndarray)

    def predict(self, X: Any, rearrange: bool = True) -> Any:
        """The fitted values, in the kind of container that X is, and lazy if X is.

        A table in memory gives an array if the fit's y was one. With `rearrange`, each row's values
        are sorted, so that quantiles never cross.
        """
        return map_rows(self._predictor(rearrange), X, type(self).__name__, self._predicts_arrays)

    def _predictor(self, rearrange: bool = True) -> RowFunction:
        self._check_one_fit()
        ranks = np.argsort(np.argsort(self._taus)) if rearrange and len(self._taus) > 1 else None
        tile = partial(predict_tile, curves=self._curves, ranks=ranks)
        if self._unidentified is not None:
            tile = partial(self._unidentified.blank, tile=tile, unsorted=partial(tile, ranks=None))
        return RowFunction(tile, self._labels, not np.ndim(self.objective_), self._encoder)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The negative mean loss of the unsorted predictions, averaged over the quantiles."""
        return -float(np.mean(_means(*self._total_losses(X, y, sample_weight))))

    def _total_losses(self, X: Any, y: Any, weights: Any) -> tuple[Floats, float]:
        """Each quantile's summed loss, and the sum of the weights."""
        with self._held_out_data(X, y, weights) as (data, columns):
            return _summed_losses(data, columns, self._curves, self._loss)

    def summary(self) -> Summary:
        """The estimates, with the facts of the fit."""
        check_is_fitted(self)
        title = f"{self._title} of {self._response}"
        return Summary(title, self._facts(), self._table(), self.warnings_)

    @property
    def warnings_(self) -> list[str]:
        """Whatever casts doubt on the fit or its errors. The summary prints it too."""
        return [*self._warnings, *(self._covariance.warnings if self._covariance else ())]

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted model to a file that `dqr.load` reads."""
        from dqr.storage import save

        check_is_fitted(self)
        save(self, path)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing == "drop"
        tags.regressor_tags.poor_score = True
        return tags

    def _check_one_fit(self) -> None:
        check_is_fitted(self)

    def _check_all(self, clustered: bool) -> None:
        self._check(clustered)
        check_absorbing(self.formula, self._cannot_absorb)
        options.check_choice("missing", self.missing, ("raise", "drop"))
        options.check_choice("device", self.device, ("auto", "cpu", "cuda"))
        options.check_flag("fit_intercept", self.fit_intercept)
        options.check_tol(self.tol, 0.0)
        options.check_max_iter(self.max_iter, 0)

    def _needs(self, y: Any, weights: Any, groups: Any, design: Design | None) -> Needs:
        """Of a fit or, with the design that it learnt, of a later look at rows with their y."""
        needs = Needs(designs=(design,), with_response=True) if design else Needs(self.formula)
        return needs.naming([y, weights, *self._limits.values()], groups)

    def _inputs(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, design: Design | None = None
    ) -> Inputs:
        if are_several(y, self.formula):
            raise ValueError("Only QuantileRegression's own fit takes several responses.")
        has_formula = (self.formula if design is None else design.response) is not None
        if has_formula and y is not None:
            from dqr.data.formula.given_response import with_given_response

            X, y = with_given_response(X, y, str(self.formula)), None
        elif y is None and not has_formula:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None. Pass "
                "its values or its column's name, or give the estimator a formula."
            )
        if isinstance(y, np.ndarray) and y.shape[1:] == (1,):
            message = "A column-vector y was passed when a 1d array was expected."
            warnings.warn(message, DataConversionWarning, stacklevel=3)
        X = opened(X, self._needs(y, sample_weight, groups, design))
        if len(ways := by_way(groups, X)) > 1 and not self._takes_two_ways:
            raise ValueError(f"{type(self).__name__} takes one kind of groups, not two.")
        return Inputs.of(X, y=y, sample_weight=sample_weight, **ways, **self._limits)

    @contextmanager
    def _training_data(
        self, inputs: Inputs, cannot_absorb: str | None = None
    ) -> Iterator[tuple[Dataset, Design, Columns]]:
        handling = Handling(self.missing == "drop", choose_device(self.device, inputs))
        obstacle, intercept = cannot_absorb or self._cannot_absorb, bool(self.fit_intercept)
        model = Specification(self.formula, intercept, self._max_columns(), obstacle)
        with single_threaded_blas(), training_data(inputs, model, handling) as training:
            data, design, absorption = training
            yield data, design, self._columns(inputs, design)._replace(absorption=absorption)

    def _columns(self, inputs: Inputs, design: Design) -> Columns:
        response = design.response.name if design.response else inputs.response_name
        clustered, two_way = (name in inputs.vectors for name in LABELS)
        return Columns(design.names, response, design.intercept, clustered, design.runs, two_way)

    @contextmanager
    def _held_out_data(self, X: Any, y: Any, weights: Any) -> Iterator[tuple[Dataset, Columns]]:
        self._check_one_fit()
        inputs = self._inputs(X, y, weights, None, self._design)
        held_out = held_out_data(inputs, self._encoder, type(self).__name__)
        with single_threaded_blas(), held_out as data:
            data.watch(attrgetter("report"), Report.warn)
            yield data, Columns(self._design.names, self._response, self._design.intercept)

    def _mean_losses(self, data: Dataset, columns: Columns, curves: Curves, loss: Any) -> Floats:
        return _means(*_summed_losses(data, columns, curves, loss))

    @property
    def _encoder(self) -> Encoder:
        return Encoder(self._design, self.missing == "drop", self._aliasing, self._column_types)

    def _map_rows(self, X: Any, tile: Any, labels: Sequence[str], squeeze: bool = False) -> Any:
        function = RowFunction(tile, list(labels), squeeze, self._encoder)
        return map_rows(function, X, type(self).__name__)

    def _begin_results(self, data: Dataset, design: Design, columns: Columns) -> None:
        for name in [name for name in vars(self) if name.endswith("_")]:  # from an earlier fit
            delattr(self, name)
        self._design, self._response = design, columns.response
        self.n_passes_, self.device_ = data.n_passes, data.device.name
        used, width = design.columns, len(design.names) - design.intercept
        self.n_features_in_ = width if used is None else len(used)
        if used and all(isinstance(name, str) for name in used):
            self.feature_names_in_ = np.array(used, dtype=object)

    def _finish(self, outcome: Outcome, data: Dataset, design: Design, columns: Columns) -> Self:
        self._begin_results(data, replace(design, absorbed=outcome.absorbed), columns)
        self._store(outcome)
        found = list(outcome.warnings)
        if not self.converged_:
            found.append(ConvergenceWarning(self._shortfall(outcome)))
        self._warnings = tuple(map(str, found))
        for warning in found:
            warn(str(warning), type(warning))
        self._warn_of_errors()
        return self

    def _warn_of_errors(self) -> None:
        if self._covariance and self._covariance.warnings:
            warn(" ".join(self._covariance.warnings), InferenceWarning)

    def _store(self, outcome: Outcome) -> None:
        self._curves, self._loss, self._taus = outcome.curves, outcome.loss, outcome.taus
        self._covariance, self._aliasing = outcome.covariance, outcome.aliasing
        self._unidentified, self._more_facts = outcome.unidentified, dict(outcome.facts)
        self.objective_ = self._by_quantile(outcome.objective)
        self.gap_ = self._by_quantile(outcome.gap)
        self.converged_, self.n_iter_ = bool(outcome.converged.all()), outcome.n_iter
        self.n_samples_, self.n_dropped_ = outcome.n_rows, outcome.n_dropped
        for name, values in outcome.by_quantile.items():
            setattr(self, name, self._by_quantile(values))

    def _by_quantile(self, values: Any) -> Any:
        """Without the leading axis, unless `quantile` is a list."""
        return np.array(values) if np.ndim(getattr(self, "quantile", 0)) else np.array(values)[0]

    @property
    def _labels(self) -> list[str]:
        return [quantile_label(tau) for tau in self._taus]

    @property
    def _interval_labels(self) -> list[str]:
        return [f"{label} {end}" for label in self._labels for end in ("lower", "upper")]

    def _facts(self) -> dict[str, str]:
        dropped = f" ({self.n_dropped_:,} dropped for missing values)" if self.n_dropped_ else ""
        smoothness = self._smoothness()
        # Newton's method estimates its gap, and does not prove it.
        status = (
            ("converged" if smoothness else "certified") if self.converged_ else "NOT converged"
        )
        status = "local minimum, " * bool(self._limits) + status
        return {
            **smoothness,
            "Rows": f"{self.n_samples_:,}{dropped}",
            **self._more_facts,
            "Objective": by_quantile(self.objective_, ".10g"),
            "Optimum": f"{status}, gap {np.max(self.gap_):.0e}, passes {self.n_passes_}",
        }

    def _smoothness(self) -> dict[str, str]:
        """The facts of a smooth loss, and none for the check loss."""
        widths = np.atleast_1d(getattr(self, "smoothing_", []))
        return {"Smoothing": by_quantile(widths, ".6g")} if len(widths) else {}

    @abstractmethod
    def _table(self) -> pd.DataFrame:
        """One row for each quantile and term."""

    def _shortfall(self, outcome: Outcome) -> str:
        ran_out = outcome.n_iter >= outcome.max_iter
        remedy = f"Raise max_iter from {outcome.max_iter}" if ran_out else "Raise tol"
        if getattr(self, "solver", "auto") != "auto":
            remedy += ", or use solver='auto'"
        return (
            f"The fit is not certified: its objective may exceed the optimum by a share of up to "
            f"{np.max(outcome.gap):.1e}. {remedy}."
        )


class LinearEstimator(Estimator):
    """An estimator whose curves are `Linear`, and so has coefficients to show."""

    warm_start: bool
    _rounding: Floats | float = 0.0  # of each coefficient

    def _check_all(self, clustered: bool) -> None:
        super()._check_all(clustered)
        options.check_flag("warm_start", self.warm_start)

    def _starts(self, columns: Columns) -> Floats | None:
        """Under `warm_start`, the last fit at the nearest quantiles, if it had the same terms."""
        if not self.warm_start or getattr(self, "term_names_", None) != list(columns.names):
            return None
        taus = np.atleast_1d(getattr(self, "quantile", 0.5))
        return self._curves.params[np.abs(taus[:, None] - self._taus).argmin(axis=1)]

    def _store(self, outcome: Outcome) -> None:
        super()._store(outcome)
        params, intercept = outcome.curves.params, self._design.intercept
        rounding = outcome.rounding
        self._rounding = 0.0 if rounding is None else rounding[:, : params.shape[1]].ravel()
        if outcome.unidentified is not None:
            params = np.where(outcome.unidentified.terms, np.nan, params)
        self.params_, self.term_names_ = self._by_quantile(params), self._design.names
        self.coef_ = self.params_[..., intercept:]
        self.intercept_ = self._by_quantile(params[:, 0] if intercept else np.zeros(len(params)))

    @property
    def estimates_(self) -> Any:
        """`params_` by term: a series, or a frame with a row for each of a list of quantiles."""
        terms = pd.Index(self.term_names_, name="term")
        if self.params_.ndim == 1:
            return pd.Series(self.params_, terms, name="estimate")
        return pd.DataFrame(self.params_, pd.Index(self._taus, name="quantile"), terms)

    @property
    def fixed_effects_(self) -> dict[str, Any]:
        """Each absorbed factor's effects by level: a series, or a frame for a list of quantiles."""
        if not isinstance(curves := self._curves, WithEffects):
            raise AttributeError("fixed_effects_ needs absorbed factors, as in 'y ~ x | firm'.")
        labels = self._labels if self.params_.ndim == 2 else None
        pairs = zip(self._design.absorbed, curves.effects, strict=True)
        return {each.combination.name: each.labelled(effects, labels) for each, effects in pairs}

    def _facts(self) -> dict[str, str]:
        facts = super()._facts()
        for factor in self._design.absorbed:
            facts[f"Effects of {factor.combination.name}"] = f"{len(factor.levels):,}, absorbed"
        for term in self._long_factors:
            facts[f"Effects of {term.column}"] = f"{len(term.levels):,}, in params_"
        return facts

    @property
    def _long_factors(self) -> list[Factor]:
        terms = (term for term in self._design.terms if isinstance(term, Factor))
        return [term for term in terms if len(term.names) >= _LONG_FACTOR]

    def summary(self) -> Summary:
        """The estimates, with the facts of the fit. A long factor is printed as one line."""
        return replace(super().summary(), hidden=self._hidden, rounding=self._rounding)

    @property
    def _omitted(self) -> tuple[str, ...]:
        """The redundant terms, whose 0 is no estimate."""
        return self._aliasing.redundant if self._aliasing else ()

    @property
    def _hidden(self) -> list[str]:
        return [name for term in self._long_factors for name in term.names]

    def _table(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "quantile": np.repeat(self._taus, len(self.term_names_)),
                "term": self.term_names_ * len(self._taus),
                "estimate": self.params_.ravel(),
            }
        )


def _summed_losses(data: Dataset, columns: Columns, curves: Curves, loss: Any) -> Any:
    names = [*columns.names, columns.response]
    return data.reduce(partial(total_loss, curves=curves, loss=loss, names=names))


def _means(losses: Floats, weight: float) -> Floats:
    if not weight:
        raise ValueError("There are no rows to score.")
    return losses / weight
