"""Refits of a panel: under bootstrap weights, and to half of each level's rows.

Each effect is estimated from its level's T rows alone, which biases the slopes by about c / T. A
fit to half of the rows has about twice that bias, so 2 b - (b1 + b2) / 2 has far less. That is the
split-panel jackknife of Dhaene and Jochmans (2015), with random halves so that rows need no order.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from dqr.blocks.block import Block
from dqr.blocks.draws import derive_seed
from dqr.blocks.resampling import Resampler
from dqr.engine.dataset import Dataset
from dqr.engine.views import map_fits
from dqr.inference.panel.context import PanelContext
from dqr.passes.panel.scores import half, reweighted
from dqr.solvers import tuning
from dqr.solvers.panel import solver
from dqr.solvers.panel.summary import Panel
from dqr.solvers.problem import Problem
from dqr.typing import Floats

_TOL = 1e-9


def jackknife_shift(context: PanelContext) -> Floats:
    """The jackknife's slopes, less the fit's."""
    halve = partial(half, n_slopes=context.panel.n_slopes, seed=derive_seed(context.seed, "halves"))
    halves = _refit(context, [partial(halve, is_first=each) for each in (True, False)])
    return context.slopes - halves.mean(axis=0)


def bootstrap(context: PanelContext, n_replicates: int, two_way: bool, by_level: bool) -> Floats:
    """(replicates, quantiles, slopes)"""
    resampler = Resampler.of("weighted", context.seed)._replace(two_way=two_way)
    step = partial(
        reweighted, resampler=resampler, by_level=by_level, n_slopes=context.panel.n_slopes
    )
    keys = resampler.keys(range(n_replicates))
    return _refit(context, [partial(step, key=keys[b : b + 1]) for b in range(n_replicates)])


def _refit(context: PanelContext, steps: Sequence[Callable[[Block], Block]]) -> Floats:
    panel, pairs = context.panel, zip(context.taus.tolist(), context.coefficients, strict=True)
    problems = [Problem(tau, panel.summary, _TOL, None, start) for tau, start in pairs]
    jobs = [partial(_slopes, panel, problems, step) for step in steps]
    room = tuning.panels_at_once(panel.summary.moments.n_rows, panel.n_slopes, len(panel.is_free))
    return np.array(map_fits(context.data, jobs, panel.summary.n_bytes, room))


def _slopes(
    panel: Panel, problems: list[Problem], step: Callable[[Block], Block], data: Dataset
) -> Floats:
    fits = solver.solve(data.view(step), panel, problems, solver.MAX_ITER, with_effects=False)
    return np.array([fit.params[: panel.n_slopes] for fit in fits])
