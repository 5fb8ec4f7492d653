"""Small problems that each need no pass, spread over the threads or the workers."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from functools import partial
from typing import Any
from uuid import uuid4

from dqr import config
from dqr.engine.allocator import reusing_memory
from dqr.engine.runners import current_client, scatter
from dqr.engine.threads import is_serial, serial, single_threaded_blas, thread_map

_CHUNKS_PER_THREAD = 8
_EXPECTED_THREADS = 4  # a cluster that has few workers so far needs waiting tasks to grow by


def n_solvers() -> int:
    """How many problems are solved at once."""
    if is_serial():
        return 1
    client = current_client()
    return config.n_threads() if client is None else max(sum(client.nthreads().values()), 1)


def map_problems[R](function: Callable[[Any, Any], R], shared: Any, jobs: Sequence[Any]) -> list[R]:
    """`function(shared, job)` for each job, in order. Each worker is sent `shared` once."""
    client = None if is_serial() else current_client()
    if client is None or not jobs:
        return list(thread_map(partial(function, shared), jobs))

    n_chunks = min(_CHUNKS_PER_THREAD * max(n_solvers(), _EXPECTED_THREADS), len(jobs))
    chunks = [
        jobs[len(jobs) * i // n_chunks : len(jobs) * (i + 1) // n_chunks] for i in range(n_chunks)
    ]
    futures = []
    try:
        futures += scatter(client, [shared], broadcast=True)
        futures += [
            client.submit(
                partial(_solve_chunk, function, config.client_memory(), chunk),
                futures[0],
                key=f"dqr-problems-{uuid4().hex}",
            )
            for chunk in chunks
        ]
        return [result for chunk in client.gather(futures[1:]) for result in chunk]
    except CancelledError:  # every worker that held `shared` was lost
        return list(thread_map(partial(function, shared), jobs))
    finally:
        for future in futures:
            future.release()


def _solve_chunk[R](
    function: Callable[[Any, Any], R], budget: int, jobs: Sequence[Any], shared: Any
) -> list[R]:
    with single_threaded_blas(), serial(), reusing_memory(), config.memory_budget(budget):
        return [function(shared, job) for job in jobs]
