"""Default kernel fits and their bands, on curves that an even sample and long scales would miss."""

import numpy as np
import pytest

import dqr
from benchmarks.kernel import cycles, far_end, rare_level, rmse
from dqr import KernelQuantileRegression as Kernel


def bands(X, y, points, truth, **options):
    """Whether each holds the truth, and its width."""
    model = Kernel(inference="auto", **options).fit(X, y)
    lower, upper = np.asarray(model.quantile_interval(points)).T
    return (lower < truth) & (truth < upper), upper - lower


@pytest.mark.parametrize("n_cycles", [1, 30, 100])
def test_the_length_scale_suits_the_number_of_cycles(n_cycles):
    data = cycles(n_cycles, np.random.default_rng(10), n=8000)
    assert rmse(Kernel(), *data) < 1.5 * rmse(Kernel(length_scale=0.4), *data)


def test_noise_is_not_taken_for_a_fast_curve():
    rng = np.random.default_rng(0)
    X, y = rng.uniform(size=(8000, 2)), rng.standard_t(3, 8000)
    assert Kernel().fit(X, y).predict(X).std() < 0.05


def test_bands_cover_a_fast_curve():
    sets = (cycles(30, np.random.default_rng(seed), n=8000) for seed in (10, 11))
    covered, widths = np.hstack([bands(*data) for data in sets])
    assert covered.mean() >= 0.88
    assert np.median(widths) < 0.2


def test_bands_widen_for_a_curve_that_the_length_scale_hides():
    covered, _ = bands(*cycles(30, np.random.default_rng(10), n=8000), length_scale=10.0)
    assert covered.mean() >= 0.88


def test_a_rare_level_has_its_own_effect():
    # All points of one set rest on the same 30 rows and miss together, so it takes many sets.
    sets = (rare_level(np.random.default_rng(seed), n=100_000) for seed in range(100, 112))
    covered, widths = np.hstack([bands(*data) for data in sets])
    assert covered.mean() >= 0.88
    assert np.median(widths) < 1  # of an effect of 10


def test_the_curve_reaches_the_far_end_of_a_skewed_column():
    sets = (far_end(np.random.default_rng(seed)) for seed in range(100, 106))
    covered, widths = np.hstack([bands(*data) for data in sets])
    assert covered.mean() >= 0.88
    assert widths.max() < 20  # where y is in the hundreds


def test_auto_is_the_score_bootstrap_and_its_bands_are_saved(tmp_path):
    X, y, *_ = cycles(2, np.random.default_rng(0), n=500)
    points = [[1.0], [50.0]]  # so far out, only the prior's variance is left
    model = Kernel(inference="auto").fit(X, y)
    named = Kernel(inference=dqr.Bootstrap(method="score")).fit(X, y)
    model.save(path := tmp_path / "model.dqr")
    for other in (named, dqr.load(path)):
        np.testing.assert_allclose(other.quantile_interval(points), model.quantile_interval(points))
