"""Many responses, many groups and many candidate columns."""

import os
import tempfile
import warnings
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd

import dqr
from benchmarks import out_of_core
from benchmarks.peers import best_time, in_r, verdict, with_intercept
from dqr.losses import check_loss

RQS = Path(__file__).with_name("rqs.R")
# Rows, columns, responses, the quantile and the target.
WORKLOADS = {"grid": (60, 1, 20_000, 0.9, 4), "genes": (500, 4, 4000, 0.75, 6)}


def responses(name):
    n, p, m, tau, target = WORKLOADS[name]
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    Y = with_intercept(X) @ rng.normal(size=(p + 1, m)) + rng.standard_t(4, (n, m))
    seconds, model = best_time(lambda: dqr.QuantileRegression(tau).fit(X, Y))
    peer, loss = in_r(RQS, np.column_stack([with_intercept(X), Y]), p + 1, tau)
    print(f"\n{name}: {m:,} responses of {n} x {p} at {tau}")
    print(f"  dqr      {1e6 * seconds / m:6.2f} us a fit, loss {model.objective_.mean():.12f}")
    print(f"  rqs.fit  {1e6 * peer / m:6.2f} us a fit, loss {loss:.12f}")
    print(f"  {peer / seconds:.1f}x {verdict(f'{target}x', peer >= target * seconds)}")
    with warnings.catch_warnings(action="ignore"):
        seconds, _ = best_time(
            partial(dqr.QuantileRegression(tau, inference="auto").fit, X, Y[:, :500])
        )
    print(f"  with inference='auto', {2 * seconds:.2f} ms a fit")


def groups(n_groups=100_000, tau=0.75):
    import polars as pl
    import polars_statistics
    from pinball import get_solver

    rng = np.random.default_rng(0)
    group = rng.permutation(np.repeat(np.arange(n_groups), rng.integers(30, 71, n_groups)))
    X = rng.normal(size=(len(group), 2))
    y = X[:, 0] * np.sin(group) + X[:, 1] + rng.standard_t(4, len(group))
    frame = pd.DataFrame({"group": group, "a": X[:, 0], "b": X[:, 1], "y": y})
    table, solver = pl.from_pandas(frame), get_solver("br")

    def ours():
        model = dqr.ByGroup(dqr.QuantileRegression(tau, formula="y ~ a + b"), "group")
        return model.fit(frame)

    def polars():
        fit = polars_statistics.quantile("y", "a", "b", tau=tau).alias("fit")
        return table.group_by("group").agg(fit).sort("group").unnest("fit")

    def pinball():
        rows = np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group))[:-1])
        return [solver.solve(with_intercept(X[each]), y[each], tau).coefficients for each in rows]

    print(f"\ngroups: {n_groups:,} of 30 to 70 rows, in random order, at {tau}")
    times = []
    for name, fit, params_of in [
        ("dqr", ours, lambda model: model.estimates_.to_numpy()),
        ("polars-statistics", polars, lambda t: np.c_[t["intercept"], t["coefficients"].to_list()]),
        ("pinball-qr, in a loop", pinball, np.array),
    ]:
        seconds, result = best_time(fit)
        loss = check_loss(
            y - (with_intercept(X) * params_of(result)[group]).sum(axis=1), tau
        ).mean()
        print(f"  {name:22} {seconds:6.2f} s, loss {loss:.12f}")
        times.append(seconds)
    print(f"  {min(times[1:]) / times[0]:.1f}x {verdict('5x', min(times[1:]) >= 5 * times[0])}")


def _stored(name, array):
    """Written on first use, and kept for later runs."""
    path = Path(tempfile.gettempdir()) / "dqr-benchmarks" / f"{name}.zarr"
    if not path.exists():
        array.to_zarr(unfinished := path.with_suffix(".partial"), mode="w")
        unfinished.rename(path)
    return da.from_zarr(path)


def from_zarr():
    rng, lazy = np.random.default_rng(0), da.random.default_rng(0)
    Y = _stored("responses", lazy.standard_normal((500, 10**6), chunks=(500, 8000)))
    Z = lazy.integers(3, size=(10_000, 100_000), dtype=np.int8, chunks=(10_000, 2000))
    Z = _stored("genotypes", Z)
    X, y = rng.normal(size=(10_000, 4)), rng.standard_t(4, 10_000)
    model, null = dqr.QuantileRegression(0.75), dqr.QuantileRegression([0.1, 0.5, 0.9]).fit(X, y)
    print("\nmany fits from Zarr, on two workers of 1 GB")
    with out_of_core.small_cluster(2) as client:
        before = client.run(os.getpid)
        model.fit(X[:500], Y[:, :16_000])
        seconds, _ = out_of_core.timed(partial(model.fit, X[:500], Y))
        print(f"  1,000,000 responses of 500 x 4: {seconds:.1f} s, converged: {model.converged_}")
        read, _ = best_time(lambda: (Z.sum(axis=0) + rng.integers(99)).compute())
        seconds, found = best_time(partial(null.rank_test, X, y, Z))
        print(
            f"  100,000 candidates of 10,000 rows at 3 quantiles: {seconds:.1f} s, "
            f"{seconds / read:.2f} reads {verdict(2, seconds <= 2 * read)}"
        )
        print(f"  {'no' if client.run(os.getpid) == before else 'A'} restart")
    for name in ("pvalue", "combined_pvalue"):
        rates = ", ".join(f"{(found[name] < level).mean():.3%}" for level in (0.05, 0.001))
        print(f"  {name} under 5% and 0.1%: {rates}")
