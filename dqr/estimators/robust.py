"""Robust linear regression."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from dqr import options
from dqr.engine.dataset import Dataset
from dqr.estimators.inferring import InferringEstimator
from dqr.estimators.outcome import Outcome
from dqr.inference import methods
from dqr.inference.context import Context
from dqr.inference.covariance import Covariance
from dqr.inference.infer import infer
from dqr.inference.rank_regression import infer_rank
from dqr.losses import Cauchy, Check, Huber, LogCosh, Smooth, Squared
from dqr.solvers.exact import solver as exact
from dqr.solvers.smooth import dispersion, newton, widths
from dqr.solvers.summary import Columns
from dqr.typing import Floats

_POINTWISE: dict[str, Callable[[Floats], Smooth]] = {
    "logcosh": LogCosh,
    "huber": Huber,
    "cauchy": Cauchy,
    "squared": Squared,
}


class RobustRegression(InferringEstimator):
    """Linear regression that outliers in y cannot drag far, at any size.

    Parameters
    ----------
    loss : {"logcosh", "huber", "cauchy", "rank", "squared"}
        Of z = residual / scale: log cosh z; Huber's with its bend at 1.345; log(1 + z^2); and
        z^2 / 2. "rank" is Jaeckel's dispersion with Wilcoxon scores, which needs no scale.
    scale : "auto" or float
        In the units of y. "auto" is the median size of a median regression's residuals, over
        0.6745.
    inference : {"auto", "sandwich", "iid", "bootstrap"}, Sandwich or Bootstrap, optional
        How to estimate standard errors. Without it there are none. "auto" suits the data.
    weight_type, dither, formula, fit_intercept, missing, device, warm_start, random_state
        As in `QuantileRegression`. The formula ``"y ~ 1"`` estimates a location.
    tol : float, optional
        The relative gap that counts as converged: 1e-9.
    max_iter : int, optional
        The most Newton passes: 200.

    Attributes
    ----------
    scale_ : the scale that was used.
    objective_ : the weighted mean loss of z.
    gap_ : how much one more Newton step would lower `objective_`, as a share of it.

    The others are those of `QuantileRegression`. `score` is that of its median, whatever the
    loss, so that a search can compare losses and scales.

    Examples
    --------
    >>> model = dqr.RobustRegression("huber", formula="foodexp ~ income").fit(engel)
    >>> model.coef_.round(2)
    array([0.54])
    """

    _title = "Robust regression"
    _is_smooth = True
    scale_: float

    def __init__(
        self,
        loss: str = "logcosh",
        *,
        scale: float | str = "auto",
        inference: methods.Method | None = None,
        weight_type: str = "sampling",
        dither: float | str | None = None,
        formula: str | None = None,
        fit_intercept: bool = True,
        missing: str = "raise",
        device: str = "auto",
        tol: float | None = None,
        max_iter: int | None = None,
        warm_start: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.loss = loss
        self.scale = scale
        self.inference = inference
        self.weight_type = weight_type
        self.dither = dither
        self.formula = formula
        self.fit_intercept = fit_intercept
        self.missing = missing
        self.device = device
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.random_state = random_state

    def _check(self, clustered: bool) -> None:
        options.check_choice("loss", self.loss, [*_POINTWISE, "rank"])
        options.check_width("scale", self.scale)
        if self.loss == "rank":
            _check_intercept(self.fit_intercept)
            if self.scale != "auto":
                raise ValueError("Ranks do not depend on a scale, so leave scale out.")

    def _solve(self, data: Dataset, columns: Columns, seed: int) -> Outcome:
        tol = options.check_tol(self.tol, newton.TOL)
        max_iter = options.check_max_iter(self.max_iter, newton.MAX_ITER)
        median = np.array([0.5])
        if self.loss == "rank":
            _check_intercept(columns.intercept)

        step = self._prepare(data, columns, seed, self.dither)
        problems, sample = self._pose(data, columns, median, exact.TOL, seed)
        summary, (starts, _) = problems[0].summary, exact.begin(problems, sample)
        scales = widths.for_scale(self.scale, data, columns, starts[0])
        if self.loss == "rank":
            fits = [dispersion.solve(data, sample, starts[0], scales[0], tol, max_iter)]
            loss = None
        else:
            loss = _POINTWISE[self.loss](scales)
            fits = newton.solve(data, sample, starts, loss, tol, max_iter)

        outcome = Outcome.of(median, Check(median), summary, fits, max_iter)
        outcome = outcome._replace(
            objective=outcome.objective / scales, by_quantile={"scale_": scales}
        )
        context = Context(data, summary, sample, median, outcome.curves.params, seed, loss)
        return outcome.unpenalised(context, columns, step)

    def _fitted_loss(self) -> Smooth | None:
        return None if self.loss == "rank" else _POINTWISE[self.loss](np.array([self.scale_]))

    def _least_share_of_objective(self) -> float:
        # About the median, E|r| <= E|r - r'| <= 2 E|r|.
        return 0.5 if self.loss == "rank" else 1.0

    def _covariance_of(
        self, context: Context, method: methods.Method, columns: Columns, scale: float
    ) -> Covariance:
        if self.loss == "rank":
            return infer_rank(context, method, columns, scale)
        return infer(context, method, columns)

    @property
    def _labels(self) -> list[str]:
        return ["fitted"]

    def _smoothness(self) -> dict[str, str]:
        return {"Loss": f"{self.loss}, scale {self.scale_:.6g}"}

    def _table(self) -> pd.DataFrame:
        return super()._table().drop(columns="quantile")


def _check_intercept(intercept: bool) -> None:
    if not intercept:
        raise ValueError(
            "Ranks ignore a shift of all residuals, so loss='rank' needs an intercept to take it."
        )
