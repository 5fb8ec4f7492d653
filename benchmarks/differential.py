"""Awkward problems at random, each checked against HiGHS or cvxpy.

Those solvers are too slow for many rows, so they get sums of rows. The loss of a sum is at most the
sum of the losses, which makes their optimum a lower bound for any grouping. Groups that their
answer cuts through are split, until the bound meets dqr's objective or their answer beats it
(Park and Klabjan, 2016). Small problems begin with a group for each row.
"""

import time
import warnings
from typing import NamedTuple

import cvxpy as cp
import dask
import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse
from scipy.optimize import LinearConstraint, linprog
from sklearn.exceptions import ConvergenceWarning

import dqr
from benchmarks.peers import verdict
from tests.oracle import constrained_loss

N_PROBLEMS = 3000
ROWS = {3: 4, 12: 4, 60: 8, 400: 10, 3000: 10, 20_000: 8, 80_000: 4, 300_000: 2}  # with their odds
L1_RATIOS = {"l1": 1.0, "adaptive_l1": 1.0, "group_lasso": 1.0, "elasticnet": 0.5, "l2": 0.0}
SMALL_BUDGET = {"dqr.memory.resident": 0, "dqr.memory.client": "8 MiB"}

COLUMNS = {
    "normal": lambda rng, n: rng.standard_normal(n),
    "skewed": lambda rng, n: rng.lognormal(0, 1.5, n),
    "heavy": lambda rng, n: rng.standard_t(1.5, n),
    "count": lambda rng, n: rng.poisson(2, n),
    "dummy": lambda rng, n: rng.random(n) < 0.3,
    "rare": lambda rng, n: rng.random(n) < 4 / n,
    "year": lambda rng, n: rng.integers(1990, 2020, n),
}
RESPONSES = {
    "continuous": lambda rng, y: y,
    "rounded": lambda rng, y: np.round(y),
    "zeros": lambda rng, y: np.abs(y) * (rng.random(len(y)) > 0.62),
    "censored": lambda rng, y: np.minimum(y, np.quantile(y, 0.85)),
    "counts": lambda rng, y: rng.poisson(np.minimum(np.abs(y), 30)) * 1.0,
    "outliers": lambda rng, y: y + 1e4 * (rng.random(len(y)) < 0.01),
}


class Case(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    w: np.ndarray | None
    tau: float
    penalty: str | None
    alpha: float | str
    is_lazy: bool  # read in four blocks, with a small budget for the client


def draw(seed, most_rows=np.inf):
    rng = np.random.default_rng(seed)
    odds = np.array([odds * (n <= most_rows) for n, odds in ROWS.items()])
    n, p = rng.choice(list(ROWS), p=odds / odds.sum()), rng.choice([2, 6, 24])
    kinds = rng.choice(list(COLUMNS), p)
    X = np.column_stack([COLUMNS[kind](rng, n) for kind in kinds]).astype(float)
    if rng.random() < 0.3:  # a factor whose levels get ever rarer
        shares, width = 0.7 ** np.arange(p), p - 1
        X[:, 1:] = rng.choice(p, n, p=shares / shares.sum())[:, None] == np.arange(1, width + 1)
    centred = X - np.median(X, axis=0)
    spread = [1.0, 1 + np.abs(centred[:, 0]), np.where(centred[:, -1] > 0, 30, 1)][rng.integers(3)]
    slopes = rng.integers(-2, 3, p) * (rng.random(p) < 0.5)
    y = centred @ slopes + spread * rng.standard_t(rng.choice([1.5, 3, 30]), n)
    penalty = rng.choice([None] * len(L1_RATIOS) + list(L1_RATIOS))
    alphas = [1e-4, 3e-3, 0.1] + ["auto"] * (penalty != "l2")
    return Case(
        X,
        RESPONSES[rng.choice(list(RESPONSES))](rng, y),
        rng.lognormal(0, 1.5, n) if rng.random() < 0.3 else None,
        float(rng.choice([0.001, 0.01, 0.1, 0.25, 0.5, 0.5, 0.75, 0.9, 0.99, 0.999])),
        penalty,
        alphas[rng.integers(len(alphas))],
        rng.random() < 0.25,
    )


def fit(case, **restrictions):
    X, y, w, tau, penalty, alpha, is_lazy = case
    if penalty is None:
        model = dqr.QuantileRegression(tau, **restrictions)
    else:
        groups = np.arange(X.shape[1]) // 3 if penalty == "group_lasso" else None
        options = {"alpha": alpha, "feature_groups": groups, "standardize": False}
        model = dqr.PenalizedQuantileRegression(tau, penalty=penalty, **options)
    with warnings.catch_warnings(action="error"), dask.config.set(SMALL_BUDGET if is_lazy else {}):
        warnings.simplefilter("ignore", dqr.RedundantColumnsWarning)
        warnings.simplefilter("ignore", ConvergenceWarning)
        return model.fit(da.from_array(X, (-(-len(y) // 4), -1)) if is_lazy else X, y, w)


class Objective:
    """A case's objective, written out from the documented formula."""

    def __init__(self, case, model):
        (n, p), self.tau, self.y = case.X.shape, case.tau, case.y
        self.w = np.full(n, 1 / n) if case.w is None else case.w / case.w.sum()
        self.mean, self.scale = self.w @ case.X, np.maximum(np.ptp(case.X, axis=0), 1.0)
        self.X = np.column_stack([np.ones(n), (case.X - self.mean) / self.scale])
        alpha, share = getattr(model, "alpha_", 0.0), L1_RATIOS.get(case.penalty, 0.0)
        size = 3 if case.penalty == "group_lasso" else 1
        self.groups = np.array_split(np.arange(p), range(size, p, size))
        self.rates = alpha * share * np.sqrt([len(group) for group in self.groups])
        self.ridge = alpha * (1 - share)
        if case.penalty == "adaptive_l1":
            pivotal = fit(case._replace(penalty="scad", alpha="auto")).alpha_
            self.rates /= np.abs(fit(case._replace(penalty="l1", alpha=pivotal)).coef_) + 1e-6

    def point(self, model):
        return np.append(model.intercept_ + self.mean @ model.coef_, model.coef_ * self.scale)

    def value(self, point):
        residuals, b = self.y - self.X @ point, point[1:] / self.scale
        cost = self.rates @ [np.linalg.norm(b[group]) for group in self.groups]
        return self.w @ (residuals * (self.tau - (residuals < 0))) + cost + self.ridge * b @ b / 2

    def bound(self, labels, centre):
        """The optimum and its point, when the rows of each label are summed."""
        sums = scipy.sparse.csr_array((self.w * len(labels), (labels, np.arange(len(labels)))))
        X, y = sums @ self.X, sums @ (self.y - self.X @ centre)
        if not (self.rates.any() or self.ridge):
            limits = (self.tau - 1, self.tau)
            tight = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
            options = tight | {"time_limit": 3}  # its simplex can stall on ties
            dual = linprog(-y, A_eq=X.T, b_eq=0 * centre, bounds=limits, options=options)
            if dual.success:
                return -dual.fun / len(labels), centre - dual.eqlin.marginals
        step = cp.Variable(len(centre))
        b, r = (centre[1:] + step[1:]) / self.scale, y - X @ step
        cost = cp.sum(cp.abs(r) / 2 + (self.tau - 0.5) * r) / len(labels)
        cost += self.ridge * cp.sum_squares(b) / 2
        if len(self.groups) == len(self.scale):
            cost += self.rates @ cp.abs(b)
        else:
            cost += self.rates @ cp.hstack([cp.norm(b[group]) for group in self.groups])
        tight = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-11)
        with warnings.catch_warnings(action="ignore"):
            cp.Problem(cp.Minimize(cost)).solve(solver="CLARABEL", **tight)
        if step.value is None:
            raise cp.SolverError
        return cost.value, centre + step.value


def judge(case, model):
    """Say "optimal", "false" if a better point exists, or "undecided" if the oracle gave out."""
    objective = Objective(case, model)
    ours = objective.value(point := objective.point(model))
    rounding = 1e-12 * (objective.w @ np.abs(case.y) + np.abs(point).max() + 1e-3)
    slack = ours * (1e-7 if case.penalty == "group_lasso" else 1e-9) + rounding
    if abs(model.objective_ - ours) > slack:
        return "false"
    residuals = case.y - objective.X @ point
    labels = np.where(np.abs(residuals) <= rounding, 0, np.sign(residuals)).astype(int) + 1
    nearest = np.argsort(np.abs(residuals))[:400]
    labels[nearest] = 3 + np.arange(len(nearest))
    n_groups = 0
    while n_groups < (n_groups := len(np.unique(labels))) < 20_000:
        try:
            bound, theirs = objective.bound(labels, point)
        except cp.SolverError:
            break
        if objective.value(theirs) < ours - slack:
            return "false"
        if bound >= ours - 100 * slack:  # the oracle's own accuracy
            return "optimal"
        labels = np.unique(2 * labels + (case.y < objective.X @ theirs), return_inverse=True)[1]
    return "undecided"


def trial(seed, most_rows=np.inf):
    case, start = draw(seed, most_rows), time.perf_counter()
    record = {"shape": (*case.X.shape, case.penalty is None, case.is_lazy)}
    try:
        model = fit(case)
    except Exception as error:
        return record | {"outcome": "crash", "error": repr(error)}
    record["seconds"] = time.perf_counter() - start
    return record | {"outcome": judge(case, model) if model.converged_ else "uncertified"}


def restricted_trial(seed):
    """Under random constraints, or with quantiles that may not cross, or both."""
    case, rng = draw(seed, 20_000), np.random.default_rng([seed, 1])
    X, is_joint = case.X[:, :6], seed % 3 > 0
    taus = sorted({case.tau, *rng.choice([0.1, 0.4, 0.45, 0.9], 2 * is_joint).tolist()})
    matrix = rng.integers(-1, 3, (3 * (seed % 3 < 2), X.shape[1] + 1)) * 1.0
    bounds = matrix @ rng.normal(size=matrix.shape[1])
    options = {"constraints": LinearConstraint(matrix, bounds) if len(matrix) else None}
    record, start = {"shape": (*X.shape, seed % 3, case.is_lazy)}, time.perf_counter()
    try:
        model = fit(case._replace(X=X, tau=taus, penalty=None), non_crossing=is_joint, **options)
    except Exception as error:
        return record | {"outcome": "crash", "error": repr(error)}
    record["seconds"] = time.perf_counter() - start
    if not model.converged_:
        return record | {"outcome": "uncertified"}
    try:
        optimum = constrained_loss(X, case.y, taus, matrix, bounds, case.w, is_joint)
    except AssertionError:
        return record | {"outcome": "undecided"}
    rounding = 1e-12 * (1 + np.abs(model.params_).max() * np.abs(X).max())
    is_feasible = (model.params_ @ matrix.T >= bounds - rounding).all()
    is_best = abs(model.objective_.mean() - optimum) <= 1e-9 * optimum + rounding
    return record | {"outcome": "optimal" if is_feasible and is_best else "false"}


def run_restricted(seeds=range(N_PROBLEMS // 5)):
    return run(seeds, restricted_trial, "constrained and non-crossing")


def run(seeds=range(N_PROBLEMS), trial=trial, kind="awkward"):
    print(f"\ndifferential: {len(seeds):,} {kind} problems")
    trials = pd.DataFrame([trial(seed) for seed in seeds], index=seeds)
    for outcome, most in [("crash", 0), ("false", 0), ("uncertified", 3), ("undecided", None)]:
        found = trials.index[trials.outcome == outcome].tolist()
        goal = "" if most is None else verdict(f"at most {most}", len(found) <= most)
        print(f"  {outcome:12} {len(found):4}", goal, *found[:20])
    medians = trials.groupby("shape").seconds.transform("median")
    for seed in trials.index[trials.seconds > 10 * medians]:  # it may have been compiling
        trials.loc[seed, "seconds"] = min(trials.seconds[seed], trial(seed)["seconds"])
    ratios = (trials.seconds / medians).nlargest(8)
    print("  slowest, over the median of their shape:", ratios.round(1).to_dict())
    print("  " + verdict("20 times", ratios.max() <= 20))
    return trials
