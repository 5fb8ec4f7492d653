"""Exact quantile regression, from a NumPy array to data larger than a cluster's memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dqr.data.csv.options import Csv
    from dqr.estimators.by_group import ByGroup
    from dqr.estimators.evaluation import evaluate
    from dqr.estimators.kernel import KernelQuantileRegression
    from dqr.estimators.penalized import PenalizedQuantileRegression
    from dqr.estimators.quantile import QuantileRegression
    from dqr.estimators.robust import RobustRegression
    from dqr.estimators.search import GridSearchCV
    from dqr.estimators.tables import table
    from dqr.exceptions import (
        InferenceWarning,
        ManyFitsWarning,
        PredictionWarning,
        RedundantColumnsWarning,
        SearchWarning,
        SimilarLevelsWarning,
        UnidentifiedWarning,
    )
    from dqr.inference.methods import Bootstrap, Sandwich
    from dqr.storage import load

__version__ = "0.1.0"
__all__ = [
    "Bootstrap",
    "ByGroup",
    "Csv",
    "GridSearchCV",
    "InferenceWarning",
    "KernelQuantileRegression",
    "ManyFitsWarning",
    "PenalizedQuantileRegression",
    "PredictionWarning",
    "QuantileRegression",
    "RedundantColumnsWarning",
    "RobustRegression",
    "Sandwich",
    "SearchWarning",
    "SimilarLevelsWarning",
    "UnidentifiedWarning",
    "evaluate",
    "load",
    "table",
]

# Loaded on first use, so that workers import neither scikit-learn nor Numba for a pass.
_HOMES = {
    "Csv": "dqr.data.csv.options",
    "ByGroup": "dqr.estimators.by_group",
    "ManyFitsWarning": "dqr.exceptions",
    "GridSearchCV": "dqr.estimators.search",
    "KernelQuantileRegression": "dqr.estimators.kernel",
    "PenalizedQuantileRegression": "dqr.estimators.penalized",
    "PredictionWarning": "dqr.exceptions",
    "SearchWarning": "dqr.exceptions",
    "SimilarLevelsWarning": "dqr.exceptions",
    "Bootstrap": "dqr.inference.methods",
    "InferenceWarning": "dqr.exceptions",
    "Sandwich": "dqr.inference.methods",
    "QuantileRegression": "dqr.estimators.quantile",
    "RedundantColumnsWarning": "dqr.exceptions",
    "RobustRegression": "dqr.estimators.robust",
    "UnidentifiedWarning": "dqr.exceptions",
    "evaluate": "dqr.estimators.evaluation",
    "load": "dqr.storage",
    "table": "dqr.estimators.tables",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dqr' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
