"""The bag of little bootstraps (Kleiner, Talwalkar, Sarkar and Jordan, 2014).

Each small sample is refitted under weights with the variance that n rows would have. The
replicates are the full fit plus those refits' deviations from their own sample's fit.
"""

from functools import partial

import numpy as np

from dqr.blocks.resampling import Resampler
from dqr.engine.jobs import map_problems
from dqr.inference.context import Context
from dqr.passes.replicates import little_samples
from dqr.passes.retained import Rows
from dqr.solvers import tuning
from dqr.solvers.basis import Basis
from dqr.solvers.in_memory import minimise
from dqr.solvers.quantiles import typical_size
from dqr.typing import Floats

_LITTLE_SAMPLES = 10


def little_bootstraps(context: Context, resampler: Resampler, n_replicates: int) -> Floats:
    """(replicates, quantiles, columns). A sample that lacks a level gives NaN."""
    summary = context.summary
    n, p = summary.moments.n_rows, summary.basis.rank
    tail = np.min(context.taus * (1 - context.taus))
    capacity = tuning.capacity(len(summary.mean))
    # With fewer rows, the weights would move a sample's fit by only a few vertices.
    size = max(n**0.7, 6 * np.sqrt(n * p / tail), n / 4 if summary.clusters else 0)
    size = min(size, n, capacity / 2)
    n_samples = int(np.clip(capacity / (2 * size), 1, min(_LITTLE_SAMPLES, n_replicates)))
    samples = context.data.reduce_rows(
        partial(
            little_samples,
            share=float(size / n),
            n_samples=n_samples,
            capacity=capacity // n_samples,
            resampler=resampler,
        )
    )
    keys = np.array_split(resampler.keys(range(n_replicates)), n_samples)
    jobs = [
        (retained.drain(), retained.limit, each)
        for retained, each in zip(samples, keys, strict=True)
    ]
    shared = (summary.basis, context.params, context.taus, context.noise, resampler)
    return context.params + np.concatenate(map_problems(_little_bootstrap, shared, jobs))


def _little_bootstrap(
    shared: tuple[Basis, Floats, Floats, Floats, Resampler], job: tuple[Rows, float, Floats]
) -> Floats:
    (basis, params, taus, noise, resampler), (rows, limit, keys) = shared, job
    chance = np.minimum(rows.vectors["chance"] * limit, 1.0)
    units = rows.vectors["unit"].astype(np.uint32)
    Z = basis.rows(rows.X, w := rows.w / chance)
    steps = np.full((len(keys), *params.shape), np.nan)
    if np.linalg.matrix_rank(Z @ Z.T, hermitian=True) < basis.rank:
        return steps
    for k, tau in enumerate(taus):
        residuals, zero = w * (rows.y - rows.X @ params[k]), noise[k] * typical_size(w, 0.0)
        residuals -= minimise(Z, residuals, tau, zero).x @ Z
        for i in range(len(keys)):
            drawn = resampler.weights(units, keys[i : i + 1], rows.w)[0]
            weights = 1 + np.sqrt(chance) * (drawn - 1)
            steps[i, k] = basis.matrix @ minimise(Z * weights, residuals * weights, tau, zero).x
    return steps
