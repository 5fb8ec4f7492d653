"""Columns in chunks, each of which a thread or a worker takes whole."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise, product
from typing import Any

import numpy as np

from dqr import config
from dqr.data.partitions import is_lazy
from dqr.engine.allocator import reusing_memory
from dqr.engine.dataset import even_slices
from dqr.engine.jobs import map_problems, n_solvers
from dqr.engine.runners import current_client
from dqr.engine.threads import serial, single_threaded_blas, thread_map
from dqr.typing import Array, Indices

_CHUNK_ENTRIES = 2**19


def map_chunks[R](
    function: Callable[[Array, Indices], R], values: Any, are_costly: bool = False
) -> tuple[list[R], Indices | None]:
    """`function(chunk, places)` over the columns of an array whose first axis is that of the rows.

    Further axes count as one. Also returns the columns' places, unless the chunks are in order.
    """
    if is_lazy(values):
        return _in_dask(function, values)
    values = values.reshape(values.shape[0], -1)
    n, m = values.shape
    width = min(max(_CHUNK_ENTRIES // max(n, 1), 16), -(-m // (4 * n_solvers())))
    jobs = [(values[:, cut], np.arange(cut.start, cut.stop)) for cut in even_slices(m, width)]
    if are_costly and current_client() is not None:  # otherwise, sending them would cost more
        return map_problems(_call, function, jobs), None
    return list(thread_map(partial(_call, function), jobs)), None


def _call[R](function: Callable[[Array, Indices], R], job: tuple[Array, Indices]) -> R:
    return function(*job)


def _in_dask[R](function: Callable[[Array, Indices], R], values: Any) -> tuple[list[R], Indices]:
    import dask

    if np.isnan(values.shape).any():
        raise ValueError("The array's chunks have unknown sizes. Call compute_chunk_sizes() first.")
    if values.numblocks[0] > 1:
        sizes = {0: -1} | dict.fromkeys(range(1, values.ndim), "auto")
        values = values.rechunk(sizes, block_size_limit=2**25)
    shape, edges = values.shape[1:], [np.cumsum([0, *each]).tolist() for each in values.chunks[1:]]
    corners = list(product(*(pairwise(each) for each in edges)))
    task = dask.delayed(partial(_on_chunk, function, config.client_memory(), shape), traverse=False)
    chunks = zip(values.to_delayed().ravel(), corners, strict=True)
    with single_threaded_blas():
        results = dask.compute(*(dask.delayed(_call)(task, pair) for pair in chunks))
    return list(results), np.concatenate([_places(shape, each) for each in corners])


def _on_chunk[R](
    function: Callable[[Array, Indices], R], budget: int, shape: Any, chunk: Array, corners: Any
) -> R:
    with single_threaded_blas(), serial(), reusing_memory(), config.memory_budget(budget):
        return function(chunk.reshape(chunk.shape[0], -1), _places(shape, corners))


def _places(shape: tuple[int, ...], corners: Any) -> Indices:
    return np.ravel(np.ravel_multi_index(np.ix_(*(range(*each) for each in corners)), shape))
