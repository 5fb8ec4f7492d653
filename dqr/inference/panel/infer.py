"""From a method's name to the covariance of a panel's slopes."""

import numpy as np

from dqr.exceptions import listed
from dqr.inference import limits, objections
from dqr.inference.covariance import Covariance, square_root
from dqr.inference.methods import Bootstrap, Method
from dqr.inference.panel import refits
from dqr.inference.panel.context import PanelContext
from dqr.inference.panel.sandwich import PanelSandwich, sandwich
from dqr.solvers.summary import Columns
from dqr.typing import Floats

SHORT = 100  # rows a level; with more, a written-out factor gets the errors of any other term
_FEWEST_LEVELS = 50  # for "auto" to cluster by them
_FEWEST_NEAR = 50  # effective rows, which leave a standard error with a noise of a seventh
_MOST_CODED = 500  # levels, beyond which hundreds of refits would take too long
# Times the jackknife's correction, which is noisy, and too small in the shortest panels. With 1,
# two cells of the benchmark `panel-coverage` covered under 90%.
_REACH = 1.5
_FEWEST_TO_HALVE = 4  # rows a level


def infer(context: PanelContext, method: Method, columns: Columns) -> Covariance:
    names, basis = [columns.names[j] for j in context.places], context.summary.basis
    if not basis.rank:
        raise ValueError("No column varies within the levels, so no slope can have an error.")
    n_ways, is_auto = columns.clustered + columns.two_way, method == "auto"
    by_level = is_auto and not n_ways and context.n_levels >= _FEWEST_LEVELS
    found = sandwich(context, n_ways, by_level)
    undefined = np.isin(np.arange(len(names)), basis.redundant) | (found.effective < 1.5)
    against = _objections(context, found, undefined, names)

    facts, replicates = {}, None
    if is_auto and against and len(context.panel.is_free) <= _MOST_CODED:
        method, facts["Chosen because"] = Bootstrap(), "; ".join(against)
    elif against and not isinstance(method, Bootstrap):
        advice = "" if is_auto else " Use inference='auto'."
        context.warnings.append(f"These errors are unreliable, since {against[0]}.{advice}")
    if isinstance(method, Bootstrap):
        n_draws: float = method.n_replicates
        replicates = refits.bootstrap(context, method.n_replicates, columns.two_way, by_level)
        deviations = replicates - replicates.mean(axis=0)
        if not by_level:  # weights that vary within a level add to the bias
            replicates = context.slopes + deviations
        name = f"weighted bootstrap, {n_draws} replicates"
        factors = np.moveaxis(deviations, 0, -1) / np.sqrt(n_draws - 1)
    else:
        name, n_draws = "sandwich of the profiled loss", np.inf
        factors = _root(found.covariance).reshape(*context.slopes.shape, -1)

    n_clusters = min(found.counts) if n_ways or by_level else None
    if n_clusters is not None:
        counts = " and ".join(f"{count:,}" for count in found.counts)
        facts["Clusters"] = counts + " (the levels of the largest factor)" * by_level
    if (lost := undefined & ~np.isin(np.arange(len(names)), basis.redundant)).any():
        terms = listed([names[j] for j in np.flatnonzero(lost.any(axis=0))])
        context.warnings.append(f"These terms rest on one cluster or row, and get NaN: {terms}.")
    context.warnings += limits.size_warnings(np.inf, n_clusters, "intervals")
    shift = _bias(context, is_auto)
    if shift is not None:
        facts["Intervals"] = "allow for the bias that a split-half jackknife shows"

    def by_term(values: Floats, others: float, axis: int = 1) -> Floats:
        shape = (*values.shape[:axis], len(columns.names), *values.shape[axis + 1 :])
        full = np.full(shape, others, dtype=values.dtype)
        np.moveaxis(full, axis, 0)[context.places] = np.moveaxis(values, axis, 0)
        return full

    correction = 0.0 if shift is None else by_term(shift, 0.0)
    # An answer is certified by its loss, which leaves the slopes less sure than rounding does.
    rounding = np.outer(100 * context.noise, np.linalg.norm(basis.matrix, axis=1))
    return Covariance(
        method=name,
        factors=by_term(factors, 0.0),
        mix=np.ones((len(factors), len(factors))),
        df=by_term(np.clip(found.effective - 1, 1.0, n_draws - 1), np.inf),
        undefined=by_term(undefined, True),
        n_draws=min(n_draws, n_clusters or np.inf),
        n_clusters=n_clusters,
        replicates=None if replicates is None else by_term(replicates, np.nan, axis=2),
        rounding=by_term(rounding, 0.0),
        n_observations=context.summary.n_observations,
        facts=facts,
        warnings=tuple(context.warnings),
        shift=_REACH * correction,
        correction=correction,
    )


def _root(covariance: Floats) -> Floats:
    """Slopes may differ in size by many decades, so it is taken of the correlations."""
    scales = np.sqrt(np.abs(np.diag(covariance))) + 1e-300
    return scales[:, None] * square_root(covariance / scales / scales[:, None])


def _objections(
    context: PanelContext, found: PanelSandwich, undefined: Floats, names: list[str]
) -> list[str]:
    """To the sandwich, as in `dqr.inference.objections`."""
    spread = np.sqrt(context.n_rows * context.taus * (1 - context.taus))
    values = np.unique(context.panel.sample.y)
    is_rounded = 1 < len(values) < context.panel.sample.n_rows / 3
    if is_rounded and (found.widths < np.median(np.diff(values))).any():
        return [objections.ROUNDED]
    if (found.n_tied - context.panel.rank > objections.MOST_TIED * spread).any():
        return [objections.TIED]
    if (n_near := np.where(undefined, np.inf, found.n_near)).min() < _FEWEST_NEAR:
        return [f"too few of the rows near the fit bear on {names[n_near.min(axis=0).argmin()]}"]
    return []


def _bias(context: PanelContext, is_auto: bool) -> Floats | None:
    """The jackknife's shift, where the bias can be a tenth of a standard error or more."""
    if context.n_effects**2 < context.n_rows / 50:
        return None
    length = f"{context.rows_per_effect:.3g} rows for each effect"
    if not is_auto:
        if context.rows_per_effect < SHORT and (context.taus != 0.5).any():
            context.warnings.append(
                f"With {length}, the slopes are biased, and these intervals do not allow for that. "
                "Use inference='auto'."
            )
        return None
    if context.rows_per_effect < _FEWEST_TO_HALVE:
        context.warnings.append(
            f"With {length}, the slopes are close to the median's at any quantile, and their bias "
            "cannot be measured."
        )
        return None
    return refits.jackknife_shift(context)
