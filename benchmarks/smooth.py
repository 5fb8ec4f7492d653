"""Smoothed quantiles beside conquer, Huber beside its peers, and every loss out of core."""

import os
import warnings
from pathlib import Path

import dask.dataframe as dd
import numpy as np
from scipy import special
from sklearn.linear_model import HuberRegressor

import dqr
from benchmarks.in_memory import WORKLOADS
from benchmarks.out_of_core import files, plain_read, small_cluster, timed
from benchmarks.peers import best_time, in_r, verdict, with_intercept
from dqr.losses import HUBER_DELTA

TAU, SPEED_UP, MOST_PASSES = 0.9, 5, 8
ROW = "  {:28} {:9.4f} s   objective {:.12f}".format


def conquer(X, y, h):
    result = in_r(Path(__file__).with_name("conquer.R"), np.column_stack([y, X]), TAU, h)
    return result[0], result[1:]


def rlm(X, y):
    from statsmodels.robust import norms, robust_linear_model

    model = robust_linear_model.RLM(y, with_intercept(X), norms.HuberT(HUBER_DELTA))
    return best_time(lambda: model.fit().params)


def huber_regressor(X, y):
    seconds, model = best_time(lambda: HuberRegressor(epsilon=HUBER_DELTA, alpha=0).fit(X, y))
    return seconds, np.append(model.intercept_, model.coef_)


def race(ours, peers, objective):
    """Each maps a label to a function that returns its best time and its coefficients."""
    times = {}
    for label, contender in {**ours, **peers}.items():
        try:
            with warnings.catch_warnings(action="ignore"):
                times[label], params = contender()
        except ImportError as error:
            print(f"  {label:28} no result: {error}")
            continue
        print(ROW(label, times[label], objective(params)), flush=True)
    if peer_times := [times[label] for label in peers if label in times]:
        for label in ours:
            ratio = min(peer_times) / times[label]
            print(f"  {label} is {ratio:.1f}x as fast", verdict(f"{SPEED_UP}x", ratio >= SPEED_UP))


def smoothed(X, y):
    model = dqr.QuantileRegression(TAU, smoothing="auto").fit(X, y)
    h, given = model.smoothing_, dqr.QuantileRegression(TAU, smoothing=model.smoothing_)
    print(f" smoothed at tau {TAU}, h {h:.4g}, in {model.n_passes_} passes")

    def objective(params):
        u = y - params[0] - X @ params[1:]
        return np.mean(TAU * u + h * (np.logaddexp(0, -u / h) - np.log(2)))

    ours = {
        "dqr, h given": lambda: best_time(lambda: given.fit(X, y).params_),
        "dqr, h chosen": lambda: best_time(lambda: model.fit(X, y).params_),
    }
    race(ours, {"conquer": lambda: conquer(X, y, h)}, objective)


def huber(X, y):
    """The peers estimate scales of their own. All objectives are shown at ours."""
    model = dqr.RobustRegression("huber").fit(X, y)
    print(f" Huber at scale {model.scale_:.4g}, in {model.n_passes_} passes")

    def objective(params):
        return special.huber(HUBER_DELTA, (y - params[0] - X @ params[1:]) / model.scale_).mean()

    peers = {"statsmodels": lambda: rlm(X, y), "scikit-learn": lambda: huber_regressor(X, y)}
    race({"dqr": lambda: best_time(lambda: model.fit(X, y).params_)}, peers, objective)


def run():
    for name in ("tall", "wide"):
        X, y = WORKLOADS[name][0]()
        print(f"\nsmooth {name}: {len(y):,} x {X.shape[1]}")
        smoothed(X, y)
        huber(X, y)


def out_of_core():
    models = {"smoothed": dqr.QuantileRegression(TAU, smoothing="auto")}
    for loss in ("logcosh", "huber", "cauchy", "rank", "squared"):
        models[loss] = dqr.RobustRegression(loss)
    print("\nsmooth out of core: the continuous workload")
    with small_cluster(2) as client:
        table, started = files("continuous"), client.run(os.getpid)
        read, _ = timed(lambda: plain_read(dd.read_parquet(table)))
        print(f"  plain read {read:6.1f} s")
        for name, model in models.items():
            seconds, _ = timed(lambda model=model: model.fit(table, "y"))
            met = model.converged_ and model.n_passes_ <= MOST_PASSES
            print(
                f"  {name:10} {seconds:6.1f} s = {seconds / read:.1f} reads, "
                f"{model.n_passes_} passes {verdict(MOST_PASSES, met)}, "
                f"objective {model.objective_:.12f}, gap {model.gap_:.0e}",
                flush=True,
            )
        restarts = set(client.run(os.getpid).values()) - set(started.values())
        print(f"  {len(restarts)} worker restarts")
