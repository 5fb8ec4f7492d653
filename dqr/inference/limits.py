"""What the data can support under any method: degrees of freedom, missing errors and warnings."""

from collections.abc import Iterator

import numpy as np

from dqr.exceptions import listed
from dqr.inference.context import Context
from dqr.inference.covariance import Covariance
from dqr.inference.evidence import Evidence
from dqr.inference.small_levels import FEWEST_ROWS
from dqr.typing import Floats, Mask

_FEWEST_BEYOND = 1.5  # rows expected on the thinner side of a quantile
_FEWEST_CLUSTERS = 20


def applied(covariance: Covariance, evidence: Evidence, names: list[str]) -> Covariance:
    context, warnings = evidence.context, evidence.context.warnings
    for cause, terms in _causes_of_nan(evidence):
        if terms.any():
            warnings.append(f"These terms {cause}, and get NaN: {_named(names, terms)}.")
    if (singular := np.isnan(covariance.factors).any(axis=2)).any():
        warnings.append("Too few rows lie near the fit to estimate their density.")
    n_spare = context.n_observations * context.tails.min() - context.summary.basis.rank
    n_clusters = None if evidence.clusters is None else min(evidence.clusters.counts)
    warnings += size_warnings(n_spare, None if evidence.block_size else n_clusters, "intervals")
    warnings += _pile_ups(context)

    # A coefficient moves by about this much when the fit at its own rows moves by 1.
    basis, weight = context.summary.basis.matrix, context.summary.moments.weight
    inverse = np.linalg.pinv(evidence.gram / weight, hermitian=True)
    units = np.sqrt(np.einsum("jk,jk->j", basis @ inverse, basis))
    factors, rounding = np.nan_to_num(covariance.factors), np.outer(10 * context.noise, units)
    factors[np.linalg.norm(factors, axis=2) < rounding] = 0.0
    undefined = covariance.undefined | singular | hopeless(evidence)
    if (is_flat := ~factors.any(axis=2) & ~undefined).any():
        warnings.append(
            f"y is so tied that these terms have an error of zero: {_named(names, is_flat)}. If y "
            "is rounded, pass dither='auto' to see effects that are smaller than its step."
        )
    df = np.minimum(covariance.df, _degrees_of_freedom(evidence))
    if covariance.replicates is not None:
        df = np.minimum(
            df, percentile_df(context.tails[:, None], _effective_rows(context, inverse))
        )
    return covariance._replace(
        factors=factors,
        df=df,
        undefined=undefined,
        n_draws=min(covariance.n_draws, n_clusters or np.inf),
        n_clusters=n_clusters,
        rounding=rounding,
        resolution=_is_stuck(covariance, rounding) * units * context.y_spacing / 2,
        facts=covariance.facts | _cluster_facts(evidence),
        warnings=tuple(warnings),
    )


def percentile_df(tails: Floats, effective_rows: Floats) -> Floats:
    """Percentiles are too narrow where few rows lie beyond the quantile.

    The constants give 93% or more under a skewed x and in far tails, in benchmarks/coverage.py.
    """
    return 4 + 2 * tails * effective_rows


def are_too_few(tails: Floats, support: Floats) -> Mask:
    """For any interval of a coefficient that rests on so many rows."""
    return (support < FEWEST_ROWS) | (tails * support < _FEWEST_BEYOND)


def hopeless(evidence: Evidence) -> Mask:
    """(fits, columns): the coefficients that no method can give an interval."""
    found = np.zeros(evidence.context.params.shape, dtype=bool)
    found[:, evidence.context.summary.basis.redundant] = True
    for _, terms in _causes_of_nan(evidence):
        found |= terms
    return found


def size_warnings(n_spare: float, n_clusters: int | None, result: str) -> list[str]:
    """`n_spare` counts the rows beyond the outermost quantile that the fit has not used up."""
    warnings = []
    if n_spare < FEWEST_ROWS:
        warnings.append(f"Too few rows lie beyond the quantile for reliable {result}.")
    if n_clusters is not None and n_clusters < _FEWEST_CLUSTERS:
        warnings.append(f"{n_clusters} clusters are too few for reliable {result}.")
    return warnings


def _named(names: list[str], terms: Mask) -> str:
    return listed([names[j] for j in np.flatnonzero(terms.any(axis=0))])


def _causes_of_nan(evidence: Evidence) -> Iterator[tuple[str, Mask]]:
    too_few = are_too_few(evidence.context.tails[:, None], _support(evidence))
    yield "rest on too few rows for an interval", too_few
    if (clusters := evidence.clusters) is not None:
        kind = "clusters" if evidence.block_size is None else "blocks of rows"
        hidden = clusters.hidden | (min(clusters.counts) < 2)
        yield f"cannot be told from the noise of single {kind}", hidden[None]


def _support(evidence: Evidence) -> Floats:
    """By column, the rows that its coefficient rests on."""
    context, levels = evidence.context, evidence.levels
    everything = np.full(context.params.shape[1], context.n_observations)
    return everything if levels is None else np.minimum(levels.support, everything)


def _degrees_of_freedom(evidence: Evidence) -> Floats:
    df = np.full(evidence.context.params.shape, np.inf)
    if (levels := evidence.levels) is not None:
        # Only about size^(2/3) rows of a level inform its density.
        df = np.minimum(df, np.maximum(levels.support, FEWEST_ROWS) ** (2 / 3))
    if (clusters := evidence.clusters) is not None:
        df = np.minimum(df, np.maximum(clusters.effective - 1, 1.0))
    return df


def _effective_rows(context: Context, inverse: Floats) -> Floats:
    """By column, (sum a)^2 / sum a^2 for the rows' parts a in its least-squares variance."""
    sample, basis = context.sample, context.summary.basis
    counts, w = sample.counts, sample.w / sample.w.max()
    if context.summary.counted:
        counts, w = counts * sample.w, np.ones_like(w)
    parts = (basis.matrix @ inverse @ basis.rows(sample.X, w)) ** 2
    parts /= np.maximum(parts @ counts, 1e-300)[:, None]
    return 1 / np.maximum(parts**2 @ counts, 1e-300)


def _is_stuck(covariance: Covariance, rounding: Floats) -> Mask:
    """Whether most replicates are equal, so that their spread says nothing of a tail."""
    if covariance.replicates is None:
        return np.zeros(rounding.shape, dtype=bool)
    lower, upper = np.quantile(covariance.replicates, [0.25, 0.75], axis=0)
    return upper - lower <= rounding


def _pile_ups(context: Context) -> Iterator[str]:
    """A cap or a floor on y, which bends the true quantile where it comes near."""
    sample = context.sample
    shares = sample.w * sample.counts / (sample.w @ sample.counts)
    for sign, end, tails in [(1, "largest", 1 - context.taus), (-1, "least", context.taus)]:
        y = sign * sample.y
        at_end = y == (cap := y.max())
        share, next_share = shares @ at_end, shares @ (y == y.max(where=~at_end, initial=-np.inf))
        n_at_end = sample.w @ at_end if context.summary.counted else at_end.sum()
        if n_at_end < 10 or share < max(0.002, 3 * next_share) or at_end.all():
            continue
        reached = (y - sign * context.sample_residuals >= cap - context.noise[:, None]) @ shares
        if ((share > tails / 3) | (reached > 0.02)).any():
            yield (
                f"{100 * share:.2g}% of y lies at its {end} value, {sign * cap:.6g}, near the "
                "quantile. If y is cut off there, the slopes are too close to zero. "
                "See the option censored_at."
            )


def _cluster_facts(evidence: Evidence) -> dict[str, str]:
    if (clusters := evidence.clusters) is None:
        return {}
    counts = " and ".join(f"{count:,}" for count in clusters.counts)
    if evidence.block_size is not None:
        return {"Blocks": f"{counts} of {evidence.block_size:,} rows"}
    return {"Clusters": counts}
