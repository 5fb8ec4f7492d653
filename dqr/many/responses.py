"""One design, and many responses."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from dqr.arrays import namespace, where_true
from dqr.blocks.block import Block
from dqr.blocks.checks import check_values
from dqr.engine.dataset import Dataset, MemoryDataset
from dqr.engine.views import map_fits
from dqr.many.bootstrap import Replication
from dqr.many.fits import TOO_FEW, Fits
from dqr.solvers import tuning
from dqr.solvers.basis import Basis
from dqr.solvers.small_fits import fit_small
from dqr.typing import Floats, Indices


class Job(NamedTuple):
    """What is asked for each response."""

    fit_one: Callable[[Dataset], Fits]  # by the general solver
    taus: Floats
    n_columns: int
    drop: bool
    has_errors: bool
    label: Callable[[int], Any]


def fit_each(job: Job, data: Dataset, n_rows: Indices, n_bytes: int) -> Fits:
    """For blocks with a y for each response, of which `n_rows` are not missing."""
    jobs = [partial(_fit_response, job, j, count) for j, count in enumerate(n_rows.tolist())]
    return Fits.joined(map_fits(data, jobs, n_bytes, tuning.fits_at_once(job.n_columns)))


def count_values(block: Block, job: Job, responses: Sequence[int] | Indices) -> Indices:
    """By response, the rows that have a value. It raises for those that a fit cannot use."""
    xp, Y = namespace(block.y), block.y
    counts = xp.sum(xp.abs(Y) <= 1e140, axis=1)
    for j in where_true(counts < block.n_rows).tolist():
        if not job.drop or int(counts[j]) + int(xp.sum(xp.isnan(Y[j]))) < block.n_rows:
            check_values(Y[j], f"The response {job.label(responses[j])!r}", job.drop)
    return np.array(counts.tolist(), dtype=np.intp)


def _fit_response(job: Job, j: int, n_rows: int, data: Dataset) -> Fits:
    if n_rows >= job.n_columns:
        return job.fit_one(data.view(partial(_with_response, j=j)))
    fits = Fits.empty(1, len(job.taus), job.n_columns, job.has_errors)
    fits.n_rows[0], fits.notes[0] = n_rows, TOO_FEW
    return fits


def _with_response(block: Block, j: int) -> Block:
    block = block._replace(y=namespace(block.y).asarray(block.y[j, :], copy=True))
    rows = where_true(~namespace(block.y).isnan(block.y))
    return block if rows.shape[0] == block.n_rows else block.take(rows)


class SharedDesign(NamedTuple):
    """Rows that every thread and worker can hold, to fit a chunk of responses to."""

    job: Job
    block: Block
    rows: Indices | None  # of Y, if some are left out
    X: Floats | None  # transposed and without redundant columns, if the compiled loop applies
    kept: Indices  # those columns
    replication: Replication | None

    @classmethod
    def of(
        cls, job: Job, block: Block, rows: Indices | None, basis: Basis, is_plain: bool, errors: Any
    ) -> Self:
        """`errors` makes the `Replication`, if the compiled loop is to give them too."""
        kept = np.setdiff1d(np.arange(job.n_columns), basis.redundant)
        if not (is_plain and tuning.is_small_fit(block.n_rows, len(kept))):
            return cls(job, block, rows, None, kept, None)
        X = np.ascontiguousarray(block.X.dense(block.y).T[kept])
        return cls(job, block, rows, X, kept, errors and errors(block, X))

    def fit(self, Y: Floats, responses: Indices) -> Fits:
        """Y has a column for each of these responses."""
        job, Y = self.job, Y if self.rows is None else Y[self.rows]
        fits = self._compiled(Y)
        is_open = ~fits.converged | (fits.n_rows < len(Y)) * (not job.drop)
        if self.replication is not None:
            is_open |= self.replication.add_errors(fits, Y, self.kept)
        left = np.flatnonzero(is_open)
        block = self.block._replace(y=Y[:, left].T)
        counts = count_values(block, job, responses[left])
        is_short = counts < len(self.kept)
        fits.n_rows[left] = counts
        fits.notes.update(dict.fromkeys(left[is_short].tolist(), TOO_FEW))
        for i in np.flatnonzero(~is_short).tolist():
            one, j = job.fit_one(MemoryDataset([_with_response(block, i)])), int(left[i])
            for values, own in zip(fits[:-2], one[:-2], strict=True):
                values[j] = own[0]
            if 0 in one.notes:
                fits.notes[j] = one.notes[0]
            if 0 in one.aliasing:
                fits.aliasing[j] = one.aliasing[0]
        return fits

    def _compiled(self, Y: Floats) -> Fits:
        job = self.job
        if self.X is None:
            return Fits.empty(Y.shape[1], len(job.taus), job.n_columns, job.has_errors)
        small = fit_small(self.X, Y, self.block.weights()[None], job.taus)
        if len(self.kept) < job.n_columns:
            params = np.zeros((*small.objective.shape, job.n_columns))
            params[..., self.kept] = small.params
            small = small._replace(params=params)
        return Fits.of(small, job.has_errors)
