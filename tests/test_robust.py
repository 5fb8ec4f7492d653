"""Robust regression, against the optima of the log-cosh paper's tables and other solvers."""

import dask.dataframe as dd
import numpy as np
import pytest
from scipy import special, stats
from sklearn.utils.estimator_checks import parametrize_with_checks

from dqr import Bootstrap, RobustRegression
from dqr.solvers.smooth import dispersion as rank_solver
from examples import log_cosh as paper
from tests.helpers import SMOOTH_METHODS, lazy, put, run_check, whatever_auto_says
from tests.oracle import mean_loss, optimal_loss, regression, sandwich, smooth_optimum
from tests.problems import HARD

# Of z: the value, the slope and the curvature.
POINTWISE = {
    "logcosh": lambda z: (np.logaddexp(z, -z) - np.log(2), np.tanh(z), 1 - np.tanh(z) ** 2),
    "huber": lambda z: (special.huber(1.345, z), np.clip(z, -1.345, 1.345), np.abs(z) <= 1.345),
    "cauchy": lambda z: (np.log1p(z * z), 2 * z / (1 + z * z), 2 * (1 - z * z) / (1 + z * z) ** 2),
    "squared": lambda z: (z * z / 2, z, np.ones_like(z)),
}
LOSSES = [*POINTWISE, "rank"]
NOISELESS = ["constant y", "all zeros", "noiseless line"]
NOISY = [name for name in HARD if name not in NOISELESS and not name.startswith("tau")]


def dispersion(residuals):
    """Jaeckel's, by its definition in ranks."""
    return np.mean((2 * (stats.rankdata(residuals) - 0.5) / len(residuals) - 1) * residuals)


@parametrize_with_checks([RobustRegression(), RobustRegression("rank")])
@pytest.mark.filterwarnings("ignore::dqr.RedundantColumnsWarning")
def test_scikit_learn_checks(estimator, check):
    run_check(check, estimator)


@pytest.mark.parametrize(
    ("loss", "optimum"), [("squared", 0.7308), ("logcosh", -0.0700), ("cauchy", -0.2053)]
)
def test_table_3(loss, optimum):
    model = RobustRegression(loss, scale=1, formula="y ~ 1").fit(paper.LOCATIONS)
    assert model.intercept_ == pytest.approx(optimum, abs=5e-5)


@pytest.mark.parametrize(
    ("loss", "scale", "optimum"),
    [("squared", 1, 0.5041), ("logcosh", 1, 0.2085), ("huber", 0.1 / 1.345, 0.1492)],
)
def test_table_5(loss, scale, optimum):
    model = RobustRegression(loss, scale=scale, formula="calls ~ year").fit(paper.PHONES)
    assert model.coef_[0] == pytest.approx(optimum, abs=5e-5)


def test_table_5_by_ranks():
    """The dispersion is flat between the slopes 0.145 and 0.146."""
    (slope,) = RobustRegression("rank", formula="calls ~ year").fit(paper.PHONES).coef_
    ours, optimum = (
        dispersion(paper.PHONES.calls - b * paper.PHONES.year) for b in (slope, 0.1454)
    )
    assert ours == pytest.approx(optimum, rel=1e-12)
    assert 0.145 <= round(slope, 9) <= 0.146


def test_table_6():
    model = RobustRegression(scale=1).fit(paper.SWISS, "Fertility")
    np.testing.assert_allclose(model.coef_, [-0.205, -0.270, -0.892, 0.105, 1.402], atol=5e-4)
    errors = paper.errors_as_in_the_paper(model)
    np.testing.assert_allclose(errors, [0.069, 0.248, 0.179, 0.034, 0.373], atol=5e-4)


def test_the_example(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr("sys.argv", ["log_cosh.py", str(tmp_path / "figure.png")])
    monkeypatch.setenv("MPLBACKEND", "agg")
    paper.main()
    printed = capsys.readouterr().out
    assert "0.173 (0.2085)" in printed
    assert "smoothing=1  0 (0)" in printed
    assert (tmp_path / "figure.png").stat().st_size > 10_000


@pytest.mark.parametrize("loss", POINTWISE)
@pytest.mark.parametrize("name", NOISY)
def test_hard_problems(name, loss, never_direct):
    X, y, _ = HARD[name]
    model = RobustRegression(loss).fit(X, y)

    def of_residuals(u):
        value, slope, _ = POINTWISE[loss](u / model.scale_)
        return value, slope / model.scale_

    least = pytest.approx(smooth_optimum(X, y, of_residuals, model.params_)[0], rel=2e-9)
    assert of_residuals(y - model.predict(X))[0].mean() == least
    assert model.objective_ == least
    assert model.n_passes_ <= 8


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("name", NOISELESS)
def test_without_noise(name, loss, never_direct):
    X, y, _ = HARD[name]
    np.testing.assert_allclose(RobustRegression(loss).fit(X, y).predict(X), y, atol=1e-11)


@pytest.mark.parametrize("loss", LOSSES)
def test_units_and_partitions_do_not_matter(loss, out_of_core):
    X, y = regression(20_000, 3)
    plain, moved = RobustRegression(loss).fit(X, y), RobustRegression(loss)
    moved.fit(*lazy(X * [1e9, 1, 1e-9], 1e-7 * (y + 1e4), 4))
    assert moved.scale_ == pytest.approx(1e-7 * plain.scale_)
    assert moved.objective_ == pytest.approx(plain.objective_, rel=1e-7)
    np.testing.assert_allclose(moved.coef_ * [1e16, 1e7, 1e-2], plain.coef_, atol=2e-5)
    assert moved.n_passes_ <= 8


@pytest.mark.parametrize("loss", ["logcosh", "huber", "cauchy", "rank"])
def test_outliers_do_not_drag_the_fit(loss):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((30_000, 3))
    y = np.where(rng.random(len(X)) < 0.05, 1e100, X.sum(axis=1) + rng.standard_normal(len(X)))
    model = RobustRegression(loss).fit(X, y)
    np.testing.assert_allclose(model.coef_, 1, atol=0.03)
    assert model.scale_ == pytest.approx(1.07, abs=0.07)


def test_rank_is_exact_on_small_data():
    (X, y), w = regression(60, 3), 1 + np.arange(60) % 3
    model = RobustRegression("rank").fit(X, y, w)
    X, y = X.repeat(w, axis=0), y.repeat(w)
    i, j = np.triu_indices(len(y), 1)
    least = 2 * optimal_loss(X[i] - X[j], y[i] - y[j], 0.5, intercept=False) * len(i) / len(y) ** 2
    assert dispersion(y - model.predict(X)) == pytest.approx(least, rel=1e-9)
    assert model.objective_ * model.scale_ == pytest.approx(least, rel=1e-9)
    assert np.median(y - model.predict(X)) == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(
    ("name", "rel"), [("plain", 1e-5), ("cauchy", 1e-5), ("counts on dummies", 5e-3)]
)
def test_rank_by_its_table_is_near_the_exact_fit(name, rel, monkeypatch):
    X, y = (each[:1000] for each in HARD[name][:2])
    exact = RobustRegression("rank").fit(X, y)
    monkeypatch.setattr(rank_solver, "_MOST_PAIR_ENTRIES", 0)
    model = RobustRegression("rank").fit(X, y)
    assert 1 <= dispersion(y - model.predict(X)) / dispersion(y - exact.predict(X)) < 1 + rel
    assert np.median(y - model.predict(X)) == pytest.approx(0, abs=1e-12)


def test_rank_solves_its_equations_on_large_data():
    X, y = regression(200_000, 3)
    model = RobustRegression("rank").fit(X, y)
    residuals = y - model.predict(X)
    scores = 2 * stats.rankdata(residuals) / (len(y) + 1) - 1
    assert np.abs(scores @ X).max() < 0.01 * np.sqrt(len(y) / 3)  # of their standard error
    assert model.objective_ * model.scale_ == pytest.approx(dispersion(residuals), rel=1e-6)


@pytest.mark.parametrize("method", ["sandwich", "clustered", "iid"])
@pytest.mark.parametrize("loss", POINTWISE)
@whatever_auto_says
def test_errors_are_their_formulas(loss, method):
    (X, y), w = regression(3000, 3), np.ones(3000)
    groups = np.arange(len(y)) % 100 if method == "clustered" else None
    model = RobustRegression(loss, inference="iid" if method == "iid" else "sandwich")
    z = (y - model.fit(X, y, groups=groups).predict(X)) / model.scale_
    _, slopes, curvatures = POINTWISE[loss](z)
    if method == "iid":
        slopes, curvatures = np.sqrt(np.mean(slopes**2)), np.mean(curvatures)
    expected = sandwich(X, slopes, curvatures / model.scale_, w, groups)
    np.testing.assert_allclose(model.cov_, expected, rtol=1e-6)


@pytest.mark.parametrize(
    "method", ["iid", "sandwich", Bootstrap(400, "score"), Bootstrap(150)], ids=str
)
def test_rank_errors_are_the_asymptotic_ones(method):
    """For normal noise, Wilcoxon's slopes have variance pi / 3 and the median pi / 2."""
    rng, n = np.random.default_rng(0), 6000
    X = rng.standard_normal((n, 2)) + np.array([0, 2])
    model = RobustRegression("rank", inference=method).fit(X, rng.standard_normal(n))
    variances = np.pi * np.array([1 / 2 + 2**2 / 3, 1 / 3, 1 / 3])
    rtol = 0.05 if isinstance(method, str) else 0.15
    np.testing.assert_allclose(model.stderr_, np.sqrt(variances / n), rtol=rtol)
    if isinstance(method, Bootstrap):
        np.testing.assert_allclose(model.bootstrap_params_.std(axis=0, ddof=1), model.stderr_)
        assert (np.abs(model.bootstrap_params_.mean(axis=0) - model.params_) < model.stderr_).all()


@pytest.mark.parametrize("loss", ["huber", "rank"])
def test_a_cluster_gives_the_local_result(loss, client, frame, out_of_core):
    frame = frame.assign(user=np.arange(len(frame)) % 400)
    local, remote = (
        RobustRegression(loss, formula="y ~ a + b + city", inference="sandwich").fit(
            table, groups="user"
        )
        for table in (frame, dd.from_pandas(frame, npartitions=3))
    )
    np.testing.assert_allclose(remote.params_, local.params_, atol=1e-4)
    np.testing.assert_allclose(remote.stderr_, local.stderr_, rtol=2e-3)


@pytest.mark.parametrize(
    ("loss", "method"), list(zip(LOSSES[::-1], SMOOTH_METHODS, strict=True)), ids=str
)
def test_on_a_device(loss, method, never_direct):
    (X, y), w = regression(3000, 3), 1 + np.arange(3000) % 3.0
    on_card, on_host = (
        RobustRegression(loss, inference=method).fit(move(X), move(y), w)
        for move in (put, np.asarray)
    )
    assert on_card.device_ == "cuda"
    np.testing.assert_allclose(on_card.params_, on_host.params_, rtol=1e-6)
    np.testing.assert_allclose(on_card.stderr_, on_host.stderr_, rtol=1e-5)


@pytest.mark.parametrize("inference", [None, "iid"])
def test_results_name_no_quantile(inference, frame):
    model = RobustRegression("huber", scale=2, inference=inference).fit(frame, "y")
    text = repr(model.summary())
    assert text.startswith("Robust regression of y\n\nLoss       huber, scale 2\n")
    assert "q0.5" not in text
    assert list(model.summary().to_frame())[:2] == ["term", "estimate"]
    assert model.predict(frame).name == "fitted"
    assert model.score(frame, "y") == pytest.approx(-mean_loss(frame.y - model.predict(frame), 0.5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "log-cosh"}, "loss must be one of"),
        ({"scale": 0}, "'auto' or a positive"),
        ({"inference": "nid"}, "for the check loss"),
        ({"loss": "rank", "scale": 1}, "leave scale out"),
        ({"loss": "rank", "fit_intercept": False}, "needs an intercept"),
    ],
)
def test_bad_options_are_refused_before_the_data_is_read(options, message):
    with pytest.raises(ValueError, match=message):
        RobustRegression(**options).fit(None, None)


def test_rank_needs_an_intercept_in_a_formula_too(frame):
    with pytest.raises(ValueError, match="needs an intercept"):
        RobustRegression("rank", formula="y ~ a - 1").fit(frame)
