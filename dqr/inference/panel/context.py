"""What inference on a panel starts from."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dqr.engine.dataset import Dataset
from dqr.passes.moments import Moments
from dqr.solvers.panel.summary import Panel
from dqr.solvers.summary import DataSummary
from dqr.typing import Floats, Indices


@dataclass
class PanelContext:
    data: Dataset
    panel: Panel
    taus: Floats
    coefficients: Floats  # (quantiles, slopes and coded columns)
    seed: int
    n_levels: int  # of the profiled factor
    places: Indices  # of the slopes among the model's terms
    moments: Moments  # of those terms
    warnings: list[str] = field(default_factory=list)

    @property
    def summary(self) -> DataSummary:
        return self.panel.summary

    @property
    def n_rows(self) -> int:
        moments = self.summary.moments
        return round(moments.weight) if self.summary.counted else moments.n_rows

    @property
    def slopes(self) -> Floats:
        return self.coefficients[:, : self.panel.n_slopes]

    @property
    def n_effects(self) -> int:
        """Without the levels of one row, which say nothing about the slopes."""
        return self.panel.n_levels - self.panel.n_singletons + int(self.panel.is_free.sum())

    @property
    def rows_per_effect(self) -> float:
        return (self.n_rows - self.panel.n_singletons) / max(self.n_effects, 1)

    @cached_property
    def noise(self) -> Floats:
        return np.array([self.summary.noise(each) for each in self.coefficients])
