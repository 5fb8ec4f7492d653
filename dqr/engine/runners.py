"""Where a graph runs: on Dask's threads when there is no client, else on the cluster."""

import sys
from collections.abc import Iterator
from itertools import takewhile
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import dask.threaded
from dask.local import SynchronousExecutor
from dask.task_spec import DataNode, Task
from toolz import identity, partition_all

from dqr import config
from dqr.engine.dask_internals import holds_a_workers_thread, limit_shuffle_buffer
from dqr.engine.devices import CPU, Device, Memory, combined
from dqr.engine.progress import Progress
from dqr.engine.threads import is_serial, shared_pool

if TYPE_CHECKING:
    from distributed import Client, Future

Graph = dict[Any, Any]

_GATHERED_AT_ONCE = 16
_COPIED_BYTES = 2**24
_SHUFFLE_BUFFER = 2**24  # bytes; with Dask's own, a worker of 1 GB runs out of memory
_uses_dask_cuda: WeakKeyDictionary[Client, bool] = WeakKeyDictionary()


class ThreadRunner:
    n_streams = 1  # how many partial sums the client takes, one by one

    def __init__(self, n_threads: int) -> None:
        self.n_threads = n_threads

    def memory(self, device: Device) -> Memory:
        from distributed.system import MEMORY_LIMIT  # knows of containers' limits

        memory = device.memory(MEMORY_LIMIT)
        return memory._replace(free=memory.free - device.is_cpu * config.client_memory())

    def shuffle_room(self) -> float:
        return self.memory(CPU).room / 2

    def place(self, values: dict[str, Any]) -> Graph:
        """Graph nodes for values that this process holds."""
        return {key: DataNode(key, value) for key, value in values.items()}

    def share(self, value: Any, n_tasks: int) -> Any:
        """What so many tasks can take as an argument in place of the value."""
        return value

    def run(
        self, graph: Graph, results: Any, keep: Any, progress: Progress
    ) -> tuple[Iterator[Any], list[Any]]:
        """The values of `results` in order, and for `keep`, handles that later tasks can take."""
        share = progress.n_blocks / len(graph)
        after_each_task = (None, None, None, lambda *_: progress.advance(share), None)
        values, kept = dask.threaded.get(
            graph, [results, keep], pool=self._pool, callbacks=[after_each_task]
        )
        return iter(values), [DataNode(None, block) for block in kept]

    def store(self, values: list[Any]) -> list[Any]:
        """Compute delayed values once, and return handles that later tasks can take."""
        stored = dask.compute(*values, scheduler="threads", pool=self._pool)
        return [DataNode(None, each) for each in stored]

    @property
    def _pool(self) -> Any:
        return shared_pool(self.n_threads) if self.n_threads > 1 else SynchronousExecutor()

    def close(self) -> None:
        pass


class ClusterRunner:
    n_streams = 64

    def __init__(self, client: Client) -> None:
        self._client = client
        self._placed: dict[str, Future] = {}
        # A traceback would keep futures alive, so `close` must be able to find them all.
        self._futures: WeakValueDictionary[Any, Future] = WeakValueDictionary()
        self.n_threads = wait_for_a_worker(client)

    def memory(self, device: Device) -> Memory:
        answers = self._client.run(_memory_of_worker, device, on_error="return").values()
        for answer in answers:
            if isinstance(answer, Exception) and not isinstance(answer, OSError):  # a lost worker
                raise answer
        return combined(Memory(*answer) for answer in answers if not isinstance(answer, Exception))

    def shuffle_room(self) -> float:
        return float("inf")  # workers spill what does not fit

    def place(self, values: dict[str, Any]) -> Graph:
        """Scatter the values, or those that a lost worker took with it."""
        lost = [
            key
            for key in values
            if key not in self._placed or self._placed[key].status != "finished"
        ]
        # A value for each thread at a time: spread evenly, and copied for sending only in part.
        for keys in partition_all(self.n_threads, lost):
            futures = scatter(self._client, [values[key] for key in keys])
            self._placed.update(zip(keys, futures, strict=True))
        return {key: Task(key, identity, future) for key, future in self._placed.items()}

    def share(self, value: Any, n_tasks: int) -> Any:
        """Each task would bring a copy of its own to the worker, and keep it for the whole pass."""
        from distributed.protocol.pickle import dumps

        buffers: list[Any] = []
        n_bytes = len(dumps(value, buffer_callback=buffers.append))
        if n_tasks * (n_bytes + sum(memoryview(each).nbytes for each in buffers)) < _COPIED_BYTES:
            return value
        (future,) = scatter(self._client, [value], broadcast=True)
        self._futures[future.key] = future
        return future

    def run(
        self, graph: Graph, results: Any, keep: Any, progress: Progress
    ) -> tuple[Iterator[Any], list[Any]]:
        futures, kept = self._client.get(graph, [results, keep], sync=False)
        self._futures.update({future.key: future for future in (*futures, *kept)})
        return self._stream(list(futures), progress), list(kept)

    def store(self, values: list[Any]) -> list[Any]:
        from distributed import wait

        self._client.run(limit_shuffle_buffer, _SHUFFLE_BUFFER, on_error="ignore")
        try:
            futures = self._client.compute(values)
            self._futures.update({future.key: future for future in futures})
            wait(futures)
        finally:
            self._client.run(limit_shuffle_buffer, None, on_error="ignore")
        return list(futures)

    def _stream(self, futures: list[Future], progress: Progress) -> Iterator[Any]:
        share = progress.n_blocks / len(futures)
        while futures:
            done = takewhile(lambda future: future.done(), futures[1:_GATHERED_AT_ONCE])
            batch = [futures[0], *done]
            yield from self._client.gather(batch)
            del futures[: len(batch)]
            progress.advance(share * len(batch))

    def close(self) -> None:
        for future in [*self._futures.values(), *self._placed.values()]:
            future.release()


Runner = ThreadRunner | ClusterRunner


def current_runner(reads_onto_a_card: bool = False) -> Runner:
    """Local threads read one partition each, which on a card would add up with their number."""
    if (client := current_client()) is not None:
        return ClusterRunner(client)
    return ThreadRunner(1 if reads_onto_a_card or is_serial() else config.n_threads())


def wait_for_a_worker(client: Client) -> int:
    """Returns the cluster's threads. Unlike waiting idly, a task makes an adaptive cluster grow."""
    while not (n_threads := sum(client.nthreads().values())):
        client.submit(int, pure=False).result()
    return int(n_threads)


def scatter(client: Client, values: list[Any], broadcast: bool = False) -> list[Future]:
    wait_for_a_worker(client)
    return list(client.scatter(values, broadcast=broadcast, hash=False))


def on_dask_cuda_cluster() -> bool:
    """Whether the current client's workers were all started by dask-cuda."""
    client = current_client()
    if client is None:
        return False
    if client not in _uses_dask_cuda:
        answers = client.run(_started_by_dask_cuda, on_error="ignore")
        if not answers:
            return False
        _uses_dask_cuda[client] = all(answers.values())
    return _uses_dask_cuda[client]


def current_client() -> Client | None:
    """None also where waiting for the cluster would block it: in a task, or in its event loop."""
    distributed = sys.modules.get("distributed")  # no client exists before that is imported
    if distributed is None or holds_a_workers_thread():
        return None
    try:
        client: Client = distributed.Client.current()
    except ValueError:
        return None
    return None if client.asynchronous else client


def _memory_of_worker(device: Device, dask_worker: Any) -> tuple[Any, ...]:
    return tuple(device.memory(dask_worker.memory_manager.memory_limit))


def _started_by_dask_cuda(dask_worker: Any) -> bool:
    plugins = dask_worker.plugins.values()
    return any(type(plugin).__module__.startswith("dask_cuda.") for plugin in plugins)
