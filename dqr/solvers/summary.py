"""What every solver learns about the data before it starts: its moments, and a sample."""

from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple, Self

import numpy as np

from dqr.blocks.draws import derive_seed
from dqr.blocks.matrix import Matrix
from dqr.engine.dataset import Dataset
from dqr.engine.numbering import number_rows
from dqr.passes.clusters import ClusterCount
from dqr.passes.columns import centred_squares
from dqr.passes.first_pass import FirstPass, Totals, pilot_moments
from dqr.passes.leverage import Leverage
from dqr.passes.moments import Moments
from dqr.passes.sampling import draw_with_sums, rank_witnesses
from dqr.solvers import tuning
from dqr.solvers.basis import EPS, Basis, complete_basis, find_basis
from dqr.solvers.quantiles import rough_quantile, typical_size
from dqr.solvers.sample import Sample
from dqr.typing import Floats, Indices

_TIE_MARGIN = 100  # residuals within this many roundings of zero count as tied with the fit
_NO_BASIS = Basis(np.empty((0, 0)), np.empty(0, np.intp), np.empty((0, 0)))


class Columns(NamedTuple):
    names: Sequence[str]  # with the intercept's, if there is one
    response: str
    intercept: bool
    clustered: bool = False  # whether rows have groups
    runs: Sequence[int] = ()  # how many columns each term has, after the intercept
    two_way: bool = False  # whether rows have a second kind of groups
    counted: bool = False  # whether the weights are frequencies
    absorption: Any = None  # for a panel; see `dqr.data.panels`


class DataSummary(NamedTuple):
    moments: Moments
    intercept: bool
    mean: Floats  # zero for the intercept, and for all columns without one
    sd: Floats  # about `mean`; the size of a column that does not vary
    y_rounding: float
    n_dropped: int
    n_bytes: int
    clusters: ClusterCount | None
    passes_are_cheap: bool
    # These come with a sample, which data of very many columns never has.
    leverage: Any = None
    basis: Basis = _NO_BASIS
    least_squares: Floats = np.empty(0)
    counted: bool = False  # whether the weights are frequencies

    @classmethod
    def of(cls, data: Dataset, totals: Totals, intercept: bool) -> Self:
        """From the first pass. It also numbers the rows."""
        moments, (log_sum, n_logs) = totals.moments, totals.y_logs
        if not moments.n_rows:
            raise no_rows_error(totals.n_dropped)
        number_rows(data, totals.block_rows)
        mean = moments.sums / moments.weight * intercept
        mean[:1] = 0.0
        sd = _standard_deviations(moments.squares / moments.weight - mean**2, mean)
        y_rounding = 4 * EPS * float(np.exp(log_sum / n_logs)) if n_logs else 1e-100
        counts = totals.n_dropped, totals.n_bytes, totals.clusters
        return cls(moments, intercept, mean, sd, y_rounding, *counts, data.resident)

    @property
    def n_effective(self) -> float:
        return self.moments.weight**2 / self.moments.weight_squares

    @property
    def n_observations(self) -> float:
        """The n of statistical rules. Under frequency weights, that of the repeated rows."""
        return self.moments.weight if self.counted else self.n_effective

    @property
    def n_clusters(self) -> int | None:
        return None if self.clusters is None else self.clusters.total

    def take(self, columns: Indices) -> Self:
        moments = self.moments
        moments = moments._replace(sums=moments.sums[columns], squares=moments.squares[columns])
        return self._replace(moments=moments, mean=self.mean[columns], sd=self.sd[columns])

    def with_sums(self, sums: Floats) -> Self:
        """For the same rows under other weights, which change all else too little to matter."""
        return self._replace(moments=self.moments._replace(sums=sums))

    def rounding(self, params: Floats) -> float:
        """The error that float64 leaves in a residual near the fit."""
        sizes = np.sqrt(self.moments.squares / self.moments.weight)
        return self.y_rounding + 4 * EPS * float(sizes @ np.abs(params))

    def noise(self, params: Floats) -> float:
        """The size under which a residual counts as zero."""
        return _TIE_MARGIN * self.rounding(params)

    def leverage_of(self, X: Floats) -> Floats:
        return self.leverage.of_rows(Matrix.of(X[:, self.intercept :], self.intercept), X)

    def standardising(self) -> Floats:
        """The basis in which the columns are centred and of unit spread."""
        return self.uncentred(np.diag(1 / self.sd))

    def centred(self, gradient: Floats) -> Floats:
        """X'v, from that of the columns as they are to that of the centred ones."""
        return gradient - gradient[..., :1] * self.mean

    def uncentred(self, step: Floats) -> Floats:
        """A step of the centred columns' coefficients, as one of the columns' as they are."""
        return np.concatenate([step[:1] - self.mean @ step, step[1:]])


def no_rows_error(n_dropped: int) -> ValueError:
    dropped = f" ({n_dropped} had missing values)" if n_dropped else ""
    return ValueError(
        f"There are no rows to fit{dropped}: at least 1 sample must have a non-zero weight."
    )


def summarise(data: Dataset, columns: Columns) -> DataSummary:
    """Check and measure the data, for a penalised fit. It works for any number of columns."""
    totals = data.reduce(FirstPass([*columns.names, columns.response]).totals)
    summary = DataSummary.of(data, totals, columns.intercept)
    mean, weight = summary.mean, summary.moments.weight
    # Columns far from zero lose their variance to rounding, unless they are centred first.
    if len(far := np.flatnonzero(summary.moments.squares / weight < (1 + 1e-5) * mean**2)):
        shifts, squares = data.reduce_rows(partial(centred_squares, columns=far, mean=mean[far]))
        summary.sd[far] = _standard_deviations(squares / weight - (shifts / weight) ** 2, mean[far])
    return summary


def add_sample(
    data: Dataset, summary: DataSummary, tail: float, seed: int
) -> tuple[DataSummary, Sample]:
    """One more pass, after `summarise`. The basis keeps every column, as a penalty needs."""
    leverage = summary.leverage or Leverage.of(summary.moments, summary.intercept)
    (n, weight, *_), p = summary.moments, len(summary.mean)
    capacity = tuning.shared_capacity(p, 1, is_penalised=True)
    size = tuning.sample_rows(n, p, tail, summary.passes_are_cheap, capacity)
    data.amend(leverage.attach)
    sums, sample = _draw(data, np.inf if size >= n else size / weight, p, seed)
    part = sample.thin(tuning.basis_rows(p))
    basis = complete_basis(part.X, part.w * part.counts, summary.mean, summary.sd)
    summary = summary.with_sums(sums)._replace(leverage=leverage)
    return _with_basis(data, summary, part, basis, size >= n), sample


def summarise_and_sample(
    data: Dataset, columns: Columns, tail: float, seed: int
) -> tuple[DataSummary, Sample]:
    """Both in one pass, for a fit without a penalty. The basis leaves out redundant columns.

    Unless the sample is all the data, the blocks are left with their rows' leverage.
    """
    p, intercept = len(columns.names), columns.intercept
    first = FirstPass([*columns.names, columns.response], tuning.capacity(p), derive_seed(seed))
    (totals, drawn), guessed = _first_pass(data, first, intercept, tail)
    summary = DataSummary.of(data, totals, intercept)._replace(counted=columns.counted)
    (n, weight, *_), leverage = summary.moments, Leverage.of(summary.moments, intercept)
    size = tuning.sample_rows(n, p, tail, data.resident, first.capacity)
    is_complete = size >= n
    if guessed is not None and guessed.suits(leverage):
        leverage = guessed
    elif not is_complete:
        data.amend(leverage.attach)
    # Rare levels that the pilot missed can fill the capacity, and crowd out all others.
    is_crowded = data.passes_are_local and leverage is not guessed and drawn.limit < 1
    sample = Sample.of(drawn)
    # A poor guess at the leverage, or very uneven blocks, can leave the sample far off its size.
    too_many = data.resident and len(sample.y) > 4 * size
    if too_many or is_crowded or len(sample.y) < (size if is_complete else size / 4):
        del sample
        _, sample = _draw(data, np.inf if is_complete else size / weight, p, seed)

    part = sample if is_complete else sample.thin(tuning.basis_rows(p))
    basis, witnesses = _full_rank_basis(data, part, summary)
    sample, part = sample.joined(*witnesses), part.joined(*witnesses)
    summary = _with_basis(data, summary._replace(leverage=leverage), part, basis, is_complete)
    if summary.leverage is not leverage and data.passes_are_local:
        # The sample has too few of the rows that only combinations of columns show to be rare.
        _, sample = _draw(data, size / weight, p, seed)
    return summary, sample


def _first_pass(
    data: Dataset, first: FirstPass, intercept: bool, tail: float
) -> tuple[tuple[Totals, Any], Leverage | None]:
    """Its totals and sample, and the leverage that it left on the blocks, if any."""
    if (n := data.glance(attrgetter("n_rows"))) is None:
        share = partial(tuning.share_of_sample, data.n_blocks, data.room, tail, first.capacity)
        return data.reduce(partial(first.by_own_leverage, share=share)), None
    if (size := tuning.sample_rows(n, len(first.names) - 1, tail, True, first.capacity)) >= n:
        return data.reduce(partial(first.by_own_leverage, share=attrgetter("n_rows"))), None
    pilot = data.peek(partial(pilot_moments, stride=max(n // tuning.LEVERAGE_PILOT_ROWS, 1)))
    with np.errstate(all="ignore"):  # the pass will name values that are not finite
        leverage, rate = Leverage.of(pilot, intercept), size / (n * pilot.weight / pilot.n_rows)
    return data.amend_and_reduce(partial(first.by_guess, leverage=leverage, rate=rate)), leverage


def _draw(data: Dataset, rate: float, p: int, seed: int) -> tuple[Floats, Sample]:
    visit = partial(draw_with_sums, rate=rate, capacity=tuning.capacity(p), seed=derive_seed(seed))
    sums, drawn = data.reduce_rows(visit)
    return sums, Sample.of(drawn)


def _with_basis(
    data: Dataset, summary: DataSummary, sample: Sample, basis: Basis, is_complete: bool
) -> DataSummary:
    """With the basis, a first fit that outliers cannot drag far, and maybe a fuller leverage."""
    n = summary.moments.n_rows
    # Combinations of columns cost a sweep, so they are added only if some row is badly underrated.
    by_rows = not is_complete and not tuning.solves_sparse(n, len(summary.mean), summary.n_bytes)
    if by_rows and (fuller := summary.leverage.seeing(basis.matrix)) is not None:
        exact = (basis.rows(sample.X) ** 2).sum(axis=0) / basis.rank
        if (exact > 6 * summary.leverage_of(sample.X)).any():
            data.amend(fuller.attach)
            summary = summary._replace(leverage=fuller)
    middle = rough_quantile(sample.y, 0.5) * summary.intercept
    y, weights = sample.y - middle, sample.w * sample.counts
    scale = typical_size(y, 0.0)
    y = np.clip(y, -30 * scale, 30 * scale)
    params = basis.matrix @ (np.dot(weights * y, sample.X) @ basis.matrix) / weights.sum()
    params[0] += middle
    return summary._replace(basis=basis, least_squares=params, y_rounding=4 * EPS * scale + 1e-100)


def _full_rank_basis(
    data: Dataset, sample: Sample, summary: DataSummary
) -> tuple[Basis, list[Floats]]:
    """A dependence in the sample may be broken by a few rows elsewhere, so look for such rows.

    Returns the basis, and X, y and w of the rows that were found.
    """
    (m, p), moments = sample.X.shape, summary.moments
    if not moments.squares.any():
        raise ValueError("Every column is zero and there is no intercept: there is nothing to fit.")
    rank = -1
    while (basis := find_basis(sample.X, sample.w * sample.counts, summary.intercept)).rank > rank:
        if m == moments.n_rows or not moments.squares[basis.redundant].any():
            break
        found = data.reduce(partial(rank_witnesses, null_space=basis.null_space, capacity=4 * p))
        if not found.n_rows:
            break
        sample, rank = sample.joined(*found.drain()[:3]), basis.rank
    return basis, [column[m:] for column in sample[:3]]


def _standard_deviations(variance: Floats, mean: Floats) -> Floats:
    sd = np.sqrt(np.maximum(variance, 0.0))
    return np.where(sd > 16 * EPS * np.abs(mean), sd, np.where(mean == 0, 1.0, np.abs(mean)))
