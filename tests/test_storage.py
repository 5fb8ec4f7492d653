"""Saved models: they come back whole, run no code, and outlive the release that wrote them."""

import dataclasses
import datetime
import decimal
import io
import json
import os
import zipfile

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit

import dqr
from dqr import QuantileRegression
from dqr.data.formula.terms import Built
from tests.helpers import whatever_auto_says
from tests.reference.make_models import MODELS, make_rows, results

ESTIMATORS = [
    cls
    for cls in (getattr(dqr, name) for name in dqr.__all__)
    if isinstance(cls, type) and issubclass(cls, BaseEstimator)
    if cls is not dqr.ByGroup  # which test_by_group.py saves
]


@pytest.fixture(scope="module")
def rows():
    return make_rows()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.dqr"


@pytest.fixture
def model(rows):
    return QuantileRegression(formula="np.log(y) ~ np.exp(a) + city").fit(rows)


def reloaded(model, path):
    model.save(path)
    return dqr.load(path)


def assert_same(left, right):
    assert type(left) is type(right)
    if isinstance(left, Built):  # formulaic's part is compared through predictions
        assert_same((left.names, left.widths, *left[1:]), (right.names, right.widths, *right[1:]))
    elif isinstance(left, pd.Index | pd.Series | pd.DataFrame):
        assert left.equals(right)
    elif isinstance(left, np.random.Generator | np.random.RandomState):
        assert left.standard_normal() == right.standard_normal()
    elif isinstance(left, np.ndarray | np.generic | float):
        np.testing.assert_array_equal(left, right, strict=True)
        np.testing.assert_array_equal(np.ma.getmaskarray(left), np.ma.getmaskarray(right))
    elif isinstance(left, dict):
        assert left.keys() == right.keys()
        assert_same(list(left.values()), [right[key] for key in left])
    elif isinstance(left, list | tuple):
        for pair in zip(left, right, strict=True):
            assert_same(*pair)
    elif dataclasses.is_dataclass(left) or hasattr(left, "fit") or hasattr(left, "get_n_splits"):
        assert_same(vars(left), vars(right))
    else:
        assert left == right


def assert_round_trip(model, path, X, y=None):
    loaded = reloaded(model, path)
    assert_same(model, loaded)
    assert_same(model.predict(X), loaded.predict(X))
    assert loaded.score(X, y) == model.score(X, y)
    assert repr(loaded.summary()) == repr(model.summary())
    return loaded


def rewrite(path, member, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    changed = change(members[member])
    assert changed != members[member]
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {member: changed}).items():
            archive.writestr(name, content)


def replace_text(path, old, new):
    old, new = (json.dumps(text)[1:-1].encode() for text in (old, new))
    rewrite(path, "model.json", lambda content: content.replace(old, new))


@pytest.mark.parametrize("formula", [None, "y ~ a + np.log(b)"])
@pytest.mark.parametrize("cls", ESTIMATORS)
def test_every_estimator(cls, formula, rows, path):
    if cls.__name__ == "GridSearchCV":
        model = cls(QuantileRegression(formula=formula), {"fit_intercept": [True, False]}, cv=2)
    else:
        model = cls(formula=formula)
    X, y = (rows, None) if formula else (rows[["a", "b"]].to_numpy(), rows.y.to_numpy())
    assert_round_trip(model.fit(X, y), path, X, y)


@pytest.mark.parametrize("loss", ["huber", "cauchy", "rank", "squared"])
@whatever_auto_says
def test_robust_losses(loss, rows, path):
    model = dqr.RobustRegression(loss, formula="y ~ a + city", inference="sandwich")
    assert_round_trip(model.fit(rows), path, rows)


def test_calibrated_intervals(rows, path):
    model = QuantileRegression([0.1, 0.9], formula="y ~ a", smoothing="auto")
    model.fit(rows[:120]).calibrate(rows[120:])
    loaded = assert_round_trip(model, path, rows)
    assert_same(loaded.predict_interval(rows), model.predict_interval(rows))


@pytest.mark.parametrize("inference", [dqr.Sandwich(kernel="gau"), dqr.Bootstrap(20, "pairs")])
@whatever_auto_says
def test_inference(inference, rows, path):
    model = QuantileRegression(np.array([0.7, 0.3]), inference=inference)
    table = rows.drop(columns="day")
    loaded = assert_round_trip(model.fit(table, "y"), path, table, "y")
    assert loaded.wald_test() == model.wald_test()
    assert_same(loaded.quantile_interval(table), model.quantile_interval(table))


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ 1",
        "y ~ a * city + city:C(month) + 2:b",
        "y ~ city:C(month) - 1",
        "scale(y) ~ center(a) + standardize(b) + poly(month, 2)",
        "np.sqrt(y) ~ bs(scale(a), df=4):city + cc(b, df=3, constraints='center')",
        "y ~ C(city, contr.sum) + C(month, Treatment(3)) + C(b > 2)",
        "y ~ C(city, levels=['Pune', 'Oslo', 'Lima']):a",
        "y ~ I(city.str.lower().str[:2]) + I(day.dt.day) + {abs(a) ** 2}",
        "y ~ np.where(city.isin(['Oslo']), a.clip(-1, 1), np.pi)",
        "y ~ I(city.map({'Lima': 1}).fillna(0))",
        "y ~ scale(`two words`):a + np.exp(Q('b') / 9) + log(open)",
    ],
)
def test_formulas(formula, rows, path):
    table = rows.assign(**{"two words": np.cos(rows.b), "open": rows.b})
    model = QuantileRegression(formula=formula).fit(table)
    loaded = assert_round_trip(model, path, table)
    lazy = loaded.predict(dd.from_pandas(table[:9], npartitions=2))
    np.testing.assert_allclose(lazy.compute(), model.predict(table[:9]))


@pytest.mark.parametrize(
    "levels",
    [
        ["007", "é", ""],
        [3, 1, 2**60],
        [0.5, 1.5, np.inf],
        [True, False],
        [1, "one"],
        [b"a", b"\xff"],
        [decimal.Decimal("1.10"), decimal.Decimal(2)],
        [datetime.date(2024, 1, 1), datetime.date(2024, 2, 1)],
        [datetime.time(9), datetime.time(17, 30)],
        pd.to_datetime(["2024-01-01 00:00:00.000000001", "2024-07-01 00:00:00.0"]),
        pd.date_range("2024-03-30", periods=3, tz="Europe/Oslo"),
        pd.to_timedelta([1, 2], "h"),
        pd.period_range("2024-01", periods=2, freq="Q"),
        pd.interval_range(0, 3),
        pd.interval_range(pd.Timestamp("2024-01-01"), periods=2, closed="left"),
    ],
    ids=lambda levels: type(levels[0]).__name__,
)
def test_levels_of_any_type(levels, rows, path):
    factor = pd.Categorical.from_codes(np.arange(len(rows)) % len(levels), levels)
    table = rows.assign(f=factor)
    assert_round_trip(QuantileRegression(formula="y ~ f * a").fit(table), path, table)


@pytest.mark.parametrize(
    "value",
    [
        {"a": [1, (2.0, None)], "$": float("nan")},
        {1: np.float32(2), ("a", 1): np.str_("b"), None: range(3)},
        np.array([[None, "a"], [[1], {}]], dtype=object),
        np.ma.MaskedArray([1.0, 2.0], [True, False]),
        pd.Series([1.0, 2.0], ["a", "b"], name="weights"),
        pd.DataFrame({"a": [1, 2], "b": ["x", None], "c": [{}, {"d": 1}]}, index=[5, 3]),
        [datetime.datetime(2024, 1, 1, 12), datetime.timedelta(days=-1, microseconds=1)],
        [np.random.default_rng(1), np.random.Generator(np.random.Philox(1))],
        np.random.RandomState(1),
        [KFold(3, shuffle=True, random_state=1), GroupKFold(4), TimeSeriesSplit(2, gap=1)],
        QuantileRegression([0.1, 0.2]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_values_of_options(value, model, path):
    assert_same(reloaded(model.set_params(random_state=value), path).random_state, value)


@pytest.mark.parametrize("file", sorted(MODELS.glob("*/*.dqr")), ids=lambda file: file.stem)
def test_files_of_every_release(file):
    expected = json.loads((file.parent / "expected.json").read_text())[file.stem]
    model = dqr.load(file)
    found = results(model, pd.read_parquet(file.parent / "rows.parquet"))
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-9)
    assert "Rows" in repr(model.summary())


@pytest.mark.parametrize("place", ["np.log(y)", "np.exp(a)", " + city"])
@pytest.mark.parametrize(
    "code",
    [
        "I(open('ran', 'w'))",
        "np.save('ran', a)",
        "I(a.to_csv('ran'))",
        "I(a.__class__)",
        "I([a for a in a])",
        "I((lambda: a)())",
        "I([abs][0](a))",
        "scale(a, _state={})",
        "Q(str(a))",
    ],
)
def test_a_stored_formula_calls_only_known_transforms(code, place, model, path, monkeypatch):
    monkeypatch.chdir(path.parent)
    model.save(path)
    replace_text(path, place, f" + {code}" if "+" in place else code)
    with pytest.raises(ValueError, match="not among the transforms"):
        dqr.load(path)
    assert os.listdir() == [path.name]


def test_a_builtin_cannot_pose_as_a_column(model, path):
    model.save(path)
    replace_text(path, "np.exp(a)", "a.map(print)")
    with pytest.raises(ValueError, match="uses 'print'"):
        dqr.load(path)


def test_pickled_arrays_are_refused(model, path):
    model.save(path)
    np.save(pickled := io.BytesIO(), np.array([{}]))
    rewrite(path, "arrays/0.npy", lambda _: pickled.getvalue())
    with pytest.raises(ValueError, match="allow_pickle"):
        dqr.load(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "version 2, is newer.*Upgrade"),
        ('"linear"', '"cubic"', "no value of the type 'cubic'"),
        ('"QuantileRegression"', '"load"', "no estimator called 'load'"),
        ('"n_iter_"', '"_solve"', "damaged.*'_solve' is no fitted attribute"),
        ('"params"', '"slopes"', "damaged"),
    ],
)
def test_files_that_this_release_cannot_read(old, new, message, model, path):
    model.save(path)
    rewrite(path, "model.json", lambda content: content.replace(old.encode(), new.encode()))
    with pytest.raises(ValueError, match=message):
        dqr.load(path)


def test_damage_is_reported_or_harmless(model, path):
    model.save(path)
    content = path.read_bytes()
    for i in range(0, len(content), 23):
        for damaged in content[:i], content[:i] + bytes([content[i] ^ 4]) + content[i + 1 :]:
            path.write_bytes(damaged)
            try:
                loaded = dqr.load(path)
            except ValueError as error:
                assert "damaged, or is not a dqr model" in str(error)
            else:
                assert_same(loaded, model)


def test_a_failed_save_leaves_the_old_file(model, rows, path, monkeypatch):
    class Custom(QuantileRegression):
        pass

    def full_disk(*_):
        raise OSError("No space left on device")

    path.write_text("old")
    with pytest.raises(NotFittedError):
        QuantileRegression().save(path)
    with pytest.raises(ValueError, match="Custom is not one of dqr's own"):
        Custom(formula="y ~ a").fit(rows).save(path)
    with pytest.raises(ValueError, match=r"Cannot save.*'a\.apply'.*as a column"):
        QuantileRegression().fit(rows, "y").set_params(formula="y ~ I(a.apply(abs))").save(path)
    with pytest.raises(ValueError, match=r"cannot hold a builtins\.object"):
        model.set_params(tol=object()).save(path)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        model.set_params(tol=None).save(path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_saving_again_keeps_links_and_permissions(model, path):
    path.touch(0o600)
    (link := path.with_name("latest.dqr")).symlink_to(path)
    model.save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert_same(dqr.load(path), model)
