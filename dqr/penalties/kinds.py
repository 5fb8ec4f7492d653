"""The named penalties."""

from typing import NamedTuple

import numpy as np

from dqr.penalties.penalty import Penalty
from dqr.typing import Floats, Indices


class Kind(NamedTuple):
    l1_ratio: float | None = 1.0  # None if the user chooses it
    grouped: bool = False
    concavity: float | None = None  # the default, for a penalty that has one
    flat_start: bool = False  # whether the slope is constant up to alpha, as SCAD's is
    shrinks: bool = False  # whether strong effects pay for alpha too, so that it must be small

    @property
    def least_concavity(self) -> int:
        return 2 if self.flat_start else 1


KINDS = {
    "none": Kind(0.0),
    "l1": Kind(shrinks=True),
    "l2": Kind(0.0, shrinks=True),
    "elasticnet": Kind(None, shrinks=True),
    "adaptive_l1": Kind(),
    "scad": Kind(concavity=3.7, flat_start=True),
    "mcp": Kind(concavity=3.0),
    "group_lasso": Kind(grouped=True, shrinks=True),
    "group_scad": Kind(grouped=True, concavity=3.7, flat_start=True),
    "group_mcp": Kind(grouped=True, concavity=3.0),
}


class Family(NamedTuple):
    """A penalty for one data set, short of its alpha.

    It is `y_scale * P(scales * b / y_scale)`, where P is the textbook form.
    """

    l1_ratio: float
    concavity: float | None
    flat_start: bool
    weights: Floats  # multiples of alpha; 0 for the intercept
    groups: Indices | None
    scales: Floats
    y_scale: float
    total_weight: float

    def at(self, alpha: float) -> Penalty:
        alphas = alpha * self.weights
        if self.groups is not None:
            alphas *= np.sqrt(np.bincount(self.groups))[self.groups]
        summed = self.total_weight * alphas
        ridge = (1 - self.l1_ratio) * summed / self.y_scale
        penalty = Penalty(self.scales, self.l1_ratio * summed, ridge, self.groups)
        if self.concavity is None:
            return penalty
        ends = self.concavity * self.y_scale * alphas
        return penalty._replace(ends=ends, taper=self.flat_start / self.concavity)
