"""What solving gives, before an estimator stores it or a search scores it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from dqr.inference.covariance import Covariance
from dqr.passes.evaluate import Curves, Linear
from dqr.solvers.batch import Solution
from dqr.solvers.overview import Overview
from dqr.typing import Floats, Mask


class Outcome(NamedTuple):
    """Arrays have one entry for each fit: a quantile, or on a path, an alpha and a quantile."""

    taus: Floats
    curves: Curves
    loss: Any  # of the residuals, for scoring
    objective: Floats
    gap: Floats  # as a share of the objective
    converged: Mask
    n_iter: int
    max_iter: int
    n_rows: int
    n_dropped: int
    by_quantile: Mapping[str, Any] = {}  # further attributes, such as `alpha_`
    covariance: Covariance | None = None
    warnings: Sequence[Warning] = ()

    @classmethod
    def of(
        cls, taus: Floats, loss: Any, overview: Overview, fits: Sequence[Solution], max_iter: int
    ) -> Self:
        moments = overview.moments
        return cls(
            taus=taus,
            curves=Linear(np.array([fit.params for fit in fits])),
            loss=loss,
            objective=np.array([max(fit.loss, 0.0) / moments.weight for fit in fits]),
            gap=np.array([_relative_gap(fit, overview) for fit in fits]),
            converged=np.array([fit.converged for fit in fits]),
            n_iter=max(fit.n_iter for fit in fits),
            max_iter=max_iter,
            n_rows=moments.n_rows,
            n_dropped=overview.n_dropped,
        )


def _relative_gap(solution: Solution, overview: Overview) -> float:
    """The part of the gap that float64 can resolve, over the loss."""
    gap = solution.gap - overview.moments.weight * overview.rounding(solution.params)
    return min(gap / solution.loss, 1.0) if gap > 0 and solution.loss > 0 else 0.0
