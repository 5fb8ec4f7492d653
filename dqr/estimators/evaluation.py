"""The report on forecasts of several quantiles, whichever models made them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dqr import options
from dqr.data.needs import Needs
from dqr.data.opening import opened
from dqr.data.source import Handling, Inputs, choose_device
from dqr.data.training import Specification, training_data
from dqr.estimators.intervals import central_intervals
from dqr.passes.forecasts import forecast_sums
from dqr.typing import Floats


@dataclass(frozen=True, repr=False)
class Evaluation:
    crps: float
    quantiles: pd.DataFrame  # each one's mean loss, and the share of y under it
    intervals: pd.DataFrame  # each central interval's coverage and mean width
    n_rows: int

    def __repr__(self) -> str:
        tables = (each for each in (self.quantiles, self.intervals) if len(each))
        texts = (each.reset_index().to_string(index=False, float_format="%.4g") for each in tables)
        return "\n\n".join([f"Rows  {self.n_rows:,}\nCRPS  {self.crps:.6g}", *texts])


def evaluate(
    y: Any,
    forecasts: Any,
    quantile: float | Sequence[float] | None = None,
    *,
    sample_weight: Any = None,
    missing: str = "raise",
) -> Evaluation:
    """Judge forecasts by their loss at each quantile, their CRPS and their coverage.

    Parameters
    ----------
    y : array, series, or the name of a column of `forecasts`
        What happened. Rows pair by position.
    forecasts : frame or array, in memory or lazy
        A column for each quantile, as from `predict`.
    quantile : list of float, optional
        The columns' quantiles, unless they have names such as "q0.9".
    sample_weight : optional
    missing : {"raise", "drop"}

    Returns
    -------
    Evaluation
        It prints, and has `crps` and the frames `quantiles` and `intervals`. The CRPS is twice the
        loss, averaged over all quantiles. Each of yours stands for those that are nearest to it, so
        compare it only between forecasts of the same quantiles.

    Examples
    --------
    >>> model = dqr.QuantileRegression([0.1, 0.5, 0.9], formula="foodexp ~ income")
    >>> forecasts = model.fit(engel[:150]).predict(engel[150:])
    >>> dqr.evaluate(engel.foodexp[150:], forecasts).intervals.round(2)
           coverage  width
    level
    0.8        0.72  230.2
    """
    options.check_choice("missing", missing, ("raise", "drop"))
    if getattr(forecasts, "ndim", 2) == 1:
        forecasts = getattr(forecasts, "to_frame", lambda: forecasts[:, None])()
    _check_dates(y, forecasts)
    inputs = Inputs.of(opened(forecasts, Needs()), y=y, sample_weight=sample_weight)
    handling = Handling(missing == "drop", choose_device("auto", inputs))
    model = Specification(None, False, 2**31, "evaluate")
    with training_data(inputs, model, handling) as (data, design, _):
        taus, names = _quantiles(quantile, design.names), [*design.names, inputs.response_name]
        sums = data.reduce_rows(partial(forecast_sums, taus=taus, names=names))
    if sums is None:
        raise ValueError("There are no rows to evaluate.")
    order = np.argsort(taus)
    taus, (loss, mean, below, not_above) = taus[order], np.array(sums[:4])[:, order] / sums.weight
    shares = np.diff([0, *(taus[1:] + taus[:-1]) / 2, 1])
    pairs = central_intervals(taus)
    intervals = [(not_above[j] - below[i], mean[j] - mean[i]) for i, j in pairs.values()]
    return Evaluation(
        float(2 * shares @ loss),
        pd.DataFrame({"loss": loss, "share_below": below}, pd.Index(taus, name="quantile")),
        pd.DataFrame(intervals, pd.Index([*pairs], name="level"), ["coverage", "width"]),
        sums.n_rows,
    )


def _check_dates(y: Any, forecasts: Any) -> None:
    """A fit may pair shifted rows on purpose, but a forecast is of its own date."""
    indexes: list[Any] = [getattr(each, "index", None) for each in (y, forecasts)]
    are_dates = all(isinstance(each, pd.DatetimeIndex | pd.PeriodIndex) for each in indexes)
    if are_dates and not indexes[0].equals(indexes[1]):
        raise ValueError(
            "y and the forecasts have different dates. Align them, as in y.loc[forecasts.index], "
            "or pass arrays to pair them by position."
        )


def _quantiles(quantile: Any, names: list[str]) -> Floats:
    if quantile is None:
        if odd := [name for name in names if not re.fullmatch(r"q\d[\d.e-]*", name)]:
            raise ValueError(
                f"The forecasts' column {odd[0]!r} has no name such as 'q0.9'. Leave it out, or "
                "pass each column's quantile, as in quantile=[0.1, 0.9]."
            )
        quantile = [float(name[1:]) for name in names]
    if len(taus := options.check_quantiles(quantile)) != len(names):
        raise ValueError(f"There are {len(taus)} quantiles for {len(names)} columns of forecasts.")
    return taus
