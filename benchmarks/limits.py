"""Shapes that strain the solvers: many levels, many quantiles, and ties under a kernel."""

import tracemalloc

import dask
import dask.array as da
import numpy as np
import pandas as pd

import dqr
from benchmarks.out_of_core import timed
from benchmarks.peers import verdict
from benchmarks.workloads import synthetic


def measure(model, *data):
    """The seconds of a certified fit, and the most MB that it allocates at once."""
    tracemalloc.start()
    seconds, _ = timed(lambda: model.fit(*data))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.converged_
    return seconds, peak / 1e6


def one_factor(n, n_levels, seed):
    rng = np.random.default_rng(seed)
    level, x = rng.integers(0, n_levels, n), rng.normal(size=n)
    return pd.DataFrame({"g": pd.Categorical(level), "x": x, "y": rng.normal(level % 7 + x)})


def levels():
    print("\nlevels: one factor and one slope; the worst of the draws")
    dqr.QuantileRegression().fit(one_factor(5000, 200, 0), "y")  # compile
    for n, n_levels, n_draws in [(200_000, 500, 3), (100_000, 1000, 10), (200_000, 1900, 3)]:
        tables = (one_factor(n, n_levels, seed) for seed in range(n_draws))
        seconds, peak = np.max([measure(dqr.QuantileRegression(), t, "y") for t in tables], axis=0)
        goal = verdict("10 s, 1 GiB", seconds < 10 and peak < 1074)
        print(f"  {n_levels:5} levels, {n:,} rows {seconds:5.1f} s {peak:5.0f} MB", goal)


def quantiles():
    model = dqr.QuantileRegression(np.arange(1, 100) / 100)
    seconds, peak = measure(model, *synthetic(200_000, 160))
    goal = verdict("1 GiB", peak < 1074)
    print(f"\nquantiles: 99 of 200,000 x 160 in {seconds:.1f} s and {peak:.0f} MB", goal)


def kernel_ties():
    print("\nkernel-ties: 200,000 x 2 on 100 landmarks, and with y cut off at zero")
    rng = np.random.default_rng(0)
    X = rng.uniform(-3, 3, (200_000, 2))
    y = np.sin(X[:, 0]) + X[:, 1] / 2 + 0.3 * rng.standard_t(3, len(X))
    model = dqr.KernelQuantileRegression(n_landmarks=100).fit(X[:5000], y[:5000])
    streamed = {"dqr.memory.resident": 0, "dqr.memory.client": "128 MiB"}
    for name, rows, settings in [
        ("in memory", X, {}),
        ("out of core", da.from_array(X, (25_000, -1)), streamed),
    ]:
        with dask.config.set(settings):
            untied, tied = (measure(model, rows, each)[0] for each in (y, np.maximum(y, 0)))
        print(f"  {name:12} {untied:5.1f} s, {tied:5.1f} s", verdict("3x", tied <= 3 * untied))
