"""One contract for every smooth loss, and for the pass that sums it."""

import array_api_strict as xp
import numpy as np
import pytest
from scipy import integrate, special

from dqr import arrays
from dqr.blocks.block import Block
from dqr.blocks.forms import Dense
from dqr.blocks.matrix import Matrix
from dqr.losses import Cauchy, Huber, LogCosh, RankScores, SmoothCheck, Squared, select, stack
from dqr.passes.expansion import Expand
from tests.oracle import regression

CARD = xp.Device("device1")
TAUS, WIDTHS = np.array([0.2, 0.9]), np.array([0.5, 3.0])
S = WIDTHS[:, None]

KNOTS, SHARES = np.array([-6.0, -1.0, 0.5, 5.0]), np.array([[0, 0.2, 0.7, 1], [0, 0.5, 0.6, 1]])


def rank_loss(u, shares):
    def integrand(t):
        return (np.interp(t, KNOTS, shares) - (t > u)) ** 2

    return integrate.quad(integrand, -30, 30, points=[*KNOTS, u])[0]


# Each loss, and its definition written with no care for overflow.
LOSSES = {
    "smooth check": (
        SmoothCheck(TAUS, WIDTHS),
        lambda u: S * np.log(np.cosh(u / (2 * S))) + (TAUS[:, None] - 0.5) * u,
    ),
    "logcosh": (LogCosh(WIDTHS), lambda u: S * np.log(np.cosh(u / S))),
    "huber": (Huber(WIDTHS), lambda u: S * special.huber(1.345, u / S)),
    "cauchy": (Cauchy(WIDTHS), lambda u: S * np.log(1 + (u / S) ** 2)),
    "squared": (Squared(WIDTHS), lambda u: u**2 / (2 * S)),
    "rank": (
        RankScores(np.tile(KNOTS, (2, 1)), SHARES, np.full(2, np.inf)),
        lambda u: [[rank_loss(each, SHARES[k]) for each in u[k]] for k in range(2)],
    ),
}
RESIDUALS = 4 * np.random.default_rng(0).standard_normal((2, 60))


@pytest.fixture(params=LOSSES)
def loss(request):
    return LOSSES[request.param][0]


def block(X, y, w=None, put=np.asarray):
    matrix = Matrix((Dense(put(X)),), len(y), True)
    return Block.of(
        matrix, put(y), sample_weight=None if w is None else put(w), leverage=put(np.ones(len(y)))
    )


def expand(loss, data, **options):
    centres = np.array([[1.0, 0.5, 2.0], [0.0, 1.0, 1.0]])
    requests = [Expand(centres[k], select(loss, [k]), **options) for k in range(2)]
    return centres, Expand.answer(data, requests)


@pytest.mark.parametrize("name", LOSSES)
def test_values(name):
    loss, definition = LOSSES[name]
    np.testing.assert_allclose(loss.value(RESIDUALS), definition(RESIDUALS), atol=1e-12)


def test_derivatives(loss):
    for function, derivative in [(loss.value, loss.slope), (loss.slope, loss.curvature)]:
        differences = (function(RESIDUALS + 1e-6) - function(RESIDUALS - 1e-6)) / 2e-6
        np.testing.assert_allclose(derivative(RESIDUALS), differences, atol=1e-7)


def test_extreme_residuals(loss):
    largest = 1e150 if isinstance(loss, Squared) else 1e307  # beyond, a square is not a float
    sizes = np.array([0, 1e-320, 1e-20, 1e3, 1e20, largest])
    residuals = np.tile(np.append(-sizes, sizes), (2, 1))
    value, slope, curvature = loss.derivatives(residuals)
    assert np.isfinite([value, slope, curvature]).all()
    assert (np.diff(value[:, [3, 4, 5]]) > 0).all()
    assert (np.sign(slope[:, [3, 4, 9, 10]]) == [-1, -1, 1, 1]).all()


def test_a_narrow_smooth_check_is_the_check_loss():
    residuals = np.array([[-1.7e308, -1.0, 1.0, 1.7e308]])
    value, slope, curvature = SmoothCheck(np.array([0.9]), np.array([1e-300])).derivatives(
        residuals
    )
    np.testing.assert_allclose(slope, [[-0.1, -0.1, 0.9, 0.9]])
    np.testing.assert_allclose(value, slope * residuals)
    assert not curvature.any()


@pytest.mark.parametrize("name", ["smooth check", "logcosh", "huber"])
def test_the_kink_is_the_spread_of_the_curvature(name):
    loss, grid = LOSSES[name][0], np.linspace(-100, 100, 400_001)
    curvature = loss.curvature(np.tile(grid, (2, 1)))
    variance = integrate.trapezoid(curvature * grid**2) / integrate.trapezoid(curvature)
    np.testing.assert_allclose(loss.kink, np.sqrt(variance), rtol=1e-3)


def test_fits_are_independent(loss):
    swapped = stack([select(loss, [1]), select(loss, [0])])
    assert (swapped.value(RESIDUALS[::-1]) == loss.value(RESIDUALS)[::-1]).all()


def test_the_expansion_is_the_weighted_sums(loss):
    (X, y), w = regression(50, 2), np.arange(50) % 3 + 1
    basis = np.random.default_rng(0).standard_normal((3, 2))
    centres, weighted = expand(loss, block(X, y, 1.0 * w), basis=basis)
    X, y = X.repeat(w, axis=0), y.repeat(w)
    design = np.column_stack([np.ones(len(y)), X])
    value, slope, curvature = loss.derivatives(y - centres @ design.T)
    for found in (weighted, expand(loss, block(X, y), basis=basis)[1]):
        for k, (total, gradient, hessian) in enumerate(found):
            assert total == pytest.approx(value[k].sum())
            np.testing.assert_allclose(gradient, -slope[k] @ design)
            np.testing.assert_allclose(
                hessian, basis.T @ (design.T * curvature[k]) @ design @ basis
            )


def test_a_hessian_is_optional_and_may_be_thinned(loss):
    data = block(*regression(100_000, 2))
    assert expand(loss, data.with_vectors(leverage=None))[1][0].hessian is None
    full, thin = (expand(loss, data, basis=np.eye(3), rate=rate)[1] for rate in (np.inf, 0.4))
    for exact, estimate in zip(full, thin, strict=True):
        assert 0 < np.abs(estimate.hessian - exact.hessian).max() < 0.05 * exact.hessian.max()


def test_array_libraries(loss):
    def put(values):
        return xp.asarray(values, device=CARD)

    on_card = loss.derivatives(put(RESIDUALS))
    np.testing.assert_allclose(arrays.to_host(*on_card), loss.derivatives(RESIDUALS), atol=1e-14)
    on_card, on_host = (
        expand(loss, block(*regression(99, 2), put=move), basis=np.eye(3), rate=0.5)[1]
        for move in (put, np.asarray)
    )
    for found, expected in zip(on_card[1], on_host[1], strict=True):
        np.testing.assert_allclose(found, expected)
