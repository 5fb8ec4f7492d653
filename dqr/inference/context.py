"""What inference starts from."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dqr.engine.dataset import Dataset
from dqr.losses import Smooth, select
from dqr.solvers.descent import Gauge
from dqr.solvers.newton import is_narrow
from dqr.solvers.overview import Overview
from dqr.solvers.problem import TIE_MARGIN
from dqr.solvers.sample import Sample
from dqr.typing import Floats, Mask


@dataclass
class Context:
    data: Dataset
    overview: Overview
    sample: Sample
    taus: Floats
    params: Floats  # (quantiles, columns)
    seed: int
    loss: Smooth | None = None  # None for the check loss
    doubts: list[str] = field(default_factory=list)  # for the user, in one warning

    @property
    def n_effective(self) -> float:
        return self.overview.moments.weight**2 / self.overview.moments.weight_squares

    @cached_property
    def noise(self) -> Floats:
        """By quantile, the size under which a residual counts as zero."""
        return np.array([TIE_MARGIN * self.overview.rounding(params) for params in self.params])

    @cached_property
    def sample_residuals(self) -> Floats:
        return self.sample.y - self.params @ self.sample.X.T

    @cached_property
    def gauges(self) -> list[Gauge]:
        """By fit, for a smooth loss."""
        return [
            Gauge.of(self.overview, self.sample, select(self.loss, [k]), params, min(tau, 1 - tau))
            for k, (tau, params) in enumerate(zip(self.taus, self.params, strict=True))
        ]

    @cached_property
    def has_corner(self) -> Mask:
        """By fit, whether its loss is the check loss, or as good as."""
        if self.loss is None:
            return np.ones(len(self.taus), dtype=bool)
        return np.array([is_narrow(gauge, self.overview) for gauge in self.gauges])
