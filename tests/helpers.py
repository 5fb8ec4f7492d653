"""What several test modules use."""

import tracemalloc

import array_api_strict as xp
import dask.array as da
import numpy as np
import pytest
from sklearn.base import clone

import dqr
from dqr import Bootstrap

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
CARD = xp.Device("device1")
METHODS = [
    "sandwich",
    "nid",
    "iid",
    *(Bootstrap(40, name) for name in ("weighted", "pairs", "score", "blb")),
]
SMOOTH_METHODS = [
    "sandwich",
    "iid",
    *(Bootstrap(8, name) for name in ("weighted", "pairs", "score")),
]

# For tests of a named method itself, on data for which "auto" would take another.
whatever_auto_says = pytest.mark.filterwarnings("ignore:These errors are unreliable")


def put(values):
    return xp.asarray(values, device=CARD) if isinstance(values, np.ndarray) else values


def lazy(X, y, n_chunks=3):
    return da.from_array(X, (len(y) // n_chunks, -1)), da.from_array(y, len(y) // n_chunks)


def peak_bytes(function):
    function()  # compile and import outside the measurement
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def run_check(check, estimator):
    """One of scikit-learn's checks, on an estimator without a penalty.

    Those of weights fit 30 columns to fewer rows and predict others, which no data determines.
    Such rows must raise, or with "drop" be NaN in both of the fits that the check compares.
    """
    if "sample_weight_equivalence" not in check.func.__name__:
        check(estimator)
        return
    with pytest.raises(ValueError, match="cannot determine"):
        check(clone(estimator).set_params(missing="raise"))
    with pytest.warns(dqr.PredictionWarning):
        check(clone(estimator).set_params(missing="drop"))
