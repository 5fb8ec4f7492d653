"""Covariances of the form H^-1 J H^-1, and the bootstrap that draws from one.

H is the sum of w f x x', where f is a row's density at the fit, or its curvature under a smooth
loss. The methods differ in how they estimate f, and in J, the variance of the gradient.
"""

from collections.abc import Callable
from functools import partial
from math import ceil
from typing import Any

import numpy as np

from dqr.blocks.block import Block
from dqr.blocks.resampling import Resampler
from dqr.engine.dataset import add, each_of
from dqr.inference import bandwidth, spread
from dqr.inference.context import Context
from dqr.inference.covariance import Covariance, correlation, square_root
from dqr.inference.methods import Sandwich
from dqr.inference.small_levels import SmallLevels
from dqr.losses import Smooth
from dqr.passes.densities import KERNELS, ByRow, Density, RareRows, SmoothDensity, grams, hessians
from dqr.passes.scores import (
    Slopes,
    SmoothSlopes,
    SquaredSlopes,
    cluster_outer_products,
    cluster_scores,
    factor_moments,
    replicate_sums,
)
from dqr.solvers.basis import EPS
from dqr.solvers.exact import solver as exact
from dqr.solvers.interior_point import preprocessing
from dqr.solvers.problem import Problem
from dqr.typing import Floats

_RARE_WIDTH = 1.0  # times scale / size^(1/3); chosen for coverage in benchmarks/coverage.py
_SHARD_BYTES = 2**25


def sandwich(context: Context, levels: SmallLevels | None, method: Sandwich) -> Covariance:
    density, name = _density(context, levels, method), "sandwich"
    if context.loss is None:
        kernel, rule = KERNELS[method.kernel].name, bandwidth.NAMES[method.bandwidth]
        name += f", {kernel} kernel, {rule} bandwidth"
    if (clusters := context.summary.clusters) is not None:
        return _by_cluster(context, density, clusters.per_block, name)
    if context.loss is not None:
        return _smooth_by_row(context, context.loss, density, name)
    return _by_row(context, density, name)


def nid(context: Context, levels: SmallLevels | None) -> Covariance:
    """Hendricks and Koenker (1992): densities from the fits just above and below each quantile."""
    taus, n = context.taus, context.n_effective
    widths = np.array([bandwidth.probability_width("hsheather", tau, n) for tau in taus])
    around = [*(taus + widths), *(taus - widths)]
    problems = [Problem(tau, context.summary, exact.TOL, seed=context.seed) for tau in around]
    solutions = exact.solve(context.data, problems, exact.MAX_ITER, context.sample)
    if not all(solution.converged for solution in solutions):
        context.warnings.append("The fits at the neighbouring quantiles did not converge.")
    upper, lower = np.split(np.array([solution.params for solution in solutions]), 2)

    measured = spread.measure(context)
    crossed = (context.sample.X @ (upper - lower).T <= 0).T @ context.sample.counts
    if crossed.max() > 0.1 * context.summary.moments.n_rows:
        context.warnings.append(
            "The fits at the neighbouring quantiles cross or touch for over a tenth of the rows, "
            "so 'nid' is unreliable here. Use 'sandwich' or 'bootstrap'."
        )
    # quantreg's guard against fits that touch, but scaled down where y's units would feel it.
    floors = np.maximum(np.sqrt(EPS) * np.minimum(100 * measured.scale, 1), context.noise)
    density = _kernel_density(context, levels, measured, Sandwich())
    density = density._replace(widths=2 * widths, spans=upper - lower, floors=floors)
    return _by_row(context, density, "nid, Hall-Sheather bandwidth")


def iid(context: Context) -> Covariance:
    """One density for all rows: the slope of the residuals nearest to zero against their rank."""
    n, p = context.summary.moments.n_rows, context.summary.basis.rank
    widths = [bandwidth.RULES["hsheather"](tau, context.n_effective) for tau in context.taus]
    measured = spread.measure(context, np.maximum(p + 1, np.ceil(n * np.array(widths))) + 1)
    _warn_of_rounding(context, 2 * np.array(widths) * measured.scale)
    sparsities = np.array([_median_slope(np.sort(each)) * (n - p) for each in measured.nearest])
    gram, meat = context.data.reduce(partial(grams, basis=context.summary.basis.matrix))
    densities = np.divide(1, sparsities, out=np.zeros_like(sparsities), where=sparsities > 0)
    return _assemble(context, densities[:, None, None] * gram, meat, "iid")


def smooth_iid(context: Context, loss: Smooth) -> Covariance:
    """Huber's formula: the mean squared slope over the squared mean curvature, times (X'X)^-1."""
    slopes, density = SmoothSlopes(context.params, loss), _density(context, None, Sandwich())
    (gram, meat), (curvatures, products) = context.data.reduce(
        _together(
            partial(grams, basis=context.summary.basis.matrix),
            partial(factor_moments, slopes=slopes, curvature=density),
        )
    )
    weight = context.summary.moments.weight
    breads = _breads(context, curvatures[:, None, None] / weight * gram)
    mix = products / weight * _small_sample_factor(context)
    return Covariance.of("iid", breads @ square_root(meat), mix, context)


def score_bootstrap(
    context: Context, levels: SmallLevels | None, resampler: Resampler, n_replicates: int
) -> Floats:
    """Each replicate is one Newton step from the fit, under its own weights."""
    density = _density(context, levels, Sandwich())
    basis, slopes = context.summary.basis.matrix, _slopes(context)
    sums = partial(
        replicate_sums, slopes=slopes, resampler=resampler, keys=resampler.keys(range(n_replicates))
    )
    H, gradients = context.data.reduce(
        _together(partial(hessians, density=density, basis=basis), sums)
    )
    # The weights have mean 1, so centring leaves the gradient's random part.
    gradients = (gradients - gradients.mean(axis=0)) @ basis
    return context.params + np.einsum("kpr,bkr->bkp", _breads(context, H), gradients)


def _density(context: Context, levels: SmallLevels | None, method: Sandwich) -> ByRow:
    loss = context.loss
    if loss is not None and np.isinf(loss.kink).all():
        return SmoothDensity(context.params, loss, np.zeros(len(context.taus)), None)
    kernel = _kernel_density(context, levels, spread.measure(context), method)
    if loss is None:
        return kernel
    return SmoothDensity(
        context.params, loss, KERNELS[kernel.kernel].sd * kernel.widths, kernel.rare
    )


def _kernel_density(
    context: Context, levels: SmallLevels | None, measured: spread.Spread, method: Sandwich
) -> Density:
    n = context.n_effective
    widths = measured.scale * [
        bandwidth.normal_width(method.bandwidth, tau, n) for tau in context.taus
    ]
    _warn_of_rounding(context, widths)
    rare = levels and RareRows(levels.factor, levels.largest, _RARE_WIDTH * measured.scale)
    return Density(context.params, context.noise, method.kernel, widths, rare)


def _warn_of_rounding(context: Context, widths: Floats) -> None:
    if context.loss is not None:
        widths = np.maximum(widths, context.loss.kink)
    if widths.min() < context.sample.y_spacing():
        context.warnings.append(
            "y is rounded more coarsely than the window in which its density is estimated, so "
            "the standard errors are unreliable. Add noise the size of the rounding to y."
        )


def _by_row(context: Context, density: ByRow, name: str) -> Covariance:
    basis = context.summary.basis.matrix
    both = _together(partial(hessians, density=density, basis=basis), partial(grams, basis=basis))
    H, (_, meat) = context.data.reduce(both)
    return _assemble(context, H, meat, name)


def _smooth_by_row(context: Context, loss: Smooth, density: ByRow, name: str) -> Covariance:
    """Each fit has its own J. Between fits, all columns share the correlation of the slopes."""
    params, basis = context.params, context.summary.basis.matrix
    H, J, (_, products) = context.data.reduce(
        _together(
            partial(hessians, density=density, basis=basis),
            partial(hessians, density=SquaredSlopes(params, loss), basis=basis),
            partial(factor_moments, slopes=SmoothSlopes(params, loss), curvature=density),
        )
    )
    values, vectors = np.linalg.eigh(J)  # symmetric roots line up from one fit to the next
    roots = vectors * np.sqrt(np.maximum(values, 0))[:, None, :] @ vectors.mT
    mix = correlation(products)[0] * _small_sample_factor(context)
    return Covariance.of(name, _breads(context, H) @ roots, mix, context)


def _small_sample_factor(context: Context) -> float:
    return context.n_effective / max(context.n_effective - context.summary.basis.rank, 1)


def _assemble(context: Context, H: Floats, meat: Floats, name: str) -> Covariance:
    taus = context.taus
    mix = np.minimum.outer(taus, taus) - np.outer(taus, taus)
    return Covariance.of(name, _breads(context, H) @ square_root(meat), mix, context)


def _by_cluster(context: Context, density: ByRow, n_block_clusters: int, name: str) -> Covariance:
    """J is the sum of s s' over the clusters' scores, which are joined shard by shard."""
    data, basis = context.data, context.summary.basis.matrix
    n_bytes = 8 * n_block_clusters * (1 + len(context.taus) * basis.shape[1])
    n_shards = ceil(n_bytes / _SHARD_BYTES)
    # Scores that would not fit beside the blocks are taken in several passes.
    n_rounds = min(int(n_bytes // data.shuffle_room) + 1, n_shards)
    scores = partial(cluster_scores, slopes=_slopes(context), basis=basis)
    meat: Any = 0.0
    H: Any = None
    n_clusters = 0
    for first in range(n_rounds):
        shards = range(first, n_shards, n_rounds)
        sums = partial(hessians, density=density, basis=basis) if H is None else _nothing
        both = _together(sums, partial(scores, shards=shards))
        found, (outer, count) = data.reduce_by_key(both, len(shards), cluster_outer_products)
        meat, n_clusters, H = meat + outer, n_clusters + count, add(H, found)

    root = square_root(meat * n_clusters / max(n_clusters - 1, 1))
    factors = _breads(context, H) @ root.reshape(len(context.taus), basis.shape[1], -1)
    return Covariance.of(name, factors, np.ones((len(H), len(H))), context, n_clusters)


def _breads(context: Context, H: Floats) -> Floats:
    """Each H^-1, from the solver's coordinates to the user's; NaN where there is none."""
    values, vectors = np.linalg.eigh(H)
    singular = ~(values[:, :1] > 1e-13 * values[:, -1:])
    if singular.any():
        context.warnings.append("Too few rows lie near the fit to estimate their density.")
    inverse = vectors / np.where(singular, np.nan, values)[:, None, :] @ vectors.mT
    return context.summary.basis.matrix @ inverse


def _slopes(context: Context) -> ByRow:
    if context.loss is None:
        return Slopes(context.params, context.taus, context.noise)
    return SmoothSlopes(context.params, context.loss)


def _median_slope(values: Floats) -> float:
    """Of the median regression of the values on their positions."""
    every = 1 + len(values) // 200_000
    if len(values := values[::every]) < 2:
        return 0.0
    Z = np.array([np.ones(len(values)), np.linspace(-1, 1, len(values))])
    return float(preprocessing.minimise(Z, values, 0.5, 0.0).x[1] * 2 / (every * (len(values) - 1)))


def _together(*functions: Callable[[Block], Any]) -> Callable[[Block], Any]:
    """One pass for all of them."""
    return partial(each_of, functions)


def _nothing(block: Block) -> None:
    return None
