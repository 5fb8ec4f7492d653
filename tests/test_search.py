"""Grid search against scikit-learn's, which fits one candidate on one fold at a time."""

import os
import threading

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from distributed import Client, get_task_stream
from sklearn import model_selection
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit

import dqr
from dqr import GridSearchCV
from dqr import PenalizedQuantileRegression as Penalized
from dqr.selection import folds
from tests.helpers import whatever_auto_says
from tests.oracle import mean_loss, sparse_regression

ALPHAS = {"alpha": [0.3, 0.001, 0.03, 0.1, 0.01]}
LARGE = {"dqr.memory.resident": 0, "dqr.memory.client": "40 MB"}

pytestmark = pytest.mark.filterwarnings("ignore:The best value is on the edge")


@pytest.mark.parametrize(
    "cv",
    [
        3,
        KFold(3, shuffle=True, random_state=0),
        TimeSeriesSplit(3),
        TimeSeriesSplit(2, gap=5, max_train_size=100, test_size=40),
        ShuffleSplit(2, random_state=0),
        [(np.arange(100), np.arange(200, 250))],
    ],
    ids=str,
)
def test_results_are_scikit_learns(cv):
    X, y, _ = sparse_regression(401, 20)
    model, grid = Penalized(0.7137), {"penalty": ["scad", "l2"], **ALPHAS}
    ours = GridSearchCV(model, grid, cv=cv).fit(X, y)
    theirs = model_selection.GridSearchCV(model, grid, cv=cv).fit(X, y)
    assert ours.best_params_ == theirs.best_params_
    assert ours.best_index_ == theirs.best_index_
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for key in ("mean_test_score", "std_test_score", "split0_test_score"):
        np.testing.assert_allclose(ours.cv_results_[key], theirs.cv_results_[key], atol=1e-6)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize(
    ("model", "grid"),
    [
        (
            dqr.QuantileRegression(0.3137),
            {"smoothing": [None, 0.5], "fit_intercept": [True, False]},
        ),
        (dqr.RobustRegression(), {"loss": ["huber", "squared"]}),
        (Penalized(0.3137), [{"alpha": ["auto", 0.1]}, {"penalty": ["mcp"]}]),
    ],
    ids=["quantile", "robust", "penalised"],
)
@pytest.mark.parametrize("memory", ["1 GB", "400 kB"])
def test_every_estimator_with_weights(model, grid, memory):
    X, y, _ = sparse_regression(900, 5)
    w = 1.0 + np.arange(900) % 3
    with dask.config.set({"dqr.memory.client": memory}):
        search = GridSearchCV(model, grid, cv=2).fit(da.from_array(X, (200, -1)), y, w)
    for params, score in zip(
        *map(search.cv_results_.get, ["params", "split1_test_score"]), strict=True
    ):
        alone = clone(model).set_params(**params).fit(X[:450], y[:450], w[:450])
        assert score == pytest.approx(alone.score(X[450:], y[450:], w[450:]), rel=1e-5)


def test_each_quantile_has_its_winner():
    X, y, _ = sparse_regression(300, 30)
    grid = {"alpha": np.geomspace(0.002, 0.2, 12)}
    search = GridSearchCV(Penalized([0.05, 0.5]), grid).fit(X, y)
    alone = [GridSearchCV(Penalized(tau), grid).fit(X, y) for tau in (0.05, 0.5)]
    assert search.best_params_["alpha"] == [each.best_params_["alpha"] for each in alone]
    assert search.winners_ == {"q0.05": alone[0].best_params_, "q0.5": alone[1].best_params_}
    assert search.best_score_ == pytest.approx(np.mean([each.best_score_ for each in alone]))
    np.testing.assert_allclose(search.coef_, [each.coef_ for each in alone], atol=1e-8)
    assert [axes.get_title() for axes in search.plot().axes] == ["q0.05", "q0.5"]


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize("cv", [3, GroupKFold(3)], ids=str)
def test_clusters_stay_whole(cv, listed, monkeypatch):
    """A column of each cluster's own noise helps only if a cluster is on both sides of a split."""
    monkeypatch.setattr(folds, "LISTED_ROWS", 10**6 * listed)
    rng = np.random.default_rng(0)
    users = rng.integers(0, 30, 1500)
    X, y = rng.standard_normal((30, 25))[users], rng.standard_normal(30)[users]
    y += 0.1 * rng.standard_normal(1500)
    model, grid = Penalized(), {"alpha": [1e-4, 1.0]}
    assert GridSearchCV(model, grid, cv=3).fit(X, y).best_params_["alpha"] == 1e-4
    labels = np.char.add("user ", users.astype(str))
    assert GridSearchCV(model, grid, cv=cv).fit(X, y, groups=labels).best_params_["alpha"] == 1


@whatever_auto_says
def test_groups_reach_the_refit(frame):
    frame = frame[:3000].assign(user=np.arange(3000) % 100)
    model = dqr.QuantileRegression(inference="sandwich")
    grid = {"formula": ["y ~ a", "y ~ a + b + city"]}
    search = GridSearchCV(model, grid).fit(dd.from_pandas(frame, npartitions=2), groups="user")
    assert search.best_params_ == {"formula": "y ~ a + b + city"}
    assert search.summary().facts["Clusters"] == "100"


def test_bic_finds_the_true_support():
    X, y, b = sparse_regression(300, 400)
    grid = {"alpha": np.geomspace(0.3, 0.02, 12)}
    search = GridSearchCV(Penalized(penalty="mcp"), grid, cv="bic").fit(X, y)
    assert ((search.coef_ != 0) == (b != 0)).all()
    price = (np.log(300) + 2 * np.log(401)) / 600
    expected = np.log(mean_loss(y - search.predict(X), 0.5)) + 6 * price
    assert search.best_score_ == pytest.approx(-expected)


def test_warnings():
    X, y, _ = sparse_regression(300, 8)
    with pytest.warns(dqr.SearchWarning, match=r"edge of the grid \(alpha=0.1\)"):
        GridSearchCV(Penalized(), {"alpha": [0.1, 0.2, 0.3]}).fit(X, y)
    X[:, 0] = np.arange(300) < 3
    for model, grid in [(Penalized(), ALPHAS), (dqr.QuantileRegression(), {})]:
        with pytest.warns(dqr.SearchWarning, match="1 of 5 folds lost a rare level"):
            search = GridSearchCV(model, grid).fit(X, y)
        assert np.isfinite(search.cv_results_["mean_test_score"]).all()
    with pytest.warns(ConvergenceWarning, match="2 of the search's 4 fits"):
        GridSearchCV(Penalized(solver="fista", alpha=0.1), {"max_iter": [2, 999]}, cv=2).fit(
            X[:, 1:], y
        )


def test_large_data_stays_put_and_shares_passes(cluster):
    X, y, _ = sparse_regression(60_000, 6, n_signals=2)
    search = GridSearchCV(Penalized(0.7137), {"alpha": np.geomspace(0.1, 1e-4, 50)})
    with Client(cluster), dask.config.set(LARGE):
        found = clone(search).fit(da.from_array(X, (15_000, -1)), y)
    assert found.n_passes_ <= 30
    expected = search.fit(X, y).cv_results_["mean_test_score"]
    np.testing.assert_allclose(found.cv_results_["mean_test_score"], expected, rtol=1e-8)


def test_small_data_keeps_both_workers_busy(cluster):
    X, y, _ = sparse_regression(1000, 30)
    search = GridSearchCV(Penalized(0.3137), {"alpha": np.geomspace(0.1, 1e-3, 16)})
    with Client(cluster) as client, get_task_stream(client) as stream:
        found = clone(search).fit(X, y)
    workers = [task["worker"] for task in stream.data if "dqr-problems" in str(task["key"])]
    assert len(set(workers)) == 2
    assert min(map(workers.count, workers)) >= 2
    expected = search.fit(X, y).cv_results_["mean_test_score"]
    np.testing.assert_allclose(found.cv_results_["mean_test_score"], expected, rtol=1e-9)


def test_an_error_in_one_fold_stops_them_all():
    X, y, _ = sparse_regression(60_000, 6)
    X[-1, 2], n_threads = np.nan, threading.active_count()
    with dask.config.set(LARGE), pytest.raises(ValueError, match="'x2' has missing values"):
        GridSearchCV(Penalized(), ALPHAS).fit(X, y)
    assert threading.active_count() <= n_threads + os.cpu_count()


@pytest.mark.parametrize(
    ("model", "grid", "cv", "message"),
    [
        (Ridge(), ALPHAS, 5, "must be one of dqr's"),
        (Penalized(), {"alpah": [1]}, 5, "Invalid parameter 'alpah'"),
        (Penalized(), {"alpha": [1, -1]}, 5, "non-negative"),
        (Penalized(), {"quantile": [0.1, 0.5]}, 5, "cannot be compared"),
        (Penalized(), ALPHAS, 1, "cv must be"),
        (Penalized(), ALPHAS, "aic", "cv must be"),
        (Penalized(), ALPHAS, "gcv", "does not apply"),
        (Penalized(penalty="l2"), ALPHAS, "bic", "does not apply"),
        (Penalized(), ALPHAS, GroupKFold(), "needs groups"),
    ],
)
def test_mistakes_are_refused_before_any_data_is_read(model, grid, cv, message):
    with pytest.raises(ValueError, match=message):
        GridSearchCV(model, grid, cv=cv).fit(None, None)
