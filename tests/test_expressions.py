"""A formula means what it says, or is refused: big integers, missing values, powers and text."""

import unicodedata

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import dqr
from dqr import QuantileRegression
from tests.helpers import whatever_auto_says

TAU, ORIGIN = 0.3137, 17 * 10**17


def fit(table, formula=None, **options):
    return QuantileRegression(TAU, formula=formula, **options).fit(table, None if formula else "y")


def lazily(table, lazy=True):
    return dd.from_pandas(table, npartitions=4) if lazy else table


@pytest.fixture
def rows(frame):
    return frame[:1500]


@pytest.fixture
def gappy(rows):
    return rows.assign(a=rows.a.mask(rows.index % 3 == 0), city=rows.city.mask(rows.index % 7 == 0))


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint64", "Int64", "int64[pyarrow]"])
@pytest.mark.parametrize(
    "term",
    [
        *("I(k**3)", "I(k * k * k)", "np.power(k, 3)", "I(k.pow(3))", "I(k.mul(k).mul(k))"),
        *("np.square(np.square(k))", "poly(k, 3, raw=True)", "k:I(k * k)", "I(k**-1)"),
        *("I(2000000 - k)", "I(-k)", "I(k * 10**13)", "scale(k**3)"),
    ],
)
def test_integers_act_as_floats(rows, term, dtype):
    table = rows.assign(k=(1e5 + 1e6 * rows.b).astype(int))
    whole, real = (fit(table.astype({"k": each}), f"y ~ {term}") for each in (dtype, float))
    np.testing.assert_allclose(whole.params_, real.params_, rtol=1e-8)


def test_integer_labels_stay_exact(rows):
    table = rows.assign(id=ORIGIN + rows.month)
    assert fit(table, "y ~ C(id)").term_names_[1] == f"C(id)[T.{ORIGIN + 2}]"
    assert fit(table, "y ~ C((id + 1) % 2)").term_names_[1] == "C((id + 1) % 2)[T.1]"


@pytest.fixture
def ticks():
    rng = np.random.default_rng(0)
    k = rng.integers(0, 200, 2000)
    return pd.DataFrame({"t": ORIGIN + k, "y": k + rng.normal(size=len(k))})


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    "formula", [None, "y ~ t", "y ~ center(t)", "y ~ I(t / 1e18)", "y ~ I(t - 1.7e18)", "t ~ y"]
)
def test_integers_that_float64_would_merge(ticks, formula, lazy):
    with pytest.raises(ValueError, match=r"\bt\b.* varies too little"):
        fit(lazily(ticks, lazy), formula)


@pytest.mark.parametrize(
    "estimator", [dqr.PenalizedQuantileRegression, dqr.KernelQuantileRegression]
)
def test_every_estimator_refuses_them(ticks, estimator):
    with pytest.raises(ValueError, match="'x0' varies too little"):
        estimator().fit(ticks[["t"]].to_numpy(), ticks.y)
    with pytest.raises(ValueError, match="'t' varies too little"):
        estimator().fit(ticks.assign(t=pd.to_datetime(ORIGIN + 100 * (ticks.t - ORIGIN))), "y")


def test_large_integers_that_lose_nothing_that_matters(ticks):
    assert fit(ticks, f"y ~ I(t - {ORIGIN})").coef_[0] == pytest.approx(1, abs=0.01)
    # The last partition alone is narrow.
    wide = ticks.assign(t=ORIGIN + 10**9 * (ticks.t - ORIGIN))
    parts = [wide, pd.DataFrame({"t": [ORIGIN, ORIGIN + 300], "y": 0.0})]
    lazy = dd.from_map(lambda i: parts[i], range(2), meta=wide[:0])
    assert 1e9 * fit(lazy).coef_[0] == pytest.approx(1, abs=0.01)


LEAVE_GAPS = [
    *("I(a > 0)", "C(a > 0)", "np.where(a > 0, 1, 2)", "I(~(a > 0))", "I(a < 0.5):b"),
    *("I(a.between(0, 1))", "np.digitize(a, [0, 1])", "I((a > 0).astype(int))", "scale(a)"),
    *("np.select([a > 1, a > 0], [2, 1], 0)", "I(b.where(a > 0, 0))", "bs(a, df=3, degree=0)"),
    *("I(city == 'Oslo')", "I(city.isin(['Oslo']))", "I(city.str.startswith('O'))", "a:C(month)"),
    *("C(city.astype(str))", "hashed(city, levels=2)", "C(month) + C(month):I(a * 1)"),
]


@pytest.mark.filterwarnings("ignore::dqr.RedundantColumnsWarning")
@pytest.mark.parametrize("term", LEAVE_GAPS)
def test_a_missing_value_stays_missing(gappy, term):
    formula, used = f"y ~ {term}", "city" if "city" in term else "a"
    with pytest.raises(ValueError, match="has missing values"):
        fit(gappy, formula)
    expected = fit(gappy.dropna(subset=used), formula)
    for table in (gappy, lazily(gappy.convert_dtypes())):
        model = fit(table, formula, missing="drop")
        np.testing.assert_allclose(model.objective_, expected.objective_)
        assert model.n_dropped_ == gappy[used].isna().sum()
    assert model.predict(gappy).isna().equals(gappy[used].isna())
    assert model.predict(gappy[:1]).isna().all()
    with pytest.raises(ValueError, match="has missing values"):
        expected.predict(gappy)


def test_a_missing_value_that_an_expression_makes(rows):
    with pytest.raises(ValueError, match="has missing values"):
        fit(rows, "y ~ I(np.log(a) > 0)")
    model = fit(rows, "y ~ C(np.log(a) > 0) + scale(np.sqrt(a))", missing="drop")
    expected = fit(rows[rows.a > 0], "y ~ C(a > 1) + scale(np.sqrt(a))")
    np.testing.assert_allclose(model.params_, expected.params_)


@pytest.mark.parametrize("missing", ["raise", "drop"])
@pytest.mark.parametrize(
    ("term", "by_hand"),
    [
        ("I(a.fillna(0))", lambda t: t.a.fillna(0)),
        ("I(a.isna())", lambda t: t.a.isna()),
        ("np.nan_to_num(a)", lambda t: t.a.fillna(0)),
        ("np.where(np.isnan(a), b, a)", lambda t: t.a.fillna(t.b)),
        ("np.where(a.isna(), 0, a > 0)", lambda t: t.a > 0),
        ("I((a > 0).fillna(False))", lambda t: t.a > 0),
        ("I(a.notna() & (a > 0))", lambda t: t.a > 0),
        ("np.select([a.isna(), a > 0], [5, 1], 0)", lambda t: 5 * t.a.isna() + (t.a > 0)),
        ("I(a.replace(np.nan, 1))", lambda t: t.a.fillna(1)),
        ("I(city.fillna('none'))", lambda t: t.city.fillna("none")),
        ("I(city.str.contains('o', na=True))", lambda t: t.city.fillna("o").str.contains("o")),
    ],
)
def test_an_expression_may_fill_it(gappy, term, by_hand, missing):
    expected = fit(gappy.assign(z=by_hand(gappy)), "y ~ z")
    for table in (gappy, lazily(gappy)):
        model = fit(table, f"y ~ {term}", missing=missing)
        np.testing.assert_allclose(model.params_, expected.params_)
        assert model.score(table) == pytest.approx(-expected.objective_)
        assert model.predict(gappy[:1]).notna().all()


@pytest.mark.parametrize(
    "term",
    [
        *("a.fillna(a.mean())", "a.groupby(city).transform('mean')", "a - a.mean()", "a.shift()"),
        *("a.ffill()", "a.rank()", "np.cumsum(a)", "a.clip(upper=a.quantile(0.99))", "len(a) * a"),
        *("a - a[0]", "a.values[::-1]", "a.isin(b)", "a.map(b)", "a.get(b)", "a * (a @ b)"),
        *("np.interp(a, b, y)", "np.vecdot(a, b) * a", "bs(a, knots=b)", "C(city, levels=city)"),
        *("np.add.accumulate(a)", "a.fillna(method='pad')", "np.array([a, b])[0]", "str(a)"),
        *("city.astype('category').cat.codes", "a.apply(lambda v: v)", "a.index", "a - a.get(0)"),
    ],
)
def test_only_row_wise_expressions_are_accepted(rows, term):
    def fail():
        raise AssertionError("The data was read.")

    unreadable = dd.from_map(lambda _: fail(), [0], meta=rows[:0])
    with pytest.raises(ValueError, match="not among the transforms that are known to work row by"):
        fit(unreadable, f"y ~ I({term}) + city")


@pytest.mark.parametrize(
    ("term", "advice"),
    [
        *((term, "I(a**2)") for term in ["a^2", "a**2", "(a)^2", "a*a", "a:a", "I(a^2)"]),
        ("I(month^2)", "I(month**2)"),
        ("log(b)^3", "I(log(b)**3)"),
        ("(a - 1)**2", "I((a - 1)**2)"),
        ("city:a^2", "I(a**2)"),
        ("b**0.5", "I(x**0.5)"),
        ("ns(a, df=4)", "use cr()"),
        ("factor(month)", "use C()"),
        ("as.factor(month)", "as C()"),
        ("sqrt(b)", "np.sqrt()"),
        ("exp10(a)", "I(10**x)"),
        ("I((a > 0) + (b > 1))", "adds two conditions"),
        ("I(0 < a < 1)", "(0 < x) & (x < 1)"),
        ("I(2)", "reads no column"),
        ("np.add(a > 0, b > 1)", "adds two conditions"),
        ("I(~month)", "write == 0"),
        ("log(b, 10)", "log10()"),
        ("b.fillna(0).clip(0)", "inside I()"),
        ("day.dt.hour", "I(day.dt.hour)"),
        ("a +* b", "Cannot read the formula"),
        ("a b", "Missing operator"),
    ],
)
def test_what_would_mean_something_else_gets_advice(rows, term, advice):
    with pytest.raises(ValueError, match=r"^[ -~]+$") as caught:  # plain text, without colour codes
        fit(rows, f"y ~ a + {term}")
    assert advice in str(caught.value)


def test_powers_of_sums_are_interactions(rows):
    assert fit(rows, "y ~ (a + b)**2").term_names_ == ["Intercept", "a", "b", "a:b"]
    assert fit(rows[["a", "b", "y"]], "y ~ .^2").term_names_ == ["Intercept", "a", "b", "a:b"]


def test_names_that_only_backticks_tell_apart(rows):
    table = rows.rename(columns={"a": "a b", "b": "a_b"})
    model, expected = fit(table, "y ~ scale(`a b` * a_b)"), fit(rows, "y ~ scale(a * b)")
    np.testing.assert_allclose(model.predict(table[:9]), expected.predict(rows[:9]))


def test_columns_are_counted_before_they_are_built(monkeypatch):
    table = pd.DataFrame({"g": np.arange(3000) % 1000, "h": np.arange(3000) // 3, "y": 1.0})
    monkeypatch.setattr("dqr.data.formula.design.product_names", lambda _: pytest.fail("Built."))
    with pytest.raises(ValueError, match="1000000 columns, and the limit is"):
        fit(table.astype({"g": "category", "h": "category"}), "y ~ g * h")


@pytest.mark.parametrize("dtype", ["str", "category"])
@pytest.mark.parametrize("formula", [None, "y ~ a * city", "y ~ C(city)", "y ~ I(city == 'Åre')"])
def test_unicode_forms_are_one_level(rows, formula, dtype):
    clean = rows.assign(city=rows.city.replace("Lima", "Åre"))
    apart = clean.city.map(lambda text: unicodedata.normalize("NFD", text))
    mixed = clean.assign(city=clean.city.mask(clean.index % 2 == 0, apart).astype(dtype))
    model, expected = fit(lazily(mixed), formula), fit(clean, formula)
    assert model.objective_ == pytest.approx(expected.objective_)
    assert len(model.term_names_) == len(expected.term_names_)
    np.testing.assert_allclose(expected.predict(mixed), expected.predict(clean))


@whatever_auto_says
def test_unicode_forms_are_one_cluster(rows):
    labels = [unicodedata.normalize("NFD" if i % 3 else "NFC", f"é{i % 40}") for i in rows.index]
    model = QuantileRegression(formula="y ~ a", inference="sandwich").fit(rows, groups=labels)
    assert model.summary().facts["Clusters"] == "40"


@pytest.mark.parametrize("formula", [None, "y ~ a:city"])
@pytest.mark.parametrize("spelling", ["OSLO", "Oslo "])
def test_levels_that_differ_only_in_case_are_named(rows, formula, spelling):
    table = rows.assign(city=rows.city.mask(rows.index % 9 == 0, spelling))
    with pytest.warns(dqr.SimilarLevelsWarning) as caught:
        fit(table, formula)
    (warning,) = caught
    assert all(repr(text) in str(warning.message) for text in ("city", "Oslo", spelling))
    assert warning.filename == __file__


def test_operations_see_the_values_of_categories(gappy):
    table = gappy.astype({"month": "category", "city": "category"})
    formula = "y ~ I(month - 2) + I(month > 2) + I(city.fillna('none'))"
    np.testing.assert_allclose(fit(table, formula).params_, fit(gappy, formula).params_)
