"""Clusters as people start them: without workers yet, asynchronous, or called from a task."""

import asyncio
import os
import subprocess
import sys
from importlib import import_module
from threading import Timer

import dask
import dask.dataframe as dd
import numpy as np
import pytest
import scipy.sparse
from dask.sizeof import sizeof
from distributed import Client, LocalCluster, worker_client

import dqr
from dqr import config
from dqr.blocks.block import Block
from dqr.blocks.forms import Sparse
from dqr.blocks.matrix import Matrix
from dqr.engine import allocator, runners
from dqr.engine.devices import Memory, combined
from dqr.engine.jobs import map_problems
from tests.gpu import on_cpu
from tests.helpers import LOOPBACK
from tests.oracle import regression

IN_PROCESS = {"processes": False, "protocol": "tcp://", "threads_per_worker": 1, **LOOPBACK}
X, y = regression(3001, 3)


def result(name):
    model = on_cpu(name, X, y)
    return model.stderr_ if name == "bootstrap" else model.cv_results_["mean_test_score"]


@pytest.mark.parametrize("name", ["bootstrap", "search"])
@pytest.mark.parametrize("kind", ["adaptive", "queued"])
def test_no_worker_has_started_yet(kind, name):
    expected = result(name)
    with LocalCluster(n_workers=0, **IN_PROCESS) as cluster, Client(cluster, timeout=1):
        if kind == "adaptive":
            cluster.adapt(maximum=2, interval="50 ms", wait_count=100)
        else:  # later than `scatter` would wait
            Timer(1.5, cluster.scale, [1]).start()
        np.testing.assert_allclose(result(name), expected)
        assert cluster.workers


@pytest.mark.parametrize("name", ["bootstrap", "search"])
def test_inside_tasks_that_fill_the_cluster(client, name):
    futures = [client.submit(result, name, pure=False) for _ in range(4)]
    for future in futures:
        np.testing.assert_allclose(future.result(timeout=120), result(name))


def lazy_fit(frame):
    return on_cpu("plain", dd.from_pandas(frame, npartitions=3), "y").params_


def persisted_fit(frame):
    with worker_client():
        return on_cpu("plain", dd.from_pandas(frame, npartitions=3).persist(), "y").params_


@pytest.mark.parametrize("task", [lazy_fit, persisted_fit])
def test_lazy_input_inside_a_task(client, frame, task):
    for future in [client.submit(task, frame, pure=False) for _ in range(2)]:
        np.testing.assert_allclose(future.result(timeout=120), on_cpu("plain", frame, "y").params_)


def test_an_asynchronous_client(frame):
    async def fits():
        async with (
            LocalCluster(n_workers=1, asynchronous=True, **IN_PROCESS) as cluster,
            Client(cluster, asynchronous=True),
        ):
            return result("bootstrap"), result("search"), lazy_fit(frame)

    expected = result("bootstrap"), result("search"), lazy_fit(frame)
    for found, wanted in zip(asyncio.run(fits()), expected, strict=True):
        np.testing.assert_allclose(found, wanted)


def budget_and_process(shared, job):
    return config.client_memory(), os.getpid()


def test_workers_use_the_clients_budget(client):
    with dask.config.set({"dqr.memory.client": "3 GiB"}):
        budgets, processes = zip(*map_problems(budget_and_process, None, range(4)), strict=True)
    assert set(budgets) == {3 * 2**30}
    assert os.getpid() not in processes


@pytest.mark.skipif(sys.platform != "linux", reason="the setting is glibc's")
def test_the_allocator_is_set_with_a_process_title(client):
    def title_and_threshold():
        import psutil

        allocator._trimming.cache_clear()
        return psutil.Process().cmdline()[0], allocator._trimming()[1]

    for title, threshold in client.run(title_and_threshold).values():
        assert title.startswith("dask worker")  # setproctitle's, which overwrites the environment
        assert threshold == 65536


def test_the_clients_allocator_is_left_alone():
    code = (
        "import os; os.environ['MALLOC_TRIM_THRESHOLD_'] = '65536';"  # as starting a cluster does
        "from dqr.engine.allocator import _trimming; print(_trimming())"
    )
    clean = {key: value for key, value in os.environ.items() if not key.startswith("MALLOC_")}
    assert subprocess.check_output([sys.executable, "-c", code], env=clean).strip() == b"None"


def sparse_block_size():
    import_module("dqr.engine.graph")  # as a worker does to run a pass

    matrix = scipy.sparse.csr_array(np.ones((1000, 100)))
    return sizeof(Block(Matrix((Sparse(matrix),), 1000, True), np.ones(1000)))


def test_sparse_blocks_are_sized_by_their_bytes(client):
    for size in (sparse_block_size(), client.submit(sparse_block_size).result()):
        assert size == pytest.approx(1000 * (12 * 100 + 4 + 8), rel=0.01)


def test_a_shared_card_counts_once():
    shared = [Memory("a", 50.0, 5.0, 9.0), Memory("a", 50.0, 7.0, 9.0)]
    memory = combined([*shared, Memory("b", 20.0, 0.0, 4.0), Memory("full", -30.0, 1.0)])
    assert (memory.room, memory.largest_block) == (50 + 5 + 7 + 20, 4)


def test_auto_waits_to_see_what_workers_a_cluster_has(frame, monkeypatch):
    n_workers = []
    with LocalCluster(n_workers=0, **IN_PROCESS) as cluster, Client(cluster) as client:
        recognise = runners.on_dask_cuda_cluster
        monkeypatch.setattr(
            "dqr.data.source.on_dask_cuda_cluster",
            lambda: n_workers.append(len(client.nthreads())) or recognise(),
        )
        cluster.adapt(maximum=1, interval="50 ms", wait_count=100)
        dqr.QuantileRegression().fit(dd.from_pandas(frame, npartitions=2), "y")
    assert n_workers == [1]
