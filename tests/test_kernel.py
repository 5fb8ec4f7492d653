"""Kernel fits against the paper's equations, cvxpy, and curves that are known."""

import tracemalloc

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from distributed import Client, get_task_stream
from scipy import stats
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import dqr
from dqr import KernelQuantileRegression as Kernel
from dqr import arrays
from tests.helpers import put
from tests.oracle import mean_loss, penalised_optimum

GIVEN = {"alpha": 1e-3, "length_scale": 1.0}
STREAMED = {"dqr.memory.resident": 0, "dqr.memory.client": "12 MB"}


def wave(n, p=1, seed=0, noise=0.3):
    X = (rng := np.random.default_rng(seed)).uniform(-3, 3, (n, p))
    return X, np.sin(X[:, 0]) + noise * rng.standard_normal(n)


def gaussian(A, B, length_scale):
    return np.exp(-(((A[:, None] - B) / length_scale) ** 2).sum(axis=2) / 2)


def as_in_the_paper(X, y, tau, gamma, kappa, nu):
    """Eq. 17 until it settles, and then Eqs. 20 and 21. Returns the fitted values and the GCV."""
    n, K = len(y), gaussian(X, X, kappa**0.5)
    K_dot = -(X[:, None] - X).transpose(2, 0, 1) * K / kappa
    K_1, ridge = np.column_stack([K, np.ones(n)]), np.pad(gamma * K, (0, 1))
    theta = np.zeros(n + 1)
    for _ in range(3000):
        r = y - K_1 @ theta
        W = np.where(r > 0, tau, 1 - tau) / np.maximum(np.abs(r), 1e-7)
        V = 1 / np.sqrt(1 + nu * ((K_dot @ theta[:-1]) ** 2).sum(axis=0))
        solver = np.linalg.solve((K_1.T * W * V) @ K_1 + ridge, K_1.T * W * V)
        theta = solver @ y
    return K_1 @ theta, n * (W * r**2).sum() / (n - np.trace(K_1 @ solver)) ** 2


@pytest.mark.parametrize("nu", [0.0, 1.0])
@pytest.mark.parametrize("tau", [0.1, 0.5, 0.9])
def test_it_is_the_papers_estimator(tau, nu):
    X, y = wave(33, 2)
    fitted, gcv = as_in_the_paper(X, y, tau, gamma=0.5, kappa=1.44, nu=nu)
    model = Kernel(tau, alpha=0.5 / 33, length_scale=1.2, error_ratio=nu)
    search = dqr.GridSearchCV(model, {}, cv="gcv").fit(X, y)
    assert search.n_landmarks_ == 33
    np.testing.assert_allclose(search.predict(X), fitted, atol=1e-3)
    assert -search.best_score_ == pytest.approx(gcv, rel=1e-3)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("p", "alpha"), [(1, 1e-2), (3, 1e-4)])
def test_the_objective_is_cvxpys(p, alpha, intercept):
    X, y = wave(150, p)
    w, scales = 1.0 + np.arange(150) % 3, [0.7, 1.5, 4.0][:p]
    values, vectors = np.linalg.eigh(gaussian(X, X, np.array(scales)))
    root = vectors * np.sqrt(np.maximum(values, 0))
    model = Kernel([0.2, 0.7], alpha=alpha, length_scale=scales, fit_intercept=intercept)
    expected = [penalised_optimum(root, y, t, 0, alpha, None, w, intercept) for t in (0.2, 0.7)]
    np.testing.assert_allclose(model.fit(X, y, w).objective_, expected, rtol=1e-7)
    assert model.converged_


@pytest.mark.parametrize(
    "options", [{}, {"error_ratio": 1.0}, {"x_error_std": 0.2}], ids=["plain", "KBOQR", "SIMEX"]
)
def test_streamed_features_give_the_fit_of_kept_ones(options, client):
    X, y = wave(40_000, 2)
    X, y = X[np.argsort(X[:, 0])], y[np.argsort(X[:, 0])]  # so that no partition is like another
    model = Kernel(0.8, n_landmarks=20, **options)
    with dask.config.set(STREAMED):
        streamed = clone(model).fit(da.from_array(X, (9000, -1)), y)
    model.fit(X, y)
    assert streamed.converged_
    assert streamed.objective_ == pytest.approx(model.objective_, rel=1e-6)
    np.testing.assert_allclose(streamed.predict(X), model.predict(X), atol=2e-3)


def test_features_that_do_not_fit_are_never_held():
    X, y = wave(200_000, 4)
    model = Kernel(0.9, n_landmarks=100, alpha=1e-6, length_scale=2.0)
    clone(model).fit(X[:500], y[:500])
    tracemalloc.start()
    with dask.config.set({"dqr.memory.client": "50 MB"}):
        model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.converged_
    assert peak < 8 * len(y) * 100 / 2
    assert model.crossing(*wave(100_000, 4, seed=1)).share_below == pytest.approx(0.9, abs=0.005)


@pytest.mark.parametrize("error_ratio", [0.0, "auto"])
def test_automatic_settings_follow_the_units(error_ratio):
    X, y = wave(300, 2)
    model, units = Kernel([0.3, 0.9], error_ratio=error_ratio), np.array([1e-6, 1e5])
    expected = model.fit(X, y).predict(X)
    moved = clone(model).fit((X + 50) * units, 1e7 * y - 3e9)
    np.testing.assert_allclose((moved.predict((X + 50) * units) + 3e9) / 1e7, expected, atol=1e-4)
    np.testing.assert_allclose(moved.length_scale_, model.length_scale_ * units, rtol=1e-4)


def test_the_settings_that_were_chosen_repeat_the_fit():
    X, y = wave(3000, 2)
    model = Kernel([0.5, 0.9]).fit(X, y)
    assert model.length_scale_[1] > 2 * model.length_scale_[0]  # y ignores the second column
    names = ("alpha", "length_scale", "error_ratio", "n_landmarks")
    again = clone(model).set_params(**{name: getattr(model, f"{name}_") for name in names})
    np.testing.assert_allclose(again.fit(X, y).predict(X), model.predict(X), atol=1e-7)


def curves():
    rng = np.random.default_rng(1)
    x, z = rng.uniform(0, 1, 3000), rng.standard_normal(3000)
    q, skewed = stats.norm.ppf(0.9), rng.lognormal(0, 1, 3000)
    cauchy = stats.cauchy.rvs(size=3000, random_state=0)
    return {
        "fast waves": (x, np.sin(40 * x) + 0.3 * z, np.sin(40 * x) + 0.3 * q),
        "a line": (x, 5 * x + z, 5 * x + q),
        "no signal": (x, z, q),
        "only the spread moves": (x, (1.2 + np.sin(9 * x)) * z, (1.2 + np.sin(9 * x)) * q),
        "cauchy noise": (x, np.sin(6 * x) + cauchy / 10, np.sin(6 * x) + 0.3078),
        "a skewed column": (skewed, np.log1p(skewed) + 0.3 * z, np.log1p(skewed) + 0.3 * q),
        "five values": (np.floor(5 * x), np.floor(5 * x) % 2 + z / 2, np.floor(5 * x) % 2 + q / 2),
    }


@pytest.mark.parametrize("name", curves())
def test_the_defaults_find_the_curve(name):
    x, y, truth = curves()[name]
    fitted = Kernel(0.9).fit(x[:, None], y).predict(x[:, None])
    assert mean_loss(y - fitted, 0.9) == pytest.approx(mean_loss(y - truth, 0.9), rel=0.03)
    assert np.mean(y < fitted) == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize("n", [40, 50_000])
def test_degenerate_data(n):
    X, y = wave(n, 2)
    assert Kernel().fit(X, np.full(n, 7.0)).predict(X) == pytest.approx(7.0)
    assert Kernel().fit(0 * X, y).score(0 * X, y) == pytest.approx(
        -mean_loss(y - np.median(y), 0.5)
    )
    assert Kernel().fit(X, np.sin(X[:, 0])).score(X, np.sin(X[:, 0])) > -2e-3
    assert Kernel(n_landmarks=40).fit(X, np.maximum(y - 0.5, 0)).converged_


def test_weights_count_as_repeats():
    X, y = wave(60)
    w, model = np.arange(60) % 3, Kernel(0.3137, error_ratio=0.5, **GIVEN)
    repeated = clone(model).fit(X.repeat(w, axis=0), y.repeat(w))
    np.testing.assert_allclose(model.fit(X, y, 10 * w).predict(X), repeated.predict(X), atol=1e-4)


def test_a_known_error_is_corrected():
    X, y = wave(20_000)
    noisy = X + np.random.default_rng(1).normal(0, 0.3, X.shape)
    truth = np.sin(X) + 0.3 * stats.norm.ppf([0.1, 0.9])
    kboqr, corrected = (
        ((Kernel([0.1, 0.9], **option).fit(noisy, y).predict(X) - truth) ** 2).mean(axis=0)
        for option in ({"error_ratio": 1.0}, {"x_error_std": 0.3})
    )
    assert (kboqr > 4 * corrected).all()


def test_frames_factors_and_sparse_columns(frame):
    table = frame[:3000]
    model = Kernel(0.8, formula="y ~ a + city", x_error_std={"a": 0.2}, n_landmarks=30)
    lazy = clone(model).fit(dd.from_pandas(table, npartitions=3))
    pd.testing.assert_series_equal(lazy.predict(table), model.fit(table).predict(table), atol=1e-5)
    assert list(model.gradient(table)) == ["q0.8 a", "q0.8 city[T.Oslo]", "q0.8 city[T.Pune]"]
    assert "simulation-extrapolation" in repr(model.summary())
    with pytest.raises(ValueError, match="must be 0 for factors"):
        model.set_params(x_error_std=0.2).fit(table)

    X, y = wave(200, 3)
    sparse = scipy.sparse.csr_array(X := np.maximum(X, 0))
    np.testing.assert_allclose(
        Kernel().fit(sparse, y).predict(sparse), Kernel().fit(X, y).predict(X)
    )


def test_the_gradient_is_that_of_the_predictions():
    X, y = wave(400, 2)
    model = Kernel([0.9, 0.2]).fit(X * [1, 30], y)
    steps = [model.predict(X + h, False) - model.predict(X - h, False) for h in 1e-4 * np.eye(2)]
    expected = np.stack(steps, axis=2).reshape(400, 4) / 2e-4
    np.testing.assert_allclose(model.gradient(X), expected, atol=1e-5)
    np.testing.assert_allclose(model.gradient(da.from_array(X, 99)), expected, atol=1e-5)


@pytest.mark.parametrize(("method", "n_sets"), [("score", 60), ("weighted", 25)])
def test_bands_cover_the_curve(method, n_sets):
    grid = np.linspace(-2.9, 2.9, 30)[:, None]
    truth, covered = np.sin(grid[:, 0]) + 0.3 * stats.norm.ppf(0.75), []
    for seed in range(n_sets):
        model = Kernel(0.75, inference=dqr.Bootstrap(40, method)).fit(*wave(400, seed=seed))
        lower, upper = model.quantile_interval(grid).T
        covered.append((lower < truth) & (truth < upper))
    assert 0.92 <= np.mean(covered) <= 0.985


def test_bands_widen_for_clusters_and_away_from_the_data():
    X, y = wave(400)
    model = Kernel(inference=dqr.Bootstrap(200, "score"))
    near, far = np.diff(model.fit(X, y).quantile_interval([[0.0], [9.0]]))[:, 0]
    assert far > 5 * near
    copies = X.repeat(9, axis=0), y.repeat(9)
    naive, clustered = (
        np.diff(model.fit(*copies, groups=groups).quantile_interval(X)).mean()
        for groups in (None, np.arange(400).repeat(9))
    )
    assert clustered > 2 * naive
    assert len(model.plot(*copies).axes[0].collections) == 2


def test_a_gcv_search_is_scattered(cluster):
    X, y = wave(80)
    grid = {"alpha": [1e-4, 1e-2, 1.0], "length_scale": [0.3, 1.0, 10.0], "error_ratio": [0, 1]}
    search = dqr.GridSearchCV(Kernel(), grid, cv="gcv")
    with Client(cluster) as client, get_task_stream(client) as stream:
        found = clone(search).fit(X, y)
    assert len({task["worker"] for task in stream.data if "dqr-problems" in str(task["key"])}) == 2
    assert found.best_params_["length_scale"] == 1.0
    expected = search.fit(X, y).cv_results_["mean_test_score"]
    np.testing.assert_allclose(found.cv_results_["mean_test_score"], expected, rtol=1e-6)


@pytest.mark.parametrize("n", [300, 40_000])
@pytest.mark.parametrize(
    "options",
    [{"error_ratio": 1.0}, {"x_error_std": 0.2, "inference": dqr.Bootstrap(5, "score")}],
    ids=["KBOQR", "SIMEX"],
)
def test_on_a_device(options, n):
    X, y = wave(n, 2)
    model = Kernel(0.8, n_landmarks=12, **options)
    with dask.config.set({"dqr.memory.client": "6 MB"}):
        on_card, on_host = clone(model).fit(put(X), put(y)), model.fit(X, y)
    assert on_card.device_ == "cuda"
    for method in ("predict", "gradient", "quantile_interval")[: 2 + ("inference" in options)]:
        found = arrays.download(getattr(on_card, method)(put(X[:99])))
        np.testing.assert_allclose(found, getattr(on_host, method)(X[:99]), atol=1e-4)


def test_too_few_refreshes_are_reported():
    with pytest.warns(ConvergenceWarning, match="Raise max_iter from 2"):
        assert not Kernel(error_ratio=5.0, max_iter=2, **GIVEN).fit(*wave(100)).converged_


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 0}, "alpha"),
        ({"length_scale": -1}, "positive"),
        ({"length_scale": [1, 2, 3]}, "3 values"),
        ({"length_scale": {"x0": 1}}, r"lacks \['x1'\]"),
        ({"length_scale": 1e-12}, "too short"),
        ({"error_ratio": 1, "x_error_std": 1}, "two ways"),
        ({"x_error_std": "auto"}, "finite"),
        ({"n_landmarks": 0}, "from 1 to"),
        ({"n_landmarks": 10**6}, "from 1 to"),
        ({"inference": "sandwich"}, "does not apply"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(ValueError, match=message):
        Kernel(**options).fit(*wave(20, 2))


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([Kernel(**GIVEN), Kernel()])
def test_scikit_learn_checks(estimator, check):
    if estimator.alpha == "auto" and "sample_weight_equivalence" in check.func.__name__:
        # The automatic settings depend on the number of rows, so repeating rows changes them.
        with pytest.raises(AssertionError, match="not equivalent"):
            check(estimator)
    else:
        check(estimator)
