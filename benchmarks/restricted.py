"""Constraints, quantiles that do not cross, and censoring."""

import warnings
from functools import partial
from itertools import product
from pathlib import Path

import dask
import dask.array as da
import numpy as np
from scipy.special import ndtri

from benchmarks.peers import best_time, in_r, verdict, with_intercept
from benchmarks.workloads import synthetic
from dqr import QuantileRegression
from dqr.losses import check_loss

SCRIPT = Path(__file__).with_name("restricted.R")


def positive(tau=0.75):
    X, y = synthetic(1_000_000, 10, slopes=np.resize([1.0, -1.0], 10))
    model = QuantileRegression(tau, positive=True)
    seconds, _ = best_time(partial(model.fit, X, y))
    peer, *params = in_r(
        SCRIPT, np.column_stack([y, with_intercept(X)]), tau, "positive", patience=300
    )
    print(f"\npositive: 1,000,000 x 10 at {tau}, with {(model.coef_ == 0).sum()} slopes at 0")
    print(f"  dqr         {seconds:7.3f} s, loss {model.objective_:.12f}")
    loss = check_loss(y - with_intercept(X) @ params, tau).mean()
    print(f"  rq.fit.fnc  {peer:7.3f} s, loss {loss:.12f}")
    print(f"  {peer / seconds:.0f}x {verdict('40x', peer >= 40 * seconds)}")
    lazy = da.from_array(X, (100_000, -1)), da.from_array(y, 100_000)
    with dask.config.set({"dqr.memory.resident": 0}):
        plain, own = (each.fit(*lazy).n_passes_ for each in (QuantileRegression(tau), model))
    print(f"  out of core: {own} passes, against {plain} {verdict('1 more', own <= plain + 1)}")


def non_crossing():
    """Free fits to the first data do not cross. With skewed columns they do, at far corners."""
    taus, (X, y) = list(np.arange(1, 20) / 20), synthetic(100_000, 10)
    rng = np.random.default_rng(0)
    skewed, even = rng.lognormal(size=X.shape), rng.random(X.shape)
    for name, data in {
        "normal columns": (X, y),
        "skewed columns": (skewed, skewed.sum(axis=1) + rng.standard_t(3, len(y))),
        "noise that vanishes at an edge": (even, even.sum(axis=1) + even[:, 0] * X[:, 0]),
    }.items():
        print(f"\nnon-crossing: 19 quantiles of 100,000 x 10, {name}")
        times = {}
        for kind in ("free", "joint"):
            model = QuantileRegression(taus, non_crossing=kind == "joint")
            times[kind], _ = best_time(partial(model.fit, *data))
            loss, gap = model.objective_.mean(), model.gap_.max()
            print(f"  {kind:5} {times[kind]:.3f} s, loss {loss:.12f}, gap {gap:.0e}")
        ratio = times["joint"] / times["free"]
        print(f"  {ratio:.1f}x the time {verdict('5x', ratio <= 5 and model.converged_)}")


def _capped(n, p, share, seed):
    """y is cut off at 0. The slopes are 1, and the first adds a quarter of the noise's quantile."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.uniform(0, 2, n), rng.normal(size=(n, p - 1))])
    y = X.sum(axis=1) + (1 + X[:, 0] / 4) * rng.normal(size=n)
    return X, np.minimum(y - 1 - ndtri(1 - share) * np.sqrt(p + 0.9), 0.0)


def censored():
    print("\ncensored: 100 problems of 1,000 rows, beside crq")
    n_no_higher = n_lower = 0
    for seed, (p, share, tau) in enumerate(
        product([2, 5], [0.2, 0.5], [0.25, 0.5, 0.75, 0.9, 0.4])
    ):
        problems = [_capped(1000, p, share, [seed, k]) for k in range(5)]
        table = np.vstack([np.column_stack([y, with_intercept(X)]) for X, y in problems])
        fits = in_r(SCRIPT, table, tau, 0, patience=300)[1:].reshape(5, -1)
        for (X, y), params in zip(problems, fits, strict=True):
            theirs = check_loss(y - np.minimum(with_intercept(X) @ params, 0), tau).mean()
            with warnings.catch_warnings(action="ignore"):
                ours = QuantileRegression(tau, censored_at=(None, 0)).fit(X, y).objective_
            n_no_higher += not ours > theirs * (1 + 1e-9)
            n_lower += ours < theirs * (1 - 1e-9)
    print(f"  no higher in {n_no_higher} {verdict(95, n_no_higher >= 95)}, and lower in {n_lower}")
    for share in (0.1, 0.4):
        X, y = _capped(1_000_000, 10, share, 0)
        model = QuantileRegression(censored_at=(None, 0))
        seconds, _ = best_time(partial(model.fit, X, y))
        plain, _ = best_time(partial(QuantileRegression().fit, *_capped(1_000_000, 10, 1e-9, 0)))
        print(
            f"  1,000,000 x 10, {share:.0%} censored: {seconds:.3f} s, {seconds / plain:.1f} plain "
            f"fits {verdict(8, seconds <= 8 * plain and model.converged_)}"
        )


def censored_coverage(n_sets=200):
    print(f"\ncensored coverage: 95% intervals of 'auto', {n_sets} data sets of 2,000 x 2")
    for share, tau in product((0.1, 0.4), (0.25, 0.5, 0.75)):
        truth, found = np.array([1 + ndtri(tau) / 4, 1.0]), []
        model = QuantileRegression(tau, censored_at=(None, 0), inference="auto")
        for seed in range(n_sets):
            with warnings.catch_warnings(action="ignore"):
                model.fit(*_capped(2000, 2, share, seed))
            found.append([model.coef_, *model.conf_int()[1:].T])
        estimates, lower, upper = np.swapaxes(found, 0, 1)
        covered = ((lower <= truth) & (truth <= upper)).mean(axis=0).min()
        bias, error = estimates.mean(axis=0) - truth, estimates.std(axis=0) / np.sqrt(n_sets)
        print(
            f"  {share:.0%} censored, tau {tau:4}: bias {bias.round(3)} +- {error.round(3)}, "
            f"covers {covered:.1%} {verdict('90%', covered >= 0.9)}"
        )
