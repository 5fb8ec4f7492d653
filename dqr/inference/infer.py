"""From a method's name to a covariance, with warnings where it is unreliable."""

import numpy as np

from dqr.blocks.resampling import Resampler
from dqr.inference import bootstrap, sandwich
from dqr.inference.context import Context
from dqr.inference.covariance import Covariance
from dqr.inference.little_bootstraps import little_bootstraps
from dqr.inference.methods import Bootstrap, Method, Sandwich
from dqr.inference.small_levels import SmallLevels, small_levels
from dqr.passes.leverage import Leverage

_FEWEST_ROWS = 5
_FEWEST_CLUSTERS = 20


def infer(context: Context, method: Method, names: list[str]) -> Covariance:
    summary = context.summary
    levels = small_levels(context)
    if isinstance(method, Bootstrap):
        covariance = _bootstrap(context, levels, method)
    elif isinstance(method, Sandwich):
        covariance = sandwich.sandwich(context, levels, method)
    elif context.loss is not None:
        covariance = sandwich.smooth_iid(context, context.loss)
    else:
        covariance = sandwich.nid(context, levels) if method == "nid" else sandwich.iid(context)

    tails, df = np.minimum(context.taus, 1 - context.taus)[:, None], covariance.df
    undefined = covariance.undefined | np.isnan(covariance.factors).any(axis=2)
    undefined[:, summary.basis.redundant] = True
    if levels is not None:
        # Only about size^(2/3) rows of a level inform its density, which widens its intervals.
        df = np.minimum(df, np.maximum(levels.support, _FEWEST_ROWS) ** (2 / 3))
        too_small = (levels.support < _FEWEST_ROWS) | (levels.support * tails < 1.5)
        if too_small.any():
            listed = ", ".join(np.array(names)[too_small.any(axis=0)])
            context.warnings.append(
                f"These terms rest on too few rows for an interval, and get NaN: {listed}."
            )
        undefined |= too_small
    tied = np.abs(context.sample_residuals) <= context.noise[:, None]
    kinks = 0.0 if context.loss is None else context.loss.kink
    many = tied @ context.sample.counts > summary.moments.n_rows ** (2 / 3)
    if (many & np.isfinite(kinks) & (tied.sum(axis=1) > 2 * summary.basis.rank)).any():
        context.warnings.append(
            "Many rows lie exactly on the fit, so y has no density there and standard errors "
            "mean little."
        )
    n_spare = context.n_effective * tails.min() - summary.basis.rank
    context.warnings.extend(size_warnings(n_spare, covariance.n_clusters, "standard errors"))
    if covariance.n_clusters is not None:
        undefined |= covariance.n_clusters < 2
    return covariance._replace(
        factors=np.nan_to_num(covariance.factors), df=df, undefined=undefined
    )


def size_warnings(n_spare: float, n_clusters: int | None, result: str) -> list[str]:
    """`n_spare` counts the rows beyond the outermost quantile that the fit has not used up."""
    warnings = []
    if n_spare < _FEWEST_ROWS:
        warnings.append(f"Too few rows lie beyond the quantile for reliable {result}.")
    if n_clusters is not None and n_clusters < _FEWEST_CLUSTERS:
        warnings.append(f"{n_clusters} clusters are too few for reliable {result}.")
    return warnings


def _bootstrap(context: Context, levels: SmallLevels | None, method: Bootstrap) -> Covariance:
    summary, n_replicates = context.summary, method.n_replicates
    # Small data has had no need of leverage, and little samples must not depend on a guessed one.
    if method.method == "blb":
        context.data.amend(Leverage.of(summary.moments, summary.intercept).attach)
    elif len(context.sample.y) == summary.moments.n_rows:
        context.data.amend(summary.leverage.attach)

    resampler = Resampler.of(method.method, context.seed)
    if method.method == "score":
        replicates = sandwich.score_bootstrap(context, levels, resampler, n_replicates)
    elif method.method == "blb":
        replicates = little_bootstraps(context, resampler, n_replicates)
    else:
        replicates = bootstrap.refit(context, resampler, n_replicates)

    lost = np.isnan(replicates)
    if lost.any():
        context.warnings.append(
            f"{lost.any(axis=(1, 2)).sum()} of {n_replicates} replicates lost a rare level or "
            "could not be fitted. The terms concerned use the other replicates."
        )
    counts, known = n_replicates - lost.sum(axis=0), np.where(lost, 0.0, replicates)
    deviations = np.where(lost, 0.0, known - known.sum(axis=0) / np.maximum(counts, 1))
    factors = np.moveaxis(deviations / np.sqrt(np.maximum(counts - 1, 1)), 0, -1)
    covariance = Covariance.of(
        f"{method.method} bootstrap, {n_replicates} replicates",
        factors,
        np.ones((len(factors), len(factors))),
        context,
        summary.n_clusters,
    )
    return covariance._replace(
        df=np.minimum(covariance.df, n_replicates - 1),
        undefined=counts < max(n_replicates / 2, 2),
        n_draws=min(covariance.n_draws, n_replicates),
        replicates=replicates,
    )
