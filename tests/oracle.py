"""Answers that owe nothing to dqr."""

import numpy as np
import pytest
from scipy.optimize import linprog


def mean_loss(residuals, tau, w=None):
    return np.average(residuals * (tau - (residuals < 0)), weights=w)


def optimal_loss(X, y, tau, w=None, intercept=True):
    """The least mean check loss, from HiGHS on the dual linear program."""
    X, y = np.asarray(X, dtype=float), np.asarray(y, dtype=float)
    w = np.ones(len(y)) if w is None else np.asarray(w, dtype=float)
    if intercept:
        X = np.column_stack([np.ones(len(y)), X - X.mean(axis=0)])
    X = X / np.maximum(np.abs(X).max(axis=0), 1e-300)
    bounds = np.column_stack([(tau - 1) * w, tau * w])
    tight = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    result = linprog(
        -y, A_eq=X.T, b_eq=np.zeros(X.shape[1]), bounds=bounds, method="highs-ipm", options=tight
    )
    assert result.status == 0, result.message
    return -result.fun / w.sum()


def assert_optimal(model, X, y, w=None, rel=1e-9, optimum=None):
    """The model's own coefficients reach the optimum, and it says so truthfully."""
    X, y = np.asarray(X, dtype=float), np.asarray(y, dtype=float)
    if optimum is None:
        optimum = optimal_loss(X, y, model.quantile, w, "Intercept" in model.term_names_)
    expected = pytest.approx(optimum, rel=rel, abs=1e-13 * np.median(np.abs(y)) + 1e-30)
    assert mean_loss(y - X @ model.coef_ - model.intercept_, model.quantile, w) == expected
    assert model.objective_ == expected
    assert model.converged_
    assert 0 <= model.gap_ <= rel


def regression(n, p, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    return X, 1 + X.sum(axis=1) + (1 + np.abs(X[:, 0]) / 2) * rng.standard_t(3, n)
