"""The rank-score test of many candidate columns against one null fit.

Let a be the null fit's dual, and z* a candidate's residual on the null model's columns. If z has no
effect at the quantile tau, then (z*'a)^2 / (tau (1 - tau) z*'z*) is about chi-squared on one degree
(Gutenbrunner, Jureckova, Koenker and Portnoy, 1993). The scores of two quantiles covary as
their duals do, which gives a joint test.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from dqr.arrays import as_float, asarray_like, current_device_of, download, namespace, product
from dqr.blocks.checks import check_values
from dqr.blocks.matrix import tile_entries
from dqr.engine.dataset import even_slices
from dqr.solvers import in_memory
from dqr.solvers.basis import EPS, find_basis
from dqr.typing import Array, Floats, Indices

_COLLINEAR = 1e-10  # the share of a candidate's squares that is left on the null model
_TILE_COLUMNS = 512


class NullFit(NamedTuple):
    """Weights are multiplied into the rows, as in quantreg."""

    directions: Floats  # an orthonormal basis of the columns, then each dual; times the weights
    w: Floats | None
    rows: Indices | None  # of the candidates, if some are left out
    taus: Floats
    covariance: Floats  # of the duals; where fits cross or y is tied, theory would misstate it
    intercept: bool
    drop: bool

    @classmethod
    def of(
        cls, X: Floats, y: Floats, w: Floats, params: Floats, taus: Floats, intercept: bool
    ) -> Self:
        Q = np.linalg.qr(find_basis(X, w * w, intercept).rows(X, w).T)[0].T
        noise = 100 * EPS * float(np.median(w * (np.abs(X) @ np.abs(params).max(axis=0))))
        duals = [
            in_memory.minimise(Q * len(y) ** 0.5, w * (y - X @ fit), tau, noise).dual
            for fit, tau in zip(params, taus.tolist(), strict=True)
        ]
        weights = None if (w == 1).all() else w
        covariance = np.dot(duals, np.transpose(duals)) / (len(y) - len(Q))
        return cls(np.vstack([Q, *duals]) * w, weights, None, taus, covariance, intercept, False)

    def scores(self, Z: Array, places: Indices) -> Floats:
        """(candidates, quantiles): z*'a / |z*|, and NaN for one that the null model explains."""
        with current_device_of(Z):
            Z = Z if self.rows is None else Z[asarray_like(self.rows, Z)]
            cuts = even_slices(Z.shape[1], _TILE_COLUMNS if isinstance(Z, np.ndarray) else 2**20)
            sums = np.concatenate([self._sums(Z[:, cut]) for cut in cuts], axis=1)
            for j in np.flatnonzero(~np.isfinite(sums).all(axis=0)).tolist():
                sums[:, j] = self._sums(self._filled(as_float(Z[:, j]), places[j])[:, None])[:, 0]
        along, scores, (squares,) = np.split(sums, [-1 - len(self.taus), -1])
        left = squares - (along**2).sum(axis=0)
        return (scores / np.sqrt(np.where(left > _COLLINEAR * squares, left, np.nan))).T

    @np.errstate(all="ignore")  # values that are not finite show in the result
    def _sums(self, Z: Array) -> Floats:
        """Each candidate's products with the directions, and last its sum of squares."""
        xp, directions = namespace(Z), asarray_like(self.directions, Z)
        origin = as_float(Z[0]) * self.intercept  # so that a large mean costs no digits
        sums = xp.zeros((len(self.directions) + 1, Z.shape[1]))
        for rows in even_slices(Z.shape[0], max(tile_entries(Z) // 8 // Z.shape[1], 1)):
            tile = Z[rows] - origin
            sums[:-1] += product(directions[:, rows], tile)
            if self.w is not None:
                tile *= asarray_like(self.w[rows, None], tile)
            sums[-1] += xp.einsum("ij,ij->j", tile, tile)
        return download(sums)

    def _filled(self, z: Array, place: int) -> Array:
        """A gap takes the mean, which leaves the test valid."""
        check_values(z, f"Candidate {place}", allow_missing=self.drop)
        xp, is_known = namespace(z), ~namespace(z).isnan(z)
        return xp.where(is_known, z, xp.sum(z[is_known]) / max(int(xp.sum(is_known)), 1))

    def tests(self, scores: Floats) -> tuple[Floats, Floats, Floats]:
        """Each quantile's statistics and p-values, and the joint p-values. They go by F."""
        taus, (n_directions, n) = self.taus, self.directions.shape
        df = n - (n_directions - len(taus)) - 1
        statistics, inverse = scores**2 / (taus * (1 - taus)), np.linalg.pinv(self.covariance)
        joint = np.einsum("jk,jk->j", scores @ inverse, scores) / len(taus)
        return statistics, special.fdtrc(1, df, statistics), special.fdtrc(len(taus), df, joint)
