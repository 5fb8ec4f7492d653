"""From a method's name to a covariance. "auto" takes the sandwich unless the data objects."""

import numpy as np

from dqr.blocks.resampling import Resampler
from dqr.inference import bootstrap, limits, objections, sandwich
from dqr.inference.context import Context
from dqr.inference.covariance import Covariance
from dqr.inference.evidence import Evidence
from dqr.inference.little_bootstraps import little_bootstraps
from dqr.inference.methods import (
    Bootstrap,
    Method,
    Sandwich,
    is_block,
    most_clustered_terms,
    refits,
)
from dqr.passes.leverage import Leverage
from dqr.solvers.summary import Columns

_ALIKE = "neighbouring rows' scores are alike, as in a time series"


def infer(context: Context, method: Method, columns: Columns) -> Covariance:
    summary, names = context.summary, list(columns.names)
    # Small data has had no need of leverage, and little samples must not depend on a guessed one.
    if isinstance(method, Bootstrap) and method.method == "blb":
        context.data.amend(Leverage.of(summary.moments, summary.intercept).attach)
    elif len(context.sample.y) >= summary.moments.n_rows:
        context.data.amend(summary.leverage.attach)

    evidence = Evidence(context, method, columns.two_way)
    covariance = _auto(evidence, names) if method == "auto" else _named(evidence, method, names)
    return limits.applied(covariance, evidence, names)


def _auto(evidence: Evidence, names: list[str]) -> Covariance:
    context, reasons = evidence.context, []
    if evidence.order.alike:
        evidence.use_blocks(evidence.order.block_size)
        reasons.append(_ALIKE)
    against = objections.to_the_response(evidence)
    if evidence.is_clustered and context.params.size > most_clustered_terms():
        against.append("there are too many terms for a clustered sandwich")
    if not against:
        covariance, against = _judged(evidence, Sandwich(), names)
    if against:
        covariance = _bootstrap(evidence, Bootstrap(method="block" if reasons else "weighted"))
    reasons += against or ["every term has many rows near the fit, and y is smooth there"]
    return covariance._replace(facts={"Chosen because": "; ".join(reasons)})


def _named(evidence: Evidence, method: Method, names: list[str]) -> Covariance:
    """With a warning if "auto" would have rejected it."""
    if isinstance(method, Bootstrap) and is_block(method):
        size = method.block_size
        evidence.use_blocks(evidence.order.block_size if size == "auto" else int(size))
    against: list[str] = []
    if isinstance(method, Bootstrap) and refits(method):
        covariance = _bootstrap(evidence, method)
    else:
        covariance, to_the_density = _judged(evidence, method, names)
        against = objections.to_the_response(evidence) or to_the_density
    if not is_block(method) and evidence.order.alike:
        against = [_ALIKE, *against]
    if against:
        evidence.context.warnings.append(
            f"These errors are unreliable, since {' and '.join(against)}. Use inference='auto'."
        )
    return covariance


def _judged(evidence: Evidence, method: Method, names: list[str]) -> tuple[Covariance, list[str]]:
    """The covariance of a method that estimates a density, and the objections to it."""
    to_the_density = objections.to_the_density(evidence, names)
    if isinstance(method, Bootstrap):
        covariance = _bootstrap(evidence, method)
    elif isinstance(method, Sandwich):
        covariance = sandwich.sandwich(evidence, method)
    elif evidence.context.loss is not None:
        covariance = sandwich.smooth_iid(evidence)
    else:
        covariance = sandwich.nid(evidence) if method == "nid" else sandwich.iid(evidence)
    judged = ~limits.hopeless(evidence)
    return covariance, objections.to_the_clusters(evidence, names, judged) or to_the_density(judged)


def _bootstrap(evidence: Evidence, method: Bootstrap) -> Covariance:
    context, n_replicates = evidence.context, method.n_replicates
    resampler = Resampler.of(method.method, context.seed)._replace(
        two_way=evidence.two_way, counted=context.summary.counted and not evidence.is_clustered
    )
    if method.method == "score":
        replicates = sandwich.score_bootstrap(evidence, resampler, n_replicates)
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
    name = f"{method.method} bootstrap, {n_replicates} replicates"
    covariance = Covariance.of(name, factors, np.ones((len(factors), len(factors))), context)
    return covariance._replace(
        df=np.minimum(covariance.df, n_replicates - 1),
        undefined=counts < max(n_replicates / 2, 2),
        n_draws=n_replicates,
        replicates=replicates,
    )
