"""How often 95% intervals cover the truth, and how often 5% tests reject it."""

import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import dask
import numpy as np
from scipy.special import ndtri

import dqr
from benchmarks.peers import verdict

TAUS = np.array([0.25, 0.5, 0.9])
METHODS = {
    "sandwich": "sandwich",
    "nid": "nid",
    **{name: dqr.Bootstrap(100, name) for name in ("weighted", "pairs", "score", "blb")},
}


def heteroskedastic(rng, n=3000):
    """The spread grows fourfold along x0. x1 only shifts y, and x2 does nothing."""
    X = np.column_stack([rng.uniform(0, 3, n), rng.standard_normal((n, 2))])
    return X, X[:, 0] + X[:, 1] + (1 + X[:, 0]) * rng.standard_normal(n), None


def clustered(rng, n_users=300, rows_each=10):
    """The same law, but x0, x2 and half of the noise's variance belong to the user."""
    users = rng.permutation(n_users * rows_each) % n_users
    X = heteroskedastic(rng, n_users)[0][users]
    X[:, 1] = rng.standard_normal(len(users))
    noise = (rng.standard_normal(n_users)[users] + rng.standard_normal(len(users))) / 2**0.5
    return X, X[:, 0] + X[:, 1] + (1 + X[:, 0]) * noise, users


def trial(make, method, seed):
    X, y, groups = make(np.random.default_rng(seed))
    model = dqr.QuantileRegression(TAUS, inference=method, random_state=seed)
    model.fit(X, y, groups=groups)
    truth = np.array([[z, 1 + z, 1, 0] for z in ndtri(TAUS)])
    rows = np.array([[0.5, 0, 1], [2.5, 1, 0]])
    curve = model.quantile_interval(rows).reshape(2, -1, 2)
    return [
        covers(model.conf_int(), truth).mean(),
        covers(model.conf_int(uniform=True), truth).all(axis=0).mean(),
        covers(curve, truth[:, 0] + rows @ truth[:, 1:].T).mean(),
        model.wald_test("x1 = 1, x2 = 0").pvalue > 0.05,
        model.wald_test(["x1", "x2"], equal_across_quantiles=True).pvalue > 0.05,
    ]


def rare_level_trial(method, seed, n=300_000, size=30):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.standard_normal(n), np.arange(n) < size])
    y = X.sum(axis=1) + rng.standard_normal(n)
    model = dqr.QuantileRegression([0.5, 0.9], inference=method, random_state=seed).fit(X, y)
    return covers(model.conf_int()[:, 2], 1)


def covers(intervals, truth):
    return (intervals[..., 0] <= truth) & (truth <= intervals[..., 1])


def quietly(function, seed):
    with dask.config.set(num_workers=1), warnings.catch_warnings(action="ignore"):
        return function(seed)


def run(n_trials=200):
    with ProcessPoolExecutor() as pool:

        def rates(function):
            return np.mean(list(pool.map(partial(quietly, function), range(n_trials))), axis=0)

        print(f"\ncoverage, {n_trials} trials: % of intervals that cover, and of tests that accept")
        print(f"  {'':26}pointwise  uniform  new x  Wald  equal slopes")
        for make in (heteroskedastic, clustered):
            for name, method in METHODS.items():
                if (make, name) != (clustered, "nid"):
                    found = 100 * rates(partial(trial, make, method))
                    goal = verdict("93 to 97", 93 <= found[0] <= 97)
                    figures = "{:9.1f} {:8.1f} {:6.1f} {:5.1f} {:13.1f}".format(*found)
                    print(f"  {make.__name__:16}{name:10}{figures}  {goal}", flush=True)
        found = 100 * rates(partial(rare_level_trial, "sandwich"))
        print(
            f"  a level of 30 rows in 300,000: {found[0]:.1f} at tau 0.5, {found[1]:.1f} at 0.9 "
            + verdict("90 or more", found.min() >= 90)
        )
