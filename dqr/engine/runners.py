"""Where a graph runs: on Dask's threads when there is no client, else on the cluster."""

import sys
from collections.abc import Iterator
from itertools import takewhile
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import dask.threaded
from dask.callbacks import Callback
from dask.task_spec import DataNode, Task
from toolz import identity, partition_all

from dqr import config
from dqr.engine.devices import CPU, Device
from dqr.engine.progress import Progress

if TYPE_CHECKING:
    from distributed import Client, Future

Graph = dict[Any, Any]

_GATHERED_AT_ONCE = 16
_COPIED_BYTES = 2**24
_uses_dask_cuda: "WeakKeyDictionary[Client, bool]" = WeakKeyDictionary()


class ThreadRunner:
    n_streams = 1  # how many partial sums the client takes, one by one

    def __init__(self) -> None:
        self.n_threads = config.n_threads()

    def free_memory(self, device: Device) -> float:
        from distributed.system import MEMORY_LIMIT  # knows of containers' limits

        return device.free_memory(MEMORY_LIMIT) - (config.client_memory() if device is CPU else 0)

    def shuffle_room(self) -> float:
        return self.free_memory(CPU) / 2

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
        counter = Callback(posttask=lambda *_: progress.advance(share))
        values, kept = dask.threaded.get(graph, [results, keep], callbacks=[counter._callback])
        return iter(values), [DataNode(None, block) for block in kept]

    def close(self) -> None:
        pass


class ClusterRunner:
    n_streams = 64

    def __init__(self, client: "Client") -> None:
        self._client = client
        self._placed: dict[str, Future] = {}
        # A traceback would keep futures alive, so `close` must be able to find them all.
        self._futures: WeakValueDictionary[Any, Future] = WeakValueDictionary()
        if not client.nthreads():
            client.submit(
                int, pure=False
            ).result()  # unlike waiting, makes an adaptive cluster grow
        self.n_threads = sum(client.nthreads().values())

    def free_memory(self, device: Device) -> float:
        free = self._client.run(_free_on_worker, device, on_error="return").values()
        for answer in free:
            if isinstance(answer, Exception) and not isinstance(answer, OSError):  # a lost worker
                raise answer
        return sum(max(answer, 0) for answer in free if isinstance(answer, float))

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
            futures = self._client.scatter([values[key] for key in keys], hash=False)
            self._placed.update(zip(keys, futures, strict=True))
        return {key: Task(key, identity, future) for key, future in self._placed.items()}

    def share(self, value: Any, n_tasks: int) -> Any:
        """Each task would bring a copy of its own to the worker, and keep it for the whole pass."""
        from distributed.protocol.pickle import dumps

        buffers: list[Any] = []
        n_bytes = len(dumps(value, buffer_callback=buffers.append))
        if n_tasks * (n_bytes + sum(memoryview(each).nbytes for each in buffers)) < _COPIED_BYTES:
            return value
        (future,) = self._client.scatter([value], broadcast=True, hash=False)
        self._futures[future.key] = future
        return future

    def run(
        self, graph: Graph, results: Any, keep: Any, progress: Progress
    ) -> tuple[Iterator[Any], list[Any]]:
        futures, kept = self._client.get(graph, [results, keep], sync=False)
        self._futures.update({future.key: future for future in (*futures, *kept)})
        return self._stream(list(futures), progress), list(kept)

    def _stream(self, futures: list["Future"], progress: Progress) -> Iterator[Any]:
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


def current_runner() -> Runner:
    client = current_client()
    return ThreadRunner() if client is None else ClusterRunner(client)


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


def current_client() -> "Client | None":
    distributed = sys.modules.get("distributed")  # no client exists before that is imported
    try:
        return distributed.Client.current() if distributed else None
    except ValueError:
        return None


def _free_on_worker(device: Device, dask_worker: Any) -> float:
    return device.free_memory(dask_worker.memory_manager.memory_limit)


def _started_by_dask_cuda(dask_worker: Any) -> bool:
    plugins = dask_worker.plugins.values()
    return any(type(plugin).__module__.startswith("dask_cuda.") for plugin in plugins)
