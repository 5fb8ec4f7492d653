"""What the tests of GPUs share: a job for each estimator, inference method and search."""

from contextlib import contextmanager

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import KFold

import dqr
from dqr import Bootstrap, GridSearchCV
from dqr import KernelQuantileRegression as Kernel
from dqr import PenalizedQuantileRegression as Penalized
from dqr import QuantileRegression as Plain
from dqr import RobustRegression as Robust
from dqr.estimators.base import Estimator

TAU = 0.3137  # with no count of rows times it a whole number, the optimum is unique
CURVE = {"n_landmarks": 12, "alpha": 1e-3, "length_scale": 3.0}
JOBS = {
    "plain": Plain(TAU),
    "two quantiles": Plain([TAU, 0.9137]),
    "irls": Plain(TAU, solver="irls"),
    "smoothed": Plain(TAU, smoothing="auto", inference="sandwich"),
    "lasso": Penalized(TAU),
    "scad": Penalized(TAU, penalty="scad"),
    "ridge": Penalized(TAU, penalty="l2", alpha=0.01),
    "huber": Robust("huber", inference=Bootstrap(4)),
    "rank": Robust("rank", inference="sandwich"),
    "kernel": Kernel(TAU, n_landmarks=12, inference=Bootstrap(8, "score")),
    "orthogonal": Kernel(TAU, error_ratio=0.1, **CURVE),
    "simex": Kernel(TAU, x_error_std={0: 0.1}, **CURVE),
    "sandwich": Plain(TAU, inference="sandwich"),
    "clustered": Plain(TAU, inference="sandwich"),
    "nid": Plain(TAU, inference="nid"),
    "iid": Plain(TAU, inference="iid"),
    "bootstrap": Plain(TAU, inference=Bootstrap(8)),
    **{each: Plain(TAU, inference=Bootstrap(8, each)) for each in ("pairs", "score", "blb")},
    "auto": Plain([TAU, 0.9537], inference="auto"),
    "two-way": Plain(TAU, inference="auto"),
    "blocks": Plain(TAU, inference=Bootstrap(8, "block", 50)),
    "dither": Plain(TAU, dither=0.5, inference="auto"),
    "counts": Plain(TAU, weight_type="frequency", inference=Bootstrap(8)),
    "search": GridSearchCV(Penalized(TAU), {"alpha": [1e-3, 0.1]}, cv=3),
    "shuffled search": GridSearchCV(
        Plain(TAU), {"smoothing": [None, 1.0]}, cv=KFold(2, shuffle=True, random_state=0)
    ),
    "bic": GridSearchCV(Penalized(TAU), {"alpha": [1e-3, 0.1]}, cv="bic"),
    "gcv": GridSearchCV(Kernel(TAU, **CURVE), {"alpha": [1e-3, 0.1]}, cv="gcv"),
}
LINEAR = ["two quantiles", "scad", "ridge"]

PUBLIC = {getattr(dqr, name) for name in dqr.__all__}
assert {each for each in PUBLIC if isinstance(each, type) and issubclass(each, Estimator)} <= {
    type(job) for job in JOBS.values()
}


def grouped(name, n_rows):
    if name == "two-way":
        return np.arange(n_rows)[:, None] % [199, 61]
    return np.arange(n_rows) % 199 if name in ("clustered", "pairs") else None


def fit(name, X, y, weights=None, device="auto"):
    job = clone(JOBS[name])
    getattr(job, "estimator", job).set_params(device=device)
    if names := [each for each in getattr(X, "columns", ()) if each.startswith("groups")]:
        return job.fit(X, y, weights, names)
    return job.fit(X, y, weights, None if isinstance(y, str) else grouped(name, X.shape[0]))


def on_cpu(name, *inputs):
    return fit(name, *inputs, device="cpu")


def assert_alike(model, expected):
    assert (model.device_, model.converged_) == ("cuda", True)
    is_exact = "certified" in model.summary().facts["Optimum"] and "irls" not in repr(model)
    np.testing.assert_allclose(
        model.objective_, expected.objective_, rtol=1e-8 if is_exact else 1e-6
    )
    if hasattr(expected, "stderr_"):
        np.testing.assert_allclose(model.stderr_, expected.stderr_, rtol=1e-6 if is_exact else 1e-3)
    if hasattr(expected, "cv_results_"):
        scores = (each.cv_results_["mean_test_score"] for each in (model, expected))
        np.testing.assert_allclose(*scores, rtol=1e-6)


@contextmanager
def gpu_cluster(workers_on_one_card=None):
    """A worker for each card, or several on the first."""
    dask_cuda = pytest.importorskip("dask_cuda")
    options = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with dask_cuda.LocalCUDACluster([0] if workers_on_one_card else None, **options) as cluster:
        if workers_on_one_card:  # dask-cuda itself starts only one worker on a card
            for i in range(1, workers_on_one_card):
                cluster.worker_spec[f"extra {i}"] = cluster.worker_spec[0]
            cluster.scale(workers_on_one_card)
            cluster.wait_for_workers(workers_on_one_card)
        yield cluster
