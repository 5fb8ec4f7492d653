"""Let a worker reuse a tile's temporary arrays.

Dask starts workers with `MALLOC_TRIM_THRESHOLD_`, so that freed memory goes back to the system.
That also makes glibc map every array over 128 kB afresh, and a pass then spends most of its time
on page faults. So the setting is lifted while a pass's function runs, and put back after it.
"""

import ctypes
import os
import sys
from collections.abc import Callable
from typing import Any

from dqr.engine.threads import SharedSetting

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_DEFAULT_MMAP_THRESHOLD, _LARGEST_TILE = 2**17, 2**24


def _keep_freed_memory() -> Callable[[], object]:
    threshold = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    libc: Any = ctypes.CDLL(None) if sys.platform == "linux" else None
    if not (threshold.isdigit() and hasattr(libc, "malloc_trim")):
        return lambda: None
    libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_TILE)
    libc.mallopt(_M_TRIM_THRESHOLD, 4 * _LARGEST_TILE)

    def restore() -> None:
        libc.mallopt(_M_MMAP_THRESHOLD, _DEFAULT_MMAP_THRESHOLD)
        libc.mallopt(_M_TRIM_THRESHOLD, int(threshold))
        libc.malloc_trim(0)

    return restore


reusing_memory = SharedSetting(_keep_freed_memory)
