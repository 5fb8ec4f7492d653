"""Formulas and tables, against formulaic's own matrix of the whole frame."""

import datetime
import decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix

from dqr import QuantileRegression
from dqr.data.formula import design as formula_module

TAU = 0.3137


def fit(table, formula=None, **options):
    return QuantileRegression(TAU, formula=formula, **options).fit(table, None if formula else "y")


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ .",
        "y ~ a + city + C(month) + b",
        "y ~ city + C(month) - 1",
        "y ~ a * city + city:C(month)",
        "y ~ center(a) + scale(b) + standardize(month)",
        "y ~ poly(a, 3) + bs(b, df=5)",
        "y ~ cr(b, df=4) - 1",
        "y ~ bs(scale(a), df=4)",
        "y ~ C(city, contr.sum) + C(month, Treatment(3))",
        "y ~ C(city, levels=['Pune', 'Oslo', 'Lima'])",
        "y ~ C(month > 2) + I(a > 0) + np.log(b) + {a**2}",
        "y ~ I(city.str.lower())",
        "np.arcsinh(y) ~ a",
        "scale(y) ~ a",
        "y ~ bs(a, df=4):city:C(month, contr.helmert) + poly(b, 2):bs(a, df=3)",
        "y ~ C(month, contr.poly) + b:C(city, contr.diff) + 2:a",
        "y ~ bs(a, df=5, include_intercept=True) + I(poly(b, 2)[:, 1]) + I(2 * poly(month, 2))",
        "y ~ hashed(city, levels=2) - 1",
        "y ~ `two words` + scale(`two words`):a + np.exp(Q('b') / 9)",
    ],
)
def test_matches_formulaic(frame, formula, lazy):
    table = frame[:3001].assign(**{"two words": np.cos(frame.b)}).sort_values("a")
    y, X = model_matrix(formula, table)
    expected = QuantileRegression(TAU, fit_intercept=False).fit(X.to_numpy(float), y.iloc[:, 0])
    given = dd.from_pandas(table, npartitions=4, sort=False) if lazy else table
    model = fit(given, formula)
    assert model.term_names_ == list(X.columns)
    np.testing.assert_allclose(model.params_, expected.params_, rtol=1e-7, atol=1e-9)
    np.testing.assert_allclose(model.predict(table[:5]), X[:5] @ expected.params_, rtol=1e-7)
    assert model.score(given) == pytest.approx(-expected.objective_)


def test_transforms_past_the_sample(frame, monkeypatch):
    monkeypatch.setattr(formula_module, "SAMPLE_ROWS", 2000)
    lazy = dd.from_pandas(frame.sort_values("a"), npartitions=5, sort=False)
    exact = "y ~ center(a) + scale(b) + scale(month, center=False) + bs(np.sin(a), knots=[0])"
    np.testing.assert_allclose(fit(lazy, exact).params_, fit(frame, exact).params_, rtol=1e-7)
    for same_span, rel in [("y ~ poly(a, 3)", 1e-10), ("y ~ bs(b, df=6)", 1e-3)]:
        assert fit(lazy, same_span).objective_ == pytest.approx(
            fit(frame, same_span).objective_, rel
        )


def test_numeric_formulas_cost_no_pass(frame):
    lazy = dd.from_pandas(frame, npartitions=3)
    ready = lazy.assign(b=np.log(lazy.b))[["a", "b", "y"]]
    assert fit(lazy, "y ~ a + np.log(b)").n_passes_ == fit(ready).n_passes_


@pytest.mark.filterwarnings("ignore:Data has categories", "ignore:Constructing a Categorical")
@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ I(a - a.mean())", "depends on other rows"),
        ("y ~ I(b / b.max())", "depends on other rows"),
        ("y ~ lag(a)", "depends on other rows"),
        ("y ~ a | city | b", r"takes one '\|'"),
        ("~ a", "needs a response"),
        ("y:b ~ a", "needs a response"),
        ("y ~ a + wind", "'wind', which is not a column"),
        ("y ~ scale(wind)", "'wind', which is not a column"),
        ("y ~ a +* b", "Cannot read"),
        ("y ~ np.log(a)", r"'np.log\(a\)' has missing"),
        ("y ~ 0", "nothing to fit"),
        ("city ~ a", "must hold numbers"),
        ("y ~ C(city, levels=['Oslo', 'Lima'])", "'Pune'"),
    ],
)
def test_bad_formulas(frame, formula, message, lazy):
    with pytest.raises(ValueError, match=message):
        fit(dd.from_pandas(frame, npartitions=2) if lazy else frame, formula)


def test_drop_covers_what_transforms_make(frame):
    model = fit(frame, "y ~ np.log(a)", missing="drop")
    assert model.n_dropped_ == (frame.a < 0).sum()
    assert model.predict(frame).isna().equals(frame.a < 0)


def test_levels_of_dropped_rows_get_no_column(frame):
    table = frame.assign(y=frame.y.mask(frame.city == "Lima"))
    for formula in ("y ~ city", None):
        assert "city[T.Oslo]" not in fit(table, formula, missing="drop").term_names_


def test_the_baseline_is_the_first_category_that_occurs(frame):
    order = pd.CategoricalDtype(["Rome", "Pune", "Lima", "Oslo"])
    table = frame[["city", "y"]].astype({"city": order})
    for formula in ("y ~ city", None):
        assert fit(table, formula).term_names_ == ["Intercept", "city[T.Lima]", "city[T.Oslo]"]


def test_without_an_intercept_the_first_factor_is_whole(frame):
    for formula in ("y ~ city", None):
        model = fit(frame[["city", "y"]], formula, fit_intercept=False)
        assert model.term_names_ == ["city[Lima]", "city[Oslo]", "city[Pune]"]


def test_small_integers_do_not_wrap(frame):
    table = frame.assign(k=frame.month * 30)
    narrow, wide = (fit(table.astype({"k": dtype}), "y ~ I(k * k)") for dtype in ("i1", "f8"))
    np.testing.assert_allclose(narrow.params_, wide.params_)


@pytest.mark.parametrize("formula", [None, "y ~ x"])
@pytest.mark.parametrize(
    "convert",
    [
        lambda s: pd.to_datetime(s, unit="s").astype("datetime64[ns]"),
        lambda s: pd.to_datetime(s, unit="s", utc=True).dt.tz_convert("Asia/Tokyo"),
        lambda s: pd.to_timedelta(s, unit="s"),
        lambda s: s.map(lambda t: datetime.date(1970, 1, 1) + datetime.timedelta(seconds=t)),
        lambda s: s.map(decimal.Decimal),
        lambda s: s.astype(object),
        lambda s: s.astype("int64[pyarrow]"),
    ],
)
def test_columns_that_are_numbers_in_other_forms(frame, convert, formula):
    seconds = (frame.a[:999] * 100).round().astype(int) * 86_400
    expected = fit(pd.DataFrame({"x": seconds, "y": frame.y[:999]}))
    model = fit(pd.DataFrame({"x": convert(seconds), "y": frame.y[:999]}), formula)
    np.testing.assert_allclose(model.params_, expected.params_)


def test_numeric_labels_can_be_declared(frame):
    table = frame.assign(zip=frame.month.astype(str))[["zip", "y"]]
    assert len(fit(table, "y ~ C(zip)").coef_) == 3
    assert len(fit(table.astype({"zip": "category"})).coef_) == 3


def test_repeated_column_names(frame):
    with pytest.raises(ValueError, match="more than one column named 'a'"):
        fit(frame[["a", "a", "y"]])
