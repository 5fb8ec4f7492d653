"""Dask's threads when there is no client, and the cluster when there is one."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import dask.threaded
import psutil
from dask.callbacks import Callback
from dask.task_spec import DataNode

from dqr import config
from dqr.engine.graph import Graph, Runner
from dqr.engine.progress import Progress

if TYPE_CHECKING:
    from distributed import Client

# Dask workers start to spill at 60% of their limit.
_USABLE_SHARE = 0.55


def current_client() -> "Client | None":
    distributed = sys.modules.get("distributed")  # no client exists before that is imported
    try:
        return distributed.Client.current() if distributed else None
    except ValueError:
        return None


def current_runner() -> Runner:
    client = current_client()
    return ThreadRunner() if client is None else ClusterRunner(client)


class ThreadRunner:
    n_streams = 1

    def __init__(self) -> None:
        self.n_threads = config.n_threads()

    def free_memory(self) -> float:
        from distributed.system import MEMORY_LIMIT  # knows of containers' limits

        free = min(
            MEMORY_LIMIT - psutil.Process().memory_info().rss, psutil.virtual_memory().available
        )
        return float(_USABLE_SHARE * free - config.client_memory())

    def run(
        self, graph: Graph, results: list[Any], keep: list[Any], progress: Progress
    ) -> tuple[Iterator[Any], list[Any]]:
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
        self._futures: list[Any] = []
        self.n_threads = sum(client.nthreads().values())

    def free_memory(self) -> float:
        workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
        total = psutil.virtual_memory().total
        return float(
            sum(
                max(
                    _USABLE_SHARE * (worker["memory_limit"] or total / len(workers))
                    - worker["metrics"]["memory"],
                    0,
                )
                for worker in workers
            )
        )

    def run(
        self, graph: Graph, results: list[Any], keep: list[Any], progress: Progress
    ) -> tuple[Iterator[Any], list[Any]]:
        futures, kept = self._client.get(graph, [results, keep], sync=False)
        self._futures += [*futures, *kept]

        def stream() -> Iterator[Any]:
            for future in futures:
                yield future.result()
                future.release()
                progress.advance(progress.n_blocks / len(futures))

        return stream(), list(kept)

    def close(self) -> None:
        for future in self._futures:
            future.release()
