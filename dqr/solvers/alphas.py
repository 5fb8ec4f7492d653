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
# These two were chosen on the tuning data of the benchmark `default-alpha`.
_FIRST_NOISE_COLUMNS = 8
_HALVINGS = 12


def entry_alphas(
    data: Dataset, summary: DataSummary, unit: Penalty, taus: Floats, seed: int
) -> Floats:
    """Where each penalised column would enter if it were noise, given the penalty at alpha = 1.

    At the true coefficients each row lies below the fit with chance tau, whatever the noise. So
    the gradient there can be simulated. The result is (quantiles, draws, columns).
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
    entries = np.array([[kkt_ratios(unit, descent) for descent in draws] for draws in gradients])
    return entries * np.reshape(shrinkage, (-1, 1, 1))


def pivotal_alpha(entries: Floats) -> float:
    """Belloni and Chernozhukov's (2011) rule, which keeps all noise out in most of the draws."""
    return _MARGIN * float(np.quantile(entries.max(axis=1, initial=0.0), _CONFIDENCE))


def falling_alphas(entries: Floats, spread: float, has_ridge: bool) -> Floats:
    """From the pivotal alpha to next to none, for columns whose sizes differ by up to `spread`.

    Among many columns a small step lets in a flood, so the first steps each treble the noise
    columns that enter, until a third of them have. The last steps are the longest, because the
    loss flattens as alpha nears zero.
    """
    top, p = pivotal_alpha(entries), entries.shape[1]
    counts = _FIRST_NOISE_COLUMNS * 3.0 ** np.arange(np.log(p))
    steps = np.unique(np.quantile(entries, 1 - counts[counts < p / 3] / p))[::-1]
    # Columns that hardly vary would make a step far too long.
    first = np.append(top, steps[(top / 8 < steps) & (steps < top)])
    # A ridge shrinks the difference of two correlated columns by alpha over its small variance.
    most = _HALVINGS + np.log2(spread) + 6 * has_ridge
    halvings = np.append([1, 2, 3], np.arange(4, most + 1, 2))
    return np.append(first, first[-1] / 2**halvings)


def largest_alpha(
    data: Dataset, summary: DataSummary, unit: Penalty, taus: Floats, flat: Floats
) -> float:
    """About where the first column enters. `flat` holds the fits that have none."""
    requests = [
        Reweight(params, float(tau), summary.rounding(params))
        for params, tau in zip(flat, taus, strict=True)
    ]
    answers = data.reduce_rows(partial(Reweight.answer, requests=requests))
    ratios = [kkt_ratios(unit, summary.centred(each.gradient)) for each in answers]
    return float(np.max(ratios, initial=0.0))


def kkt_ratios(unit: Penalty, gradient: Floats) -> Floats:
    return unit.kkt_ratio(gradient)[unit.strengths > 0]
