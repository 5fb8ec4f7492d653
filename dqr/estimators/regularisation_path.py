"""A regularisation path."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from dqr.estimators.outcome import Outcome
from dqr.solvers.summary import Columns
from dqr.typing import Floats, Mask


@dataclass(frozen=True, eq=False)
class Path:
    """Arrays have an axis for the alphas, and then one for the quantiles if they are a list."""

    alphas: Floats
    quantiles: Floats
    names: list[str]  # of the columns of `coefs`
    coefs: Floats
    intercepts: Floats
    objectives: Floats
    converged: Mask
    n_passes: int

    @classmethod
    def of(
        cls, alphas: Floats, outcome: Outcome, columns: Columns, listed: bool, n_passes: int
    ) -> Self:
        shape, first = (len(alphas), -1) if listed else (len(alphas),), int(columns.intercept)
        objectives = outcome.objective.reshape(shape)
        params = outcome.curves.params.reshape(*objectives.shape, -1)
        return cls(
            alphas=alphas,
            quantiles=outcome.taus[: len(outcome.taus) // len(alphas)],
            names=list(columns.names[first:]),
            coefs=params[..., first:],
            intercepts=params[..., 0] if first else np.zeros_like(objectives),
            objectives=objectives,
            converged=outcome.converged.reshape(shape),
            n_passes=n_passes,
        )

    def to_frame(self) -> pd.DataFrame:
        """The coefficients, with a row for each alpha and quantile."""
        index = pd.MultiIndex.from_product(
            [self.alphas, self.quantiles], names=["alpha", "quantile"]
        )
        return pd.DataFrame(self.coefs.reshape(len(index), -1), index, self.names)

    def plot(self) -> Any:
        """A matplotlib figure of the coefficients against alpha, with the first to enter named."""
        from dqr.estimators.plots import path_plot

        coefs = self.coefs.reshape(len(self.alphas), len(self.quantiles), -1)
        return path_plot(self.alphas, self.quantiles, coefs, self.names)
