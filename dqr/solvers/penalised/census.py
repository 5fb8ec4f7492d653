"""The first look at data that may be too wide to sample: its size and its columns' spread."""

from functools import partial
from typing import NamedTuple, Self

import numpy as np

from dqr.engine.dataset import Dataset
from dqr.engine.rows import collect, number_rows, pilot_rows
from dqr.passes.columns import centred_squares
from dqr.passes.moments import Moments
from dqr.passes.survey import Surveyor
from dqr.solvers import small
from dqr.solvers.basis import EPS
from dqr.solvers.overview import Columns, no_rows_error, residual_rounding
from dqr.typing import Floats, Indices

_Y_ROWS = 2**20
_SD_PER_MAD = 1.482602218505602


class Census(NamedTuple):
    moments: Moments
    n_dropped: int
    n_bytes: int
    intercept: bool
    mean: Floats  # zero for the intercept, and for all columns without one
    sd: Floats  # about `mean`; the size of a column that does not vary
    y_rounding: float
    n_clusters: int | None = None

    def take(self, columns: Indices) -> Self:
        moments = self.moments
        moments = moments._replace(sums=moments.sums[columns], squares=moments.squares[columns])
        return self._replace(moments=moments, mean=self.mean[columns], sd=self.sd[columns])

    def rounding(self, params: Floats) -> float:
        return self.y_rounding + residual_rounding(self.moments, params)

    def standardising(self) -> Floats:
        """The basis in which the columns are centred and of unit spread."""
        return self.uncentred(np.diag(1 / self.sd))

    def centred(self, gradient: Floats) -> Floats:
        """X'v, from that of the columns as they are to that of the centred ones."""
        return gradient - gradient[..., :1] * self.mean

    def uncentred(self, step: Floats) -> Floats:
        """A step of the centred columns' coefficients, as one of the columns' as they are."""
        return np.concatenate([step[:1] - self.mean @ step, step[1:]])


def take_census(data: Dataset, columns: Columns) -> Census:
    """Check the data, and number its rows."""
    surveyor = Surveyor([*columns.names, columns.response], 0, 0)
    survey, n_bytes, y_logs = data.reduce(surveyor.without_sample)
    moments, n_dropped, block_rows, clusters, _ = survey
    if not moments.n_rows:
        raise no_rows_error(n_dropped)
    number_rows(data, block_rows)
    mean, second = moments.sums / moments.weight * columns.intercept, moments.squares
    mean[0] = 0.0
    variance = second / moments.weight - mean**2
    # Columns far from zero lose their variance to rounding, unless they are centred first.
    if len(far := np.flatnonzero(variance < 1e-5 * mean**2)):
        shifts, squares = data.reduce_rows(partial(centred_squares, columns=far, mean=mean[far]))
        variance[far] = squares / moments.weight - (shifts / moments.weight) ** 2
    sd = np.sqrt(np.maximum(variance, 0.0))
    sd = np.where(sd > 16 * EPS * np.abs(mean), sd, np.where(mean == 0, 1.0, np.abs(mean)))
    y_rounding = 4 * EPS * float(np.exp(y_logs[0] / y_logs[1])) if y_logs[1] else 1e-100
    n_clusters = None if clusters is None else clusters.total
    return Census(moments, n_dropped, n_bytes, columns.intercept, mean, sd, y_rounding, n_clusters)


class Response(NamedTuple):
    y: Floats  # all of it, or a million rows
    scale: float


def describe_response(data: Dataset, census: Census, seed: int) -> Response:
    """The scale is the median absolute deviation, as a standard deviation. Zeros are left out."""
    rows = pilot_rows(census.moments.n_rows, _Y_ROWS, seed)
    blocks = collect(data, rows, np.arange(0))
    y, w = np.concatenate([b.y for b in blocks]), np.concatenate([b.weights() for b in blocks])
    sizes = np.abs(y - small.weighted_median(y, w))
    if not (moved := sizes > 0).any():
        return Response(y, float(abs(y[0])) or 1.0)
    return Response(y, _SD_PER_MAD * small.weighted_median(sizes[moved], w[moved]))
