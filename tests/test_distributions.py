"""The Cosh distributions, against quadrature and SciPy's own."""

import numpy as np
import pytest
from scipy import integrate, stats

from dqr import RobustRegression
from dqr.distributions import cosh, fisher_information, skewed_cosh

TAUS = [0.0, 0.25, 0.5, 0.9, 1.2]
X = np.array([-30, -2.0, 0.0, 0.3, 4, 30])


def integral(function, tau, upper=300):
    def integrand(x):
        return function(x) * np.exp((0.5 - tau) * x) / np.cosh(x)

    return integrate.quad(integrand, -300, upper, points=[-10, -1], epsabs=1e-10, limit=200)[0]


def test_the_median_case_is_cosh():
    np.testing.assert_allclose(cosh.pdf(X), 1 / (np.pi * np.cosh(X)))
    for method in ("pdf", "cdf", "sf"):
        expected = getattr(cosh(1, 2), method)(X)
        np.testing.assert_allclose(getattr(skewed_cosh(0.5, 1, 2), method)(X), expected)


def test_table_7():
    quarter = np.sqrt(4 - 2 * np.sqrt(2))
    expected = np.pi * np.array([np.sqrt(2), quarter, 1, quarter, np.sqrt(2)])
    np.testing.assert_allclose(1 / skewed_cosh.pdf(0, [0, 0.25, 0.5, 0.75, 1]), expected)


@pytest.mark.parametrize("tau", TAUS)
def test_against_quadrature(tau):
    law, kappa = skewed_cosh(tau), integral(np.ones_like, tau)
    np.testing.assert_allclose(law.pdf(X), np.exp((0.5 - tau) * X) / np.cosh(X) / kappa)
    for x in (-0.7, 2.0):
        assert law.cdf(x) == pytest.approx(integral(np.ones_like, tau, x) / kappa)
    for k in (1, 2, 3, 4):
        assert law.moment(k) == pytest.approx(integral(lambda x, k=k: x**k, tau) / kappa, abs=1e-9)
    information = integral(lambda x: (np.tanh(x) + tau - 0.5) ** 2, tau) / kappa
    assert fisher_information(tau, 3) == pytest.approx(information / 9)


@pytest.mark.parametrize("tau", TAUS)
def test_far_tails(tau):
    law, shares = skewed_cosh(tau), np.array([1e-30, 1e-5, 0.4, 0.99])
    np.testing.assert_allclose(law.cdf(law.ppf(shares)), shares)
    np.testing.assert_allclose(law.sf(law.isf(shares)), shares)
    assert law.logpdf(1e300) == pytest.approx(-(tau + 0.5) * 1e300)


@pytest.mark.parametrize(("loc", "scale"), [(0, 1), (1e9, 3), (0, 1e-12)])
def test_maximum_likelihood(loc, scale):
    x = skewed_cosh.rvs(0.8, size=5000, random_state=0)
    expected = stats.rv_continuous.fit(skewed_cosh, x, 0.8, loc=0, scale=1)
    np.testing.assert_allclose(expected, [0.8, 0, 1], atol=0.06)
    tau, found_loc, found_scale = skewed_cosh.fit(loc + scale * x)
    found = [tau, (found_loc - loc) / scale, found_scale / scale]
    np.testing.assert_allclose(found, expected, atol=2e-4)


def test_log_cosh_regression_is_the_likeliest_location():
    x = cosh.rvs(5, 2, size=300, random_state=0)
    model = RobustRegression(scale=2, fit_intercept=False).fit(np.ones((300, 1)), x)
    assert skewed_cosh.fit(x, ftau=0.5, fscale=2) == pytest.approx((0.5, model.coef_[0], 2))


def test_bad_input():
    assert np.isnan(skewed_cosh.pdf(0, 1.5))
    with pytest.raises(ValueError, match="strictly between"):
        fisher_information(2)
    for data in ([1, np.nan], [3, 3], []):
        with pytest.raises(ValueError, match="finite, and not constant"):
            skewed_cosh.fit(data)
