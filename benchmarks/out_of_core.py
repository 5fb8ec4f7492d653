"""30 million rows in Parquet, on workers of 1 GB, beside one plain read of the same files."""

import os
import re
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from distributed import Client, LocalCluster

import dqr
from benchmarks.peers import verdict
from benchmarks.workloads import synthetic

# The plain read needs five times a file's size, so larger files would not fit a worker.
N_FILES, FILE_ROWS, N_COLUMNS = 60, 500_000, 20


def continuous(i):
    """Each file has its own means, scales, slopes and noise."""
    rng = np.random.default_rng([1, i])
    X, y = synthetic(FILE_ROWS, N_COLUMNS, seed=i)
    y = y * rng.uniform(0.7, 1.3) + X @ rng.normal(0, 0.3, N_COLUMNS) + rng.normal(0, 2)
    X = X * rng.uniform(0.5, 2, N_COLUMNS) + rng.normal(0, 1, N_COLUMNS)
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def zeros(i):
    table = continuous(i)
    return table.assign(y=table.y.abs() * (np.random.default_rng([2, i]).random(FILE_ROWS) > 0.6))


def counts(i):
    """A small integer on 20 text columns of 3 to 7 levels, whose shares differ by file."""
    rng, columns, log_mean = np.random.default_rng([3, i]), {}, 0.7
    for j in range(N_COLUMNS):
        levels = pd.array(list("abcdefg"[: 3 + j % 5]), dtype="str")
        codes = rng.choice(len(levels), FILE_ROWS, p=rng.dirichlet(np.full(len(levels), 5)))
        columns[f"x{j}"] = levels[codes]
        log_mean += np.random.default_rng(j).normal(0, 0.05, len(levels))[codes]
    return pd.DataFrame(columns).assign(y=rng.poisson(np.exp(log_mean)))


# How each file is made, the quantiles to fit one by one, and the most time, in plain reads.
WORKLOADS = {
    "continuous": (continuous, [0.5, 0.9], 1.2),
    "one-file": (continuous, [0.9], 1.2),
    "zeros": (zeros, [0.5], 4),
    "counts": (counts, [0.5], 4),
}


def parquet_folder(name, make_table, n_files):
    """Written on first use, and kept for later runs."""
    folder = Path(tempfile.gettempdir()) / "dqr-benchmarks" / name
    folder.mkdir(parents=True, exist_ok=True)

    def write(i):
        if not (path := folder / f"{i:02}.parquet").exists():
            make_table(i).to_parquet(unfinished := folder / f"_{i}")
            unfinished.rename(path)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(write, range(n_files)))
    return folder


def files(name):
    make_table = WORKLOADS[name][0]
    return parquet_folder(make_table.__name__, make_table, N_FILES)


def as_one_file(folder):
    if not (path := folder.with_suffix(".parquet")).exists():
        parts, unfinished = sorted(folder.iterdir()), folder.with_suffix(".partial")
        with pq.ParquetWriter(unfinished, pq.read_schema(parts[0])) as writer:
            for part in parts:
                writer.write_table(pq.read_table(part))
        unfinished.rename(path)
    return path


@contextmanager
def small_cluster(n_workers):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": "1GB"}
    with (
        LocalCluster(n_workers=n_workers, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def timed(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def plain_read(table):
    """Read every column, and sum the numeric ones."""

    def total(part, run):
        return part.sum(numeric_only=True)

    # A new argument each time, or Dask would hand back the last result.
    return table.map_partitions(total, time.time(), meta=("", float)).compute()


def peak_memory():
    """This process's id and its peak resident bytes, on Linux."""
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return os.getpid(), 1024 * int(peak[1])


def forget_peak():
    Path("/proc/self/clear_refs").write_text("5")


def run(name):
    folder, (_, taus, most_reads) = files(name), WORKLOADS[name]
    size = sum(path.stat().st_size for path in folder.iterdir())
    print(f"\n{name}: {N_FILES * FILE_ROWS:,} x {N_COLUMNS}, {size / 1e9:.1f} GB of Parquet")
    path = as_one_file(folder) if name == "one-file" else folder
    with small_cluster(2) as client:
        table = dd.read_parquet(folder)
        dqr.QuantileRegression().fit(folder / "0[01].parquet", "y")  # imports, and compiled code
        started = {pid for pid, _ in client.run(peak_memory).values()}
        read = min(timed(lambda: plain_read(table))[0] for _ in range(2))
        print(f"  plain read   {read:6.1f} s")
        client.run(forget_peak)
        forget_peak()
        for tau in taus:
            model = dqr.QuantileRegression(tau)
            seconds = min(timed(partial(model.fit, path, "y"))[0] for _ in range(2))
            met = model.converged_ and seconds <= most_reads * read
            print(
                f"  tau {tau}      {seconds:6.1f} s = {seconds / read:.2f} reads "
                f"{verdict(most_reads, met)}, {model.n_passes_} passes, "
                f"mean loss {model.objective_:.12f}, gap {model.gap_:.0e}",
                flush=True,
            )
        pids, peaks = zip(*client.run(peak_memory).values(), strict=True)
    print(
        f"  {len(set(pids) - started)} worker restarts; peak memory {max(peaks) / 1e6:.0f} MB "
        f"a worker, {peak_memory()[1] / 1e6:.0f} MB on the client"
    )


def inference():
    methods = {
        "none": (None, 0),
        "auto": ("auto", 2),
        "sandwich": ("sandwich", 2),
        "score": (dqr.Bootstrap(200, "score"), 2),
        "weighted": (dqr.Bootstrap(200), 4),
    }
    print("\ninference: the continuous workload at tau 0.9")
    # Each file has its own slopes, so the methods for independent rows warn.
    quietly = warnings.catch_warnings(action="ignore", category=dqr.InferenceWarning)
    with small_cluster(2) as client, quietly:
        table, started = files("continuous"), client.run(os.getpid)
        for name, (method, most) in methods.items():
            model = dqr.QuantileRegression(0.9, inference=method)
            seconds, _ = timed(lambda model=model: model.fit(table, "y"))
            if method is None:
                plain = model.n_passes_
                print(f"  the fit alone {seconds:4.0f} s, {plain} passes")
                continue
            more = model.n_passes_ - plain
            print(
                f"  {name:13} {seconds:4.0f} s, {more} more passes {verdict(most, more <= most)}, "
                f"mean standard error {model.stderr_.mean():.6f}",
                flush=True,
            )
        print(
            f"  {len(set(client.run(os.getpid).values()) - set(started.values()))} worker restarts"
        )


def scaling():
    seconds = {}
    for n_workers in (1, 2):
        with small_cluster(n_workers):
            table, model = files("continuous"), dqr.QuantileRegression(0.9)
            seconds[n_workers] = min(timed(lambda: model.fit(table, "y"))[0] for _ in range(2))  # noqa: B023
    ratio = seconds[1] / seconds[2]
    print(
        f"\nscaling: one worker {seconds[1]:.1f} s, two {seconds[2]:.1f} s, {ratio:.2f}x "
        + verdict("1.7x", ratio >= 1.7)
    )
