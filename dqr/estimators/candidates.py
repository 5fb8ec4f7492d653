"""An estimator as a search sees it: something to fit to a fold, and to judge."""

from functools import partial
from typing import Any

import numpy as np

from dqr.engine.dataset import Dataset
from dqr.estimators.base import Estimator, LinearEstimator
from dqr.estimators.outcome import Outcome
from dqr.selection.criteria import bic
from dqr.selection.trials import Candidates
from dqr.solvers.summary import Columns
from dqr.typing import Floats


def as_candidates(
    model: Estimator, columns: Columns, seed: int, alphas: Any, criterion: str | None = None
) -> Candidates:
    """The model as it is, or with each of `alphas` at all its quantiles."""
    if alphas is not None:
        alphas = np.outer(alphas, np.ones(np.size(model.get_params()["quantile"])))
    return Candidates(
        partial(_solve, model, columns, seed), partial(_judge, model, columns, criterion), alphas
    )


def uses_groups(model: Estimator) -> bool:
    return getattr(model, "inference", None) is not None or getattr(model, "_has_folds", False)


def criteria(model: Estimator) -> tuple[str, ...]:
    """Those that can judge it without folds."""
    if not isinstance(model, LinearEstimator):
        return ("gcv",)
    # A count of coefficients says nothing of how far a ridge has shrunk them.
    return () if getattr(model, "_is_ridge", False) else ("bic",)


def _solve(
    model: Any, columns: Columns, seed: int, data: Dataset, alphas: Floats | None
) -> Outcome:
    if alphas is None:
        return model._solve(data, columns, seed)
    return model._solve_path(data, columns, seed, alphas)


def _judge(
    model: Any, columns: Columns, criterion: str | None, data: Dataset, outcome: Outcome
) -> Floats:
    if criterion == "gcv":
        return model._gcv(data, outcome)
    losses = model._mean_losses(data, columns, outcome.curves, outcome.loss)
    if criterion is None:
        return losses
    n_params = np.count_nonzero(outcome.curves.params, axis=1)
    return bic(losses, n_params, outcome.n_rows, len(columns.names))
