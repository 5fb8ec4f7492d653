"""What the solver learns about a panel before it starts."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, lapack

from dqr.blocks.block import Block, join_blocks
from dqr.engine.dataset import Dataset
from dqr.engine.threads import threaded_blas
from dqr.passes.first_pass import FirstPass
from dqr.passes.panel.rows import symmetric
from dqr.passes.panel.within import Survey, triangles
from dqr.solvers import tuning
from dqr.solvers.basis import Basis, eliminate
from dqr.solvers.summary import Columns, DataSummary
from dqr.typing import Array, Floats, Indices, Mask


class Panel(NamedTuple):
    """Coefficients are those of the slopes, and then of the coded columns."""

    summary: DataSummary  # its `sd` is within the levels, and its basis is of the slopes alone
    n_factors: int  # that are coded
    is_free: Mask  # by coded column; the others are redundant, and stay at zero
    null_space: Floats  # combinations of columns that are constant in each level
    covariance: Floats  # of the slopes' columns, less what the factors explain
    n_levels: int
    n_singletons: int
    sample: Block
    is_whitened: bool = True  # under a penalty, the basis only rescales the columns

    @property
    def n_slopes(self) -> int:
        return len(self.summary.basis.matrix)

    @property
    def rank(self) -> int:
        return self.summary.basis.rank + int(self.is_free.sum())

    @property
    def rarity(self) -> Floats:
        """What each coded column adds to the leverage of its rows."""
        moments = self.summary.moments
        shares = moments.sums[self.n_slopes :] / moments.weight
        return 0.5 / max(len(moments.sums), 1) / np.where(shares > 0, shares, np.inf)

    @property
    def units(self) -> Floats:
        """The step in each of the basis's coordinates that typically moves the fit by 1."""
        matrix, sd = self.summary.basis.matrix, self.summary.sd[: self.n_slopes]
        return np.ones(matrix.shape[1]) if self.is_whitened else 1 / (np.diag(matrix) * sd)

    def step(self, x: Floats) -> Floats:
        """Coefficients, from the coordinates of the basis and the free coded columns."""
        basis, coded = self.summary.basis, np.zeros(len(self.is_free))
        coded[self.is_free] = x[basis.rank :]
        return np.append(basis.matrix @ x[: basis.rank], coded)

    def gradient(self, by_column: Floats) -> Floats:
        """The transpose of `step`."""
        slopes, coded = np.split(by_column, [self.n_slopes])
        return np.append(slopes @ self.summary.basis.matrix, coded[self.is_free])

    def recoded(self, codes: Indices) -> Array:
        """As places among the free coded columns. The others get the place after the last."""
        n_free = int(self.is_free.sum())
        places = np.append(np.where(self.is_free, np.cumsum(self.is_free) - 1, n_free), n_free)
        return places.astype(np.int32)[codes]


def summarise(
    data: Dataset, columns: Columns, n_rows: int, widths: list[int], taus: Floats, seed: int
) -> Panel:
    """One pass, or two if a slope may be redundant. `widths` are those of the coded factors."""
    p, n_coded, tail = len(columns.names), sum(widths), float(min(*taus, *(1 - taus)))
    size = tuning.panel_sample_rows(n_rows, p + n_coded, tail, data.resident)
    size = min(size, tuning.pair_capacity(p, len(widths), 1) / 2)
    first = FirstPass([*columns.names, *[""] * n_coded, columns.response], seed=seed)
    totals, within = data.reduce(Survey(first, p, size / max(n_rows, 1), max(64, 8 / tail)).of)
    summary = DataSummary.of(data, totals, intercept=False)
    assert within is not None  # since there are rows
    n, gram = summary.moments.n_rows, symmetric(within.gram)
    sizes = summary.sd[:p] * np.sqrt(n)
    is_free, explained, nulls = _coded_columns(gram, p)
    left = gram[:p, :p] - explained @ gram[p:, :p]

    # A Gram matrix squares the condition number, so it settles only the clear cases.
    R, failed = lapack.dpotrf(left) if p else (left, False)
    kept, slopes = np.arange(p), np.empty((0, p))
    if failed or (np.diag(R) ** 2 < 1e-7 * np.diag(gram)[:p] + (1e-12 * sizes) ** 2).any():
        pieces = data.reduce_rows(partial(triangles, n_slopes=p, explained=explained))
        R = np.asarray(np.linalg.qr(np.vstack(pieces), mode="r"))
        left = R.T @ R
        R, kept, slopes = eliminate(R, sizes + 1e6 * np.sqrt(np.diag(gram)[:p]) * bool(n_coded))
    matrix = np.zeros((p, len(kept)))
    if len(kept):
        matrix[kept] = lapack.dtrtri(R)[0] * np.sqrt(n)
    basis = Basis(matrix, np.setdiff1d(np.arange(p), kept), slopes)
    sd = np.sqrt(np.maximum(np.diag(left), 0.0) / n)
    summary.sd[:p] = np.where(sd > 1e-9 * summary.sd[:p], sd, summary.sd[:p])
    summary.sd[p:] = 1.0

    null_space = np.vstack([np.hstack([slopes, -slopes @ explained]) / 100, 1e6 * nulls])
    summary = summary._replace(basis=basis, counted=columns.counted)
    counts = within.n_levels, within.n_singletons
    sample = join_blocks(within.sample)
    return Panel(summary, len(widths), is_free, null_space, left / n, *counts, sample)


def _coded_columns(gram: Floats, p: int) -> tuple[Mask, Floats, Floats]:
    """Which are free, their fit of each slope, and a row for each dependence among them.

    They are eliminated from the last to the first. So in each connected set of levels, it is the
    first that is redundant.
    """
    coded, n = gram[p:, p:], len(gram) - p
    is_free, ridge = np.zeros(n, dtype=bool), 1e-14
    if not np.diag(coded).any():
        return is_free, np.zeros((p, n)), np.eye(n, p + n, p)
    with threaded_blas():
        while True:
            ridged = coded[::-1, ::-1].copy()
            np.einsum("jj->j", ridged)[:] += ridge * np.maximum(np.diag(ridged), 1.0)
            R, failed = lapack.dpotrf(ridged.T, overwrite_a=True, clean=False)
            if not failed:
                break
            ridge *= 100
        # Entries count rows, so a true pivot is far above this. A false one gathers the ridge.
        is_free = np.diag(R)[::-1] ** 2 > 1e-6 + 10 * ridge * np.trace(coded)
        del ridged, R
        free, others = (
            p + np.flatnonzero(is_free),
            np.append(range(p), p + np.flatnonzero(~is_free)),
        )
        R = lapack.dpotrf(gram[np.ix_(free, free)].T, overwrite_a=True, clean=False)[0]
    fits = np.zeros((len(others := others.astype(np.intp)), p + n))
    fits[:, free] = cho_solve((R, False), gram[np.ix_(free, others)], check_finite=False).T
    explained, nulls = fits[:p, p:], -fits[p:]
    nulls[range(len(nulls)), others[p:]] = 1.0
    return is_free, explained, nulls
