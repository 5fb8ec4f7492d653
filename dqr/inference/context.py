"""What inference starts from."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dqr.engine.dataset import Dataset
from dqr.solvers.overview import Overview
from dqr.solvers.problem import TIE_MARGIN
from dqr.solvers.sample import Sample
from dqr.typing import Floats


@dataclass
class Context:
    data: Dataset
    overview: Overview
    sample: Sample
    taus: Floats
    params: Floats  # (quantiles, columns)
    seed: int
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
