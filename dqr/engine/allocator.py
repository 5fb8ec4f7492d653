"""Let a worker reuse a tile's temporary arrays.

Dask starts workers with `MALLOC_TRIM_THRESHOLD_`, so that freed memory goes back to the system.
That also makes glibc map every array over 128 kB afresh, and a pass then spends most of its time
on page faults. So the setting is lifted while a pass's function runs, and put back after it.
"""

import ctypes
import os
import platform
from collections.abc import Callable
from functools import cache
from multiprocessing import parent_process

import psutil

from dqr.engine.threads import SharedSetting

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_DEFAULT_MMAP_THRESHOLD, _LARGEST_TILE = 2**17, 2**24


@cache
def _trimming() -> tuple[ctypes.CDLL, int] | None:
    """glibc and its threshold, if this process started with one.

    Starting a cluster sets the variable in the client's `os.environ` too, so that will do only in
    a nanny's child. There it must, since setproctitle overwrites what the system would report.
    """
    if platform.libc_ver()[0] != "glibc":
        return None
    at_start = os.environ if parent_process() else psutil.Process().environ()
    threshold = at_start.get("MALLOC_TRIM_THRESHOLD_", "")
    return (ctypes.CDLL(None), int(threshold)) if threshold.isdigit() else None


def _keep_freed_memory() -> Callable[[], object]:
    if (trimming := _trimming()) is None:
        return lambda: None
    libc, threshold = trimming
    libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_TILE)
    libc.mallopt(_M_TRIM_THRESHOLD, 4 * _LARGEST_TILE)

    def restore() -> None:
        libc.mallopt(_M_MMAP_THRESHOLD, _DEFAULT_MMAP_THRESHOLD)
        libc.mallopt(_M_TRIM_THRESHOLD, threshold)
        libc.malloc_trim(0)

    return restore


reusing_memory = SharedSetting(_keep_freed_memory)
