"""Linear quantile regression."""

from collections.abc import Sequence
from typing import Any

from dqr import options
from dqr.engine.dataset import Dataset
from dqr.estimators.inference import InferenceMixin
from dqr.estimators.intervals import IntervalMixin
from dqr.estimators.outcome import Outcome
from dqr.inference import methods
from dqr.inference.context import Context
from dqr.losses import Check, SmoothCheck
from dqr.solvers import exact, irls, newton, widths
from dqr.solvers.overview import Columns

_SOLVERS = {"auto": exact, "irls": irls}


class QuantileRegression(InferenceMixin, IntervalMixin):
    """Linear quantile regression, solved to a certified optimum at any size.

    Parameters
    ----------
    quantile : float or list of float
        Strictly between 0 and 1. A list adds a leading axis to the results, in the order given.
    smoothing : float or "auto", optional
        A width h in the units of y, which rounds the loss to h log cosh(u / 2h) + (tau - 1/2) u.
        "auto" follows the residuals and shrinks with the number of rows.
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
        "drop" leaves incomplete rows out of a fit. It predicts NaN for them, and for rows with a
        level or a combination that the fit did not see.
    device : {"auto", "cpu", "cuda"}
        "auto" follows the data, and uses the GPUs of a dask-cuda cluster. "cuda" moves blocks
        to the GPU, and raises if there is none.
    tol : float, optional
        The relative gap that counts as converged: 1e-10, 1e-9 if smoothed, or 1e-7 for "irls".
    max_iter : int, optional
        The most passes after the survey: 50, 200 if smoothed, or 2000 for "irls".
    random_state : int, Generator, RandomState or None
        It seeds bootstraps, and picks among optima that are not unique.

    Attributes
    ----------
    coef_, intercept_ : the slopes, and the intercept (0 if there is none).
    params_, term_names_ : the intercept, if any, followed by the slopes; and their names.
    objective_ : the weighted mean check loss, smoothed if the fit was. `score` never smooths.
    gap_ : how far `objective_` can be above the optimum, as a share of it. With smoothing it is
        an estimate: what one more Newton step would gain.
    smoothing_ : with `smoothing`, the width that was used.
    calibration_ : after `calibrate`, its level and margin.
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
        smoothing: float | str | None = None,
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
        self.smoothing = smoothing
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
        methods.resolve(self.inference, clustered, smooth=self.smoothing is not None)
        options.check_smoothing(self.smoothing, self.solver)

    def _solve(self, data: Dataset, columns: Columns, seed: int) -> Outcome:
        taus = options.check_quantiles(self.quantile)
        solver = _SOLVERS[self.solver] if self.smoothing is None else newton
        tol = options.check_tol(self.tol, solver.TOL)
        max_iter = options.check_max_iter(self.max_iter, solver.MAX_ITER)
        method = methods.resolve(self.inference, clustered=False)
        methods.check_size(method, columns.clustered, len(taus) * len(columns.names))
        if self.smoothing is None:
            overview, sample, fits = solver.solve(data, columns, taus.tolist(), tol, max_iter, seed)
            loss, chosen = None, {}
        else:
            overview, sample, starts = exact.begin(data, columns, taus.tolist(), exact.TOL, seed)
            loss = SmoothCheck(taus, widths.for_smoothing(self.smoothing, data, columns, starts))
            fits = newton.solve(data, sample, starts, loss, tol, max_iter)
            chosen = {"smoothing_": loss.widths}
        outcome = Outcome.of(taus, Check(taus), overview, fits, max_iter)
        context = Context(data, overview, sample, taus, outcome.curves.params, seed, loss)
        return outcome._replace(by_quantile=chosen).inferred(context, method, columns)
