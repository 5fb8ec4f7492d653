"""The joint covariance of all quantiles' coefficients, and what follows from it."""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from dqr.inference.context import Context
from dqr.inference.estimates import Estimates, tail_of
from dqr.typing import Floats, Mask

_BAND_DRAWS = 20_000


class WaldTest(NamedTuple):
    statistic: float  # F
    pvalue: float
    df: int  # independent restrictions
    df_denominator: float


class Covariance(NamedTuple):
    """Between quantiles k and l it is `mix[k, l] * factors[k] @ factors[l].T`."""

    method: str
    factors: Floats  # (quantiles, columns, any)
    mix: Floats
    df: Floats  # (quantiles, columns), of the t distribution for each coefficient
    undefined: Mask  # likewise
    n_draws: float = np.inf  # clusters or replicates that it is the sample covariance of
    n_clusters: int | None = None
    replicates: Floats | None = None
    rounding: Floats | float = 0.0  # by quantile and column, as in `Estimates`
    resolution: Floats | float = 0.0  # likewise
    n_observations: float | None = None
    facts: dict[str, str] = {}  # further lines of the summary  # noqa: RUF012
    warnings: tuple[str, ...] = ()
    shift: Floats | float = 0.0  # by quantile and column, as in `Estimates`
    correction: Floats | float = 0.0  # likewise: the jackknife's estimate, less the fit's
    is_joint: bool = True  # whether it knows how the quantiles covary

    @classmethod
    def of(cls, method: str, factors: Floats, mix: Floats, context: Context) -> Self:
        """For independent rows."""
        shape, n = context.params.shape, context.n_observations
        df = np.full(shape, max(n - context.summary.basis.rank, 1.0))
        return cls(method, factors, mix, df, np.zeros(shape, dtype=bool), n_observations=n)

    @classmethod
    def of_draws(cls, bootstrap: str, deviations: Floats, n_clusters: int | None) -> Self:
        """From centred replicates, none of them lost, which it does not keep."""
        n, n_fits, p = deviations.shape
        n_draws = min(n, n_clusters or n)
        return cls(
            f"{bootstrap} bootstrap, {n} replicates",
            np.moveaxis(deviations, 0, -1) / np.sqrt(n - 1),
            np.ones((n_fits, n_fits)),
            np.full((n_fits, p), max(n_draws - 1.0, 1.0)),
            np.zeros((n_fits, p), dtype=bool),
            n_draws,
            n_clusters,
        )

    @property
    def roots(self) -> Floats:
        """By quantile, at most one row for each column, with `roots.T @ roots` the covariance."""
        return np.sqrt(np.diag(self.mix))[:, None, None] * np.linalg.qr(self.factors.mT, mode="r")

    @property
    def matrices(self) -> Floats:
        matrices = np.diag(self.mix)[:, None, None] * (self.factors @ self.factors.mT)
        matrices[self.undefined[:, :, None] | self.undefined[:, None, :]] = np.nan
        return matrices

    @property
    def stderr(self) -> Floats:
        variances = np.diag(self.mix)[:, None] * (self.factors**2).sum(axis=2)
        return np.where(self.undefined, np.nan, np.sqrt(variances))

    def deviations(self, params: Floats) -> Floats | None:
        """The replicates less the fit. One that lost a term borrows it from another."""
        if self.replicates is None:
            return None
        deviations = self.replicates - params
        for k, j in np.argwhere(np.isnan(deviations).any(axis=0)):
            lost = np.isnan(column := deviations[:, k, j])
            column[lost] = np.resize(column[~lost], lost.sum())
        return deviations

    def coefficients(self, params: Floats) -> Estimates:
        """All of them, quantile by quantile."""
        deviations = self.deviations(params)
        return Estimates(
            params.ravel(),
            self.stderr.ravel(),
            self.df.ravel(),
            None if deviations is None else deviations.reshape(len(deviations), -1),
            np.broadcast_to(self.rounding, params.shape).ravel(),
            np.broadcast_to(self.resolution, params.shape).ravel(),
            np.broadcast_to(self.shift, params.shape).ravel(),
        )

    def combinations(self, params: Floats, weights: Floats, offsets: Floats | float) -> Estimates:
        """The sums of the coefficients under `weights`, which is (any, quantiles, columns)."""
        rows, each = weights.reshape(len(weights), -1), self.coefficients(params)
        variances = self.between(weights, weights)
        unknown = (rows != 0) @ self.unknown(params).ravel()
        unknown |= ~((rows != 0) @ ~self.undefined.ravel()) & rows.any(axis=1)
        return Estimates(
            rows @ each.values + offsets,
            np.where(unknown, np.nan, np.sqrt(np.maximum(variances, 0.0))),
            np.where(rows != 0, each.df, each.df.max()).min(axis=1),
            None if each.deviations is None else each.deviations @ rows.T,
            np.abs(rows) @ each.rounding,
            (np.abs(rows) * each.resolution).max(axis=1),
            rows @ each.shift,
        )

    def between(self, weights: Floats, others: Floats) -> Floats:
        """The covariance of each combination with its counterpart among the others."""
        mixed = np.tensordot(self.mix, self._loadings(others), axes=1)
        return np.einsum("kqr,kqr->q", self._loadings(weights), mixed)

    def unknown(self, params: Floats) -> Mask:
        """Coefficients that spoil any sum they are in. A redundant one is 0, and spoils none."""
        return self.undefined & (params != 0)

    def _loadings(self, weights: Floats) -> Floats:
        return np.einsum("qkp,kpr->kqr", weights, self.factors, optimize=True)

    def critical_values(self, level: float, uniform: bool) -> Floats:
        """Multiples of the standard error. If `uniform`, they hold for all quantiles at once."""
        tail = np.full(self.df.shape[1], tail_of(level))
        if uniform and not self.is_joint:
            tail /= len(self.mix)  # Bonferroni's bound
        elif uniform and len(self.mix) > 1:
            # The largest of correlated normals, put as the pointwise level that matches it.
            normals = np.random.default_rng(0).standard_normal((len(self.mix), _BAND_DRAWS))
            for j in range(len(tail)):
                joint = self.mix * (self.factors[:, j] @ self.factors[:, j].T)
                paths = square_root(correlation(joint)[0]) @ normals
                tail[j] = min(special.ndtr(-np.quantile(np.abs(paths).max(axis=0), level)), tail[j])
        return -special.stdtrit(self.df, tail)

    def wald_test(
        self, params: Floats, restrictions: Floats, values: Floats, pooled: bool = False
    ) -> WaldTest:
        """`restrictions` is (any, quantiles, columns).

        If `pooled`, the rows count once for each quantile, as in quantreg's test of equal slopes.
        """
        if not self.is_joint and restrictions.any(axis=(0, 2)).sum() > 1:
            raise ValueError("A censored fit has no test across its quantiles. Fit each alone.")
        used, sums = restrictions.any(axis=0), self.combinations(params, restrictions, -values)
        if len(values) == 1 and self.replicates is not None:
            with np.errstate(divide="ignore", invalid="ignore"):
                (statistic,) = np.nan_to_num((sums.values / sums.stderr) ** 2, posinf=np.inf)
            return WaldTest(float(statistic), float(sums.pvalues()[0]), 1, float(sums.df[0]))
        loadings, misses = self._loadings(restrictions), sums.values
        mixed = np.tensordot(self.mix, loadings, axes=1)
        joint, scales = correlation(np.einsum("kqr,ksr->qs", loadings, mixed, optimize=True))
        flat = restrictions.reshape(len(misses), -1)
        rank = int(np.linalg.matrix_rank(correlation(flat @ flat.T)[0], hermitian=True))
        values, vectors = np.linalg.eigh(joint)
        if not 0 < rank < self.n_draws or values[-rank] < 1e-12:
            raise ValueError(
                f"The covariance is too poor to test {rank} restrictions at once. Test fewer, or "
                "use more replicates or clusters."
            )
        along = (misses / scales) @ vectors[:, -rank:]
        if (shift := (sums.shift / scales) @ vectors[:, -rank:]).any():
            # Of the points between the estimate and its correction, the nearest is tested.
            weighted = shift / values[-rank:]
            along += shift * np.clip(-(along @ weighted) / (shift @ weighted), 0.0, 1.0)
        statistic, df = float(along**2 @ (1 / values[-rank:])) / rank, float(self.df[used].min())
        if self.n_draws < np.inf:  # Hotelling's correction for an estimated covariance
            statistic *= (self.n_draws - rank) / (self.n_draws - 1)
            df = min(df, self.n_draws - rank)
        elif pooled and self.n_observations and df >= self.n_observations - params.shape[1]:
            df = self.n_observations * len(params) - rank
        return WaldTest(statistic, float(special.fdtrc(rank, df, statistic)), rank, df)


def square_root(matrix: Floats) -> Floats:
    """R with R @ R.T equal to a matrix that may be singular."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(np.maximum(values, 0))


def correlation(covariance: Floats) -> tuple[Floats, Floats]:
    scales = np.sqrt(np.diag(covariance))
    scales[scales == 0] = 1.0
    return covariance / np.outer(scales, scales), scales
