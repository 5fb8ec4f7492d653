"""Replicates are exact refits, and do not depend on where they are computed."""

import dask
import dask.dataframe as dd
import numpy as np
import pytest
from distributed import get_task_stream

from benchmarks.workloads import synthetic
from dqr import Bootstrap, InferenceWarning, QuantileRegression
from dqr.blocks.block import Block
from dqr.blocks.draws import derive_seed
from dqr.blocks.matrix import Matrix
from dqr.blocks.resampling import Resampler
from dqr.data.groups import hash_labels
from tests.helpers import peak_bytes, whatever_auto_says
from tests.oracle import mean_loss, optimal_loss, regression

ALL = ["weighted", "pairs", "score", "blb"]
TAUS = [0.3137, 0.9137]


def weights_of(n_replicates, n, law="exponential", groups=None):
    resampler = Resampler(law, derive_seed(0, "bootstrap"))
    block = Block.of(
        Matrix((), n, True), np.zeros(n), groups=groups if groups is None else hash_labels(groups)
    )
    return resampler.weights(resampler.units(block), resampler.keys(range(n_replicates)))


@pytest.mark.parametrize("law", ["exponential", "poisson"])
def test_weights_are_independent_with_mean_and_variance_one(law):
    weights = weights_of(100, 50_000, law)
    assert (weights.mean(), weights.var()) == pytest.approx((1, 1), abs=0.005)
    assert np.abs(np.corrcoef(weights) - np.eye(100)).max() < 0.025
    assert abs(np.corrcoef(weights[:, 1:].ravel(), weights[:, :-1].ravel())[0, 1]) < 0.003


@pytest.mark.filterwarnings("ignore::dqr.InferenceWarning")
@pytest.mark.parametrize(("method", "law"), [("weighted", "exponential"), ("pairs", "poisson")])
@pytest.mark.parametrize("case", ["small", "active rows", "clustered", "tied", "tight memory"])
def test_a_replicate_is_a_fresh_exact_fit(method, law, case):
    X, y = regression(300 if case == "small" else 60_000, 3)
    w, groups = 1 + X[:, 1] ** 2, None
    if case == "clustered":
        groups = np.arange(len(y)) % 300
        y = y + 3 * np.sin(groups)
    if case == "tied":
        y = np.round(y / 20)
    with dask.config.set({"dqr.memory.client": "400 kB" if case == "tight memory" else "1 GB"}):
        model = QuantileRegression(TAUS, inference=Bootstrap(3, method)).fit(X, y, w, groups)
    for params, weights in zip(
        model.bootstrap_params_, w * weights_of(3, len(y), law, groups), strict=True
    ):
        fresh = QuantileRegression(TAUS).fit(X, y, weights)
        for tau, b, optimum in zip(TAUS, params, fresh.objective_, strict=True):
            assert mean_loss(y - b[0] - X @ b[1:], tau, weights) == pytest.approx(
                optimum, rel=1e-10
            )
            if case == "small":
                assert optimum == pytest.approx(optimal_loss(X, y, tau, weights), rel=1e-9)


@pytest.mark.parametrize("groups", [None, "user"])
@pytest.mark.parametrize("method", ALL)
@whatever_auto_says
def test_draws_depend_on_neither_workers_nor_partitions(request, frame, method, groups):
    table = frame.assign(user=frame.index % 999, y=frame.y.mask(frame.index % 11 == 0))
    model = QuantileRegression(TAUS, inference=Bootstrap(16, method), missing="drop")
    local = model.fit(table, "y", groups=groups).bootstrap_params_
    assert local.shape == (16, *model.params_.shape)

    request.getfixturevalue("client")
    with get_task_stream() as stream:
        model.fit(dd.from_pandas(table, npartitions=5), "y", groups=groups)
    np.testing.assert_allclose(model.bootstrap_params_, local, atol=1e-7)
    solvers = {task["worker"] for task in stream.data if "dqr-problems" in str(task["key"])}
    assert len(solvers) == (0 if method == "score" else 2)


@pytest.mark.parametrize(
    ("inference", "most"), [("sandwich", 2), (Bootstrap(50, "score"), 2), (Bootstrap(50), 2)]
)
@whatever_auto_says
def test_passes_do_not_multiply(frame, inference, most):
    lazy = dd.from_pandas(frame, npartitions=5)
    with dask.config.set({"dqr.memory.resident": 0}):
        plain, full = (
            QuantileRegression(TAUS, inference=i).fit(lazy, "y") for i in (None, inference)
        )
    assert full.n_passes_ - plain.n_passes_ <= most


@pytest.mark.parametrize("method", ["weighted", "score"])
def test_no_rows_by_replicates_matrix(method):
    X, y = regression(300_000, 2)
    model = QuantileRegression(inference=Bootstrap(200, method))
    with dask.config.set(num_workers=2):
        assert peak_bytes(lambda: model.fit(X, y)) < len(y) * 200  # a byte an entry


@pytest.mark.parametrize("n", [500, 50_000])
def test_a_replicate_that_loses_a_level(n):
    X, y = regression(n, 2)
    X[:, 1] = np.arange(n) < 2
    with pytest.warns(InferenceWarning, match=r"\d+ of 100 replicates lost a rare level") as caught:
        model = QuantileRegression(inference=Bootstrap(100, "pairs")).fit(X, y)
    lost = np.isnan(model.bootstrap_params_)
    assert len(caught) == 1
    assert not lost[:, :2].any()
    assert lost[:, 2].tolist() == (weights_of(100, n, "poisson")[:, :2].sum(axis=1) == 0).tolist()


def test_replicates_under_a_very_skewed_column_are_exact_in_a_few_passes(monkeypatch):
    X, y = synthetic(100_000, 20)
    X[:, 0] = np.exp(3 * X[:, 0])
    model = QuantileRegression(0.9137, inference=Bootstrap(20))
    replicates, n_passes = model.fit(X, y).bootstrap_params_, model.n_passes_
    monkeypatch.setattr("dqr.passes.leverage.Leverage.widened", lambda *_: None)
    np.testing.assert_allclose(model.fit(X, y).bootstrap_params_, replicates, rtol=1e-6)
    assert n_passes < model.n_passes_
