"""What inference starts from."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dqr.engine.dataset import Dataset
from dqr.losses import Smooth, select
from dqr.passes.moments import Moments
from dqr.solvers.sample import Sample
from dqr.solvers.smooth.descent import Scales
from dqr.solvers.smooth.newton import is_narrow
from dqr.solvers.summary import DataSummary
from dqr.typing import Floats, Mask


@dataclass
class Context:
    data: Dataset
    summary: DataSummary
    sample: Sample
    taus: Floats
    params: Floats  # (quantiles, columns)
    seed: int
    loss: Smooth | None = None  # None for the check loss
    warnings: list[str] = field(default_factory=list)  # for the user, a sentence or two each

    @property
    def moments(self) -> Moments:
        return self.summary.moments

    @property
    def n_observations(self) -> float:
        return self.summary.n_observations

    @property
    def n_rows(self) -> int:
        """Under frequency weights, the repeated rows."""
        moments = self.summary.moments
        return round(moments.weight) if self.summary.counted else moments.n_rows

    @property
    def tails(self) -> Floats:
        """By quantile, the share of the rows on the thinner side."""
        return np.minimum(self.taus, 1 - self.taus)

    @cached_property
    def y_spacing(self) -> float:
        return self.sample.y_spacing(self.summary.counted)

    @cached_property
    def noise(self) -> Floats:
        """By quantile, the size under which a residual counts as zero."""
        return np.array([self.summary.noise(params) for params in self.params])

    @cached_property
    def sample_residuals(self) -> Floats:
        return self.sample.y - self.params @ self.sample.X.T

    @cached_property
    def scales(self) -> list[Scales]:
        """By fit, for a smooth loss."""
        return [
            Scales.of(self.summary, self.sample, select(self.loss, [k]), params, min(tau, 1 - tau))
            for k, (tau, params) in enumerate(zip(self.taus, self.params, strict=True))
        ]

    @cached_property
    def has_corner(self) -> Mask:
        """By fit, whether its loss is the check loss, or as good as."""
        if self.loss is None:
            return np.ones(len(self.taus), dtype=bool)
        return np.array([is_narrow(scales, self.summary) for scales in self.scales])
