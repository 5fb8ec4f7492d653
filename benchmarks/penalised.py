"""Penalised fits and searches beside their peers, and each named solver beside the others."""

import subprocess
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import dqr
from benchmarks import peers, splits
from benchmarks.out_of_core import parquet_folder, peak_memory, small_cluster, timed
from benchmarks.peers import best_time, verdict
from benchmarks.workloads import sparse, synthetic
from dqr.solvers import classical

ALPHA = 0.02
GRID = np.geomspace(0.2, 0.002, 50)
TAUS = [0.5, 0.9, 0.05]
SHARES_OF_PIVOTAL = 2.0 ** -np.array([0, 0.5, 1, 1.5, 2, 2.5, 3, 4, 5, 7, 9, 12])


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
        print(f"  dqr is {ratio:.1f}x as fast as the fastest peer", verdict("11x", ratio >= 11))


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


def held_out_losses(X, y, new_X, new_y):
    """By quantile: of the default lasso, the pivotal one, and the rivals that they are held to."""
    model, (n, p) = partial(dqr.PenalizedQuantileRegression, TAUS), X.shape
    pivotal = model(penalty="scad").fit(X, y).alpha_
    grid = {"alpha": pivotal[0] * SHARES_OF_PIVOTAL[: None if p < n else 8]}
    models = [model(), model(alpha=pivotal), dqr.GridSearchCV(model(), grid)]
    models += [model(penalty="none")] * (p < n)
    fits = [each.fit(X, y) for each in models]
    # With no penalty, `predict` refuses a level that no training row has. Here it has no effect.
    residuals = np.array([new_y[:, None] - fit.intercept_ - new_X @ fit.coef_.T for fit in fits])
    return (residuals * (np.array(TAUS) - (residuals < 0))).mean(axis=1)


def default_alpha():
    print("\ndefault alpha: held-out loss over the better of no penalty and five-fold validation")
    print(f"  at quantiles {TAUS}, in percent; the pivotal alpha's is in brackets")
    for name, split in (splits.TUNING | splits.FRESH | splits.SIMULATED).items():
        n, p = split(0)[0].shape
        with warnings.catch_warnings(action="ignore"):
            losses = [held_out_losses(*split(seed)) for seed in range(3 if n * p > 15e4 else 6)]
        default, pivotal, *rivals = np.mean(losses, axis=0)
        excess, before = 100 * (np.array([default, pivotal]) / np.min(rivals, axis=0) - 1)
        cells = "".join(f"{a:6.1f} ({b:5.1f})" for a, b in zip(excess, before, strict=True))
        print(f"  {name:13}{n:6} x {p:<4}{cells}", verdict("2%", excess.max() <= 2), flush=True)
    noise_columns()


def noise_columns(n_sets=50):
    print(f"\nnoise columns: {n_sets} data sets of 500 x 200, with five true slopes, at the median")
    for penalty in ("scad", "mcp", "adaptive_l1", "group_scad", "group_mcp", "l1"):
        groups = np.arange(200) // 2 if penalty.startswith("group") else None
        model = dqr.PenalizedQuantileRegression(penalty=penalty, feature_groups=groups)
        slopes = np.append(np.ones(5), np.zeros(195))
        fits = [
            model.fit(*synthetic(500, 200, seed, slopes=slopes)).coef_ for seed in range(n_sets)
        ]
        chosen = np.array(fits) != 0
        # The sixth column shares a group with the fifth.
        found, noise = chosen[:, :5].mean(), chosen[:, 5 if groups is None else 6 :].sum(axis=1)
        clean = np.mean(noise == 0)
        print(
            f"  {penalty:12} {found:4.0%} of slopes, {noise.mean():5.2f} noise columns, "
            f"none in {clean:4.0%}",
            "" if penalty == "l1" else verdict("90%", clean >= 0.9),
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
            seconds, fit = timed(partial(make().fit, folder, "y"))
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
