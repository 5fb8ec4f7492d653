"""The survey: what every solver learns about the data before it starts."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from dqr.blocks.draws import derive_seed
from dqr.blocks.forms import Dense
from dqr.blocks.matrix import Matrix
from dqr.engine.dataset import Dataset, MemoryDataset
from dqr.engine.rows import number_rows
from dqr.passes.clusters import ClusterCount
from dqr.passes.moments import Moments
from dqr.passes.reach import Reach
from dqr.passes.rows import Rows
from dqr.passes.survey import Survey, Surveyor, draw, pilot_moments, rank_witnesses
from dqr.solvers import plan, small
from dqr.solvers.basis import EPS, Basis, find_basis
from dqr.solvers.sample import Sample
from dqr.typing import Floats


class Columns(NamedTuple):
    names: Sequence[str]  # with the intercept's, if there is one
    response: str
    intercept: bool
    clustered: bool = False  # whether rows have groups
    runs: Sequence[int] = ()  # how many columns each term has, after the intercept


class Overview(NamedTuple):
    moments: Moments
    x_total: Floats
    intercept: bool
    reach: Reach
    basis: Basis
    start: Floats  # least squares on the sample
    y_rounding: float
    n_dropped: int
    clusters: ClusterCount | None
    passes_are_cheap: bool

    def reach_of(self, X: Floats) -> Floats:
        return self.reach.of_rows(_as_matrix(X, self.intercept), X)

    def certifying_margin(self) -> float:
        """How many times its drift a band must reach for the step bound to hold."""
        # The bound for a typical step of unit length, and room for a step that is not typical.
        bound = np.sqrt(np.mean(self.reach.largest_move(self.basis.matrix.T) ** 2))
        return float(max(bound * (1.1 + 2 / np.sqrt(self.basis.rank)), 4.5))

    def rounding(self, params: Floats) -> float:
        """The error that float64 leaves in a residual near the fit."""
        return self.y_rounding + residual_rounding(self.moments, params)


def residual_rounding(moments: Moments, params: Floats) -> float:
    return 4 * EPS * float(np.sqrt(moments.squares / moments.weight) @ np.abs(params))


def no_rows_error(n_dropped: int) -> ValueError:
    dropped = f" ({n_dropped} had missing values)" if n_dropped else ""
    return ValueError(
        f"There are no rows to fit{dropped}: at least 1 sample must have a non-zero weight."
    )


def survey(
    data: Dataset,
    columns: Columns,
    tail: float,
    seed: int,
    find: Callable[[Sample], Basis] | None = None,
) -> tuple[Overview, Sample]:
    """Check the data, draw a sample, and leave the rows numbered and with their reach.

    By default the basis leaves out redundant columns. `find` can make another.
    """
    p = len(columns.names)
    surveyor = Surveyor([*columns.names, columns.response], plan.capacity(p), derive_seed(seed))
    first, attached = _first_pass(data, surveyor, columns.intercept, tail)
    moments, n_dropped, block_rows, clusters, held = first
    if held is None or not moments.n_rows:
        raise no_rows_error(n_dropped)

    number_rows(data, block_rows)
    reach = Reach.of(moments, columns.intercept)
    reach = attached if attached is not None and attached.suits(reach) else reach
    size = plan.sample_rows(moments.n_rows, p, tail, data.resident, surveyor.capacity)
    complete = size >= moments.n_rows
    redraw = partial(draw, capacity=surveyor.capacity, seed=surveyor.seed)
    # A poor guess at the reach, or very uneven blocks, can leave the sample far off its size.
    too_many = data.resident and held.n_rows > 4 * size
    if too_many or held.n_rows < (size if complete else size / 4):
        if not complete:
            data.amend((attached := reach).attach)
        rate = np.inf if complete else size / moments.weight
        held = data.reduce(partial(redraw, rate=rate))
    sample = Sample.of(held.drain(), held.limit)

    part = sample if complete else sample.thin(30_000 + 20 * p)
    if find is not None:
        basis = find(part)
    else:
        basis, witnesses = _full_rank_basis(data, part, moments, columns.intercept)
        for rows in witnesses:
            sample, part = sample.joined(*rows[:3]), part.joined(*rows[:3])
    if not complete:
        reach = _reach_for(part, reach, basis, columns.intercept)
        if reach is not attached:
            data.amend(reach.attach)
        if len(reach.combinations) and isinstance(data, MemoryDataset):
            # The sample has too few of the rows that only the combinations show.
            held = data.reduce(partial(redraw, rate=size / moments.weight))
            sample = Sample.of(held.drain(), held.limit)
    start, y_scale = _least_squares(part, basis, columns.intercept)
    overview = Overview(
        moments=moments,
        x_total=moments.sums,
        intercept=columns.intercept,
        reach=reach,
        basis=basis,
        start=start,
        y_rounding=4 * EPS * y_scale + 1e-100,
        n_dropped=n_dropped,
        clusters=clusters,
        passes_are_cheap=data.resident,
    )
    return overview, sample


def _first_pass(
    data: Dataset, surveyor: Surveyor, intercept: bool, tail: float
) -> tuple[Survey, Reach | None]:
    """The survey's sums and sample, and the reach that it left on the blocks, if any."""
    if not isinstance(data, MemoryDataset):
        share = partial(
            plan.share_of_sample,
            n_blocks=data.n_blocks,
            room=data.room,
            tail=tail,
            capacity=surveyor.capacity,
        )
        return data.reduce(partial(surveyor.by_block, share=share)), None
    n = data.peek(attrgetter("n_rows"))
    size = plan.sample_rows(n, len(surveyor.names) - 1, tail, True, surveyor.capacity)
    if size >= n:
        return data.reduce(surveyor.whole), None
    pilot = data.peek(partial(pilot_moments, stride=max(n // 2000, 1)))
    with np.errstate(all="ignore"):  # the pass will name values that are not finite
        reach, rate = Reach.of(pilot, intercept), size / (n * pilot.weight / pilot.n_rows)
    return data.amend_and_reduce(partial(surveyor.by_guess, reach=reach, rate=rate)), reach


def _reach_for(sample: Sample, reach: Reach, basis: Basis, intercept: bool) -> Reach:
    """Add combinations, which cost a sweep, only if some sampled row is badly underrated."""
    fuller = reach.seeing(basis.matrix)
    if not len(fuller.combinations):
        return reach
    leverage = (basis.rows(sample.X) ** 2).sum(axis=0) / basis.rank
    underrated = leverage > 6 * reach.of_rows(_as_matrix(sample.X, intercept), sample.y)
    return fuller if underrated.any() else reach


def _as_matrix(X: Floats, intercept: bool) -> Matrix:
    return Matrix((Dense(X[:, intercept:]),), len(X), intercept)


def _least_squares(sample: Sample, basis: Basis, intercept: bool) -> tuple[Floats, float]:
    """A first fit that outliers cannot drag far, and the typical spread of y."""
    middle = small.rough_quantile(sample.y, 0.5) * intercept
    y, weights = sample.y - middle, sample.w * sample.counts
    scale = small.typical_size(y, 0.0)
    y = np.clip(y, -30 * scale, 30 * scale)
    params = basis.matrix @ (np.dot(weights * y, sample.X) @ basis.matrix) / weights.sum()
    params[0] += middle
    return params, scale


def _full_rank_basis(
    data: Dataset, sample: Sample, moments: Moments, intercept: bool
) -> tuple[Basis, list[Rows]]:
    """A dependence in the sample may be broken by a few rows elsewhere, so look for such rows."""
    p, complete = sample.X.shape[1], len(sample.y) == moments.n_rows
    if not moments.squares.any():
        raise ValueError("Every column is zero and there is no intercept: there is nothing to fit.")
    witnesses: list[Rows] = []
    basis = find_basis(sample.X, sample.w * sample.counts, intercept)
    while not complete and moments.squares[basis.redundant].any():
        held = data.reduce(partial(rank_witnesses, null_space=basis.null_space, capacity=4 * p))
        if not held.n_rows:
            break
        witnesses.append(held.drain())
        sample = sample.joined(*witnesses[-1][:3])
        rank, basis = basis.rank, find_basis(sample.X, sample.w * sample.counts, intercept)
        if basis.rank <= rank:
            break
    return basis, witnesses
