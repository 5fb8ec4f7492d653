"""What several quantiles offer: intervals for new observations, and a check of their order."""

from functools import partial
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from dqr.estimators.base import Estimator
from dqr.inference import conformal
from dqr.passes.coverage import crossing_sums, prediction_interval_tile
from dqr.typing import Floats


class Crossing(NamedTuple):
    """How well a grid of quantiles keeps its order on some rows."""

    quantiles: Floats
    share_below: Floats  # by quantile: the weighted share of the rows strictly under its fit
    n_reversals: int  # steps up the grid at which that share falls
    n_crossing: int  # rows whose unsorted predictions are out of order
    n_rows: int

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame({"quantile": self.quantiles, "share_below": self.share_below})


class IntervalMixin(Estimator):
    def crossing(self, X: Any, y: Any = None, sample_weight: Any = None) -> Crossing:
        """The share of rows under each fit, and how many rows' unsorted predictions cross."""
        with self._held_out_data(X, y, sample_weight) as (data, columns):
            order, names = np.argsort(self._taus), [*columns.names, columns.response]
            sums = data.reduce_rows(
                partial(crossing_sums, curves=self._curves, order=order, names=names)
            )
        if sums is None:
            raise ValueError("There are no rows with a non-zero weight.")
        shares = sums.below / sums.weight
        n_reversals = int((np.diff(shares[order]) < -1e-13).sum())
        return Crossing(self._taus.copy(), shares, n_reversals, sums.n_crossing, sums.n_rows)

    def predict_interval(self, X: Any, level: float | None = None) -> Any:
        """Where a new observation will fall.

        Parameters
        ----------
        X : as for `predict`
        level : float, optional
            The coverage. For 0.8, the model needs the quantiles 0.1 and 0.9, or to be calibrated to
            it. The default is the calibrated interval, or else that of the outer quantiles.

        Returns
        -------
        The columns "lower" and "upper", in the kind of container that X is.

        Examples
        --------
        >>> model = dqr.QuantileRegression([0.05, 0.1, 0.9, 0.95], formula="foodexp ~ income")
        >>> model.fit(engel).predict_interval({"income": 1000}, level=0.8).round()
           lower  upper
        0  512.0  754.0
        """
        self._check_two_quantiles()
        ranks, calibration = (0, len(self._taus) - 1), getattr(self, "calibration_", None)
        if level is not None and calibration is None:
            ranks = ranks_at(level, np.sort(self._taus))
        elif level is not None and calibration and level != calibration.level:
            raise ValueError(
                f"The model is calibrated to {calibration.level:g}. For {level:g}, call calibrate "
                "again with that level."
            )
        margin = calibration.margin if calibration else 0.0
        tile = partial(prediction_interval_tile, curves=self._curves, ranks=ranks, margin=margin)
        if self._unidentified is not None:
            tile = partial(self._unidentified.blank_rows, tile=tile)
        return self._map_rows(X, tile, ["lower", "upper"])

    def calibrate(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, level: float | None = None
    ) -> Self:
        """Make `predict_interval` cover `level` of new rows, by rows that the fit has not seen.

        By default the level is the distance between the outer quantiles. The result is kept in
        `calibration_`, until the next fit.

        Examples
        --------
        >>> model = dqr.QuantileRegression([0.1, 0.9], formula="foodexp ~ income").fit(engel[:150])
        >>> model.calibrate(engel[150:]).calibration_.level
        0.8
        """
        self._check_two_quantiles()
        level = round(float(np.ptp(self._taus)), 12) if level is None else _checked(level)
        with self._held_out_data(X, y, sample_weight) as (data, columns):
            names = [*columns.names, columns.response]
            self.calibration_ = conformal.calibrate(data, self._curves, names, level)
        return self

    def _check_two_quantiles(self) -> None:
        self._check_one_fit()
        if len(self._taus) < 2:
            raise ValueError(
                "A prediction interval needs two quantiles. Fit with quantile=[0.05, 0.95] for 90%."
            )


def central_intervals(taus: Floats) -> dict[float, tuple[int, int]]:
    """By level, the places of each two rising quantiles that leave as much below as above."""
    pairs = np.argwhere(np.triu(np.abs(taus[:, None] + taus - 1) < 1e-9, 1)).tolist()
    return {round(float(taus[j] - taus[i]), 9): (i, j) for i, j in pairs[::-1]}


def ranks_at(level: float, taus: Floats) -> tuple[int, int]:
    if not 0 < level < 1:
        raise ValueError(f"level is the coverage, such as 0.8, not {level!r}.")
    if (pair := central_intervals(taus).get(round(level, 9))) is None:
        raise ValueError(
            f"A level of {level:g} needs the quantiles {(1 - level) / 2:g} and "
            f"{(1 + level) / 2:g}. Fit those too, or call calibrate with that level."
        )
    return pair


def _checked(level: object) -> float:
    if not (isinstance(level, Real) and 0.5 <= float(level) < 1):
        raise ValueError(f"level is the coverage, from 0.5 up to 1, not {level!r}.")
    return float(level)
