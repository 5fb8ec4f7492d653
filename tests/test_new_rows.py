"""Predicting rows unlike those of the fit: new levels, empty cells, and values out of range."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import StackingRegressor
from sklearn.linear_model import LinearRegression

import dqr
from dqr import PredictionWarning, QuantileRegression
from tests.helpers import whatever_auto_says

pytestmark = pytest.mark.filterwarnings("ignore::dqr.RedundantColumnsWarning")


@pytest.fixture
def rows(frame):
    return frame[:2000]


def warned_once(function, match):
    with pytest.warns(PredictionWarning, match=match) as caught:
        result = function()
    assert [each.category for each in caught] == [PredictionWarning]
    return result


def assert_left_out(model, table, unseen, match):
    """They raise by default. With "drop" they are NaN, and no other row changes."""
    lazy, known = dd.from_pandas(table, npartitions=3), table[~unseen]
    y = None if model.formula else "y"
    for use in (model.predict, lambda X: model.score(X, y)):
        with pytest.raises(ValueError, match=f"{match}.*missing='drop'"):
            use(table)
    expected, score = model.predict(known), model.score(known, y)
    model.set_params(missing="drop")
    for predict in (lambda: model.predict(table), lambda: model.predict(lazy).compute()):
        predicted = warned_once(predict, match)
        assert predicted.isna().equals(unseen)
        np.testing.assert_allclose(predicted[~unseen], expected)
    for X in (table, lazy):
        assert warned_once(lambda X=X: model.score(X, y), match) == pytest.approx(score)


@pytest.mark.parametrize("formula", [None, "y ~ a + city", "y ~ a:C(city, contr.sum)"])
@pytest.mark.parametrize(
    "estimator",
    [
        QuantileRegression,
        dqr.PenalizedQuantileRegression,
        dqr.RobustRegression,
        dqr.KernelQuantileRegression,
    ],
)
def test_an_unseen_level(rows, estimator, formula):
    unseen = rows.city == "Pune"
    model = estimator(formula=formula).fit(rows[~unseen][:300], None if formula else "y")
    assert_left_out(model, rows, unseen, "'Pune', which the fit did not see")


@pytest.mark.parametrize("n", [2000, 24_000], ids=["direct", "passes"])
@pytest.mark.parametrize("cell", [("Lima", 1), ("Pune", 3)], ids=["baseline", "other"])
@pytest.mark.parametrize("estimator", [QuantileRegression, dqr.RobustRegression])
def test_an_empty_cell(frame, estimator, cell, n, tmp_path):
    rows = frame[:n]
    unseen = (rows.city == cell[0]) & (rows.month == cell[1])
    estimator(formula="y ~ a + city * C(month)").fit(rows[~unseen]).save(tmp_path / "model")
    assert_left_out(dqr.load(tmp_path / "model"), rows, unseen, "cannot determine")


@pytest.mark.parametrize("formula", ["y ~ C(month) + off", "y ~ off + C(month)"])
@pytest.mark.parametrize("weight", [1, 1e-12, 1e12])
def test_a_holiday_when_the_window_had_none(rows, formula, weight):
    table = rows.assign(off=1 * (rows.month == 4))
    model = QuantileRegression(formula=formula).fit(table, sample_weight=np.full(len(rows), weight))
    holiday = (rows.index % 50 == 0) & (rows.month == 2)
    assert_left_out(model, table.assign(off=table.off + holiday), holiday, "cannot determine")


def test_a_date_that_never_changed(rows):
    table = rows[["a", "y"]].assign(day=pd.Timestamp("2024-01-01"))
    model, later = QuantileRegression().fit(table, "y"), pd.Series(rows.index % 2 == 1)
    table["day"] += pd.to_timedelta(1 * later, "min")
    assert_left_out(model, table, later, r"\(day\)")


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_rows_that_keep_the_dependence_are_predicted_however_far(form):
    X = np.random.default_rng(0).normal(size=(600, 3)) * [1, 1e5, 1e-3] + [1990, 0, 0]
    X = np.c_[X, X @ [0.1, 0.3, 0.7], np.zeros(600)]
    model = QuantileRegression(missing="drop").fit(form(X[:300]), X[:300, 1])
    far = X[300:] + np.outer(1e9 * X[300:, 2], [0, 1e5, 0, 3e4, 0])
    np.testing.assert_allclose(model.predict(form(far)), far[:, 1], rtol=1e-6)
    far[:2, 4] = 1e-20
    assert np.isnan(warned_once(lambda: model.predict(form(far)), "x3, x4")).sum() == 2


@whatever_auto_says
def test_intervals_leave_the_same_rows_out(rows):
    unseen = (rows.city == "Pune") & (rows.month == 3)
    model = QuantileRegression(
        [0.2, 0.8], formula="y ~ city * C(month)", inference="sandwich", missing="drop"
    ).fit(rows[~unseen])
    for method in (model.quantile_interval, model.predict_interval):
        ends = warned_once(lambda method=method: method(rows), "cannot determine")
        assert ends.isna().all(axis=1).equals(unseen)
        assert ends[~unseen].notna().all(axis=None)
    assert warned_once(lambda: model.crossing(rows), "cannot determine").n_rows == (~unseen).sum()


def test_a_workers_warning_reaches_the_client(rows, client):
    model = QuantileRegression(formula="y ~ city", missing="drop").fit(rows[rows.city != "Pune"])
    model.predict(dd.from_pandas(rows, npartitions=2)).compute()
    client.sync(client.scheduler.identity)  # events arrive in order
    assert any("Pune" in str(event) for _, event in client.get_events("warn"))


@pytest.mark.parametrize("term", ["bs(a, df=5{})", "bs(a, df=4{}):city", "bs(scale(a), df=4{})"])
def test_a_spline_is_continued(rows, term):
    inside = rows[rows.a.abs() < 1.5]
    model = QuantileRegression(formula=f"y ~ {term.format('')}").fit(inside)
    asked = QuantileRegression(formula="y ~ " + term.format(", extrapolation='extend'"))
    expected, lazy = asked.fit(inside).predict(rows), dd.from_pandas(rows, npartitions=3)
    for predict in (lambda: model.predict(rows), lambda: model.predict(lazy).compute()):
        np.testing.assert_allclose(warned_once(predict, "curve is continued"), expected)
    assert warned_once(lambda: model.score(rows), "continued") == pytest.approx(asked.score(rows))
    with pytest.raises(ValueError, match="beyond upper"):
        asked.set_params(formula="y ~ bs(a, df=4, extrapolation='raise')").fit(inside).predict(rows)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_spline_whose_knots_lie_on_its_bound(rows, sign):
    table = rows.assign(a=sign * (rows.a - 0.3).clip(0))
    model = QuantileRegression(formula="y ~ bs(a, df=6)").fit(table)
    ends = pd.DataFrame({"a": [table.a.min(), table.a.max()]})
    beyond = warned_once(lambda: model.predict(ends + np.c_[[-1e-7, 1e-7]]), "continued")
    np.testing.assert_allclose(beyond, model.predict(ends), atol=1e-4)


@pytest.mark.parametrize("formula", [None, "y ~ a:day"])
def test_dates_do_not_turn_into_numbers(rows, formula):
    dated = rows[["a", "y"]].assign(day=pd.to_datetime(19_000 + rows.month, unit="D"))
    numbered, y = dated.assign(day=44_569 + rows.month), None if formula else "y"
    for fitted, new in ((dated, numbered), (numbered, dated)):
        with pytest.raises(ValueError, match=r"'day' held (times|integers) at the fit"):
            QuantileRegression(formula=formula).fit(fitted, y).predict(new)


def test_in_scikit_learns_wrappers(rows):
    X, y = rows[["a", "b"]], np.exp(rows.y / 9)
    wrapped = TransformedTargetRegressor(QuantileRegression(), func=np.log, inverse_func=np.exp)
    expected = np.exp(QuantileRegression().fit(X, np.log(y)).predict(X))
    assert isinstance(expected, pd.Series)
    np.testing.assert_allclose(wrapped.fit(X, y).predict(X), expected)

    parts = [("low", QuantileRegression(0.3)), ("high", dqr.PenalizedQuantileRegression(0.7))]
    stacked = StackingRegressor(parts, LinearRegression()).fit(X, y).predict(X)
    assert np.corrcoef(stacked, expected)[0, 1] > 0.9
    lazy = dd.from_pandas(X, npartitions=2)
    assert isinstance(wrapped.regressor_.predict(lazy), dd.Series)


GRADES = pd.CategoricalDtype(["poor", "good", "best"], ordered=True)


@pytest.mark.parametrize(
    ("term", "column", "change"),
    [
        ("I(x >= 'good')", lambda k: pd.Categorical.from_codes(k % 3, dtype=GRADES), "str"),
        ("I(~x)", lambda k: k > 2, "int64"),
        ("I(x * 2)", lambda k: k, "str"),
        ("I(x == 2)", lambda k: k, "category"),
        ("log(x + 1)", lambda k: k, "object"),
        ("C(x.astype(str))", lambda k: k, "float64"),
        ("hashed(x, levels=9)", lambda k: k, "float64"),
        ("I(x.astype('int64') / 1e6)", lambda k: pd.to_datetime(k, unit="D"), "datetime64[ms]"),
        *(
            (
                "I(x.dt.hour)",
                lambda k: pd.to_datetime(k, unit="h", utc=True).dt.tz_convert("EST"),
                f,
            )
            for f in (lambda x: x.dt.tz_convert("Asia/Tokyo"), lambda x: x.dt.tz_convert(None))
        ),
    ],
)
def test_new_rows_take_the_types_of_the_fit(rows, term, column, change, tmp_path):
    table = rows.assign(x=column(rows.month))
    QuantileRegression(formula=f"y ~ {term}").fit(table).save(tmp_path / "model")
    model = dqr.load(tmp_path / "model")
    other = table.assign(x=change(table.x) if callable(change) else table.x.astype(change))
    assert model.predict(table).nunique() > 1
    pd.testing.assert_series_equal(model.predict(other), model.predict(table))
    assert model.score(other) == model.score(table)


@pytest.mark.parametrize("term", ["C(k)", "C(k.astype(str))", "C(k.fillna(0) + 1)"])
@pytest.mark.parametrize("convert", [lambda table: table, pa.table, pl.from_pandas])
def test_a_gap_changes_no_other_row(rows, term, convert):
    table = pd.DataFrame({"k": (2**60 + rows.month).astype("Int64"), "y": rows.y})
    table.loc[0, "k"] = None
    formula = f"y ~ {term}"
    model = QuantileRegression(formula=formula, missing="drop").fit(convert(table))
    whole, rest = (np.asarray(model.predict(convert(each))) for each in (table, table[1:]))
    assert len(set(rest)) == 4
    np.testing.assert_array_equal(whole[1:], rest)


def test_a_gap_in_one_partition_changes_no_other(rows):
    parts = [rows[:999], rows[999:].assign(month=rows.month[999:-1])]
    lazy = dd.from_map(lambda i: parts[i], range(2), meta=rows[:0], enforce_metadata=False)
    model = QuantileRegression(formula="y ~ C(month.astype(str))", missing="drop").fit(lazy)
    assert len(model.term_names_) == 4
