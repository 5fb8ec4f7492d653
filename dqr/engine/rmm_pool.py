"""RMM's pool, as from dask-cuda's `rmm_pool_size`. The driver counts all of it as used."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import Any

from dask.sizeof import sizeof

from dqr.engine.dask_internals import current_worker


def free_bytes() -> int:
    """The unused part of the current card's pool, or 0 if there is none."""
    if (pool := _pool()) is None:
        return 0
    trackers = [each for each in _resources() if hasattr(each, "get_allocated_bytes")]
    if trackers:
        used = trackers[0].get_allocated_bytes()
    else:  # a pool does not count its own use, but a dask-cuda worker knows what it stores
        stored = getattr(getattr(current_worker(), "data", None), "device", {})
        used = sum(map(sizeof, list(stored.values())))
    return max(int(pool.pool_size() - used), 0)


def allocating(cupy: ModuleType) -> AbstractContextManager[Any]:
    """Make this thread's CuPy draw on the pool. By default it would compete for what is left."""
    if _pool() is None:
        return nullcontext()
    from rmm.allocators.cupy import rmm_cupy_allocator

    return cupy.cuda.using_allocator(rmm_cupy_allocator)


def _pool() -> Any:
    return next((each for each in _resources() if hasattr(each, "pool_size")), None)


def _resources() -> Iterator[Any]:
    """The current resource, and those that it draws on. No pool exists before RMM is imported."""
    resource = sys.modules["rmm"].mr.get_current_device_resource() if "rmm" in sys.modules else None
    while resource is not None:
        yield resource
        resource = getattr(resource, "upstream_mr", None)
