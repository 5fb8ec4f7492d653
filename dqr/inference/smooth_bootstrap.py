"""Bootstraps that refit a smooth loss: each replicate descends from the fit, in shared passes."""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from dqr import config
from dqr.blocks.resampling import Resampler
from dqr.inference import bootstrap
from dqr.inference.context import Context
from dqr.losses import select
from dqr.passes.expansion import Expand
from dqr.passes.replicates import Reweighted
from dqr.passes.scores import Slopes, replicate_sums
from dqr.solvers import newton
from dqr.solvers.batch import Solution, Steps, run_batch
from dqr.solvers.descent import NewtonRule, descend, in_passes
from dqr.typing import Floats

_HESSIAN_COPIES = 16


def refit(context: Context, resampler: Resampler, n_replicates: int) -> Floats:
    """(replicates, fits, columns), with NaN for coefficients that a replicate lost."""
    replicates = np.empty((n_replicates, *context.params.shape))
    # A replicate moves much further than so narrow a kink reaches, as if there were no smoothing.
    if (narrow := context.has_corner).any():
        exact = replace(
            context, taus=context.taus[narrow], params=context.params[narrow], loss=None
        )
        replicates[:, narrow] = bootstrap.refit(exact, resampler, n_replicates)

    keys, p = resampler.keys(range(n_replicates)), context.overview.basis.rank
    jobs = list(product(range(n_replicates), np.flatnonzero(~narrow).tolist()))
    batch = max(config.client_memory() // (8 * _HESSIAN_COPIES * p * p), 1)
    for start in range(0, len(jobs), batch):
        fits = {(b, k): Solution(context.params[k]) for b, k in jobs[start : start + batch]}
        solvers = [
            (_steps(context, k, fit, resampler, keys[b : b + 1], len(fits)), fit)
            for (b, k), fit in fits.items()
        ]
        run_batch(context.data, solvers, newton.MAX_ITER)
        for job, fit in fits.items():
            replicates[job] = fit.params if fit.converged else np.nan

    if jobs and resampler.law == "poisson":  # counts of zero can take away all rows of a level
        ones = Slopes(context.params[:1], np.ones(1), np.full(1, np.inf))
        totals = context.data.reduce_rows(
            partial(replicate_sums, slopes=ones, resampler=resampler, keys=keys)
        )
        return np.where((totals == 0) & (context.overview.x_total != 0), np.nan, replicates)
    return replicates


def _steps(
    context: Context, k: int, fit: Solution, resampler: Resampler, key: Floats, n_problems: int
) -> Steps:
    overview, gauge, loss = context.overview, context.gauges[k], select(context.loss, [k])
    basis = overview.basis.matrix
    rate = newton.hessian_rate(gauge, overview, context.sample, n_problems)
    # The last step, which is still taken, is then a hundredth of a standard error.
    tol = 1e-4 / overview.moments.n_rows
    return in_passes(
        descend(fit, NewtonRule(basis), gauge, tol),
        lambda params: Reweighted(Expand(params, loss, basis, rate), resampler, key),
    )
