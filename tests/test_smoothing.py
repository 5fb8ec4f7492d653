"""Smoothed quantile regression, against conquer, BFGS and the definitions."""

import json

import numpy as np
import pytest
from scipy import special, stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from dqr import Bootstrap, InferenceWarning, QuantileRegression, RedundantColumnsWarning, Sandwich
from dqr.blocks.block import Block
from dqr.blocks.draws import derive_seed
from dqr.blocks.forms import Dense
from dqr.blocks.matrix import Matrix
from dqr.blocks.resampling import Resampler
from tests.helpers import SMOOTH_METHODS, lazy, put, run_check, whatever_auto_says
from tests.oracle import logistic_loss, mean_loss, regression, sandwich, smooth_optimum
from tests.problems import HARD
from tests.reference import make_conquer as reference


def assert_least(model, X, y, w=None):
    loss = logistic_loss(model.quantile, model.smoothing_)
    least, _ = smooth_optimum(X, y, loss, model.params_, w)
    expected = pytest.approx(least, rel=2e-9, abs=1e-13 + 1e-15 * model.smoothing_)
    assert np.average(loss(y - model.predict(X))[0], weights=w) == expected
    assert model.objective_ == expected
    assert model.converged_
    assert 0 <= model.gap_ <= 1e-9


@parametrize_with_checks(
    [QuantileRegression(smoothing=0.1), QuantileRegression(0.3, smoothing="auto")]
)
@pytest.mark.filterwarnings("ignore::dqr.RedundantColumnsWarning")
def test_scikit_learn_checks(estimator, check):
    run_check(check, estimator)


@pytest.mark.parametrize(("name", "h"), reference.WIDTHS.items())
def test_matches_conquer(name, h):
    expected, (X, y) = json.loads(reference.PATH.read_text())[name], reference.matrices(name)
    model = QuantileRegression(reference.TAUS, smoothing=h).fit(X, y)
    np.testing.assert_allclose(model.params_, expected["tight"], atol=1e-5)
    for k, (tau, params) in enumerate(zip(reference.TAUS, expected["default"], strict=True)):
        loss = logistic_loss(tau, h)(y - params[0] - X @ params[1:])[0].mean()
        assert 0 <= loss - model.objective_[k] < reference.TOLERANCES["default"]


def test_percentiles_of_swiss_are_monotone_in_its_own_units():
    X, y = reference.matrices("swiss")
    model = QuantileRegression(np.arange(1, 100) / 100, smoothing=1)
    for factor, reversals in [(1, 0), (100, 3)]:
        counts = ((factor * y)[:, None] < model.fit(X, factor * y).predict(X, False)).sum(axis=0)
        assert (np.diff(counts) < 0).sum() == model.crossing(X, factor * y).n_reversals == reversals


@pytest.mark.parametrize("smoothing", ["auto", 1e-7, 0.01, 1e4])
@pytest.mark.parametrize("name", HARD)
def test_hard_problems(name, smoothing, never_direct):
    X, y, tau = HARD[name]
    model = QuantileRegression(tau, smoothing=smoothing).fit(X, y)
    assert_least(model, X, y)
    assert model.n_passes_ <= 14


@pytest.mark.parametrize("name", ["plain", "60% zeros", "rare dummies", "cauchy", "constant y"])
def test_out_of_core(name, out_of_core):
    X, y, tau = HARD[name]
    model = QuantileRegression(tau, smoothing="auto").fit(*lazy(X, y))
    assert_least(model, X, y)
    assert model.n_passes_ <= 8


def test_quantiles_share_passes_on_a_cluster(client, out_of_core):
    X, y = regression(30_000, 3)
    model = QuantileRegression([0.9, 0.25, 0.5], smoothing="auto").fit(*lazy(X, y))
    expected = QuantileRegression(model.quantile, smoothing="auto").fit(X, y)
    np.testing.assert_allclose(model.smoothing_, expected.smoothing_, rtol=1e-9)
    np.testing.assert_allclose(model.params_, expected.params_, atol=1e-5)
    assert model.n_passes_ <= 8


def test_weights_and_redundant_columns():
    (X, y), w = regression(30_000, 3), np.arange(30_000) % 4.0
    X = np.column_stack([X, X[:, 0]])
    with pytest.warns(RedundantColumnsWarning, match="x3"):
        model = QuantileRegression(0.8, smoothing=0.1).fit(X, y, w)
    assert model.coef_[3] == 0
    assert_least(model, X, y, w)
    assert model.score(X, y) == pytest.approx(-mean_loss(y - model.predict(X), 0.8))


@pytest.mark.parametrize(("factor", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_auto_follows_the_units(factor, shift):
    X, y = regression(30_000, 3)
    plain, moved = (
        QuantileRegression([0.5, 0.9], smoothing="auto").fit(X, each)
        for each in (y, factor * y + shift)
    )
    rtol = 1e-3 if shift else 1e-9  # beside 1e9, a few of the pilot's residuals round to zero
    np.testing.assert_allclose(moved.smoothing_ / factor, plain.smoothing_, rtol=rtol)
    np.testing.assert_allclose((moved.predict(X) - shift) / factor, plain.predict(X), atol=1e-4)


def test_the_size_of_outliers_does_not_matter():
    X, y = regression(30_000, 3)
    far, further = (
        QuantileRegression(0.9, smoothing="auto").fit(X, np.where(X[:, 1] > 2.3, size, y))
        for size in (1e4, 1e100)
    )
    np.testing.assert_allclose(further.params_, far.params_, atol=1e-5)


@pytest.mark.parametrize(
    "noise", [stats.t(3), stats.expon(), stats.lognorm(1.5)], ids=lambda law: law.dist.name
)
def test_auto_keeps_the_share_under_the_fit(noise):
    rng, taus = np.random.default_rng(0), np.array([0.01, 0.1, 0.25, 0.5, 0.9, 0.99])
    X = rng.standard_normal((100_000, 5))
    y = X.sum(axis=1) + (1 + np.abs(X[:, 0]) / 2) * noise.rvs(len(X), random_state=rng)
    model = QuantileRegression(taus, smoothing="auto").fit(X, y)
    np.testing.assert_allclose((y[:, None] < model.predict(X)).mean(axis=0), taus, atol=0.003)


@pytest.mark.parametrize("clustered", [False, True])
def test_the_sandwich_is_its_formula(clustered):
    (X, y), w, taus = regression(20_000, 3), 1 + np.arange(20_000) % 3.0, [0.3, 0.8]
    groups = np.arange(len(y)) % 300 if clustered else None
    model = QuantileRegression(taus, smoothing=0.5, inference="sandwich").fit(X, y, w, groups)
    for k, tau in enumerate(taus):
        below = special.expit((model.predict(X, False)[:, k] - y) / 0.5)
        expected = sandwich(X, tau - below, below * (1 - below) / 0.5, w, groups)
        np.testing.assert_allclose(model.cov_[k], expected, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("name", ["weighted", "pairs"])
def test_replicates_are_refits(name):
    X, y = regression(20_000, 2)
    model = QuantileRegression(0.8, smoothing=0.2, inference=Bootstrap(3, name)).fit(X, y)
    resampler = Resampler(
        "poisson" if name == "pairs" else "exponential", derive_seed(0, "bootstrap")
    )
    units = resampler.units(Block(Matrix((Dense(X),), len(y), True), y))
    for params, w in zip(
        model.bootstrap_params_, resampler.weights(units, resampler.keys(range(3))), strict=True
    ):
        _, expected = smooth_optimum(X, y, logistic_loss(0.8, 0.2), model.params_, w)
        np.testing.assert_allclose(params, expected, atol=2e-5)


@pytest.mark.parametrize("method", ["sandwich", Bootstrap(20), Bootstrap(20, "score")], ids=str)
def test_a_tiny_width_has_the_errors_of_the_exact_fit(method):
    X, y = regression(20_000, 2)
    smooth, exact = (
        QuantileRegression(0.7137, smoothing=h, inference=method).fit(X, y) for h in (1e-8, None)
    )
    np.testing.assert_allclose(smooth.stderr_, exact.stderr_, rtol=0.07)


@whatever_auto_says
def test_intervals_and_tests_across_quantiles_hold_their_level():
    taus, covered, kept = np.array([0.5, 0.8]), [], []
    truth = np.array([[z, 3 * z, 1] for z in special.ndtri(taus)])
    for rng in map(np.random.default_rng, range(200)):
        X = rng.random((1500, 2))
        y = X[:, 1] + (1 + 3 * X[:, 0]) * rng.standard_normal(len(X))
        model = QuantileRegression(taus, smoothing="auto", inference="sandwich").fit(X, y)
        covered.append((model.conf_int()[..., 0] < truth) & (truth < model.conf_int()[..., 1]))
        kept.append(model.wald_test("x1", equal_across_quantiles=True).pvalue > 0.05)
    assert 0.925 <= np.mean(covered) <= 0.975
    assert 0.915 <= np.mean(kept) <= 0.985


def test_a_replicate_may_lose_a_level():
    X, y = regression(500, 2)
    X[:, 1] = np.arange(500) < 2
    with pytest.warns(InferenceWarning, match="replicates lost a rare level"):
        model = QuantileRegression(smoothing=0.3, inference=Bootstrap(40, "pairs")).fit(X, y)
    assert np.isnan(model.bootstrap_params_).any(axis=0).tolist() == [False, False, True]


@pytest.mark.parametrize("method", SMOOTH_METHODS, ids=str)
@whatever_auto_says
def test_on_a_device(method, never_direct):
    X, y = regression(5000, 3)
    X[:, 2] = np.arange(len(y)) < 20
    on_card, on_host = (
        QuantileRegression([0.3, 0.7], smoothing="auto", inference=method).fit(move(X), move(y))
        for move in (put, np.asarray)
    )
    assert on_card.device_ == "cuda"
    np.testing.assert_allclose(on_card.params_, on_host.params_, rtol=1e-6)
    np.testing.assert_allclose(on_card.stderr_, on_host.stderr_, rtol=1e-5)


def test_too_few_iterations():
    with pytest.warns(ConvergenceWarning, match="Raise max_iter from 1"):
        model = QuantileRegression(smoothing=0.1, max_iter=1).fit(*regression(50_000, 3))
    assert not model.converged_
    assert model.gap_ > 1e-9


def test_the_summary_claims_no_certificate():
    text = repr(QuantileRegression(smoothing=0.25).fit(*regression(100, 2)).summary())
    assert "Smoothing  0.25" in text
    assert "Optimum    converged" in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"smoothing": h}, "'auto' or a positive") for h in (0, -1, np.nan, np.inf, True, "x")),
        ({"solver": "irls"}, "leave solver out"),
        ({"inference": "nid"}, "'nid' is for the check loss"),
        ({"inference": Bootstrap(method="blb")}, "'blb' is for the check loss"),
        ({"inference": Sandwich(kernel="gau")}, "its own kernel"),
    ],
)
def test_bad_options_are_refused_before_the_data_is_read(options, message):
    with pytest.raises(ValueError, match=message):
        QuantileRegression(**{"smoothing": 1, **options}).fit(None, None)
