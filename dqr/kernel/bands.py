"""Bootstrap replicates of a kernel fit, on its own landmarks, settings and orthogonal weights.

Resampling alone would be surest where there is least data, since it misses four things.

- The fit passes through a lone row under any weights. So rows on the fit, whose residuals say
  nothing, are given a slope of the usual size.
- The penalty biases the fit. So each replicate is moved by the bias that it would give a curve
  drawn from the prior that it implies (Wahba, 1983; Nychka, 1988).
- Away from the landmarks there are no features to vary, and the curve has the prior's variance.
- The residuals may hold a curve that is too fast for the kernel.

The last two are `ExtraVariance`, and are added when a band is drawn.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from dqr.arrays import as_float, asarray_like, namespace
from dqr.blocks.block import Block
from dqr.blocks.draws import derive_seed
from dqr.blocks.resampling import Resampler
from dqr.engine.dataset import Dataset
from dqr.inference.methods import Bootstrap
from dqr.kernel.densities import LocalDensity
from dqr.kernel.features import ExtraVariance
from dqr.kernel.misfit import find_misfit
from dqr.kernel.pilot import Pilot
from dqr.kernel.ridge import Ridge
from dqr.passes.densities import hessians
from dqr.passes.replicates import reweighted
from dqr.passes.scores import replicate_sums
from dqr.typing import Array, Floats


class _Slopes(NamedTuple):
    """Those of each fit's check loss, and their standard deviation for rows on the fit."""

    params: Floats
    taus: Floats
    ties: Floats
    only_ties: bool  # whether refits account for all other rows

    def of(self, tile: Block) -> Array:
        xp = namespace(tile.y)
        taus, ties = (asarray_like(each[:, None], tile.y) for each in (self.taus, self.ties))
        residuals = tile.residuals(asarray_like(self.params, tile.y))
        others = 0.0 if self.only_ties else taus - as_float(residuals < 0)
        return xp.where(xp.abs(residuals) <= ties, xp.sqrt(taus * (1 - taus)), others)


def uncertainty(
    ridge: Ridge, params: Floats, pilot: Pilot, method: Bootstrap, features: Dataset
) -> tuple[Floats, ExtraVariance]:
    """The replicates about zero, as (replicates, fits, columns), and what they cannot show."""
    resampler, taus, p = Resampler.of(method.method, ridge.seed), ridge.taus, params.shape[1]
    keys, refits = resampler.keys(range(method.n_replicates)), method.method != "score"
    noise = np.array([ridge.summary.noise(each) for each in params])
    residuals = ridge.nystrom.written_out(pilot.block).residuals(params)
    scales = np.maximum([pilot.scale(each) for each in residuals], noise)
    ties = np.maximum(noise, 1e-6 * scales)  # under a ridge, rows on the fit are only near it

    density = LocalDensity.around(ridge, params, pilot, scales, ties)
    H = features.reduce_rows(partial(hessians, density=density, basis=np.eye(p)))
    breads = np.linalg.pinv(H + ridge.penalties[:, None] * np.eye(p), hermitian=True)
    # A row's features have a squared norm of about 1, so this is the mean density.
    densities = np.einsum("kpp->k", H) / ridge.summary.moments.squares.sum() + 1e-3 / scales
    prior = _prior_variances(ridge, params, densities, np.einsum("kpq,kqp->k", breads, H))

    # Weights of their own keep the slopes independent of the refits.
    for_slopes = Resampler.of("score", derive_seed(ridge.seed, "slopes"))
    slopes = _Slopes(params, taus, ties, refits)
    sums = partial(replicate_sums, slopes=slopes, resampler=for_slopes, keys=keys)
    draws = np.random.default_rng(derive_seed(ridge.seed, "bias")).standard_normal((len(keys), p))
    gradients = draws[:, None] * ridge.penalties * np.sqrt(prior)[:, None]
    replicates = np.einsum("kpq,bkq->bkp", breads, gradients + features.reduce_rows(sums))
    if refits:
        step = partial(reweighted, resampler=resampler)
        jobs = [partial(_refit, ridge, params, partial(step, key=key)) for key in keys[:, None]]
        replicates += ridge.map(features, jobs)

    misfits = [_misfit(pilot, *each) for each in zip(residuals, taus, ties, strict=True)]
    extra = ExtraVariance(prior, np.array(misfits) / densities**2)
    return replicates - replicates.mean(axis=0), extra


def _prior_variances(ridge: Ridge, params: Floats, densities: Floats, dfs: Floats) -> Floats:
    """What alpha implies, or what the fit itself shows if that is more (MacKay, 1992)."""
    taus, n = ridge.taus, ridge.summary.n_effective
    shown = (params[:, ridge.summary.intercept :] ** 2).sum(axis=1) / np.maximum(dfs, 1.0)
    return np.maximum(taus * (1 - taus) / (densities * n * ridge.alphas), shown)


def _misfit(pilot: Pilot, residuals: Floats, tau: float, tie: float) -> float:
    """The variance, from place to place, of the share of rows under the fit."""
    slopes, tied = tau - (residuals < 0), np.abs(residuals) <= tie
    if tied.any():  # rows on the fit take the slope that balances all others
        slopes[tied] = np.clip(-(pilot.w * slopes)[~tied].sum() / pilot.w[tied].sum(), tau - 1, tau)
    misfit = find_misfit(pilot, slopes)
    return 0.0 if misfit is None else misfit.variance


def _refit(ridge: Ridge, starts: Floats, step: partial[Block], features: Dataset) -> Floats:
    return np.array([each.params for each in ridge.solve(features.view(step), starts)])
