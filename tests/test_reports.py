"""Summaries, tables of models, and the report on forecasts."""

import shutil
import subprocess
from xml.etree import ElementTree

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import dqr
from dqr import QuantileRegression
from tests.helpers import lazy
from tests.oracle import mean_loss, regression, sparse_regression

NAMES = ["a_b & 5%", "[x] $y^2$ #1", "*<b>{c}</b>|~\\input"]


def test_a_summary_of_many_quantiles_stays_short():
    model = QuantileRegression(np.arange(1, 100) / 100, smoothing="auto").fit(*regression(3000, 2))
    lines = str(summary := model.summary()).splitlines()
    assert len(lines) < 20
    assert max(map(len, lines)) <= 100
    assert "q0.5 " in str(summary)
    assert len(summary.to_frame()) == 99 * 3


def test_a_lasso_prints_what_it_selected():
    X, y, b = sparse_regression(1000, 60)
    summary = dqr.PenalizedQuantileRegression(penalty="scad").fit(X, y).summary()
    printed = [line.split()[0] for line in str(summary).splitlines() if line.startswith("x")]
    assert printed == [f"x{j}" for j in np.flatnonzero(b)]


def test_rounding_prints_as_zero_and_a_small_slope_does_not():
    X, _ = regression(500, 3)
    model = QuantileRegression().fit(X * [1, 1, 1e15], X @ [0.1, 0, 0.3] + 0.7)
    printed = dict(line.split() for line in str(model.summary()).splitlines() if line[:1] == "x")
    assert printed == {"x0": "0.1", "x1": "0", "x2": "3e-16"}


@pytest.mark.parametrize("weighted", [False, True])
def test_pseudo_r2(weighted):
    X, y = regression(60_000, 2)
    y, w = np.exp(y / 9), np.random.default_rng(0).lognormal(size=len(y)) if weighted else None
    model = QuantileRegression([0.01, 0.5]).fit(X, y, w).infer(*lazy(X, y, 16), w)
    for tau, loss, found in zip(model.quantile, model.objective_, model.pseudo_r2_, strict=True):
        least = mean_loss(y - np.quantile(y, tau, weights=w, method="inverted_cdf"), tau, w)
        assert found == pytest.approx(1 - loss / least, abs=1e-5)


def test_a_table(frame):
    frame["user"] = np.arange(len(frame)) % 100
    pooled = QuantileRegression([0.5, 0.9], formula="y ~ a + b + C(month)").fit(frame)
    within = QuantileRegression(formula="y ~ a | city", inference="sandwich")
    within.fit(frame, groups="user")
    table = dqr.table([pooled, within], hide="month", labels={"city": "town"}, stars=True)
    cells = table.to_frame()
    assert list(cells) == ["(1)", "(1)", "(2)"]
    assert list(cells.index[:5]) == ["Quantile", "Intercept", "a", "", "b"]
    assert cells.iloc[2].tolist() == [
        *map("{:.3f}".format, pooled.coef_[:, 0]),
        f"{within.coef_[0]:.3f}***",
    ]
    assert cells.iloc[3].tolist() == ["", "", f"({within.stderr_[0]:.3f})"]
    assert cells.iloc[5:, 2].to_dict() == {
        "Response": "y",
        "Effects of month": "",
        "Effects of town": "yes",
        "Rows": "24,000",
        "Clusters": "100",
        "Pseudo-R2": f"{1 - within.objective_ / mean_loss(frame.y - frame.y.median(), 0.5):.3f}",
    }
    assert cells.loc["Effects of month"].tolist() == ["yes", "yes", ""]
    assert "Month: 2" in dqr.table(pooled, labels={"month": "Month"}).to_frame().index
    with pytest.raises(ValueError, match="labels names 'mnth'"):
        dqr.table(pooled, labels={"mnth": "Month"})
    with pytest.raises(ValueError, match="hide names 'mnth'"):
        dqr.table(pooled, hide="mnth")


@pytest.fixture(scope="module")
def awkward_table():
    X, y = regression(500, 3)
    model = QuantileRegression(inference="auto").fit(pd.DataFrame(X, columns=NAMES), y)
    return dqr.table({NAMES[0]: model}, errors="interval", stars=True)


def test_names_stay_text(awkward_table):
    cells = ElementTree.fromstring(awkward_table.to_html()).iter("td")
    assert set(NAMES) <= {(cell.text or "").strip() for cell in cells}
    assert all(name in str(awkward_table) for name in NAMES)
    assert r"\*\<b\>{c}\</b\>\|\~\\input" in awkward_table.to_markdown()
    assert r"a\_b \& 5\%" in awkward_table.to_latex()
    assert r"\input" not in awkward_table.to_latex()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(awkward_table, tmp_path):
    head = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "t.tex").write_text(head + awkward_table.to_latex() + r"\end{document}")
    subprocess.run(["pdflatex", "-interaction=nonstopmode", "t.tex"], cwd=tmp_path, check=True)
    assert (tmp_path / "t.pdf").stat().st_size > 1000


def test_forecasts_of_a_normal_distribution():
    y, taus = np.random.default_rng(0).normal(size=20_000), np.arange(1, 100) / 100
    report = dqr.evaluate(y, np.tile(norm.ppf(taus), (len(y), 1)), taus)
    exact = y * (2 * norm.cdf(y) - 1) + 2 * norm.pdf(y) - 1 / np.sqrt(np.pi)
    assert report.crps == pytest.approx(exact.mean(), rel=2e-3)
    assert report.quantiles.loss[0.9] == pytest.approx(mean_loss(y - norm.ppf(0.9), 0.9))
    inside = np.mean(np.abs(y) <= norm.ppf(0.9))
    assert report.intervals.loc[0.8].tolist() == pytest.approx([inside, 2 * norm.ppf(0.9)])


def test_forecasts_by_name_and_level(frame):
    model = QuantileRegression([0.9, 0.05, 0.1, 0.95], formula="y ~ a + b").fit(frame)
    forecasts, interval = model.predict(frame), model.predict_interval(frame, level=0.8)
    assert np.allclose(interval, forecasts[["q0.1", "q0.9"]])
    report = dqr.evaluate("y", dd.from_pandas(forecasts.assign(y=frame.y), 3))
    assert report.intervals.coverage[0.8] == frame.y.between(interval.lower, interval.upper).mean()
    assert report.crps == pytest.approx(dqr.evaluate(frame.y, forecasts).crps)
    with pytest.raises(ValueError, match=r"quantiles 0\.25 and 0\.75"):
        model.predict_interval(frame, level=0.5)
    with pytest.raises(ValueError, match=r"calibrated to 0\.9"):
        model.calibrate(frame).predict_interval(frame, level=0.8)
    with pytest.raises(ValueError, match="pass each column's quantile"):
        dqr.evaluate(frame.y, forecasts.to_numpy())


def test_a_plot_leaves_out_long_factors(frame):
    frame["day"] = np.arange(len(frame)) % 7
    model = QuantileRegression([0.2, 0.8], formula="y ~ a + C(day)").fit(frame)
    assert [axes.get_title() for axes in model.plot().axes] == ["Intercept", "a"]
    assert len(model.plot("day").axes) == 6


def test_an_absorbed_term_is_no_estimate(frame):
    model = QuantileRegression(formula="y ~ a + I(month**2) | month", inference="sandwich")
    with pytest.warns(dqr.RedundantColumnsWarning):
        model.fit(frame)
    assert dqr.table(model, labels={"I(month**2)": "m"}).to_frame().loc["m"].item() == "omitted"
    assert np.isnan(model.contrast("a + I(month**2)").estimate.item())
    assert model.contrast("a").estimate.item() == model.coef_[0]
    assert model.plot("I(month**2)").axes[0].texts[0].get_text() == "Not identified"


def test_forecasts_of_other_dates_are_refused():
    y = pd.Series(np.arange(9.0), pd.date_range("2024-01-01", periods=9))
    with pytest.raises(ValueError, match="different dates"):
        dqr.evaluate(y[:-1], y.shift(1)[1:].rename("q0.5"))
