"""Linear quantile regression."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning, DataConversionWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from dqr import options
from dqr.data.designs import Design
from dqr.data.outputs import RowFunction, map_rows
from dqr.data.source import Handling, Inputs, choose_device, held_out_data, training_data
from dqr.engine.devices import CPU, CUDA
from dqr.engine.threads import single_threaded_blas
from dqr.estimators.inference import InferenceMixin
from dqr.estimators.summary import Summary, quantile_label
from dqr.exceptions import InferenceWarning, RedundantColumnsWarning
from dqr.inference import methods
from dqr.inference.context import Context
from dqr.inference.infer import infer
from dqr.passes.clusters import EXACT_UP_TO
from dqr.passes.evaluate import predict_tile, total_loss
from dqr.solvers import exact, irls, plan
from dqr.solvers.batch import Solution
from dqr.solvers.overview import Columns, Overview
from dqr.typing import Floats

_SOLVERS = {"auto": exact, "irls": irls}


class QuantileRegression(InferenceMixin, RegressorMixin, BaseEstimator):
    """Linear quantile regression, solved to a certified optimum at any size.

    Parameters
    ----------
    quantile : float or list of float
        Strictly between 0 and 1. A list adds a leading axis to the results, in the order given.
    solver : {"auto", "irls"}
        "auto" ends on an exact vertex in a few passes. "irls" is classical reweighting, which
        takes up to hundreds of passes to come within `tol`.
    inference : {"sandwich", "nid", "iid", "bootstrap"}, Sandwich or Bootstrap, optional
        How to estimate standard errors. Without it there are none.
    formula : str, optional
        A formulaic formula, such as ``"y ~ x + C(month)"``. `fit` then takes a frame alone.
    fit_intercept : bool
        A formula can also drop the intercept with ``- 1``.
    missing : {"raise", "drop"}
        "drop" leaves incomplete rows out of a fit, and predicts NaN for them.
    device : {"auto", "cpu", "cuda"}
        "auto" follows the data, and uses the GPUs of a dask-cuda cluster. "cuda" moves blocks
        to the GPU, and raises if there is none.
    tol : float, optional
        The relative gap that counts as converged: 1e-10, or 1e-7 for "irls".
    max_iter : int, optional
        The most passes after the survey: 50, or 2000 for "irls".
    random_state : int, Generator, RandomState or None
        It seeds bootstraps, and picks among optima that are not unique.

    Attributes
    ----------
    coef_, intercept_ : the slopes, and the intercept (0 if there is none).
    params_, term_names_ : the intercept, if any, followed by the slopes; and their names.
    objective_ : the weighted mean check loss.
    gap_ : how far `objective_` can be above the optimum, as a share of it.
    converged_ : whether every quantile's gap is within `tol`.
    n_iter_, n_passes_ : the solver's iterations, and all sweeps over the data.
    n_samples_, n_dropped_ : rows used, and rows left out for a missing value.
    device_ : "cpu" or "cuda".
    stderr_, pvalues_, cov_, bootstrap_params_ : with `inference`.
    """

    def __init__(
        self,
        quantile: float | Sequence[float] = 0.5,
        *,
        solver: str = "auto",
        inference: methods.Method | None = None,
        formula: str | None = None,
        fit_intercept: bool = True,
        missing: str = "raise",
        device: str = "auto",
        tol: float | None = None,
        max_iter: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.quantile = quantile
        self.solver = solver
        self.inference = inference
        self.formula = formula
        self.fit_intercept = fit_intercept
        self.missing = missing
        self.device = device
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to arrays, sparse matrices or frames, in memory or in Dask.

        `groups` labels clusters of dependent rows, for the standard errors. With a frame, it,
        `y` and `sample_weight` may be column names. Rows pair by position.
        """
        taus = options.check_quantiles(self.quantile)
        options.check_choice("solver", self.solver, _SOLVERS)
        options.check_choice("missing", self.missing, ("raise", "drop"))
        options.check_choice("device", self.device, ("auto", "cpu", "cuda"))
        options.check_flag("fit_intercept", self.fit_intercept)
        solver = _SOLVERS[self.solver]
        tol = options.check_tol(self.tol, solver.TOL)
        max_iter = options.check_max_iter(self.max_iter, solver.MAX_ITER)
        seed = options.check_seed(self.random_state)
        method = methods.resolve(self.inference, clustered=groups is not None)
        inputs = self._inputs(X, y, sample_weight, groups, self.formula is not None)

        handling = Handling(self.missing == "drop", choose_device(self.device, inputs))
        intercept = bool(self.fit_intercept)
        opened = training_data(inputs, self.formula, intercept, handling, plan.max_columns())
        with single_threaded_blas(), opened as (data, design):
            response = design.response.name if design.response else inputs.response_name
            columns = Columns(design.names, response, design.intercept)
            methods.check_size(method, groups is not None, len(taus) * len(design.names))
            overview, sample, solutions = solver.solve(
                data, columns, taus.tolist(), tol, max_iter, seed
            )
            params = np.array([solution.params for solution in solutions])
            context = Context(data, overview, sample, taus, params, seed)
            covariance = None if method is None else infer(context, method, design.names)

        self._store(design, response, taus, overview, solutions)
        self.n_passes_, self.device_ = data.n_passes, handling.device.name
        self._covariance = covariance
        _warn_of_redundancy(overview, design)
        if context.doubts:
            warnings.warn(" ".join(context.doubts), InferenceWarning, stacklevel=2)
        if not self.converged_:
            self._warn_of_gap(max_iter)
        return self

    def predict(self, X: Any, rearrange: bool = True) -> Any:
        """The fitted quantiles, in the kind of container that X is, and lazy if X is.

        With `rearrange`, each row's values are sorted, so that quantiles never cross.
        """
        check_is_fitted(self)
        ranks = np.argsort(np.argsort(self._taus)) if rearrange and len(self._taus) > 1 else None
        function = RowFunction(
            partial(predict_tile, params=np.atleast_2d(self.params_), ranks=ranks),
            [quantile_label(tau) for tau in self._taus],
            self.params_.ndim == 1,
            self._design,
            self.missing == "drop",
        )
        return map_rows(function, X, type(self).__name__)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The negative mean check loss of the unsorted predictions, averaged over the quantiles."""
        check_is_fitted(self)
        inputs = self._inputs(X, y, sample_weight, None, self._design.response is not None)
        names = [*self.term_names_, self._response]
        loss = partial(total_loss, params=np.atleast_2d(self.params_), taus=self._taus, names=names)
        # Like `predict`, this needs a GPU only for data that is on one.
        handling = Handling(self.missing == "drop", CUDA if inputs.on_device else CPU)
        opened = held_out_data(inputs, self._design, handling, type(self).__name__)
        with single_threaded_blas(), opened as data:
            losses, weight = data.reduce(loss)
        if not weight:
            raise ValueError("There are no rows to score.")
        return -float(np.mean(losses) / weight)

    def summary(self) -> Summary:
        """The coefficients, with the facts of the fit."""
        check_is_fitted(self)
        table = pd.DataFrame(
            {
                "quantile": np.repeat(self._taus, len(self.term_names_)),
                "term": self.term_names_ * len(self._taus),
                "estimate": self.params_.ravel(),
            }
        )
        dropped = f" ({self.n_dropped_:,} dropped for missing values)" if self.n_dropped_ else ""
        status = "certified" if self.converged_ else "NOT converged"
        facts = {
            "Rows": f"{self.n_samples_:,}{dropped}",
            "Mean loss": ", ".join(f"{loss:.10g}" for loss in np.atleast_1d(self.objective_)),
            "Optimum": f"{status}, gap {np.max(self.gap_):.0e}, passes {self.n_passes_}",
        }
        if (covariance := self._covariance) is not None:
            lower, upper = self.conf_int().reshape(-1, 2).T
            table = table.assign(
                stderr=self.stderr_.ravel(), pvalue=self.pvalues_.ravel(), lower=lower, upper=upper
            )
            facts["Errors"] = covariance.method
            if (count := covariance.n_clusters) is not None:
                estimated = covariance.replicates is not None and count > EXACT_UP_TO
                facts["Clusters"] = f"about {round(count, -3):,}" if estimated else f"{count:,}"
        return Summary(f"Quantile regression of {self._response}", facts, table)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing == "drop"
        tags.regressor_tags.poor_score = True
        return tags

    def _warn_of_gap(self, max_iter: int) -> None:
        remedy = f"Raise max_iter from {max_iter}" if self.n_iter_ >= max_iter else "Raise tol"
        if self.solver != "auto":
            remedy += ", or use solver='auto'"
        warnings.warn(
            f"The fit is not certified: its loss may exceed the optimum by a share of up to "
            f"{np.max(self.gap_):.1e}. {remedy}.",
            ConvergenceWarning,
            stacklevel=3,
        )

    def _inputs(self, X: Any, y: Any, sample_weight: Any, groups: Any, has_formula: bool) -> Inputs:
        if has_formula and y is not None:
            raise ValueError("The formula names the response, so leave y out.")
        if not has_formula and y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None. Pass "
                "its values or its column's name, or give the estimator a formula."
            )
        if isinstance(y, np.ndarray) and y.shape[1:] == (1,):
            message = "A column-vector y was passed when a 1d array was expected."
            warnings.warn(message, DataConversionWarning, stacklevel=3)
        return Inputs.of(X, y, sample_weight, groups)

    def _store(
        self,
        design: Design,
        response: str,
        taus: Floats,
        overview: Overview,
        solutions: list[Solution],
    ) -> None:
        def by_quantile(values: Any) -> Any:
            return np.array(values) if np.ndim(self.quantile) else np.array(values)[0]

        moments = overview.moments
        self._design, self._response, self._taus = design, response, taus
        self.params_ = by_quantile([solution.params for solution in solutions])
        self.coef_ = self.params_[..., design.intercept :]
        self.intercept_ = by_quantile([s.params[0] if design.intercept else 0.0 for s in solutions])
        self.term_names_ = design.names
        self.objective_ = by_quantile([max(s.loss, 0.0) / moments.weight for s in solutions])
        self.gap_ = by_quantile([_relative_gap(solution, overview) for solution in solutions])
        self.converged_ = all(solution.converged for solution in solutions)
        self.n_iter_ = max(solution.n_iter for solution in solutions)
        self.n_samples_, self.n_dropped_ = moments.n_rows, overview.n_dropped

        self.n_features_in_ = (
            self.coef_.shape[-1] if design.columns is None else len(design.columns)
        )
        self.__dict__.pop("feature_names_in_", None)
        if design.columns and all(isinstance(name, str) for name in design.columns):
            self.feature_names_in_ = np.array(design.columns, dtype=object)


def _relative_gap(solution: Solution, overview: Overview) -> float:
    """The part of the gap that float64 can resolve, over the loss."""
    gap = solution.gap - overview.moments.weight * overview.rounding(solution.params)
    return min(gap / solution.loss, 1.0) if gap > 0 and solution.loss > 0 else 0.0


def _warn_of_redundancy(overview: Overview, design: Design) -> None:
    if names := [design.names[j] for j in overview.basis.redundant]:
        warnings.warn(
            f"These columns are linear combinations of earlier ones, so their coefficients are "
            f"set to 0: {', '.join(names)}. Predictions are unaffected.",
            RedundantColumnsWarning,
            stacklevel=3,
        )
