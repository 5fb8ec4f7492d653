"""Bootstraps that refit. Each replicate starts from the fit, and replicates share the passes."""

from dataclasses import replace
from functools import partial

import numpy as np

from dqr.blocks.resampling import Resampler
from dqr.engine.waves import waves
from dqr.inference import shared_rows
from dqr.inference.context import Context
from dqr.losses import select
from dqr.passes.expansion import Expand
from dqr.passes.replicates import Reweighted
from dqr.passes.scores import Slopes, replicate_sums
from dqr.solvers import tuning
from dqr.solvers.batch import Steps, run_batch, wrapped
from dqr.solvers.exact import solver as exact
from dqr.solvers.exact.importance_sampling import importance_rounds
from dqr.solvers.problem import Problem, Solution
from dqr.solvers.quantiles import typical_size
from dqr.solvers.smooth import newton
from dqr.solvers.smooth.descent import NewtonRule, descend
from dqr.typing import Floats


def refit(context: Context, resampler: Resampler, n_replicates: int) -> Floats:
    """(replicates, fits, columns), with NaN for coefficients that a replicate lost."""
    keys, summary = resampler.keys(range(n_replicates)), context.summary
    replicates = np.empty((n_replicates, *context.params.shape))
    unsolved = np.ones(replicates.shape[:2], dtype=bool)
    # A replicate moves much further than a narrow kink reaches, as if there were no smoothing.
    if (corner := context.has_corner).any():
        plain = replace(
            context, taus=context.taus[corner], params=context.params[corner], loss=None
        )
        replicates[:, corner], unsolved[:, corner] = shared_rows.refit(plain, resampler, keys)

    totals = np.tile(summary.moments.sums, (n_replicates, 1))
    if unsolved[:, corner].any() or (unsolved.any() and resampler.law == "poisson"):
        ones = Slopes(context.params[:1], np.ones(1), np.full(1, np.inf))
        sums = partial(replicate_sums, slopes=ones, resampler=resampler, keys=keys)
        totals = context.data.reduce_rows(sums)[:, 0]
    lost = (totals == 0) & (summary.moments.sums != 0)  # counts of zero can empty a level

    for kind, steps, most, max_iter in [
        (corner, _exact_steps, tuning.replicates_at_once(summary), exact.MAX_ITER),
        (~corner, _smooth_steps, tuning.hessians_at_once(summary.basis.rank), newton.MAX_ITER),
    ]:
        for wave in waves(np.argwhere(unsolved & kind).tolist(), most):
            fits, solvers = [Solution(context.params[k]) for _, k in wave], []
            for (b, k), fit in zip(wave, fits, strict=True):
                own = summary.with_sums(totals[b])
                problem = Problem(
                    context.taus[k], own, exact.TOL, None, None, context.seed, len(wave)
                )
                reweighted = partial(Reweighted, resampler=resampler, key=keys[b : b + 1])
                solvers.append((wrapped(steps(context, k, problem, fit), reweighted), fit))
            run_batch(context.data, solvers, max_iter)
            for (b, k), fit in zip(wave, fits, strict=True):
                replicates[b, k] = np.where(lost[b] | (not fit.converged), np.nan, fit.params)
    return replicates


def _exact_steps(context: Context, k: int, problem: Problem, fit: Solution) -> Steps:
    scale = typical_size(context.sample_residuals[k], context.noise[k])
    return importance_rounds(problem, context.sample, scale, fit)


def _smooth_steps(context: Context, k: int, problem: Problem, fit: Solution) -> Steps:
    summary, scales, loss = context.summary, context.scales[k], select(context.loss, [k])
    basis = summary.basis.matrix
    rate = newton.hessian_rate(scales, summary, context.sample, problem.n_problems)
    # The last step, which is still taken, is then a hundredth of a standard error.
    descent = descend(fit, NewtonRule(basis), scales, 1e-4 / summary.moments.n_rows)
    return wrapped(descent, partial(Expand, loss=loss, basis=basis, rate=rate))
