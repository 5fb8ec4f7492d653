"""Bootstrap replicates of a kernel fit, on its own landmarks, settings and orthogonal weights.

Replicates show a fit's variance but not the bias from its penalty, and so would be surest where
there is no data. Each is therefore also moved by the bias that the penalty would give a curve
drawn from the prior that it implies (Wahba, 1983; Nychka, 1988).
"""

from functools import partial

import numpy as np

from dqr.blocks.block import Block
from dqr.blocks.draws import derive_seed
from dqr.blocks.resampling import Resampler
from dqr.engine.dataset import Dataset
from dqr.inference.bandwidth import normal_width
from dqr.inference.methods import Bootstrap
from dqr.kernel.pilot import Pilot
from dqr.kernel.ridge import Ridge
from dqr.passes.densities import Density, hessians
from dqr.passes.replicates import reweighted
from dqr.passes.scores import Slopes, replicate_sums
from dqr.typing import Floats


def deviations(
    ridge: Ridge, params: Floats, pilot: Pilot, method: Bootstrap, features: Dataset
) -> Floats:
    """(replicates, fits, columns), about zero."""
    resampler = Resampler.of(method.method, ridge.seed)
    keys, taus, moments = (
        resampler.keys(range(method.n_replicates)),
        ridge.taus,
        ridge.summary.moments,
    )
    n, p = ridge.summary.n_effective, params.shape[1]
    noise = np.array([ridge.summary.noise(each) for each in params])
    residuals = ridge.nystrom.written_out(pilot.block).residuals(params)
    scales = np.maximum([pilot.scale(each) for each in residuals], noise)
    noise = np.maximum(noise, 1e-6 * scales)  # under a ridge, rows on the fit are only near it
    widths = scales * [normal_width("hsheather", tau, n) for tau in taus]
    density = Density(params, noise, "epa", widths, None)

    H = features.reduce_rows(partial(hessians, density=density, basis=np.eye(p)))
    breads = np.linalg.pinv(H + ridge.penalties[:, None] * np.eye(p), hermitian=True)
    if method.method == "score":
        slopes = Slopes(params, taus, noise)
        sums = partial(replicate_sums, slopes=slopes, resampler=resampler, keys=keys)
        replicates = np.einsum("kpq,bkq->bkp", breads, features.reduce_rows(sums))
    else:
        step = partial(reweighted, resampler=resampler)
        jobs = [partial(_refit, ridge, params, partial(step, key=key)) for key in keys[:, None]]
        replicates = np.array(ridge.map(features, jobs))

    # A row's features have a squared norm of about 1, so this is the mean density.
    densities = np.einsum("kpp->k", H) / moments.squares.sum() + 1e-3 / scales
    prior_sd = np.sqrt(taus * (1 - taus) / (densities * n * ridge.alphas))
    draws = np.random.default_rng(derive_seed(ridge.seed, "bias")).standard_normal((len(keys), p))
    gradients = draws[:, None] * ridge.penalties * prior_sd[:, None]
    replicates += np.einsum("kpq,bkq->bkp", breads, gradients)
    return replicates - replicates.mean(axis=0)


def _refit(ridge: Ridge, starts: Floats, step: partial[Block], features: Dataset) -> Floats:
    return np.array([each.params for each in ridge.solve(features.view(step), starts)])
