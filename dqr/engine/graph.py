"""Blocks that come from a Dask graph: those that fit stay resident, and the rest are re-read."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, Protocol, TypeVar
from uuid import uuid4

import dask.array
from dask.sizeof import sizeof
from dask.task_spec import Task, TaskRef

from dqr import config
from dqr.engine.dataset import Dataset, add, add_all
from dqr.engine.progress import Progress

T = TypeVar("T")
Graph = dict[Any, Any]
Step = Callable[[Any], Any]

_FAN_IN = 8
_READ_COPIES = 4  # a block, and what a reader makes on the way to it


class Runner(Protocol):
    """Where a graph runs."""

    n_threads: int
    n_streams: int  # how many partial sums the client takes, one by one

    def free_memory(self) -> float: ...

    def run(
        self, graph: Graph, results: list[Any], keep: list[Any], progress: Progress
    ) -> tuple[Iterator[Any], list[Any]]:
        """The values of `results` in order, and for `keep`, handles that tasks can take."""

    def close(self) -> None: ...


class _Visit(NamedTuple):
    result: Any
    checksum: int
    kept: dict[int, int]  # bytes, by block


class _Slot(NamedTuple):
    handle: Any
    n_steps: int  # how many of the data set's steps it has been through


class GraphDataset(Dataset):
    """The partitions that `keys` name in `graph`.

    `checksum` is taken of each partition as it is read, so that a pass that sees other rows
    than the first one did fails instead of certifying a mixture.
    """

    def __init__(
        self,
        graph: Graph,
        keys: Sequence[Hashable],
        runner: Runner,
        checksum: Callable[[Any], int],
    ) -> None:
        super().__init__(len(keys))
        self._graph, self._keys, self._runner, self._checksum = graph, keys, runner, checksum
        self._steps: list[Step] = []
        self._slots: dict[int, _Slot] = {}
        self._settled = False  # whether the slots hold all that fits, with every step applied
        self._expected: int | None = None
        self._room = config.resident_memory()
        self._reserve = 0
        if self._room is None:
            self._room, self._reserve = int(runner.free_memory()), _READ_COPIES * runner.n_threads

    @property
    def room(self) -> float:
        return self._room or 0

    @property
    def resident(self) -> bool:
        return len(self._slots) == self.n_blocks

    def amend(self, step: Step) -> None:
        self._steps.append(step)
        self._settled = False

    def _reduce(self, function: Callable[[Any], T]) -> T:
        name = uuid4().hex
        graph = {} if self.resident else dict(self._graph)
        results, keep = [], []
        for i in range(self.n_blocks):
            # Blocks are about alike, so block i fits if i + 1 like it would.
            limit = None if self._settled else self.room / (i + 1 + self._reserve)
            slot = self._slots.get(i)
            visit = partial(
                _visit,
                steps=self._steps[slot.n_steps if slot else 0 :],
                function=function,
                checksum=None if slot else self._checksum,
                index=i,
                limit=limit,
            )
            key = (f"dqr-visit-{name}", i)
            graph[key] = Task(key, visit, slot.handle if slot else TaskRef(self._keys[i]))
            if limit is not None:
                keep.append(_then(graph, (f"dqr-block-{name}", i), itemgetter(1), key))
                key = _then(graph, (f"dqr-result-{name}", i), itemgetter(0), key)
            results.append(key)

        while len(results) > self._runner.n_streams:
            groups = [results[i : i + _FAN_IN] for i in range(0, len(results), _FAN_IN)]
            level = f"dqr-sum-{len(groups)}-{name}"
            results = [_then(graph, (level, i), _sum, *group) for i, group in enumerate(groups)]
        # Fusing each read with its visit means that a thread holds one partition at a time.
        graph = dask.array.optimize(graph, results + keep)

        values, handles = self._runner.run(graph, results, keep, self.progress)
        total: Any = None
        for value in values:
            total = add(total, value)
        self._verify(total.checksum)
        if keep:
            self._keep(total.kept, handles)
        return total.result

    def _verify(self, checksum: int) -> None:
        if self._expected is not None and (checksum - self._expected) % 2**64:
            raise ValueError(
                "The input's rows changed between two passes. A file was rewritten, or the "
                "input draws random numbers each time it is computed. Persist it or write it "
                "to disk, and fit again."
            )
        self._expected = checksum

    def _keep(self, sizes: dict[int, int], handles: list[Any]) -> None:
        self._slots, used = {}, 0
        for i, size in sizes.items():
            used += size
            if used <= self.room:
                self._slots[i] = _Slot(handles[i], len(self._steps))
        self._settled = True

    def __exit__(self, *error: object) -> None:
        self._slots.clear()
        self._runner.close()
        super().__exit__(*error)


def _then(graph: Graph, key: Any, function: Callable[..., Any], *inputs: Any) -> Any:
    graph[key] = Task(key, function, *map(TaskRef, inputs))
    return key


def _sum(*visits: _Visit) -> _Visit:
    return add_all(visits)


def _visit(
    source: Any,
    steps: list[Step],
    function: Step,
    checksum: Callable[[Any], int] | None,
    index: int,
    limit: float | None,
) -> Any:
    """`source` is a fresh partition if there is a `checksum` to take, and else a kept pair."""
    block, seen = (source, checksum(source)) if checksum else source
    for step in steps:
        block = step(block)
    result = function(block)
    if limit is None:
        return _Visit(result, seen, {})
    size = sizeof(block)
    if size > limit:
        return _Visit(result, seen, {}), None
    return _Visit(result, seen, {index: size}), (block, seen)
