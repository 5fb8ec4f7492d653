"""The joint covariance of all quantiles' coefficients, and what follows from it."""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from dqr.inference.context import Context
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

    @classmethod
    def of(
        cls,
        method: str,
        factors: Floats,
        mix: Floats,
        context: Context,
        n_clusters: int | None = None,
    ) -> Self:
        shape, rank = context.params.shape, context.summary.basis.rank
        df = max(context.n_effective - rank if n_clusters is None else n_clusters - 1, 1)
        undefined = np.zeros(shape, dtype=bool)
        return cls(
            method,
            factors,
            mix,
            np.full(shape, float(df)),
            undefined,
            n_clusters or np.inf,
            n_clusters,
        )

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

    def pvalues(self, params: Floats) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            sizes = np.where(params == 0, 0 * self.stderr, np.abs(params) / self.stderr)
        return 2 * special.stdtr(self.df, -sizes)

    def critical_values(self, level: float, uniform: bool) -> Floats:
        """Multiples of the standard error. If `uniform`, they hold for all quantiles at once."""
        if not 0.5 <= level < 1:
            hint = (
                f" For {1 - level:.0%} confidence, pass {1 - level:g}." if 0 < level < 0.5 else ""
            )
            raise ValueError(f"level is the coverage, from 0.5 up to 1, not {level}.{hint}")
        tail = np.full(self.df.shape[1], (1 - level) / 2)
        if uniform and len(self.mix) > 1:
            # The largest of correlated normals, put as the pointwise level that matches it.
            normals = np.random.default_rng(0).standard_normal((len(self.mix), _BAND_DRAWS))
            for j in range(len(tail)):
                joint = self.mix * (self.factors[:, j] @ self.factors[:, j].T)
                paths = square_root(correlation(joint)[0]) @ normals
                tail[j] = min(special.ndtr(-np.quantile(np.abs(paths).max(axis=0), level)), tail[j])
        return -special.stdtrit(self.df, tail)

    def wald_test(self, restrictions: Floats, misses: Floats) -> WaldTest:
        """`restrictions` is (any, quantiles, columns); `misses` says how far each is off."""
        used = restrictions.any(axis=0)
        if (used & self.undefined).any():
            raise ValueError("The test involves a coefficient that has no standard error.")
        loadings = np.einsum("qkp,kpr->kqr", restrictions, self.factors, optimize=True)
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
        statistic, df = float(along**2 @ (1 / values[-rank:])) / rank, float(self.df[used].min())
        if self.n_draws < np.inf:  # Hotelling's correction for an estimated covariance
            statistic *= (self.n_draws - rank) / (self.n_draws - 1)
            df = min(df, self.n_draws - rank)
        return WaldTest(statistic, float(special.fdtrc(rank, df, statistic)), rank, df)


def square_root(matrix: Floats) -> Floats:
    """R with R @ R.T equal to a matrix that may be singular."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(np.maximum(values, 0))


def correlation(covariance: Floats) -> tuple[Floats, Floats]:
    scales = np.sqrt(np.diag(covariance))
    scales[scales == 0] = 1.0
    return covariance / np.outer(scales, scales), scales
