"""Linear quantile regression."""

from collections.abc import Sequence
from typing import Any

from dqr import options
from dqr.engine.dataset import Dataset
from dqr.estimators.inference import InferenceMixin
from dqr.estimators.outcome import Outcome
from dqr.exceptions import InferenceWarning, RedundantColumnsWarning
from dqr.inference import methods
from dqr.inference.context import Context
from dqr.inference.infer import infer
from dqr.losses import Check
from dqr.solvers import exact, irls
from dqr.solvers.overview import Columns, Overview

_SOLVERS = {"auto": exact, "irls": irls}


class QuantileRegression(InferenceMixin):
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

    _title = "Quantile regression"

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

    def _check(self, clustered: bool) -> None:
        options.check_quantiles(self.quantile)
        options.check_choice("solver", self.solver, _SOLVERS)
        methods.resolve(self.inference, clustered)

    def _solve(self, data: Dataset, columns: Columns, seed: int) -> Outcome:
        taus, solver = options.check_quantiles(self.quantile), _SOLVERS[self.solver]
        tol = options.check_tol(self.tol, solver.TOL)
        max_iter = options.check_max_iter(self.max_iter, solver.MAX_ITER)
        method = methods.resolve(self.inference, clustered=False)
        methods.check_size(method, columns.clustered, len(taus) * len(columns.names))
        overview, sample, fits = solver.solve(data, columns, taus.tolist(), tol, max_iter, seed)
        outcome = Outcome.of(taus, Check(taus), overview, fits, max_iter)
        context = Context(data, overview, sample, taus, outcome.curves.params, seed)
        covariance = None if method is None else infer(context, method, list(columns.names))
        doubts = [InferenceWarning(" ".join(context.doubts))] if context.doubts else []
        return outcome._replace(
            covariance=covariance, warnings=[*_redundancy(overview, columns), *doubts]
        )


def _redundancy(overview: Overview, columns: Columns) -> list[Warning]:
    names = ", ".join(columns.names[j] for j in overview.basis.redundant)
    message = (
        f"These columns are linear combinations of earlier ones, so their coefficients are set "
        f"to 0: {names}. Predictions are unaffected."
    )
    return [RedundantColumnsWarning(message)] if names else []
