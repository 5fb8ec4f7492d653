"""Conformalised quantile regression (Romano, Patterson and Candes, 2019).

A new row misses the fitted interval by no more than the k-th least miss of n held-out rows, with
a chance of at least k / (n + 1). So that miss is the margin to add to both ends.
"""

from collections.abc import Sequence
from functools import partial
from math import ceil
from typing import NamedTuple

from dqr.engine.dataset import Dataset
from dqr.passes.coverage import misses
from dqr.passes.evaluate import Curves
from dqr.solvers.order_statistics import OrderStatistics


class Calibration(NamedTuple):
    level: float
    margin: float  # negative if the fitted interval was too wide


def calibrate(data: Dataset, curves: Curves, names: Sequence[str], level: float) -> Calibration:
    ordered = OrderStatistics(data, partial(misses, curves=curves, names=names))
    new_row = ordered.weight_squares / ordered.weight
    position = level * (ordered.weight + new_row) * (1 - 1e-13)  # rounding must not add a row
    if position > ordered.weight:
        raise ValueError(
            f"A level of {level:g} needs at least {ceil(level / (1 - level) - 1e-9)} rows to "
            f"calibrate on, and these count as {ordered.weight / new_row:.0f}."
        )
    return Calibration(level, ordered.at(position))
