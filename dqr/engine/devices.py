"""The CPU and CUDA devices. Nothing here touches CUDA until a fit asks for it."""

import os
import socket
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import psutil
import scipy.sparse
from array_api_compat import is_cupy_array
from dask.sizeof import sizeof
from toolz import identity

from dqr.arrays import download
from dqr.blocks.block import Block
from dqr.blocks.forms import Sparse
from dqr.engine import rmm_pool
from dqr.engine.allocator import reusing_memory
from dqr.typing import Array

# Dask's workers start to spill at 60% of their memory, and dask-cuda's at 80% of the card.
_HOST_SHARE = 0.55
_CUDA_SHARE = 0.7
# The rest of a card must hold, for each worker on it, one block with a pass's temporary arrays,
# and what CuPy caches.
_BLOCKS_PER_CARD = 32
_CACHED_SHARE = 1 / 16

_card_locks: dict[int, threading.RLock] = defaultdict(threading.RLock)


class Memory(NamedTuple):
    """What one process sees of a device's memory, in bytes."""

    place: Hashable  # the same for all processes that draw on it
    free: float  # within dqr's share of it; negative if that is used up
    cached: float = 0.0  # counted as used, but free to this process
    largest_block: float = np.inf

    @property
    def room(self) -> float:
        return self.free + self.cached


def combined(memories: Iterable[Memory]) -> Memory:
    """The memory of several processes, in which a card that they share counts once."""
    rooms: dict[Hashable, float] = {}
    largest = np.inf
    for each in memories:
        rooms[each.place] = rooms.get(each.place, each.free) + each.cached
        largest = min(largest, each.largest_block)
    return Memory(None, sum(max(room, 0) for room in rooms.values()), 0.0, largest)


class Device(NamedTuple):
    name: str
    put: Callable[[Any], Any]  # an array or sparse matrix, to this device
    memory: Callable[[int | None], Memory]  # given this process's limit of host memory
    working: Callable[[], AbstractContextManager[Any]] = nullcontext  # around work on a block

    @property
    def is_cpu(self) -> bool:
        return self.name == "cpu"

    def move(self, block: Block) -> Block:
        forms = tuple(form._replace(values=self.put(form.values)) for form in block.X.forms)
        vectors = {name: self.put(values) for name, values in block.vectors.items()}
        X = block.X._replace(forms=forms)
        return block._replace(X=X, y=self.put(block.y), vectors=vectors)


@sizeof.register(Sparse)
def _sizeof_sparse(form: Sparse) -> int:
    """Dask takes CuPy's sparse matrices, and in some releases SciPy's, for a few dozen bytes."""
    matrix = form.values
    return int(matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes)


def import_cupy() -> ModuleType:
    advice = "Install dqr with its 'cuda12' or 'cuda13' extra, to match the driver"
    try:
        import cupy
    except ImportError as error:
        raise RuntimeError(f"device='cuda' needs CuPy. {advice}, or pass device='cpu'.") from error
    try:
        cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise RuntimeError(
            f"device='cuda' found no usable GPU ({error}). {advice}, or pass device='cpu'."
        ) from error
    return cupy


def card_for(like: Array) -> int | None:
    """The card that an array lies on or, for one on the host, the card that this thread chose."""
    if is_cupy_array(like):
        return int(like.device.id)
    return int(import_cupy().cuda.Device().id) if "cupy" in sys.modules else None


def _to_cuda(values: Any) -> Any:
    if scipy.sparse.issparse(values):
        from cupyx.scipy.sparse import csr_matrix

        return csr_matrix(scipy.sparse.csr_matrix(values))
    return import_cupy().asarray(values) if isinstance(values, np.ndarray) else values


def _to_cpu(values: Any) -> Any:
    if isinstance(values, np.ndarray) or scipy.sparse.issparse(values):
        return values
    return values.get() if hasattr(values, "tocsr") else download(values)


def _cuda_memory(host_limit: int | None) -> Memory:
    cupy = import_cupy()
    card = cupy.cuda.Device()
    free, total = card.mem_info
    return Memory(
        place=(socket.gethostname(), _physical_card(card.id)),
        free=float(_CUDA_SHARE * total - (total - free)),
        cached=float(cupy.get_default_memory_pool().free_bytes() + rmm_pool.free_bytes()),
        largest_block=total / _BLOCKS_PER_CARD,
    )


def _physical_card(index: int) -> str:
    """The name that a card has on its host. Each dask-cuda worker calls its own card 0."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[index].strip() if visible else str(index)


@contextmanager
def _working_on_cuda() -> Iterator[None]:
    """One thread at a time, so that memory does not grow with the cores that read the blocks."""
    cupy = import_cupy()
    card, pool = cupy.cuda.Device(), cupy.get_default_memory_pool()
    with _card_locks[card.id], rmm_pool.allocating(cupy), reusing_memory():
        yield
        if pool.free_bytes() > _CACHED_SHARE * card.mem_info[1]:
            pool.free_all_blocks()  # another worker on this card could not get at them


def _host_memory(host_limit: int | None) -> Memory:
    process, available = psutil.Process(), psutil.virtual_memory().available
    used = process.memory_info().rss
    free = _HOST_SHARE * min(host_limit or np.inf, used + available) - used
    # A worker with a limit has that much to itself. Those without one share the host's memory.
    return Memory((socket.gethostname(), process.pid if host_limit else None), float(free))


def _working_on_host() -> AbstractContextManager[None]:
    return reusing_memory()


def _unknown_memory(host_limit: int | None) -> Memory:
    return Memory(None, np.inf)


def holding(like: Array) -> Device:
    """The device that an array lies on. Of other libraries than CuPy, only the arrays are used."""
    if isinstance(like, np.ndarray):
        return CPU
    return CUDA if is_cupy_array(like) else Device("cuda", identity, _unknown_memory)


CPU = Device("cpu", _to_cpu, _host_memory, _working_on_host)
CUDA = Device("cuda", _to_cuda, _cuda_memory, _working_on_cuda)
