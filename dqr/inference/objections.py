"""Whether the data shows that a sandwich is safe.

A sandwich rests on H, the sum of w f x x' over the rows near the fit. It fails if y has no density
there, if few of those rows bear on some coefficient, or if the density changes within the window.
Clustered errors also need many effective clusters. Each failure is an *objection*: a clause that
says why.

A coefficient's variance is V = a'Ja with a = H^-1 e. Leaving a row out of H moves its standard
error by the share w f (a'x)(b'x) / V, with b = H^-1 J a. The sum of these shares' squares is the
jackknife's estimate of the standard error's own relative variance. The limits below are those at
which the sandwich covered 93% or more in `benchmarks/coverage.py`.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from dqr.blocks.block import Block
from dqr.blocks.draws import derive_seed
from dqr.blocks.matrix import Matrix
from dqr.inference import sandwich
from dqr.inference.evidence import Evidence
from dqr.inference.methods import Sandwich
from dqr.passes.densities import KERNELS, Density, SmoothDensity
from dqr.passes.retained import Retained
from dqr.passes.sampling import near_rows
from dqr.solvers import tuning
from dqr.typing import Floats, Mask

ROUNDED = "y is rounded too coarsely to have a density"
TIED = "many rows lie exactly on the fit"
MOST_TIED = 0.3  # rows on the fit, in standard errors of the count below it
_MOST_NOISE = 0.1  # of a standard error, as a share of it
_MOST_BIAS = 0.05  # the change in a standard error under half the window, beyond chance
_FEWEST_CLUSTERS = 30  # effective ones
_MOST_REFITTED_ROWS = 100_000  # on which 200 replicates take a few seconds
_NEAR_ROWS = 20_000  # that the client judges by, at each quantile


def to_the_response(evidence: Evidence) -> list[str]:
    """Those that need no further pass."""
    context, found = evidence.context, []
    kinks = np.broadcast_to(0.0 if context.loss is None else context.loss.kink, context.taus.shape)
    widths = sandwich.kernel_density(evidence, Sandwich()).widths
    n_tied = evidence.spread.n_tied - context.summary.basis.rank
    spread = np.sqrt(context.n_rows * context.taus * (1 - context.taus))
    if (np.maximum(widths, kinks) < context.y_spacing).any():
        found.append(ROUNDED)
    elif ((n_tied > MOST_TIED * spread) & (kinks < widths)).any():
        found.append(TIED)
    return found


def to_the_density(evidence: Evidence, names: list[str]) -> Callable[[Mask], list[str]]:
    """Those that need the rows near the fit, which the next pass brings.

    What this returns takes the coefficients to judge: those that can have an interval at all.
    """
    context = evidence.context
    density = sandwich.row_density(evidence, Sandwich())
    widths, p = sandwich.kernel_density(evidence, Sandwich()).widths, len(names)
    if context.loss is not None:  # four standard deviations hold all of a kink's curvature
        widths = 4 * np.maximum(KERNELS["epa"].sd * widths, context.loss.kink)
    capacity = max(min(_NEAR_ROWS + 20 * p, tuning.capacity(p) // len(widths)), 12 * p)
    seed = derive_seed(context.seed, "near")
    near = context.data.defer(
        partial(near_rows, params=context.params, reach=widths, capacity=capacity, seed=seed)
    )

    def objections(judged: Mask) -> list[str]:
        by_fit = [_errors_of_errors(evidence, density, *each) for each in enumerate(near())]
        noise, bias = np.where(judged, np.swapaxes(by_fit, 0, 1), 0.0)
        if not np.isfinite(noise).all():
            return ["too few rows lie near the fit"]
        if noise.max() > _MOST_NOISE:
            return [f"too few of the rows near the fit bear on {_worst(names, noise)}"]
        if not bias.max() <= _MOST_BIAS:
            return ["the density of y changes quickly near the fit"]
        return []

    return objections


def to_the_clusters(evidence: Evidence, names: list[str], judged: Mask) -> list[str]:
    if (clusters := evidence.clusters) is None:
        return []
    effective = np.where(judged, clusters.effective, np.inf)
    if effective.min() >= _FEWEST_CLUSTERS or _refits_are_large(evidence, clusters.meat):
        return []
    kind = "clusters" if evidence.block_size is None else "blocks"
    return [f"{_worst(names, -effective)} rests on {effective.min():.1f} effective {kind}"]


def _refits_are_large(evidence: Evidence, meat: Floats | None) -> bool:
    """Whether each bootstrap replicate would cross so many rows that it costs a large fit.

    With few clusters the bootstrap is only a little safer than a sandwich with their degrees of
    freedom, which does not repay hundreds of such fits.
    """
    summary, n_fits = evidence.context.summary, len(evidence.context.taus)
    if meat is None or (n := summary.moments.n_rows) <= _MOST_REFITTED_ROWS:
        return False
    sign_changes = np.sqrt(max(np.trace(meat), 0.0) / n_fits) * n / summary.moments.weight
    return tuning.active_rows(sign_changes, summary.basis.rank) > _MOST_REFITTED_ROWS


def _worst(names: list[str], faults: Floats) -> str:
    return names[int(faults.max(axis=0).argmax())]


@np.errstate(all="ignore")
def _errors_of_errors(
    evidence: Evidence, density: Density | SmoothDensity, k: int, near: Retained
) -> Floats:
    """(2, columns): the noise of fit k's standard errors, and their bias beyond chance."""
    context, rows = evidence.context, near.drain()
    summary, basis = context.summary, context.summary.basis
    if not rows.n_rows:
        return np.full((2, len(basis.matrix)), np.inf)
    counts = 1 / np.minimum(rows.vectors["chance"] * near.limit, 1.0)
    block, Z = _block(rows.X, rows.y, summary.intercept), basis.rows(rows.X)
    full, half = (density.of_fit(k, share).of(block)[0] for share in (1.0, 0.5))
    own = rows.w if summary.counted else rows.w**2  # a row's weight in a sum of squares

    def inverse(f: Floats) -> Floats:
        return sandwich.inverses((Z * (counts * rows.w * f)) @ Z.T)

    def variances(a: Floats) -> Floats:
        return np.einsum("jk,jk->j", a @ evidence.meat, a)

    bread = inverse(full)
    a = basis.matrix @ bread
    V, b = variances(a), a @ evidence.meat @ bread
    shares = ((a @ Z) * (b @ Z) / V[:, None]) ** 2
    noise = shares @ (counts * own * full**2)
    # The fit passes through p of the near rows, and inverting a noisy H inflates it by as much.
    n_near = (counts * rows.w @ full) ** 2 / (counts * own @ full**2)
    noise += (basis.rank / n_near) ** 2
    if context.loss is not None:
        noise += _noise_of_meat(evidence, k, a)

    change = np.abs(np.log(variances(basis.matrix @ inverse(half)) / V)) / 2
    by_chance = np.sqrt(shares @ (counts**2 * own * (half - full) ** 2))
    return np.array([np.sqrt(noise), change - 3 * by_chance])


def _noise_of_meat(evidence: Evidence, k: int, a: Floats) -> Floats:
    """Under a smooth loss J is estimated too. This is the relative variance that it adds."""
    summary, sample = evidence.context.summary, evidence.context.sample
    slopes = evidence.slopes.of(_block(sample.X, sample.y, summary.intercept))[k]
    squares = (a @ summary.basis.rows(sample.X, slopes)) ** 2
    counts, w = (sample.counts * sample.w, 1.0) if summary.counted else (sample.counts, sample.w)
    squares *= w**2
    return (squares / (squares @ counts)[:, None]) ** 2 @ counts / 4


def _block(X: Floats, y: Floats, intercept: bool) -> Block:
    return Block(Matrix.of(X[:, intercept:], intercept), y)
