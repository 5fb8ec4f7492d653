"""A whole `fit` call, checks included, beside the exact peers."""

import subprocess
import warnings
from functools import partial

import numpy as np

import dqr
from benchmarks.peers import best_time, contenders, verdict, with_intercept
from benchmarks.workloads import FLIGHTS, synthetic, table

PERCENTILES = np.arange(1, 100) / 100

# Data, quantiles, and the least speed-up over the fastest peer that counts as a pass.
WORKLOADS = {
    "small": (partial(synthetic, 5_000, 10), [0.9], 5),
    "tall": (partial(synthetic, 1_000_000, 20), [0.9], 22),
    "wide": (partial(synthetic, 200_000, 100), [0.9], 35),
    "flights": (partial(table, "nycflights13", "flights", FLIGHTS), [0.9], 25),
    "process": (partial(synthetic, 100_000, 20), PERCENTILES, 20),
    "narrow": (partial(synthetic, 4_000_000, 4, seed=1), [0.5], 18),
    "medium": (partial(synthetic, 60_000, 30, seed=2), [0.25], 15),
    "tail": (partial(synthetic, 500_000, 50, seed=3), [0.99], 30),
    "diamonds": (
        partial(table, "ggplot2", "diamonds", "price ~ carat + depth + cut + color + clarity"),
        [0.5],
        10,
    ),
    "fertility": (
        partial(table, "AER", "Fertility", "work ~ C(age) + morekids + afam + hispanic + other"),
        [0.6],
        None,
    ),
    "wages": (
        partial(table, "AER", "CPSSW8", "earnings ~ C(age) + C(education) + gender + region"),
        [0.75],
        10,
    ),
    "routes": (
        partial(table, "nycflights13", "flights", "arr_delay ~ dep_delay + dest + carrier"),
        [0.5],
        None,
    ),
    "military": (
        partial(table, "openintro", "military", "rank ~ grade + branch + gender + race + hisp"),
        [0.5],
        None,
    ),
}


def mean_loss(X, y, taus, params):
    X = with_intercept(X)
    residuals = ((tau, y - X @ b) for tau, b in zip(taus, params, strict=True))
    return np.mean([np.mean(r * (tau - (r < 0))) for tau, r in residuals])


def run(name):
    load, taus, target = WORKLOADS[name]
    X, y = load()
    print(f"\n{name}: {len(y):,} x {X.shape[1]}, tau {taus[0] if len(taus) == 1 else 'x 99'}")
    ours, model = best_time(lambda: dqr.QuantileRegression(taus).fit(X, y))
    row = "  {:18} {:9.4f} s   mean loss {:.12f}".format
    print(row("dqr", ours, mean_loss(X, y, taus, model.params_)), f"  {model.n_passes_} passes")

    times = []
    for peer, method in contenders(len(y), len(taus)):
        label = f"{peer.__name__} {method}"
        try:
            with warnings.catch_warnings(action="ignore"):
                seconds, params = peer(X, y, taus, method)
        except (ImportError, ValueError, RuntimeError, subprocess.SubprocessError) as error:
            print(f"  {label:18} no result: {type(error).__name__}")
            continue
        loss = mean_loss(X, y, taus, params)
        exact = loss <= model.objective_.mean() * (1 + 1e-7)
        print(row(label, seconds, loss), "" if exact else "  short of the optimum", flush=True)
        times += [seconds] * bool(exact)
    if times:
        ratio = min(times) / ours
        goal = verdict(f"{target}x", ratio >= target) if target else ""
        print(f"  dqr is {ratio:.1f}x as fast as the fastest exact peer", goal)
