"""Every route ends on the optimum, whatever its first guess, and quietly."""

import dask
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import dqr
from benchmarks import differential
from tests.helpers import lazy, peak_bytes
from tests.oracle import mean_loss, penalised_optimum, regression


@pytest.mark.parametrize("first", range(0, 120, 20))
def test_awkward_problems_at_random(first):
    """A warning from NumPy counts as a crash."""
    trials = {seed: differential.trial(seed, most_rows=20_000) for seed in range(first, first + 20)}
    assert {seed: each for seed, each in trials.items() if each["outcome"] != "optimal"} == {}


@pytest.mark.parametrize(
    "seed", [2646, 2471, 2396], ids=["a column of zeros", "a fitted pseudo-row", "a flat edge"]
)
def test_awkward_problems_that_take_rare_branches(seed):
    assert differential.trial(seed)["outcome"] == "optimal"


def assert_lasso_optimum(model, X, y):
    rates = model.alpha_ * X.std(axis=0)
    least = penalised_optimum(scipy.sparse.csr_array(X), y, model.quantile, rates)
    assert model.converged_
    reached = mean_loss(y - model.predict(X), model.quantile) + rates @ np.abs(model.coef_)
    assert model.objective_ == pytest.approx(reached, rel=1e-12)
    assert least * (1 - 1e-7) < reached < least * (1 + 1e-10)  # on ties, cvxpy stops a little short


def test_a_lasso_in_the_tail_of_one_factor():
    rng = np.random.default_rng(1)
    level, means = rng.integers(0, 20, 20_000), rng.normal(size=20)
    y = means[level] + rng.normal(size=len(level)) * np.exp(means[level])
    X = np.eye(20)[level][:, 1:]
    assert_lasso_optimum(dqr.PenalizedQuantileRegression(0.99).fit(X, y), X, y)


def test_a_lasso_on_mostly_zeros():
    X, y = regression(30_001, 8)
    y *= X[:, 1] > 0.3
    assert_lasso_optimum(dqr.PenalizedQuantileRegression().fit(X, y), X, y)


def test_quantiles_go_in_waves_that_fit_the_budget():
    X, y = regression(100_000, 20)
    model = dqr.QuantileRegression(np.arange(1, 100) / 100)
    roomy = model.fit(X, y).objective_
    with dask.config.set({"dqr.memory.client": "32 MiB"}):
        assert peak_bytes(lambda: model.fit(X, y)) < 2**25
    assert model.converged_
    np.testing.assert_allclose(model.objective_, roomy, rtol=1e-10)


def test_a_factor_of_hundreds_of_levels_gives_each_its_own_median():
    rng = np.random.default_rng(0)
    level = rng.integers(0, 500, 50_000)
    table = pd.DataFrame({"g": pd.Categorical(level), "y": rng.normal(size=len(level)) + level % 7})
    model = dqr.QuantileRegression()
    assert peak_bytes(lambda: model.fit(table, "y")) < 8 * 500 * len(level)  # one dense copy
    medians = table.groupby("g", observed=True).y.transform("median")
    assert model.objective_ == pytest.approx(mean_loss(table.y - medians, 0.5), rel=1e-10)
    assert model.converged_


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize("is_near", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        dqr.QuantileRegression([0.3, 0.9]),
        dqr.QuantileRegression(smoothing=0.1),
        dqr.RobustRegression("huber", scale=1.0),
        dqr.PenalizedQuantileRegression(alpha=0.01),
    ],
    ids=str,
)
def test_a_warm_start_leaves_the_optimum_as_it_is(model, is_near, is_lazy):
    X, y = regression(60_000, 4)
    rows = lazy(X, y) if is_lazy else (X, y)
    cold = model.set_params(warm_start=False).fit(*rows).objective_
    n_passes = model.n_passes_
    model.fit(X[100:], y[100:] if is_near else 1e6 - 50 * y[100:])
    model.set_params(warm_start=True).fit(*rows)
    assert model.converged_
    assert model.objective_ == pytest.approx(cold, rel=2e-9)
    assert model.n_passes_ <= n_passes or not is_near


@pytest.mark.parametrize("kind", ["smooth", "rounded", "two modes", "mostly zero"])
def test_many_quantiles_in_any_order_equal_separate_fits(kind):
    X, y = regression(40_000, 3)
    rng = np.random.default_rng(0)
    y = {
        "smooth": y,
        "rounded": y.round(),
        "two modes": y + 30 * (rng.random(len(y)) < 0.4),
        "mostly zero": y.clip(np.quantile(y, 0.6)),
    }[kind]
    taus = rng.permutation(np.arange(1, 40)) / 40
    model = dqr.QuantileRegression(taus).fit(X, y)
    apart = [dqr.QuantileRegression(tau).fit(X, y).objective_ for tau in taus]
    assert model.converged_
    assert model.objective_ == pytest.approx(apart, rel=1e-9)
