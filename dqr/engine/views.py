"""Several fits of one data set, such as folds and candidates, without several reads of it."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from functools import partial
from queue import SimpleQueue
from typing import Any

from dqr import config
from dqr.engine.dataset import Dataset, MemoryDataset, View, each_of
from dqr.engine.devices import Device
from dqr.engine.jobs import map_problems
from dqr.engine.numbering import collect
from dqr.engine.runners import current_client, on_dask_cuda_cluster
from dqr.engine.threads import new_pool, thread_map
from dqr.engine.waves import waves

_MOST_LANES = 25  # they divide the client's memory between them
_CANCELLED = object()


def map_fits[R](
    data: Dataset, jobs: Sequence[Callable[[Dataset], R]], n_bytes: int, room: int = _MOST_LANES
) -> list[R]:
    """`job(data)` for each job, in order. What a job amends, no other sees.

    Small data is sent once to each worker, and the jobs are scattered. Large data stays where it
    is, and the jobs run side by side on the client, sharing every pass. Its memory has `room`
    for so many at once.
    """
    if is_small(data, n_bytes):
        # Arrays on this process's card can go only to workers that are known to have cards too.
        is_bound = data.passes_are_local and not data.device.is_cpu
        if current_client() is None or (is_bound and not on_dask_cuda_cluster()):
            blocks = data.peek(lambda block: [block])
            return list(thread_map(partial(_on_blocks, data.device, blocks), jobs))
        return map_problems(partial(_on_blocks, data.device), collect(data), jobs)
    return [
        each for wave in waves(jobs, min(room, _MOST_LANES)) for each in _in_lockstep(data, wave)
    ]


def is_small(data: Dataset, n_bytes: int) -> bool:
    """Whether every thread and worker can afford a copy of so many bytes."""
    return n_bytes <= min(config.client_memory() / 16, data.largest_block)


def local_if_small(data: Dataset, n_bytes: int) -> Dataset:
    """Small data is brought to the client, where its passes cost next to nothing."""
    if data.passes_are_local or not is_small(data, n_bytes):
        return data
    return MemoryDataset(collect(data))


def _on_blocks[R](device: Device, blocks: list[Any], job: Callable[[Dataset], R]) -> R:
    data = MemoryDataset(blocks)
    data.move(device)
    return job(data)


class _Lane(View):
    """A job's view of the data, whose passes wait for those of the other jobs."""

    def __init__(self, parent: Dataset) -> None:
        super().__init__(parent)
        self.asked: SimpleQueue[Any] = SimpleQueue()
        self.answered: SimpleQueue[Any] = SimpleQueue()

    def run[R](self, job: Callable[[Dataset], R], budget: int) -> R:
        try:
            with config.memory_budget(budget):
                return job(self)
        finally:
            self.asked.put(None)

    def _reduce(self, function: Callable[[Any], Any]) -> Any:
        self.asked.put(self._after_steps(function))
        if (answer := self.answered.get()) is _CANCELLED:
            raise CancelledError
        return answer


def _in_lockstep[R](data: Dataset, jobs: Sequence[Callable[[Dataset], R]]) -> list[R]:
    with new_pool(len(jobs)) as pool:
        lanes = [_Lane(data) for _ in jobs]
        futures = {
            lane: pool.submit(lane.run, job, config.client_memory() // len(jobs))
            for lane, job in zip(lanes, jobs, strict=True)
        }
        try:
            while lanes:
                asked = {lane: lane.asked.get() for lane in lanes}
                for lane in [lane for lane in lanes if asked[lane] is None]:
                    futures[lane].result()  # so that one job's error stops them all
                    lanes.remove(lane)
                if lanes:
                    _share_pass(data, lanes, [asked[lane] for lane in lanes])
        finally:
            for lane in lanes:
                lane.answered.put(_CANCELLED)
    return [future.result() for future in futures.values()]


def _share_pass(data: Dataset, lanes: list[_Lane], functions: list[Callable[[Any], Any]]) -> None:
    for lane, answer in zip(lanes, data.reduce(partial(each_of, functions)), strict=True):
        lane.answered.put(answer)
