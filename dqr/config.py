"""Resource settings. They live in `dask.config`, under `dqr.`, and never change an answer."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import dask.config
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

_budget: ContextVar[int | None] = ContextVar("budget", default=None)
_bytes = cache(parse_bytes)


def client_memory() -> int:
    """Bytes that a fit may use for samples, retained rows and their subproblems."""
    return _budget.get() or _bytes(dask.config.get("dqr.memory.client", "1 GiB"))


@contextmanager
def memory_budget(n_bytes: int) -> Iterator[None]:
    """For a thread whose fit is one of several, or that works for a client in another process."""
    token = _budget.set(n_bytes)
    try:
        yield
    finally:
        _budget.reset(token)


def resident_memory() -> int | None:
    """Bytes of lazy input to keep between passes, over all workers; None to fit what is free."""
    setting = dask.config.get("dqr.memory.resident", None)
    return None if setting is None else parse_bytes(setting)


def n_threads() -> int:
    """Threads in this process, following Dask's own `num_workers` setting."""
    return int(dask.config.get("num_workers", None) or CPU_COUNT)


def show_progress() -> bool:
    return bool(dask.config.get("dqr.progress", True))
