"""In-memory inputs that break other tools."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.exceptions import ConvergenceWarning

from dqr import QuantileRegression, RedundantColumnsWarning
from tests.helpers import peak_bytes
from tests.oracle import assert_optimal, optimal_loss, regression

SIZES = pytest.mark.parametrize("n", [500, 40_000], ids=["direct", "passes"])


def unreadable(n_columns=3):
    def fail():
        raise AssertionError("the data was read")

    return da.from_delayed(dask.delayed(fail)(), (10, n_columns), float), np.zeros(10)


def test_intercept_only():
    table = pd.DataFrame({"y": np.arange(1, 11)})
    fits = [QuantileRegression(formula="y ~ 1").fit(table) for _ in range(3)]
    assert 5 <= fits[0].intercept_ <= 6
    assert len({fit.intercept_ for fit in fits}) == 1
    assert fits[0].coef_.shape == (0,)
    assert fits[0].predict(table).tolist() == [fits[0].intercept_] * 10


def test_intercept_only_on_many_rows():
    y = np.random.default_rng(0).exponential(size=100_001)
    model = QuantileRegression(formula="y ~ 1").fit(pd.DataFrame({"y": y}))
    assert model.intercept_ == pytest.approx(np.median(y), rel=1e-12)


@SIZES
def test_redundant_columns(n):
    X, y = regression(n, 2)
    days = np.eye(7)[np.arange(n) % 7]
    full = pd.DataFrame(np.column_stack([X, days]), columns=["a", "b", *"MTWRFSU"])
    full = full.assign(copy=full.a, constant=0.1, zero=0.0)
    with pytest.warns(RedundantColumnsWarning, match=": U, copy, constant, zero\\.") as caught:
        model = QuantileRegression(0.37).fit(full, y)
    assert len(caught) == 1
    assert (model.coef_[-4:] == 0).all()
    reduced = QuantileRegression(0.37).fit(full.iloc[:, :-4], y)
    np.testing.assert_allclose(model.predict(full), reduced.predict(full), atol=1e-9)


def test_nothing_but_zero_columns():
    with pytest.raises(ValueError, match="Every column is zero"):
        QuantileRegression(fit_intercept=False).fit(np.zeros((9, 2)), np.arange(9))


def test_more_columns_than_rows():
    X, y = regression(5, 9)
    with pytest.warns(RedundantColumnsWarning):
        model = QuantileRegression().fit(X, y)
    np.testing.assert_allclose(model.predict(X), y, atol=1e-12)


@SIZES
@pytest.mark.parametrize("origin", [0, 1990])
def test_powers_of_an_index(n, origin):
    t, y = np.linspace(0, 1, n), regression(n, 1)[1]
    index = origin + t * (30 if origin else n)
    raw, tame = (QuantileRegression(0.3).fit(np.c_[x, x**2, x**3], y) for x in (index, t))
    assert raw.objective_ == pytest.approx(tame.objective_, rel=1e-9)


@SIZES
def test_nanosecond_timestamps(n):
    X, y = regression(n, 1)
    seconds = np.round(X * 3600)
    raw, tame = (QuantileRegression(0.3).fit(x, y) for x in (1.7e18 + seconds * 2**30, seconds))
    assert raw.coef_ * 2**30 == pytest.approx(tame.coef_, rel=1e-8)


@SIZES
@pytest.mark.parametrize(("factor", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_units_of_y(n, factor, shift):
    X, y = regression(n, 3)
    base, moved = (QuantileRegression(0.31).fit(X, each) for each in (y, y * factor + shift))
    assert moved.converged_
    np.testing.assert_allclose(moved.coef_ / factor, base.coef_, atol=1e-6 if shift else 1e-11)
    assert (moved.intercept_ - shift) / factor == pytest.approx(base.intercept_, abs=1e-6)


def test_float32_is_fitted_in_float64():
    X, y = regression(2_000_000, 2)
    X, y = (X + np.array([5000, 0])).astype(np.float32), y.astype(np.float32)
    single, double = (QuantileRegression().fit(X.astype(t), y.astype(t)) for t in ("f4", "f8"))
    np.testing.assert_allclose(single.params_, double.params_, rtol=1e-10)


@SIZES
def test_integer_weights_repeat_rows(n):
    X, y = regression(n, 3)
    w = np.random.default_rng(0).integers(0, 4, n)
    weighted = QuantileRegression(0.7).fit(X, y, w)
    repeated = QuantileRegression(0.7).fit(X.repeat(w, axis=0), y.repeat(w))
    assert weighted.objective_ == pytest.approx(repeated.objective_, rel=1e-12)
    assert weighted.n_samples_ == np.count_nonzero(w)
    assert weighted.score(X, y, w) == pytest.approx(-weighted.objective_)
    rescaled = QuantileRegression(0.7).fit(X, y, w * 1e-12)
    assert rescaled.objective_ == pytest.approx(weighted.objective_, rel=1e-12)


@pytest.mark.parametrize(
    ("w", "message"),
    [
        ([1, -1, 1], "Negative values in sample_weight"),
        ([0, 0, 0], "non-zero weight"),
        ([1, np.inf, 1], "sample_weight contains infinity"),
        ([1, 1], "3 and 2"),
    ],
)
def test_bad_weights(w, message):
    with pytest.raises(ValueError, match=message):
        QuantileRegression().fit(*regression(3, 1), w)


@SIZES
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
def test_read_only_input_twice(n, layout):
    X, y = regression(n, 3)
    inputs = layout(X), y, np.ones(n)
    for array in inputs:
        array.flags.writeable = False
    first, second = (QuantileRegression().fit(*inputs) for _ in range(2))
    assert (first.params_ == second.params_).all()
    assert (inputs[0] == regression(n, 3)[0]).all()


@pytest.mark.parametrize("solver", ["auto", "irls"])
def test_max_iter_too_small(solver):
    with pytest.warns(ConvergenceWarning, match="Raise max_iter") as caught:
        model = QuantileRegression([0.5, 0.9], solver=solver, max_iter=1)
        model.fit(*regression(400_000, 10))
    assert len(caught) == 1
    assert not model.converged_
    assert (model.gap_ > 1e-6).all()
    assert "NOT converged" in repr(model.summary())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantile": 0}, "strictly between"),
        ({"quantile": 1}, "strictly between"),
        ({"quantile": 50}, "use 0.5"),
        ({"quantile": [0.5, np.nan]}, "not nan"),
        ({"quantile": []}, "list of numbers"),
        ({"quantile": "0.5"}, "list of numbers"),
        ({"quantile": [0.5, 0.5]}, "twice"),
        ({"solver": "ilrs"}, "'auto', 'irls'"),
        ({"missing": "omit"}, "'raise', 'drop'"),
        ({"fit_intercept": "no"}, "True or False"),
        ({"tol": -1}, "tol must"),
        ({"max_iter": 0}, "max_iter must"),
        ({"formula": "y ~ x"}, "leave y out"),
    ],
)
def test_bad_options_fail_before_any_read(options, message):
    with pytest.raises(ValueError, match=message):
        QuantileRegression(**options).fit(*unreadable())


def test_an_option_of_another_estimator():
    with pytest.raises(TypeError, match="alpha"):
        QuantileRegression(alpha=1)


def test_too_many_columns():
    with pytest.raises(
        ValueError, match=r"50001 columns, and the limit is \d+.*PenalizedQuantileRegression"
    ):
        QuantileRegression().fit(*unreadable(50_000))


@SIZES
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e200])
def test_bad_values_are_named(n, value):
    X, y = regression(n, 3)
    model = QuantileRegression().fit(X, y)
    X[0, 1] = value
    with pytest.raises(ValueError, match="'x1'"):
        QuantileRegression().fit(X, y)
    if value != 1e200:
        with pytest.raises(ValueError, match="'x1'"):
            model.predict(X)


@SIZES
def test_dropping_missing_rows_of_an_array(n):
    X, y = regression(n, 3)
    expected = QuantileRegression(0.37).fit(X[2:], y[2:])
    X[0, 1] = y[1] = np.nan
    model = QuantileRegression(0.37, missing="drop").fit(X, y)
    np.testing.assert_allclose(model.params_, expected.params_)
    assert model.n_dropped_ == 2
    assert np.isnan(model.predict(X)).tolist() == [True] + [False] * (n - 1)


def test_masked_values_are_missing():
    X, y = regression(50, 2)
    with pytest.raises(ValueError, match="missing"):
        QuantileRegression().fit(np.ma.masked_greater(X, 1), y)


@pytest.mark.parametrize("form", [scipy.sparse.csr_array, scipy.sparse.csc_matrix])
def test_sparse_input(form):
    X = scipy.sparse.random_array((12_000, 12), density=0.1, random_state=0)
    y = X @ np.arange(12.0) + regression(12_000, 1)[1]
    model = QuantileRegression(0.8).fit(form(X), y)
    assert_optimal(model, X.toarray(), y)
    np.testing.assert_allclose(model.predict(form(X)), model.predict(X.toarray()))


def test_sparse_input_is_never_made_dense_whole():
    X = scipy.sparse.random_array((1_000_000, 100), density=0.02, random_state=0, format="csr")
    y = regression(1_000_000, 1)[1]
    with dask.config.set(num_workers=2):
        assert peak_bytes(lambda: QuantileRegression().fit(X, y)) < 8 * np.prod(X.shape) / 4


@pytest.mark.parametrize("zeros", [0, 0.6])
def test_memory_does_not_grow_with_the_rows(zeros):
    def fit(n):
        rng = da.random.default_rng(0)
        table = rng.random((n, 6), chunks=(100_000, -1))
        y = (table[:, 0] + table[:, 4]) * (table[:, 5] > zeros)
        assert QuantileRegression().fit(table[:, :4], y).converged_

    settings = {"dqr.memory.resident": 0, "dqr.memory.client": "8 MB", "num_workers": 1}
    with dask.config.set(settings):
        small, large = (peak_bytes(lambda n=n: fit(n)) for n in (200_000, 1_600_000))
    assert large < small + 8e6


def test_without_an_intercept():
    X, y = regression(20_000, 3)
    model = QuantileRegression(0.6, fit_intercept=False).fit(X + 3, y)
    assert model.intercept_ == 0
    assert model.objective_ == pytest.approx(optimal_loss(X + 3, y, 0.6, intercept=False), 1e-9)


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_size_of_outliers_changes_nothing(sign, zeros):
    X, y = regression(100_000, 4)
    y *= (X[:, 0] > 0.3) if zeros else 1
    fits = [
        QuantileRegression(0.6137).fit(X, np.where(np.arange(len(y)) % 100, y, sign * size))
        for size in (1e6, 1e20, 1e100)
    ]
    for model in fits[1:]:
        np.testing.assert_allclose(model.params_, fits[0].params_, atol=1e-9)
