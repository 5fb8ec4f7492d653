"""Dithering (Machado and Santos Silva, 2005): quantiles of a rounded y that move smoothly."""

from functools import partial

import numpy as np

from dqr.blocks.draws import derive_seed
from dqr.engine.dataset import Dataset
from dqr.engine.numbering import count_rows
from dqr.passes.rounding import LeastValues, dithered
from dqr.solvers.quantiles import weighted_quantile

_ON_GRID = 0.9  # the share of gaps that must be whole steps, which forgives some imputed values


def dither(data: Dataset, setting: float | str, seed: int) -> float:
    """Add the noise for all later passes. Returns its step, which is 0 if y is not rounded."""
    least = data.defer(LeastValues.of)
    if not count_rows(data).n_rows:
        return 0.0
    step = _step(least(), None if setting == "auto" else float(setting))
    if step:
        data.rewrite(partial(dithered, step=step, seed=derive_seed(seed, "dither")))
    return step


def _step(found: LeastValues, given: float | None) -> float:
    """Unless one is given, the usual gap between neighbouring values that both repeat."""
    gaps, repeats = np.diff(found.values), np.minimum(found.counts[1:], found.counts[:-1]) - 1
    # A value that is not finite is left for the fit to name.
    if not np.isfinite(gaps).all() or repeats.sum() <= len(gaps) / 10:
        return given or 0.0
    usual = float(weighted_quantile(gaps, repeats, 0.5))
    steps = gaps / usual
    is_whole = np.abs(steps - np.maximum(np.round(steps), 1)) < 0.02
    if repeats @ is_whole < _ON_GRID * repeats.sum() and (given is None or given > 2 * usual):
        fault = "'auto' finds no step" if given is None else f"{given:g} is far wider than its gaps"
        raise ValueError(
            f"y repeats its values, but not at even steps, and dither={fault}. For the logarithm "
            "of a rounded value, fit the value itself. Otherwise, give a step in the units of y."
        )
    return given or float(f"{np.median(gaps[np.abs(steps - 1) < 0.02]):.5g}")
