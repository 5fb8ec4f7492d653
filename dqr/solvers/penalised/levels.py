"""Values of alpha that the data suggests."""

from functools import partial
from typing import Any

import numpy as np

from dqr.blocks.draws import derive_seed
from dqr.blocks.resampling import Resampler
from dqr.engine.dataset import Dataset
from dqr.engine.rows import pilot_rows
from dqr.passes.columns import chance_pulls
from dqr.passes.reweight import Reweight
from dqr.penalties.penalty import Penalty
from dqr.solvers.penalised.census import Census
from dqr.typing import Floats

_PILOT_ROWS = 5000
_CONFIDENCE = 0.9
_MARGIN = 1.1


def pivotal_alphas(data: Dataset, census: Census, unit: Penalty, taus: Floats, seed: int) -> Floats:
    """Belloni and Chernozhukov's (2011) rule, given the penalty at alpha = 1.

    At the true coefficients each row lies below the fit with chance tau, whatever the noise. So
    the gradient there can be simulated, and alpha set to hold all of it, most of the time.
    """
    moments, p = census.moments, len(census.mean)
    rows = pilot_rows(moments.n_rows, _PILOT_ROWS, seed)
    complete = len(rows) == moments.n_rows
    resampler = Resampler("exponential", derive_seed(seed, "pivot"))
    # The largest of very many entries varies little, and needs few draws.
    keys = resampler.keys(range(int(np.clip(2**21 // p, 20, 200))))
    # Over more rows the gradient is normal, so fair signs on a pilot give its law.
    chances = taus if complete else np.array([0.5])
    sums: Any = data.peek(
        partial(chance_pulls, rows=rows, taus=chances, resampler=resampler, keys=keys)
    )
    pulls, pilot = census.centred(sums[0]), sums[1]
    if not complete:
        offsets = census.mean**2 * pilot.weight
        squares = pilot.squares - 2 * census.mean * pilot.sums + offsets
        squares = np.where(squares > 1e-10 * offsets, squares, census.sd**2 * pilot.weight)
        sizes = census.sd * np.sqrt(moments.weight_squares / squares)
        pulls = 2 * np.sqrt(taus * (1 - taus))[:, None, None] * pulls * sizes
    largest = [[_largest_pressure(unit, pull) for pull in draws] for draws in pulls]
    return _MARGIN * np.quantile(largest, _CONFIDENCE, axis=1)


def largest_alpha(
    data: Dataset, census: Census, unit: Penalty, taus: Floats, flat: Floats
) -> float:
    """About where the first column enters. `flat` holds the fits that have none."""
    requests = [
        Reweight(params, float(tau), census.rounding(params))
        for params, tau in zip(flat, taus, strict=True)
    ]
    answers = data.reduce_rows(partial(Reweight.answer, requests=requests))
    return max(_largest_pressure(unit, census.centred(each.gradient)) for each in answers)


def _largest_pressure(unit: Penalty, gradient: Floats) -> float:
    return float(unit.pressure(gradient)[unit.strengths > 0].max(initial=0.0))
