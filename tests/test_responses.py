"""Several responses: each fit is the one that its response would get alone."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import false_discovery_control
from sklearn.model_selection import cross_val_score

import dqr
from dqr import QuantileRegression as Plain
from dqr.estimators import response_fitting
from dqr.solvers.small_fits import fit_small
from tests.helpers import whatever_auto_says
from tests.oracle import mean_loss, optimal_loss

TAUS = [0.8, 0.3137]


def awkward(n=80, seed=0):
    """Plain, tied, mostly zero, constant, far from zero, with outliers, and gappy."""
    rng = np.random.default_rng(seed)
    X = np.c_[rng.normal(size=n), rng.integers(3, size=n)]
    y = X.sum(axis=1) + rng.standard_t(3, (7, n))
    y[1], y[2], y[3] = y[1].round(), y[2] * (rng.random(n) < 0.3), 4.2
    y[4] += 1e6
    y[5, :2] = 1e9
    y[6, rng.random(n) < 0.4] = np.nan
    return X, y.T


def assert_each_optimal(model, X, Y, w=None):
    w = np.ones(len(X)) if w is None else w
    for j, y in enumerate(Y.T):
        rows = ~np.isnan(y)
        for k, tau in enumerate(model.quantile):
            alone = Plain(tau).fit(X[rows], y[rows], w[rows])
            residuals = (y - X @ model.coef_[j, k] - model.intercept_[j, k])[rows]
            best = pytest.approx(alone.objective_, rel=1e-9, abs=1e-13)
            assert mean_loss(residuals, tau, w[rows]) == best
            assert model.objective_[j, k] == best
        assert model.n_samples_[j] == (w[rows] > 0).sum()
    assert model.converged_


@given(st.integers(0, 2**32), st.integers(4, 70), st.sampled_from([0.05, 0.5, 0.9]))
def test_the_compiled_loop_against_highs(seed, n, tau):
    X, Y = awkward(n, seed)
    w = np.random.default_rng(seed).lognormal(size=n) ** (seed % 2)
    fits = fit_small(np.c_[np.ones(n), X].T, Y[:, :4], w[None], np.array([tau]))
    for j in np.flatnonzero(fits.is_certified):
        loss = mean_loss(Y[:, j] - fits.params[j, 0] @ np.c_[np.ones(n), X].T, tau, w)
        assert loss == pytest.approx(optimal_loss(X, Y[:, j], tau, w), rel=1e-9, abs=1e-12)
    assert fits.is_certified.all() or n < 10  # the general solver takes the others


@pytest.mark.parametrize("route", ["copies of X", "shared passes"])
@pytest.mark.parametrize("kind", ["array", "by responses", "by rows", "names", "Dask frame"])
def test_each_input_and_route(kind, route, monkeypatch):
    if route == "shared passes":
        monkeypatch.setattr(response_fitting, "_SHARED_ROWS", 10)
    (X, Y), w = awkward(), np.arange(80) % 4 * 1.0
    frame = pd.DataFrame(np.c_[X, Y, w], columns=list("abtuvwxyzm"))
    inputs = {
        "array": (X, Y, w),
        "by responses": (X, da.from_array(Y, (-1, 3)), w),
        "by rows": (da.from_array(X, (30, -1)), da.from_array(Y, (25, 4)), w),
        "names": (frame, list("tuvwxyz"), "m"),
        "Dask frame": (dd.from_pandas(frame, 3), list("tuvwxyz"), "m"),
    }[kind]
    assert_each_optimal(Plain(TAUS, missing="drop").fit(*inputs), X, Y, w)


def test_on_a_cluster(client):
    X, Y = awkward()
    model = Plain(TAUS, missing="drop")
    assert_each_optimal(model.fit(X, da.from_array(Y, (-1, 2))), X, Y)
    assert_each_optimal(model.fit(da.from_array(X, (30, -1)), Y), X, Y)


def test_gaps_raise_or_are_counted():
    X, Y = awkward()
    with pytest.raises(ValueError, match="response 6 has missing values"):
        Plain().fit(X, Y)
    Y[2:, 0], Y[:, 1], X[0, 0] = np.nan, np.nan, np.nan
    with pytest.warns(dqr.ManyFitsWarning, match="1 of 7 responses could not be fitted"):
        model = Plain(missing="drop").fit(X, Y)
    assert (
        list(np.isnan(model.objective_))
        == list(~model.status_.converged)
        == [True] * 2 + [False] * 5
    )
    assert list(model.n_samples_[:3]) == [1, 0, 79]
    Y[5, 3] = np.inf
    with pytest.raises(ValueError, match="response 3 contains infinity"):
        model.fit(X, Y)


def test_a_column_that_is_redundant_for_one_response():
    X, Y = awkward()
    Y[X[:, 1] != 0, 0] = np.nan
    with pytest.warns(dqr.ManyFitsWarning, match="For 0: These columns are linear combinations"):
        fitted = Plain(missing="drop").fit(X, Y).predict(X)
    np.testing.assert_array_equal(np.isnan(fitted).any(axis=1), X[:, 1] != 0)
    with pytest.warns(dqr.RedundantColumnsWarning, match="x2"):
        assert not Plain().fit(np.c_[X, X[:, 0]], Y[:, 3:5] + Y[:, 1:3]).coef_[:, 2].any()


def test_a_formula_its_results_and_the_saved_model(tmp_path):
    X, Y = awkward()
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "u": Y[:, 0], "v": np.exp(Y[:, 6])})
    Plain(TAUS, formula="u + log(v) ~ a + C(b)", missing="drop").fit(frame).save(tmp_path / "m")
    model, alone = dqr.load(tmp_path / "m"), Plain(TAUS, formula="u ~ a + C(b)").fit(frame)
    assert model.params_.shape == (2, 2, 4)
    np.testing.assert_allclose(model.estimates_.loc["u"].loc[0.3137], alone.estimates_.loc[0.3137])
    fitted = model.predict(frame)
    assert list(fitted.columns[2]) == ["log(v)", "q0.8"]
    np.testing.assert_allclose(fitted["u"]["q0.3137"][:3], alone.predict(frame)["q0.3137"][:3])
    np.testing.assert_allclose(model.predict(dd.from_pandas(frame, 2)).compute(), fitted)
    assert model.score(frame) == pytest.approx(-model.objective_.mean())
    assert len(model.summary().to_frame()) == 16
    for refused in (model.wald_test, lambda: model.crossing(frame), lambda: model.infer(frame)):
        with pytest.raises(ValueError, match="this one has several"):
            refused()
    with pytest.raises(ValueError, match="Only QuantileRegression's own fit"):
        dqr.RobustRegression(formula="u + v ~ a").fit(frame)
    assert model.set_params(formula="u ~ a").fit(frame).params_.shape == (2, 2)
    assert (cross_val_score(Plain(), X, Y[:, :3], cv=2) < 0).all()


@pytest.mark.parametrize("chunks", [None, {"lat": 2, "lon": 3, "time": 25}])
def test_xarray_keeps_its_labels(chunks, tmp_path):
    rng, slopes = np.random.default_rng(0), np.arange(12.0).reshape(3, 1, 4)
    year = xr.DataArray(np.arange(1980, 2020), dims="time", name="year")
    values = slopes * (year.values[:, None] - 1980) + 0.1 * rng.normal(size=(3, 40, 4))
    Y = xr.DataArray(values, {"lat": [10, 20, 30], "lon": list("abcd")}, ("lat", "time", "lon"))
    Plain(TAUS).fit(year, Y.chunk(chunks) if chunks else Y).save(tmp_path / "model")
    model = dqr.load(tmp_path / "model")
    assert model.params_.dims == ("lat", "lon", "quantile", "term")
    np.testing.assert_allclose(model.coef_.sel(quantile=0.8, term="year"), slopes[:, 0], atol=0.01)
    assert model.objective_.sel(lat=20, lon="c", quantile=0.8) == pytest.approx(
        optimal_loss(year.values[:, None], values[1, :, 2], 0.8)
    )
    assert abs(model.predict(year).sel(quantile=0.8) - Y).max() < 0.6
    assert list(model.summary().to_frame().columns[:4]) == ["lat", "lon", "quantile", "term"]


@whatever_auto_says
@pytest.mark.filterwarnings("ignore::dqr.ManyFitsWarning", "ignore::dqr.InferenceWarning")
@pytest.mark.parametrize("method", ["sandwich", dqr.Bootstrap(60)])
def test_errors_are_those_of_a_separate_fit(method):
    X, Y = awkward(200)
    model = Plain(0.3137, inference=method).fit(X, Y[:, :3])
    for j in (0, 2):
        alone = Plain(0.3137, inference=method).fit(X, Y[:, j])
        np.testing.assert_allclose(model.stderr_[j], alone.stderr_, rtol=1e-6, atol=1e-9)
        np.testing.assert_allclose(model.conf_int()[j], alone.conf_int(), rtol=1e-6, atol=1e-9)
        np.testing.assert_allclose(model.pvalues_[j], alone.pvalues_, atol=1e-6)


def test_auto_holds_its_level_and_finds_the_signals():
    rng = np.random.default_rng(0)
    x, slopes = rng.normal(size=(60, 1)), 2.0 * (np.arange(600) < 100)
    model = Plain(0.75, inference="auto").fit(x, x * slopes + rng.normal(size=(60, 600)))
    table = model.summary().to_frame().query("term == 'x0'")
    assert 0.01 < (table.pvalue[100:] < 0.05).mean() < 0.08
    np.testing.assert_allclose(table.pvalue_fdr, false_discovery_control(table.pvalue))
    assert (table.pvalue_fdr[:100] < 0.05).mean() > 0.95
    assert len(str(model.summary()).splitlines()) < 15


def test_auto_notices_rows_in_time_order():
    rng, n = np.random.default_rng(0), 400
    x, noise = np.arange(n)[:, None] / n, rng.normal(size=(n + 30, 2))
    Y = np.c_[noise[:n, 0], np.convolve(noise[:, 1], np.ones(31), "valid")]
    alone = Plain(0.4137, inference="auto").fit(x, Y[:, 1])
    assert "Blocks" in alone.summary().facts
    np.testing.assert_allclose(Plain(0.4137, inference="auto").fit(x, Y).stderr_[1], alone.stderr_)


def test_a_grid_from_fit_to_score():
    years, values = np.arange(1980, 2020), np.random.default_rng(0).normal(size=(3, 40, 2))
    values[0, :, 0] = np.nan  # land
    grid = xr.DataArray(values, {"year": years}, ("lat", "year", "lon"))
    X = xr.Dataset({"t": grid.year - 2000})
    model = dqr.QuantileRegression(inference="auto", missing="drop").fit(X, grid)
    assert model.summary().facts["Fits"] == "5, and 1 with no rows"
    assert model.predict(X).year.values.tolist() == years.tolist()
    assert -model.score(X, grid) == pytest.approx(float(model.objective_.mean()))
    adjusted = model.summary().to_frame().pvalue_fdr
    np.testing.assert_allclose(model.pvalues_fdr_.values.ravel(), adjusted)
    for y in (grid, grid[1, :, 0]):
        with pytest.raises(ValueError, match="different orders"):
            model.fit(X.sortby("year", ascending=False), y)
    with pytest.warns(dqr.ManyFitsWarning, match="Too few rows lie beyond"):
        model.set_params(quantile=0.9).fit(X, grid)
