"""Answers that owe nothing to dqr."""

import warnings
from itertools import product

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog, minimize
from scipy.special import expit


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


def smooth_optimum(X, y, loss, start, w=None):
    """The least mean loss and where it lies, by BFGS. `loss` gives values and slopes."""
    X, w = np.column_stack([np.ones(len(y)), X]), np.ones(len(y)) if w is None else w

    def objective(params):
        values, slopes = loss(y - X @ params)
        return np.average(values, weights=w), -(w * slopes) @ X / w.sum()

    result = minimize(objective, start, jac=True, options={"gtol": 1e-11})
    return result.fun, result.x


def logistic_loss(tau, h):
    """The check loss convolved with a logistic kernel, less its value at zero."""
    return lambda u: (tau * u + h * (np.logaddexp(0, -u / h) - np.log(2)), tau - expit(-u / h))


def sandwich(X, slopes, curvatures, w, groups=None):
    """The covariance of an M-estimator, with the usual factors for small samples."""
    X, n = np.column_stack([np.ones(len(X)), X]), w.sum() ** 2 / (w @ w)
    bread, scores = np.linalg.inv((X.T * w * curvatures) @ X), X * (w * slopes)[:, None]
    if groups is None:
        return bread @ scores.T @ scores @ bread * n / (n - X.shape[1])
    scores = np.array([scores[groups == group].sum(axis=0) for group in np.unique(groups)])
    return bread @ scores.T @ scores @ bread * len(scores) / (len(scores) - 1)


def sparse_regression(n, p, seed=0, correlation=0.5, n_signals=5):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    for j in range(1, p):
        X[:, j] = correlation * X[:, j - 1] + (1 - correlation**2) ** 0.5 * X[:, j]
    b = np.zeros(p)
    b[rng.choice(p, n_signals, replace=False)] = rng.uniform(1, 2, n_signals)
    return X, 1 + X @ b + (1 + np.abs(X[:, 0]) / 2) * rng.standard_t(3, n), b


def penalised_optimum(X, y, tau, l1=0.0, l2=0.0, groups=None, w=None, intercept=True):
    """The least mean check loss + sum l1 |b| + sum l2 b^2 / 2, from cvxpy.

    With `groups`, each group pays l1 times its norm and the root of its size.
    """
    import cvxpy as cp

    w = np.full(len(y), 1 / len(y)) if w is None else w / w.sum()
    b, offset = cp.Variable(X.shape[1]), cp.Variable() if intercept else 0
    r = y - X @ b - offset
    cost = w @ (cp.abs(r) / 2 + (tau - 0.5) * r)
    if groups is None:
        cost += cp.sum(cp.multiply(l1, cp.abs(b)))
    else:
        members = [np.flatnonzero(groups == g) for g in np.unique(groups)]
        cost += sum(l1 * np.sqrt(len(each)) * cp.norm(b[each]) for each in members)
    if np.any(l2):
        cost += cp.sum(cp.multiply(l2 / 2, cp.square(b)))
    tight = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-11)
    with warnings.catch_warnings(action="ignore"):
        cp.Problem(cp.Minimize(cost)).solve(solver="CLARABEL", **tight)
    return cost.value


def constrained_loss(X, y, taus, matrix=None, bounds=0.0, w=None, non_crossing=False):
    """The least mean loss over the quantiles, from HiGHS, if `matrix @ params >= bounds` at each.

    With `non_crossing`, neighbours are ordered at every corner of the box of the columns' ranges.
    """
    X, taus = np.column_stack([np.ones(len(y)), X]), np.sort(np.atleast_1d(taus))
    w, each = np.ones(len(y)) if w is None else w, sparse.eye_array(len(taus))
    matrix = np.empty((0, X.shape[1])) if matrix is None else matrix
    links, ends = [sparse.kron(each, matrix)], [np.resize(bounds, len(taus) * len(matrix))]
    if non_crossing:
        corners = np.unique(list(product(*zip(X.min(0), X.max(0), strict=True))), axis=0)
        links.append(sparse.csr_array(np.kron(np.diff(each.toarray(), axis=0), corners)))
        ends.append(np.zeros(links[-1].shape[0]))
    rows, ends = sparse.vstack([sparse.kron(each, X), *links]), np.concatenate(ends)
    limits = [np.outer(w, [tau - 1, tau]) for tau in taus] + [[(0, np.inf)]] * len(ends)
    tight = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    tight["time_limit"] = 10
    costs, zeros = -np.append(np.tile(y, len(taus)), ends), np.zeros(rows.shape[1])
    result = linprog(
        costs, None, None, rows.T, zeros, np.vstack(limits), "highs-ipm", options=tight
    )
    assert result.status == 0, result.message
    return -result.fun / w.sum() / len(taus)
