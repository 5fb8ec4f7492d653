"""From a panel's solutions to an outcome, for absorbed factors and for written-out ones."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dqr.arrays import namespace
from dqr.blocks.block import Block
from dqr.data.estimable import Aliasing
from dqr.engine.dataset import Dataset
from dqr.estimators.outcome import Outcome
from dqr.exceptions import RedundantColumnsWarning, listed
from dqr.inference.panel.context import PanelContext
from dqr.losses import Check
from dqr.passes.evaluate import Linear, WithEffects
from dqr.solvers.panel import solver
from dqr.solvers.panel.dummies import Dummies
from dqr.solvers.panel.summary import Panel, summarise
from dqr.solvers.problem import Problem
from dqr.solvers.summary import Columns
from dqr.typing import Floats

_MOST_SINGLETONS = 0.8  # as a share of the rows


def absorbed_context(data: Dataset, columns: Columns, taus: Floats, seed: int) -> PanelContext:
    """With no coefficients yet."""
    absorption, p = columns.absorption, len(columns.names)
    panel = summarise(data, columns, absorption.n_rows, absorption.widths, taus, seed)
    n_levels = panel.n_levels + len(absorption.unprofiled)
    moments = panel.summary.take(np.arange(p)).moments
    return PanelContext(data, panel, taus, np.empty(0), seed, n_levels, np.arange(p), moments)


def dummies_context(dummies: Dummies, taus: Floats, seed: int) -> PanelContext | None:
    """None if a column is redundant, since in a written-out design the later ones must give way."""
    data, moments, n_levels = dummies.data, dummies.moments, len(dummies.keys)
    panel = summarise(data, dummies.columns, moments.n_rows, dummies.widths, taus, seed)
    if len(panel.null_space) or panel.n_levels < n_levels:
        return None
    places = dummies.places[: panel.n_slopes]
    return PanelContext(data, panel, taus, np.empty(0), seed, n_levels, places, moments)


def fit_absorbed(context: PanelContext, columns: Columns, tol: float, max_iter: int) -> Outcome:
    check_replication(context.panel, columns)
    fits, outcome = _solve(context, tol, max_iter)
    outcome = with_effects(outcome, context.data, context.panel, fits, columns)
    if not len(redundant := context.summary.basis.redundant):
        return outcome
    warning = RedundantColumnsWarning(
        "These columns are linear combinations of the absorbed effects and of earlier columns, so "
        f"their coefficients are set to 0: {listed([columns.names[j] for j in redundant])}."
    )
    return outcome._replace(warnings=[warning])


def fit_dummies(context: PanelContext, dummies: Dummies, tol: float, max_iter: int) -> Outcome:
    fits, outcome = _solve(context, tol, max_iter)
    params = np.array([dummies.params(fit.params, fit.effects) for fit in fits])
    return outcome._replace(curves=Linear(params), rounding=None, n_dropped=dummies.n_dropped)


def _solve(context: PanelContext, tol: float, max_iter: int) -> tuple[list[Any], Outcome]:
    taus, summary = context.taus, context.summary
    problems = [Problem(tau, summary, tol, seed=context.seed) for tau in taus.tolist()]
    fits = solver.solve(context.data, context.panel, problems, max_iter)
    outcome = Outcome.of(taus, Check(taus), summary, fits, max_iter)
    context = replace(context, coefficients=outcome.curves.params)
    return fits, outcome._replace(context=context, n_rows=context.n_rows)


def check_replication(panel: Panel, columns: Columns) -> None:
    if panel.n_singletons > max(_MOST_SINGLETONS * panel.summary.moments.n_rows, 1000):
        absorption = columns.absorption
        raise ValueError(
            f"{absorption.combinations[absorption.profiled].name!r} has another level in almost "
            "every row, so its effects would fit y exactly. If it names the rows, leave it out."
        )


def with_effects(
    outcome: Outcome, data: Dataset, panel: Panel, fits: Sequence[Any], columns: Columns
) -> Outcome:
    """With the coded columns and the profiled levels as the factors' effects."""
    absorption, p = columns.absorption, panel.n_slopes
    params, is_used = outcome.curves.params, panel.summary.moments.sums[p:] > 0
    profiled = np.array([np.concatenate(fit.effects.values) for fit in fits])
    return outcome._replace(
        curves=WithEffects(params[:, :p], absorption.effects(profiled, params[:, p:], is_used)),
        absorbed=absorption.terms(np.concatenate(fits[0].effects.keys), is_used),
        aliasing=_aliasing(data, panel, columns, is_used),
    )


def _aliasing(data: Dataset, panel: Panel, columns: Columns, is_used: Any) -> Aliasing | None:
    """That every factor spans the intercept holds for any row. Other dependences need a test."""
    absorption, p = columns.absorption, panel.n_slopes
    names = [columns.names[j] for j in panel.summary.basis.redundant]
    if (is_used & ~panel.is_free).sum() > len(absorption.coded):
        names.append("the effects of levels that no rows connect")
    if not names:
        return None
    direction = Aliasing.of(panel.null_space, 1.0, names).direction
    (found,) = solver.evaluate(data.view(_without_y), panel, [(direction, 0.5)])
    assert found.effects is not None
    profiled = np.concatenate(found.effects.values)
    effects = absorption.effects(profiled[None], direction[None, p:], is_used)
    return Aliasing(np.concatenate([direction[:p], *(each[0] for each in effects)]), tuple(names))


def _without_y(block: Block) -> Block:
    return block._replace(y=namespace(block.y).zeros_like(block.y))
