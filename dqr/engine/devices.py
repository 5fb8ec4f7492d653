"""The CPU and CUDA devices. Nothing here touches CUDA until a fit asks for it."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import psutil
import scipy.sparse

from dqr.arrays import download
from dqr.blocks.block import Block

# Dask's workers start to spill at 60% of their memory, and dask-cuda's at 80% of the card.
_HOST_SHARE = 0.55
_CUDA_SHARE = 0.7


class Device(NamedTuple):
    name: str
    put: Callable[[Any], Any]  # an array or sparse matrix, to this device
    free_memory: Callable[[int | None], float]  # in this process, given its limit of host memory

    def move(self, block: Block) -> Block:
        forms = tuple(form._replace(values=self.put(form.values)) for form in block.X.forms)
        y, w, groups = (
            None if v is None else self.put(v) for v in (block.y, block.w, block.groups)
        )
        return block._replace(X=block.X._replace(forms=forms), y=y, w=w, groups=groups)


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


def _to_cuda(values: Any) -> Any:
    if scipy.sparse.issparse(values):
        from cupyx.scipy.sparse import csr_matrix

        return csr_matrix(scipy.sparse.csr_matrix(values))
    return import_cupy().asarray(values) if isinstance(values, np.ndarray) else values


def _to_cpu(values: Any) -> Any:
    if isinstance(values, np.ndarray) or scipy.sparse.issparse(values):
        return values
    return values.get() if hasattr(values, "tocsr") else download(values)


def _free_on_cuda(host_limit: int | None) -> float:
    cupy = import_cupy()
    free, total = cupy.cuda.runtime.memGetInfo()
    used = total - free - cupy.get_default_memory_pool().free_bytes()
    return float(_CUDA_SHARE * total - used)


def _free_on_host(host_limit: int | None) -> float:
    used, available = psutil.Process().memory_info().rss, psutil.virtual_memory().available
    return float(_HOST_SHARE * min(host_limit or np.inf, used + available) - used)


CPU = Device("cpu", _to_cpu, _free_on_host)
CUDA = Device("cuda", _to_cuda, _free_on_cuda)
