"""Lazy queries of four times the client's budget, each fitted in a process of its own."""

import threading
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from tempfile import TemporaryDirectory

import duckdb
import pandas as pd
import polars
import psutil
import pyarrow.dataset

from benchmarks.peers import verdict
from benchmarks.workloads import synthetic
from dqr import QuantileRegression, config


def relation(folder, **settings):
    database = duckdb.connect(config=settings).execute("SET enable_progress_bar = false")
    return database.read_parquet(f"{folder}/*.parquet")


SOURCES = {
    "Polars": lambda folder: polars.scan_parquet(f"{folder}/*.parquet"),
    "Arrow": pyarrow.dataset.dataset,
    "DuckDB": relation,
    "DuckDB, with a memory_limit of 256 MB": partial(relation, memory_limit="256MB"),
}
FILE_ROWS, N_COLUMNS = 500_000, 20


def fit(kind, folder):
    """The seconds, the most that the process grew by, and the loss."""
    model, process = QuantileRegression(0.9).fit(*synthetic(1000, 2)), psutil.Process()
    peak = before = process.memory_info().rss
    start = time.perf_counter()
    (thread := threading.Thread(target=model.fit, args=(SOURCES[kind](folder), "y"))).start()
    while thread.is_alive():
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.005)
    assert model.n_samples_ > FILE_ROWS
    return time.perf_counter() - start, peak - before, model.objective_


def run():
    budget = config.client_memory()
    n_files = -(-4 * budget // (8 * FILE_ROWS * (N_COLUMNS + 1)))
    print(
        f"\nqueries: {n_files * FILE_ROWS:,} x {N_COLUMNS}, with a budget of {budget / 1e6:.0f} MB"
    )
    with TemporaryDirectory() as folder:
        for k in range(n_files):
            X, y = synthetic(FILE_ROWS, N_COLUMNS, seed=k)
            pd.DataFrame(X).add_prefix("x").assign(y=y).to_parquet(f"{folder}/{k}.parquet")
        for kind in SOURCES:
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                seconds, growth, loss = pool.submit(fit, kind, folder).result()
            goal = verdict("the budget", growth <= budget)
            print(f"  {kind}: {seconds:5.1f} s, {growth / 1e6:5.0f} MB {goal}, loss {loss:.12f}")
