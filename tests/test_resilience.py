"""Workers that die, join or pause, and fits that are cut short."""

import os
import signal
import threading
import time
from functools import partial

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from dask.task_spec import Task
from distributed import LocalCluster, get_task_stream

from dqr import QuantileRegression
from dqr.engine.graph import GraphDataset, Source
from tests.helpers import LOOPBACK

pytestmark = pytest.mark.usefixtures("never_direct")


@pytest.fixture(scope="module")
def cluster():
    """Its own, since these tests wear it out. They kill more often than Dask would put up with."""
    with (
        dask.config.set(
            {
                "distributed.scheduler.allowed-failures": 20,
                "distributed.deploy.lost-worker-timeout": "1h",
            }
        ),
        LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster,
    ):
        yield cluster


def fit(*inputs):
    return QuantileRegression([0.3137, 0.9131]).fit(*inputs)


def before_each_pass(monkeypatch, hook):
    """`hook(number, function)` returns the function that the pass will run."""
    reduce = GraphDataset._reduce
    monkeypatch.setattr(
        GraphDataset, "_reduce", lambda data, function: reduce(data, hook(data.n_passes, function))
    )


def die_once(flag, function, block):
    try:
        flag.touch(exist_ok=False)
    except FileExistsError:
        return function(block)
    os._exit(1)


def wait_until(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def assert_nothing_left(client):
    wait_until(
        lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
    )
    wait_until(lambda: not any(client.run(lambda dask_worker: len(dask_worker.data)).values()))


@pytest.mark.parametrize("kind", ["resident", "streamed with ties", "scattered"])
def test_a_worker_dies_in_every_pass(client, frame, tmp_path, monkeypatch, kind):
    """Between them: the passes for levels, summary, Newton, active rows and importance."""
    if "ties" in kind:
        frame = frame.assign(y=frame.y * (frame.index % 5 < 2))
    expected, lazy = fit(frame, "y"), dd.from_pandas(frame, npartitions=6)
    inputs = (frame.drop(columns="y"), lazy.y) if kind == "scattered" else (lazy, "y")
    before_each_pass(
        monkeypatch, lambda k, function: partial(die_once, tmp_path / str(k), function)
    )
    with dask.config.set({"dqr.memory.resident": 0 if "streamed" in kind else "1 GB"}):
        model = fit(*inputs)
    np.testing.assert_allclose(model.params_, expected.params_, atol=1e-10)
    assert len(list(tmp_path.iterdir())) == model.n_passes_ >= 3
    client.wait_for_workers(2, timeout=60)
    assert_nothing_left(client)


def test_every_worker_dies_while_the_client_solves(client, frame, monkeypatch):
    def hook(number, function):
        if number == 4:
            client.restart_workers(list(client.nthreads()))
        return function

    expected = fit(frame, "y")
    before_each_pass(monkeypatch, hook)
    model = fit(frame.drop(columns="y"), dd.from_pandas(frame.y, npartitions=3))
    assert model.n_passes_ >= 4
    np.testing.assert_allclose(model.params_, expected.params_, atol=1e-10)


def test_workers_join_and_pause(client, cluster, frame, monkeypatch, out_of_core):
    def pause_briefly(dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = False  # or it would resume at once
        dask_worker.status = type(dask_worker.status).paused
        dask_worker.loop.call_later(
            1, setattr, dask_worker, "status", type(dask_worker.status).running
        )

    def hook(number, function):
        if number == 2:
            cluster.scale(3)
            client.wait_for_workers(3, timeout=60)
        if number == 3:
            client.run(pause_briefly, workers=list(client.nthreads())[:1])
        return function

    lazy = dd.from_pandas(frame, npartitions=6)
    expected = fit(lazy, "y")
    before_each_pass(monkeypatch, hook)
    assert (fit(lazy, "y").params_ == expected.params_).all()
    cluster.scale(2)
    wait_until(lambda: len(client.nthreads()) == 2)


def slowly(function, block):
    time.sleep(0.2)
    return function(block)


@pytest.mark.parametrize("engine", ["cluster", "threads"])
def test_ctrl_c_stops_promptly(request, frame, monkeypatch, engine):
    client = request.getfixturevalue("client") if engine == "cluster" else None
    pressed = []
    signal.signal(signal.SIGINT, signal.default_int_handler)  # dask-jobqueue's import replaces it

    def press():
        pressed.append(time.monotonic())
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    def hook(number, function):
        if number < 4:
            return function
        threading.Timer(0.5, press).start()
        return partial(slowly, function)

    before_each_pass(monkeypatch, hook)
    with pytest.raises(KeyboardInterrupt) as caught:  # which holds the traceback, as a shell does
        fit(dd.from_pandas(frame.drop(columns="y"), npartitions=100), frame.y)
    assert time.monotonic() - pressed[0] < 1
    if client:
        assert_nothing_left(client)
    assert caught.traceback


def test_an_error_leaves_nothing_behind(client, frame):
    frame.loc[5, "a"] = np.nan
    with pytest.raises(ValueError, match="'a' has missing") as caught:
        fit(dd.from_pandas(frame.drop(columns="y"), npartitions=6), frame.y)
    assert_nothing_left(client)
    assert caught.traceback


def test_persisted_input_outlives_the_fit(client, frame):
    persisted = dd.from_pandas(frame, npartitions=4).persist()
    fit(persisted, "y")
    assert len(persisted) == len(frame)


def test_data_that_the_user_scattered_and_lost(client):
    (future,) = client.scatter([np.arange(200.0).reshape(100, 2)])
    X = da.from_delayed(dask.delayed(future), (100, 2), float)
    client.restart_workers(list(client.nthreads()))
    with pytest.raises(RuntimeError, match="lost part of the input"):
        fit(X, np.arange(100.0))


def when_and_with_which(argument, block):
    time.sleep(0.01)
    return [(time.time(), os.getpid(), id(argument))]


@pytest.mark.parametrize("keeps", [True, False])
def test_a_pass_leaves_nothing_waiting_on_the_workers(client, keeps):
    """No partition outlives its task, no result waits for its turn, and arguments go once."""
    tasks = {("part", i): Task(("part", i), np.zeros, 100) for i in range(40)}
    with dask.config.set({"dqr.memory.resident": 0}):
        data = GraphDataset(Source(tasks, list(tasks), {}))
    with data:
        if not keeps:
            data.reduce(len)
        with get_task_stream(client) as stream:
            visits = data.reduce(partial(when_and_with_which, np.zeros(2**17)))
    assert not [task for task in stream.data if "part" in str(task["key"])]
    assert np.corrcoef([visit[0] for visit in visits], range(40))[0, 1] > 0.8
    assert len({visit[1:] for visit in visits}) <= 2
