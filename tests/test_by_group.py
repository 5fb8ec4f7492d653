"""One model for each group."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import dqr
from dqr import ByGroup
from dqr import QuantileRegression as Plain
from dqr.cli import main
from dqr.estimators import group_fitting

pytestmark = pytest.mark.filterwarnings("ignore::dqr.ManyFitsWarning")


@pytest.fixture(scope="module")
def shops():
    """Of very different sizes, in random order. "s1" is tied, and in "s2" z is constant."""
    rng = np.random.default_rng(0)
    shop = rng.permutation(np.repeat(np.arange(12), [3000, *rng.integers(20, 90, 11)]))
    x, z = rng.normal(size=len(shop)), rng.integers(3, size=len(shop)) * (shop != 2)
    y = shop * x + z + rng.standard_t(3, len(shop))
    columns = {
        "shop": [f"s{j}" for j in shop],
        "x": x,
        "z": z,
        "y": np.where(shop == 1, y.round(), y),
    }
    return pd.DataFrame(columns).assign(w=rng.lognormal(size=len(shop)), half=shop % 2)


def assert_as_alone(fitted, frame, **arguments):
    for shop, rows in frame.groupby("shop"):
        with dqr.exceptions.collecting_warnings():
            alone = clone(fitted.estimator).fit(rows, **arguments)
        np.testing.assert_allclose(fitted[shop].objective_, alone.objective_, rtol=1e-9)
        np.testing.assert_allclose(fitted.predict(rows), fitted[shop].predict(rows), atol=1e-12)
        assert fitted.status_.n_rows[shop] == len(rows)
    assert fitted.converged_


@pytest.mark.parametrize(
    "estimator",
    [
        Plain([0.9, 0.5], formula="y ~ x + z"),
        Plain(formula="y ~ I(x**2) + x:z"),
        Plain(formula="y ~ center(x) + C(z)", inference="sandwich"),
        dqr.PenalizedQuantileRegression(alpha=0.01, formula="y ~ x + z"),
        dqr.RobustRegression(formula="y ~ x"),
        dqr.KernelQuantileRegression(n_landmarks=8, alpha=0.01, length_scale=1.0, formula="y ~ x"),
        dqr.GridSearchCV(
            dqr.PenalizedQuantileRegression(formula="y ~ x"), {"alpha": [0.01, 1]}, cv=2
        ),
    ],
    ids=str,
)
def test_any_estimator(shops, estimator, tmp_path):
    ByGroup(estimator, "shop").fit(shops, sample_weight="w").save(tmp_path / "model")
    fitted = dqr.load(tmp_path / "model")
    assert_as_alone(fitted, shops, sample_weight="w")
    assert set(fitted.summary().to_frame()["shop"]) == set(shops.shop)
    assert len(str(fitted.summary()).splitlines()) < 25


@pytest.mark.parametrize("kind", ["shuffled", "sorted", "path", "cluster"])
def test_lazy_rows(shops, kind, monkeypatch, request, tmp_path):
    monkeypatch.setattr(group_fitting, "_SHARD_BYTES", 30_000)  # so that "s0" is too large for one
    if kind == "cluster":
        request.getfixturevalue("client")
    rows = dd.from_pandas(shops, 4)
    if kind == "sorted":
        rows = dd.concat([dd.from_pandas(part, 1) for _, part in shops.groupby("half")])
    elif kind == "path":
        rows.to_parquet(rows := str(tmp_path / "rows"))
    fitted = ByGroup(Plain(0.3, formula="y ~ x + z"), "shop").fit(rows)
    assert_as_alone(fitted, shops)
    assert np.sort(fitted.predict(rows).compute()) == pytest.approx(np.sort(fitted.predict(shops)))


def test_a_failure_stops_no_other_group(shops):
    frame = pd.concat([shops, shops[:1].assign(shop="tiny")], ignore_index=True)
    frame.loc[frame.shop.eq("s3").idxmax(), "x"] = np.nan
    frame.loc[frame.shop.eq("s4").idxmax(), "y"] = np.inf
    with pytest.warns(dqr.ManyFitsWarning, match="3 of 13 groups could not be fitted"):
        fitted = ByGroup(Plain(), "shop").fit(frame[["shop", "x"]], frame.y)
    notes = fitted.status_.note.dropna()
    assert list(notes.index) == ["s3", "s4", "tiny"]
    assert all(
        word in note for word, note in zip(["missing", "infinity", "fewer"], notes, strict=True)
    )
    assert list(fitted.estimates_.index[fitted.estimates_.x.isna()]) == list(notes.index)
    assert fitted.estimates_.x["s11"] == pytest.approx(11, abs=1)
    assert np.isnan(fitted.predict(frame[-1:])).all()
    with pytest.raises(ValueError, match="'tiny' could not be fitted"):
        fitted["tiny"]
    with pytest.raises(KeyError):
        fitted["other"]
    with pytest.raises(ValueError, match="'other', which the fit did not see"):
        fitted.predict(frame.assign(shop="other"))


def test_what_is_wrong_for_all_groups_raises(shops):
    with pytest.raises(ValueError, match="'q', which is not a column"):
        ByGroup(Plain(formula="y ~ q"), "shop").fit(shops)
    with pytest.raises(ValueError, match=r"No group could be fitted.*Negative values"):
        ByGroup(Plain(formula="y ~ z"), "shop").fit(shops, sample_weight=-shops.w)
    with pytest.raises(ValueError, match="needs a table"):
        ByGroup(Plain(), "shop").fit(shops[["x"]].to_numpy(), shops.y)


def test_two_columns_and_the_command(shops, tmp_path, capsys):
    shops.to_csv(rows := str(tmp_path / "rows.csv"), index=False)
    saved, by = str(tmp_path / "model"), ["--by", "half", "--by", "z"]
    assert main(["fit", rows, "y ~ x", *by, "--format", "csv", "-o", saved]) == 0
    assert capsys.readouterr().out.startswith("half,z,quantile,term,estimate")
    assert main(["predict", saved, rows, "-o", str(tmp_path / "out.csv")]) == 0
    own = shops.query("half == 1 and z == 2")
    alone = Plain(formula="y ~ x").fit(own)
    assert dqr.load(saved)[1, 2].objective_ == pytest.approx(alone.objective_)
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "out.csv")["q0.5"][own.index], alone.predict(own)
    )


def test_forecasts_and_scores(frame):
    model = ByGroup(dqr.QuantileRegression([0.9, 0.5, 0.1], formula="y ~ a + b"), "city").fit(frame)
    by_hand = [model[city].score(rows) * len(rows) for city, rows in frame.groupby("city")]
    assert model.score(frame, frame.y) == pytest.approx(sum(by_hand) / len(frame))
    assert model.score(dd.from_pandas(frame, 3)) == pytest.approx(model.score(frame))
    expected = model.predict(frame)[["q0.1", "q0.9"]].set_axis(["lower", "upper"], axis=1)
    assert model.predict_interval(frame, level=0.8).equals(expected)
