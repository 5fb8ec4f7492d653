"""Results, predictions, and life among other libraries."""

import io
import sys
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_info

from dqr import QuantileRegression
from dqr.engine import progress
from tests.helpers import run_check
from tests.oracle import mean_loss, regression


@parametrize_with_checks([QuantileRegression(), QuantileRegression(0.3, missing="drop")])
@pytest.mark.filterwarnings("ignore::dqr.RedundantColumnsWarning")
def test_scikit_learn_checks(estimator, check):
    run_check(check, estimator)


def test_in_a_pipeline_and_a_search():
    X, y = regression(500, 3)
    pipeline = make_pipeline(StandardScaler(), QuantileRegression(0.9))
    search = GridSearchCV(pipeline, {"quantileregression__fit_intercept": [False, True]}).fit(X, y)
    assert search.best_params_ == {"quantileregression__fit_intercept": True}


@pytest.mark.parametrize(("quantile", "lead"), [(0.5, ()), ([0.5], (1,)), ((0.9, 0.1), (2,))])
def test_shapes(quantile, lead):
    X, y = regression(50, 3)
    model = QuantileRegression(quantile).fit(X, y)
    assert (model.coef_.shape, model.params_.shape) == ((*lead, 3), (*lead, 4))
    assert np.shape(model.intercept_) == np.shape(model.objective_) == np.shape(model.gap_) == lead
    assert model.predict(X).shape == (50, *lead)
    assert model.predict(X[:0]).shape == (0, *lead)


def test_quantiles_never_cross():
    X, y = regression(60, 3)
    taus = np.random.default_rng(0).permutation(np.arange(1, 20) / 20)
    model, far = QuantileRegression(taus).fit(X, y), 30 * X
    raw, sorted_ = model.predict(far, rearrange=False), model.predict(far)
    np.testing.assert_allclose(raw, far @ model.coef_.T + model.intercept_)
    assert (np.diff(raw[:, np.argsort(taus)]) < 0).any()
    np.testing.assert_array_equal(sorted_[:, np.argsort(taus)], np.sort(raw))
    losses = [mean_loss(y - column, tau) for column, tau in zip(raw.T, taus, strict=True)]
    assert model.score(far, y) == pytest.approx(-np.mean(losses))


def test_frames_keep_their_index(frame):
    table = frame.set_axis([f"row{i}" for i in frame.index])
    many, one = (QuantileRegression(tau).fit(table, "y") for tau in ([0.9, 0.25], 0.9))
    predicted = many.predict(table)
    assert list(predicted.columns) == ["q0.9", "q0.25"]
    assert predicted.index.equals(table.index)
    pd.testing.assert_series_equal(one.predict(table), many.predict(table, False)["q0.9"])
    with pytest.raises(ValueError, match=r"lacks columns .* \['b'\]"):
        one.predict(table.drop(columns="b"))


def test_incomplete_rows_predict_nan(frame):
    model = QuantileRegression([0.1, 0.9], missing="drop").fit(frame, "y")
    rows = frame[:3].assign(city=["Oslo", None, "Lima"], a=[1, 1, np.nan], y=np.nan)
    assert model.predict(rows).isna().all(axis=1).tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("convert", "column_type", "table_type"),
    [(pl.from_pandas, pl.Series, pl.DataFrame), (pa.table, pa.ChunkedArray, pa.Table)],
)
def test_polars_and_arrow(frame, convert, column_type, table_type):
    table, expected = convert(frame), QuantileRegression(0.3137).fit(frame, "y")
    features = convert(frame.drop(columns="y"))
    for inputs in ((table, "y"), (features, table["y"])):
        model = QuantileRegression(0.3137).fit(*inputs)
        np.testing.assert_allclose(model.params_, expected.params_)
    assert isinstance(model.predict(table), column_type)
    np.testing.assert_allclose(model.predict(table).to_numpy(), expected.predict(frame))
    many = QuantileRegression([0.1, 0.9], formula="y ~ a * city").fit(table).predict(table)
    assert isinstance(many, table_type)
    assert len(many["q0.9"]) == len(frame)


def test_summary(frame):
    table = frame.rename(columns={"a": "<b>a</b>"})
    model = QuantileRegression([0.9, 0.5]).fit(table, "y")
    summary = model.summary()
    tidy = summary.to_frame().set_index(["quantile", "term"])
    assert tidy.loc[(0.5, "b"), "estimate"] == model.coef_[1, 3]
    assert all(text in repr(summary) for text in ["of y", "24,000", "q0.9", "city[T.Oslo]"])
    assert "&lt;b&gt;a" in summary._repr_html_()


def test_concurrent_fits_restore_blas_threads():
    X, y = regression(50_000, 5)
    expected = QuantileRegression().fit(X, y).params_
    before = threadpool_info()
    with ThreadPoolExecutor(3) as pool:
        for model in pool.map(lambda _: QuantileRegression().fit(X, y), range(6)):
            assert (model.params_ == expected).all()
    assert threadpool_info() == before


@pytest.mark.parametrize(
    ("terminal", "wanted", "shown"),
    [(True, True, True), (False, True, False), (True, False, False)],
)
def test_progress_bar(monkeypatch, terminal, wanted, shown):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    with dask.config.set({"dqr.progress": wanted}):
        QuantileRegression().fit(*regression(50_000, 3))
    assert ("dqr pass 2" in stream.getvalue()) == shown
