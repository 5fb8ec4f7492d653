"""Errors for the slopes of a panel. Long simulations are in `benchmarks/panels.py`."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtri

import dqr
from dqr import QuantileRegression as Plain
from tests.helpers import whatever_auto_says


def short_panel(n_levels, length, seed=0):
    """The slope of x at the quantile tau is 1 + ndtri(tau) / 2, and that of z is 0."""
    rng, level = np.random.default_rng(seed), np.repeat(np.arange(n_levels), length)
    effects, time = rng.uniform(size=n_levels)[level], np.tile(np.arange(length), n_levels)
    x, z = effects + 2 * rng.uniform(size=len(level)), rng.normal(size=len(level))
    y = x + 3 * effects + np.sin(time) + (1 + x / 2) * rng.normal(size=len(level))
    return pd.DataFrame({"y": y, "x": x, "z": z, "level": level, "time": time})


@pytest.mark.parametrize("formula", ["y ~ x + z | level + time", "y ~ x + z + C(time) + C(level)"])
def test_auto_covers_in_a_short_panel(formula):
    frame, truth = short_panel(1500, 6), 1 + ndtri(0.9) / 2
    model = Plain(0.9, formula=formula, inference="auto").fit(frame)
    row = model.summary().to_frame().set_index("term").loc["x"]
    assert row.estimate < truth - 2.5 * row.stderr
    assert row.lower < row.estimate < truth < row.upper
    assert row.upper > row.jackknife > row.estimate + row.stderr
    assert model.wald_test(f"x = {truth}").pvalue > 0.05
    assert model.wald_test(f"x = {row.upper}").pvalue == pytest.approx(0.05, abs=0.005)
    assert model.contrast("-x").upper[0] == pytest.approx(-row.lower)
    later = Plain(0.9, formula=formula).fit(frame).infer(frame)
    np.testing.assert_allclose(later.conf_int(), model.conf_int(), rtol=1e-6)


@whatever_auto_says
@pytest.mark.parametrize(
    ("n_levels", "length", "method", "groups"),
    [
        (400, 7, "sandwich", None),
        (400, 7, "sandwich", "level"),
        (60, 60, "sandwich", ["level", "time"]),
        (5, 600, "sandwich", None),
    ],
)
def test_errors_match_the_spread_of_the_estimates(n_levels, length, method, groups):
    model = Plain(formula="y ~ x + z | level + time" if length < 100 else "y ~ x + z | level")
    model.set_params(inference=method)
    fits = [
        model.fit(short_panel(n_levels, length, seed), groups=groups)
        and (model.params_, model.stderr_)
        for seed in range(40)
    ]
    estimates, errors = np.swapaxes(fits, 0, 1)
    assert np.mean(errors.mean(axis=0) / estimates.std(axis=0, ddof=1)) == pytest.approx(
        1, abs=0.25
    )


@whatever_auto_says
def test_the_bootstrap_and_dask_agree_with_the_sandwich():
    frame = short_panel(200, 21)
    model = Plain(formula="y ~ x + z | level + time").fit(frame)
    expected = model.infer(frame, groups="level", method="sandwich").stderr_
    lazy = dd.from_pandas(frame.sample(frac=1, random_state=0, ignore_index=True), 3)
    assert model.infer(lazy, groups="level", method="sandwich").stderr_ == pytest.approx(
        expected, rel=0.2
    )
    assert model.infer(frame, groups="level", method=dqr.Bootstrap(60)).stderr_ == pytest.approx(
        expected, rel=0.3
    )
    with pytest.raises(ValueError, match="not the data"):
        model.infer(frame.assign(level=np.roll(frame.level, 3)))
    with pytest.raises(ValueError, match="Absorbed effects have no standard errors"):
        model.quantile_interval(frame)
    assert list(model.marginal_effects(frame).term) == ["x", "z"]


def test_ties_get_the_bootstrap():
    frame = short_panel(60, 8).round().eval("y = y // 2")
    model = Plain(formula="y ~ x | level", inference="auto").fit(frame)
    assert "bootstrap" in model.summary().facts["Errors"]


@whatever_auto_says
def test_a_bias_that_is_not_allowed_for_gives_a_warning():
    with pytest.warns(
        dqr.InferenceWarning, match="With 6 rows for each effect, the slopes are bia"
    ):
        Plain(0.9, formula="y ~ x | level", inference="sandwich").fit(short_panel(2000, 6))
    with pytest.warns(dqr.InferenceWarning, match="bias cannot be measured"):
        Plain(0.9, formula="y ~ x | level", inference="auto").fit(short_panel(4000, 2))
