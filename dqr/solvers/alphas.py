"""Values of alpha that the data suggests."""

from functools import partial
from typing import Any

import numpy as np

from dqr.blocks.draws import derive_seed
from dqr.blocks.resampling import Resampler
from dqr.engine.dataset import Dataset
from dqr.engine.numbering import pilot_rows
from dqr.passes.columns import null_gradients
from dqr.passes.reweighting import Reweight
from dqr.penalties.penalty import Penalty
from dqr.solvers import tuning
from dqr.solvers.summary import DataSummary
from dqr.typing import Floats

_CONFIDENCE = 0.9
_MARGIN = 1.1


def pivotal_alphas(
    data: Dataset, summary: DataSummary, unit: Penalty, taus: Floats, seed: int
) -> Floats:
    """Belloni and Chernozhukov's (2011) rule, given the penalty at alpha = 1.

    At the true coefficients each row lies below the fit with chance tau, whatever the noise. So
    the gradient there can be simulated, and alpha set to hold all of it, most of the time.
    """
    moments, p = summary.moments, len(summary.mean)
    rows = pilot_rows(moments.n_rows, tuning.ALPHA_PILOT_ROWS, seed)
    complete = len(rows) == moments.n_rows
    resampler = Resampler("exponential", derive_seed(seed, "pivot"))
    # The largest of very many entries varies little, and needs few draws.
    keys = resampler.keys(range(int(np.clip(2**21 // p, 20, 200))))
    chances = np.clip(taus, edge := min(1 / summary.n_effective, 0.5), 1 - edge)
    # With under one row expected beyond the quantile, the gradient shrinks with that share.
    shrinkage = np.minimum(taus / chances, (1 - taus) / (1 - chances)) if complete else 1.0
    # Over more rows the gradient is normal, so fair signs on a pilot give its law.
    chances = chances if complete else np.array([0.5])
    sums: Any = data.peek(
        partial(null_gradients, rows=rows, taus=chances, resampler=resampler, keys=keys)
    )
    gradients, pilot = summary.centred(sums[0]), sums[1]
    if not complete:
        offsets = summary.mean**2 * pilot.weight
        squares = pilot.squares - 2 * summary.mean * pilot.sums + offsets
        squares = np.where(squares > 1e-10 * offsets, squares, summary.sd**2 * pilot.weight)
        sizes = summary.sd * np.sqrt(moments.weight_squares / squares)
        gradients = 2 * np.sqrt(taus * (1 - taus))[:, None, None] * gradients * sizes
    largest = [[_largest_kkt_ratio(unit, descent) for descent in draws] for draws in gradients]
    return _MARGIN * shrinkage * np.quantile(largest, _CONFIDENCE, axis=1)


def largest_alpha(
    data: Dataset, summary: DataSummary, unit: Penalty, taus: Floats, flat: Floats
) -> float:
    """About where the first column enters. `flat` holds the fits that have none."""
    requests = [
        Reweight(params, float(tau), summary.rounding(params))
        for params, tau in zip(flat, taus, strict=True)
    ]
    answers = data.reduce_rows(partial(Reweight.answer, requests=requests))
    return max(_largest_kkt_ratio(unit, summary.centred(each.gradient)) for each in answers)


def _largest_kkt_ratio(unit: Penalty, gradient: Floats) -> float:
    return float(unit.kkt_ratio(gradient)[unit.strengths > 0].max(initial=0.0))
