"""Covariances of the form H^-1 J H^-1, and the bootstrap that draws from one.

H is the sum of w f x x', where f is a row's density at the fit, or its curvature under a smooth
loss. The methods differ in how they estimate f, and in J, the variance of the gradient.
"""

from functools import partial

import numpy as np

from dqr.blocks.resampling import Resampler
from dqr.inference import bandwidth
from dqr.inference.context import Context
from dqr.inference.covariance import Covariance, correlation, square_root
from dqr.inference.evidence import Evidence
from dqr.inference.methods import Sandwich
from dqr.losses import Smooth
from dqr.passes.densities import KERNELS, ByRow, Density, RareRows, SmoothDensity, hessians
from dqr.passes.scores import SquaredSlopes, factor_moments, replicate_sums
from dqr.solvers import in_memory
from dqr.solvers.basis import EPS
from dqr.solvers.exact import solver as exact
from dqr.solvers.problem import Problem
from dqr.typing import Floats

_RARE_WIDTH = 1.0  # times scale / size^(1/3); chosen for coverage in benchmarks/coverage.py
_SINGULAR = 1e-13  # of the largest eigenvalue


def sandwich(evidence: Evidence, method: Sandwich) -> Covariance:
    context, name = evidence.context, "sandwich"
    density = row_density(evidence, method)
    if context.loss is None:
        kernel, rule = KERNELS[method.kernel].name, bandwidth.NAMES[method.bandwidth]
        name += f", {kernel} kernel, {rule} bandwidth"
    H = context.data.defer(partial(hessians, density=density, basis=context.summary.basis.matrix))
    if (clusters := evidence.clusters) is not None:
        assert clusters.meat is not None
        root = square_root(clusters.meat).reshape(*H().shape[:2], -1)
        mix = np.ones((len(root), len(root)))
        return Covariance.of(name, _breads(context, H()) @ root, mix, context)
    if context.loss is None:
        return _by_row(evidence, H(), name)
    roots, mix = _smooth_meat(evidence, context.loss, density)
    return Covariance.of(name, _breads(context, H()) @ roots, mix, context)


def nid(evidence: Evidence) -> Covariance:
    """Hendricks and Koenker (1992): densities from the fits just above and below each quantile."""
    context = evidence.context
    taus, n, summary = context.taus, context.n_observations, context.summary
    widths = np.array([bandwidth.probability_width("hsheather", tau, n) for tau in taus])
    around = [*(taus + widths), *(taus - widths)]
    problems = [Problem(tau, summary, exact.TOL, seed=context.seed) for tau in around]
    solutions = exact.solve(context.data, problems, exact.MAX_ITER, context.sample)
    if not all(solution.converged for solution in solutions):
        context.warnings.append("The fits at the neighbouring quantiles did not converge.")
    upper, lower = np.split(np.array([solution.params for solution in solutions]), 2)

    crossed = (context.sample.X @ (upper - lower).T <= 0).T @ context.sample.counts
    if crossed.max() > 0.1 * summary.moments.n_rows:
        context.warnings.append(
            "The fits at the neighbouring quantiles cross or touch for over a tenth of the rows, "
            "so 'nid' is unreliable here."
        )
    # quantreg's guard against fits that touch, but scaled down where y's units would feel it.
    floors = np.maximum(np.sqrt(EPS) * np.minimum(100 * evidence.spread.scale, 1), context.noise)
    density = kernel_density(evidence, Sandwich())
    density = density._replace(widths=2 * widths, spans=upper - lower, floors=floors)
    H = context.data.reduce(partial(hessians, density=density, basis=summary.basis.matrix))
    return _by_row(evidence, H, "nid, Hall-Sheather bandwidth")


def iid(evidence: Evidence) -> Covariance:
    """One density for all rows: the slope of the residuals nearest to zero against their rank."""
    spare = evidence.context.n_rows - evidence.context.summary.basis.rank
    sparsities = spare * np.array([_median_slope(np.sort(r)) for r in evidence.spread.nearest])
    densities = np.divide(1, sparsities, out=np.zeros_like(sparsities), where=sparsities > 0)
    return _by_row(evidence, densities[:, None, None] * evidence.gram, "iid")


def smooth_iid(evidence: Evidence) -> Covariance:
    """Huber's formula: the mean squared slope over the squared mean curvature, times (X'X)^-1."""
    context, density = evidence.context, row_density(evidence, Sandwich())._replace(rare=None)
    curvatures, products = context.data.reduce(
        partial(factor_moments, slopes=evidence.slopes, curvature=density)
    )
    weight = context.summary.moments.weight
    breads = _breads(context, curvatures[:, None, None] / weight * evidence.gram)
    mix = products / weight * _small_sample_factor(context)
    return Covariance.of("iid", breads @ square_root(evidence.meat), mix, context)


def score_bootstrap(evidence: Evidence, resampler: Resampler, n_replicates: int) -> Floats:
    """Each replicate is one Newton step from the fit, under its own weights."""
    context, keys = evidence.context, resampler.keys(range(n_replicates))
    basis = context.summary.basis.matrix
    H = context.data.defer(
        partial(hessians, density=row_density(evidence, Sandwich()), basis=basis)
    )
    gradients = context.data.reduce(
        partial(replicate_sums, slopes=evidence.slopes, resampler=resampler, keys=keys)
    )
    # The weights have mean 1, so centring leaves the gradient's random part.
    gradients = (gradients - gradients.mean(axis=0)) @ basis
    return context.params + np.einsum("kpr,bkr->bkp", _breads(context, H()), gradients)


def row_density(evidence: Evidence, method: Sandwich) -> Density | SmoothDensity:
    params, loss = evidence.context.params, evidence.context.loss
    kernel = kernel_density(evidence, method)
    if loss is None:
        return kernel
    rare = None if np.isinf(loss.kink).all() else kernel.rare
    return SmoothDensity(params, loss, KERNELS[kernel.kernel].sd * kernel.widths, rare)


def kernel_density(evidence: Evidence, method: Sandwich) -> Density:
    context, levels, scale = evidence.context, evidence.levels, evidence.spread.scale
    n = context.n_observations
    widths = scale * [bandwidth.normal_width(method.bandwidth, tau, n) for tau in context.taus]
    rare = levels and RareRows(levels.factor, levels.largest, _RARE_WIDTH * scale)
    return Density(context.params, context.noise, method.kernel, widths, rare)


def _by_row(evidence: Evidence, H: Floats, name: str) -> Covariance:
    context, taus = evidence.context, evidence.context.taus
    mix = np.minimum.outer(taus, taus) - np.outer(taus, taus)
    return Covariance.of(name, _breads(context, H) @ square_root(evidence.meat), mix, context)


def _smooth_meat(evidence: Evidence, loss: Smooth, density: ByRow) -> tuple[Floats, Floats]:
    """The root of each fit's own J, and the slopes' correlation, which all columns share."""
    context = evidence.context
    squares = SquaredSlopes(context.params, loss, context.summary.counted)
    J = context.data.defer(partial(hessians, density=squares, basis=context.summary.basis.matrix))
    _, products = context.data.reduce(
        partial(factor_moments, slopes=evidence.slopes, curvature=density)
    )
    values, vectors = np.linalg.eigh(J())  # symmetric roots line up from one fit to the next
    roots = vectors * np.sqrt(np.maximum(values, 0))[:, None, :] @ vectors.mT
    return roots, correlation(products)[0] * _small_sample_factor(context)


def _small_sample_factor(context: Context) -> float:
    return context.n_observations / max(context.n_observations - context.summary.basis.rank, 1)


def _breads(context: Context, H: Floats) -> Floats:
    """Each H^-1, from the solver's coordinates to the user's.

    H is flat along the effect of a level that has no row near the fit. Only the coefficients that
    move in such a direction get NaN.
    """
    basis, (values, vectors) = context.summary.basis.matrix, np.linalg.eigh(H)
    is_flat, moves = (np.abs(values) <= _SINGULAR * values[..., -1:])[..., None, :], basis @ vectors
    curvatures = np.where(values > 0, values, np.nan)[..., None, :]
    breads = moves / np.where(is_flat, np.inf, curvatures) @ vectors.mT
    is_lost = np.linalg.norm(moves * is_flat, axis=-1) > 1e-6 * np.linalg.norm(basis, axis=-1)
    return np.where(is_lost[..., None], np.nan, breads)


def inverses(H: Floats) -> Floats:
    """NaN for a matrix that is not clearly positive definite."""
    values, vectors = np.linalg.eigh(H)
    singular = ~(values[..., :1] > _SINGULAR * values[..., -1:])
    return vectors / np.where(singular, np.nan, values)[..., None, :] @ vectors.mT


def _median_slope(values: Floats) -> float:
    """Of the median regression of the values on their positions."""
    every = 1 + len(values) // 200_000
    if len(values := values[::every]) < 2:
        return 0.0
    Z = np.array([np.ones(len(values)), np.linspace(-1, 1, len(values))])
    return float(in_memory.minimise(Z, values, 0.5, 0.0).x[1] * 2 / (every * (len(values) - 1)))
