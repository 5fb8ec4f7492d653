"""Powell's estimator."""

from itertools import combinations

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import dqr
from dqr import QuantileRegression
from dqr.cli import main
from tests.oracle import mean_loss, regression


def powell_loss(params, X, y, tau, lower=-np.inf, upper=np.inf, w=None):
    return mean_loss(y - np.clip(params[0] + X @ params[1:], lower, upper), tau, w)


def assert_local_minimum(model, X, y, *limits, w=None):
    loss = powell_loss(model.params_, X, y, model.quantile, *limits, w=w)
    assert model.objective_ == pytest.approx(loss, rel=1e-9)
    assert model.converged_
    for step in 1e-7 * np.random.default_rng(0).normal(size=(100, len(model.params_))):
        moved = powell_loss(model.params_ + step, X, y, model.quantile, *limits, w=w)
        assert moved > loss * (1 - 1e-13)


@pytest.mark.parametrize("seed", range(6))
def test_it_finds_the_best_of_all_lines_through_two_rows(seed):
    X, y = regression(80, 1, seed)
    y, design = np.minimum(y, 2.0), np.column_stack([np.ones(80), X])
    lines = (np.linalg.solve(design[[*pair]], y[[*pair]]) for pair in combinations(range(80), 2))
    least = min(powell_loss(line, X, y, 0.5, upper=2.0) for line in lines)
    model = QuantileRegression(censored_at=(None, 2.0)).fit(X, y)
    assert model.objective_ == pytest.approx(least, rel=1e-9)


@pytest.mark.parametrize("n", [3000, 200_000])
@pytest.mark.parametrize("limits", [(0.0, None), (None, 1.5), (-1.0, 3.0)])
def test_it_undoes_the_flattening(limits, n):
    X, y = regression(n, 3)
    y, w = np.clip(y, *limits), np.random.default_rng(0).uniform(0.5, 2, n)
    model = QuantileRegression(censored_at=limits).fit(X, y, w)
    assert_local_minimum(model, X, y, *limits, w=w)
    assert model.params_ == pytest.approx(1, abs=12 / np.sqrt(n))
    assert QuantileRegression().fit(X, y).coef_.max() < 0.85
    assert model.predict(X) == pytest.approx(X @ model.coef_ + model.intercept_)
    assert -model.score(X, y, w) == pytest.approx(model.objective_)


def test_rounded_responses():
    X, y = regression(50_000, 2)
    X, y = np.round(X), np.maximum(np.round(y), 0)
    assert_local_minimum(QuantileRegression(0.7, censored_at=(0, None)).fit(X, y), X, y, 0, None)


def test_limits_that_no_row_reaches_change_nothing():
    X, y = regression(5000, 3)
    model = QuantileRegression([0.1, 0.8], censored_at=(-1e3, 1e3)).fit(X, y)
    assert model.params_ == pytest.approx(QuantileRegression([0.1, 0.8]).fit(X, y).params_)


@pytest.fixture
def capped(frame):
    frame["cap"] = 2.0 + frame.month
    return frame.assign(y=np.minimum(frame.y, frame.cap))


def test_limits_by_row_from_dask_and_the_command(capped, client, out_of_core, tmp_path):
    formula = "y ~ a + b + month + city"
    model = QuantileRegression(formula=formula, censored_at=(None, "cap"), inference="auto")
    objective = model.fit(capped).objective_
    assert model.fit(dd.from_pandas(capped, 4)).objective_ == pytest.approx(objective, rel=1e-5)
    assert (np.abs(model.params_ - [0, 1, -1, 1, 2, 0]) < 4 * model.stderr_).all()
    assert "local minimum" in str(model.summary())
    capped.to_parquet(path := str(tmp_path / "rows.parquet"))
    saved = str(tmp_path / "model.dqr")
    main(["fit", path, formula, "--censored-at", ",cap", "--output", saved])
    loaded = dqr.load(saved).infer(capped)
    assert loaded.objective_ == pytest.approx(objective, rel=1e-5)
    assert loaded.stderr_ == pytest.approx(model.stderr_, rel=0.1)
    assert len(loaded.predict(capped.drop(columns=["cap", "y"]))) == len(capped)


def test_a_quantile_beyond_the_limit_is_not_estimated():
    X, y = regression(4000, 1)
    model = QuantileRegression([0.2, 0.95], censored_at=(None, 0.0), inference="auto")
    with pytest.warns(dqr.UnidentifiedWarning, match="quantile (0.2|0.95)"):
        model.fit(X / 5 > 0, np.minimum(y, 0.0))
    assert np.isnan(model.params_[1]).all()
    assert np.isfinite(model.stderr_).tolist() == [[True, False], [False, False]]
    assert np.isfinite(model.predict([[0], [1]])).tolist() == [[True, False], [False, False]]
    assert np.isfinite(model.contrast("Intercept").estimate).tolist() == [True, False]


def test_a_level_beyond_the_limit_is_not_estimated(tmp_path):
    X, y = regression(4000, 1)
    table = pd.DataFrame({"x": X[:, 0], "top": np.arange(4000) % 10 == 0})
    model = QuantileRegression(censored_at=(None, 4.0), inference="auto")
    with pytest.warns(dqr.UnidentifiedWarning, match="get NaN: .?top"):
        model.fit(table, np.minimum(y + 50 * table.top, 4.0))
    assert model.params_[:2] == pytest.approx(1, abs=0.15)
    assert np.isnan(model.stderr_).tolist() == [False, False, True]
    model.save(tmp_path / "model.dqr")
    assert np.isnan(dqr.load(tmp_path / "model.dqr").predict(table)).tolist() == table.top.tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"censored_at": 3}, "must be a pair"),
        ({"censored_at": (3, 1)}, "lower limit must come first"),
        ({"censored_at": (None, "cap")}, "cap"),
        ({"censored_at": (None, 99), "positive": True}, "combined with positive"),
        ({"censored_at": (None, 99), "smoothing": 1.0}, "censored_at"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        QuantileRegression(**options).fit(*regression(50, 2))
