"""All that dqr takes from Dask beyond its documented interface.

`tests/test_library_internals.py` fails if a release of Dask changes any of it.
"""

import re
import sys
from collections.abc import Mapping
from typing import Any

import dask.config
from dask.highlevelgraph import HighLevelGraph
from dask.utils import parse_bytes

# The tasks that send a frame's rows to other partitions, in each of Dask's methods of shuffling
# and joining. Those of arrays have other names, and keep a fixed order.
_SHUFFLE = re.compile(
    "shuffle-partition|shuffle-transfer|taskshuffle|hash-join-transfer|broadcastjoin"
)
_FROM_FRAME = re.compile("(^|-)(values|to_records)-")  # in the name of an array's first layer


def current_worker() -> Any:
    """The worker of this process, if it has one. Unlike `get_worker`, it needs no running task."""
    distributed = sys.modules.get("distributed")
    return next(iter(distributed.Worker._instances), None) if distributed else None


def holds_a_workers_thread() -> bool:
    """Whether this is a task that has not given up its place, as `worker_client` makes it do."""
    threads = sys.modules.get("distributed.threadpoolexecutor")
    return threads is not None and getattr(threads.thread_state, "proceed", False)


def limit_shuffle_buffer(n_bytes: int | None, dask_worker: Any) -> None:
    """On a worker: cap the rows that wait to be sent, or with None, restore the cluster's setting.

    The default is 1 GiB whatever the worker's memory, and is read only when the worker starts.
    """
    setting = parse_bytes(dask.config.get("distributed.p2p.comm.buffer"))
    dask_worker.plugins["shuffle"].memory_limiter_comms.limit = min(n_bytes or setting, setting)


def meta_of(collection: Any) -> Any:
    """An empty array, frame or series of the kind that the collection's chunks are."""
    return collection._meta


def example_of(frame: Any) -> Any:
    """Made-up rows of a frame, in which a column of objects shows what it holds."""
    from dask.dataframe.utils import meta_nonempty

    return meta_nonempty(meta_of(frame))


def share_rows(frame: Any, series: Any) -> bool:
    """Whether both stem from one frame by steps that work partition by partition."""
    from dask.dataframe.dask_expr._expr import are_co_aligned

    return bool(are_co_aligned(frame.expr, series.expr))


def stems_from_frame(values: Any) -> bool:
    """Whether it is a Dask frame or series, or an array that was made from one."""
    graph = getattr(values, "dask", None) if hasattr(values, "chunks") else None
    if isinstance(graph, HighLevelGraph):
        return any(_FROM_FRAME.search(str(name)) for name in graph.layers)
    return hasattr(values, "map_partitions")


def shuffle_tasks(graph: Mapping[Any, Any]) -> set[Any]:
    """The keys of the tasks that shuffle a frame."""
    parts = [graph]
    if isinstance(graph, HighLevelGraph):  # listing the keys of an array's own layers is slow
        parts = [layer for layer in graph.layers.values() if layer.is_materialized()]
    keys = (key for part in parts for key in part)
    return {key for key in keys if _SHUFFLE.search(str(key[0] if type(key) is tuple else key))}
