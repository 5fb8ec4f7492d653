"""What solving gives, before an estimator stores it or a search scores it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from dqr.data.estimable import Aliasing, Unidentified
from dqr.exceptions import RedundantColumnsWarning, listed
from dqr.inference.context import Context
from dqr.inference.covariance import Covariance
from dqr.inference.panel.context import PanelContext
from dqr.passes.evaluate import Curves, Linear
from dqr.solvers.basis import Basis
from dqr.solvers.problem import Solution
from dqr.solvers.summary import Columns, DataSummary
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
    aliasing: Aliasing | None = None
    unidentified: Unidentified | None = None
    warnings: Sequence[Warning] = ()
    context: Context | PanelContext | None = None
    absorbed: tuple[Any, ...] = ()  # the design's, now that their levels are known
    dither: float = 0.0  # the step
    rounding: Floats | None = None  # of each coefficient, by float64
    facts: Mapping[str, str] = {}  # further lines of the summary

    @classmethod
    def of(
        cls, taus: Floats, loss: Any, summary: DataSummary, fits: Sequence[Solution], max_iter: int
    ) -> Self:
        moments = summary.moments
        return cls(
            taus=taus,
            curves=Linear(np.array([fit.params for fit in fits])),
            loss=loss,
            objective=np.array([_mean_loss(fit, summary) for fit in fits]),
            gap=np.array([_relative_gap(fit, summary) for fit in fits]),
            converged=np.array([fit.converged for fit in fits]),
            n_iter=max(fit.n_iter for fit in fits),
            max_iter=max_iter,
            n_rows=moments.n_rows,
            n_dropped=summary.n_dropped,
            rounding=np.outer([summary.noise(fit.params) for fit in fits], 1 / summary.sd),
        )

    def unpenalised(self, context: Context, columns: Columns, dither: float) -> Self:
        """With what inference starts from, and a warning for any redundant columns."""
        moments = context.moments
        aliasing = aliasing_of(
            context.summary.basis, moments.weight / moments.n_rows, columns.names
        )
        warnings = [redundancy(aliasing)] if aliasing else []
        return self._replace(
            n_rows=context.n_rows,
            aliasing=aliasing,
            warnings=warnings,
            context=context,
            dither=dither,
        )


def aliasing_of(basis: Basis, mean_weight: float, names: Sequence[str]) -> Aliasing | None:
    if not len(basis.redundant):
        return None
    return Aliasing.of(basis.null_space, mean_weight, [names[j] for j in basis.redundant])


def redundancy(aliasing: Aliasing) -> Warning:
    return RedundantColumnsWarning(
        f"These columns are linear combinations of earlier ones, so their coefficients are set "
        f"to 0: {listed(aliasing.redundant)}. A new row that breaks such a combination cannot be "
        "predicted."
    )


def _mean_loss(solution: Solution, summary: DataSummary) -> float:
    """A smoothed loss can be negative, but no loss should be so by rounding alone."""
    mean = solution.objective / summary.moments.weight
    return 0.0 if 0 < -mean <= summary.rounding(solution.params) else mean


def _relative_gap(solution: Solution, summary: DataSummary) -> float:
    """The part of the gap that float64 can resolve, over the loss."""
    gap = solution.gap - summary.moments.weight * summary.rounding(solution.params)
    return min(gap / abs(solution.objective), 1.0) if gap > 0 and solution.objective else 0.0
