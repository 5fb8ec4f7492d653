"""Penalised fits and searches beside their peers, and each named solver beside the others."""

import subprocess
import warnings
from functools import partial
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd

import dqr
from benchmarks import peers
from benchmarks.out_of_core import parquet_folder, peak_memory, small_cluster, timed
from benchmarks.peers import best_time, verdict
from benchmarks.workloads import sparse
from dqr.solvers import classical

ALPHA = 0.02
GRID = np.geomspace(0.2, 0.002, 50)


def objective(X, y, params, penalty, alpha=ALPHA):
    """At the median, and unstandardised."""
    sizes = np.abs(params[1:])
    if penalty == "scad":
        sizes = np.minimum(sizes, 3.7 * alpha)
        sizes -= np.maximum(sizes - alpha, 0) ** 2 / (2 * 2.7 * alpha)
    return np.abs(y - params[0] - X @ params[1:]).mean() / 2 + alpha * sizes.sum()


def ours(X, y, penalty, **options):
    model = dqr.PenalizedQuantileRegression(
        penalty=penalty, alpha=ALPHA, standardize=False, **options
    )
    return best_time(lambda: model.fit(X, y).params_)


def quantes(X, y, penalty):
    from quantes.linear import high_dim

    def fit():
        model, options = high_dim(X, y), {"tau": 0.5, "Lambda": ALPHA, "standardize": False}
        return (model.l1(**options) if penalty == "l1" else model.irw(penalty="SCAD", **options))[
            "beta"
        ]

    return best_time(fit)


def statgpu(X, y, penalty, device="cpu"):
    from statgpu.linear_model.penalized import PenalizedQuantileRegression

    model = PenalizedQuantileRegression(quantile=0.5, penalty=penalty, alpha=ALPHA, device=device)
    seconds, model = best_time(lambda: model.fit(X, y))
    return seconds, np.array([float(model.intercept_), *model.coef_.tolist()])


def in_r(X, y, job, alphas=(ALPHA,)):
    script = Path(__file__).with_name("penalised.R")
    result = peers.in_r(script, np.column_stack([y, X]), job, *alphas, patience=None)
    return result[0], result[1:]


def run():
    X, y = sparse(10_000, 500)
    for penalty, label in [("l1", "lasso"), ("scad", "SCAD")]:
        print(f"\n{label}: 10,000 x 500 at the median, alpha {ALPHA}")
        fits = {"dqr": ours, "quantes": quantes, "statgpu": statgpu}
        fits["conquer"] = lambda X, y, penalty: in_r(X, y, penalty)
        if penalty == "l1":
            fits["quantreg"] = lambda X, y, _: in_r(X, y, "quantreg")
        times = {}
        for name, fit in fits.items():
            try:
                with warnings.catch_warnings(action="ignore"):
                    times[name], params = fit(X, y, penalty)
            except (ImportError, OSError, subprocess.SubprocessError) as error:
                print(f"  {name:10} no result: {type(error).__name__}")
                continue
            value, count = objective(X, y, params, penalty), (np.abs(params[1:]) > 1e-9).sum()
            print(f"  {name:10} {times[name]:8.3f} s   objective {value:.10f}   {count} columns")
        seconds = times.pop("dqr")
        ratio = min(times.values(), default=np.nan) / seconds
        print(f"  dqr is {ratio:.1f}x as fast as the fastest peer", verdict("5x", ratio >= 5))


def search():
    X, y = sparse(10_000, 500)
    print("\nsearch: the lasso on 10,000 x 500, 50 alphas from 0.2 to 0.002, 5 folds")
    model = dqr.GridSearchCV(dqr.PenalizedQuantileRegression(), {"alpha": GRID})
    seconds, _ = best_time(lambda: model.fit(X, y))
    row = "  {:8} {:6.1f} s, alpha {:.4f}, held-out loss {:.5f}".format
    print(row("dqr", seconds, model.alpha_, -model.best_score_), flush=True)
    theirs, (alpha, loss) = in_r(X, y, "cv", GRID)
    print(row("conquer", theirs, alpha, loss))
    print(f"  {theirs / seconds:.1f}x", verdict("10x", theirs >= 10 * seconds))


def solvers():
    for n, p, correlation, penalty in [
        (100_000, 20, 0.5, "l2"),
        (10_000, 500, 0.5, "l1"),
        (10_000, 500, 0.5, "scad"),
        (10_000, 100, 0.99, "l1"),
    ]:
        X, y = sparse(n, p, correlation=correlation)
        print(f"\nsolvers: {penalty} on {n:,} x {p}, neighbours correlated {correlation}")
        able = [name for name, solver in classical.SOLVERS.items() if penalty in solver.penalties]
        for solver in ["auto", *able]:
            model = dqr.PenalizedQuantileRegression(penalty=penalty, alpha=ALPHA, solver=solver)
            with warnings.catch_warnings(action="ignore"):
                seconds, _ = best_time(partial(model.fit, X, y), budget=0.5)
            print(
                f"  {solver:8} {seconds:7.3f} s {model.n_passes_:5} passes   gap {model.gap_:.0e}"
            )


def out_of_core(n_files=84, file_rows=62_500, n_columns=100):
    """4.2 GB on two workers of 1 GB, and then the same in memory."""

    def part(i):
        X, y = sparse(file_rows, n_columns, seed=i)
        return pd.DataFrame(X).add_prefix("x").assign(y=y)

    folder = parquet_folder("sparse", part, n_files)
    model, grid = dqr.PenalizedQuantileRegression, {"alpha": np.geomspace(0.02, 1e-4, 50)}
    jobs = {
        "SCAD": (lambda: model(penalty="scad"), 12, lambda fit: fit.params_),
        "search": (
            lambda: dqr.GridSearchCV(model(), grid),
            30,
            lambda fit: fit.cv_results_["mean_test_score"],
        ),
    }
    print(f"\npenalised, out of core: {n_files * file_rows:,} x {n_columns}")
    results = {}
    with small_cluster(2) as client:
        started = {pid for pid, _ in client.run(peak_memory).values()}
        for name, (make, most, result) in jobs.items():
            seconds, fit = timed(partial(make().fit, dd.read_parquet(folder), "y"))
            met, results[name] = fit.converged_ and fit.n_passes_ <= most, result(fit)
            print(
                f"  {name:7} {seconds:5.0f} s, {fit.n_passes_} passes",
                verdict(most, met),
                flush=True,
            )
        restarts = {pid for pid, _ in client.run(peak_memory).values()} - started
    print(f"  {len(restarts)} worker restarts; {peak_memory()[1] / 1e6:.0f} MB on the client")
    table = pd.read_parquet(folder)
    for name, (make, _, result) in jobs.items():
        seconds, fit = timed(partial(make().fit, table, "y"))
        difference = np.abs(result(fit) - results[name]).max()
        print(f"  {name:7} {seconds:5.0f} s in memory, differing by {difference:.0e}", flush=True)
