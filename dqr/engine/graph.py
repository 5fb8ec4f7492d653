"""Blocks that come from a Dask graph: those that fit stay resident, and the rest are re-read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial
from itertools import chain
from operator import attrgetter, call, itemgetter
from typing import Any, NamedTuple
from uuid import uuid4

import dask.array
from dask.sizeof import sizeof
from dask.task_spec import Alias, Task, TaskRef
from toolz import identity, partition_all

from dqr import config
from dqr.engine.allocator import reusing_memory
from dqr.engine.dataset import Dataset, add, add_all
from dqr.engine.devices import CPU, Device
from dqr.engine.on_disk import OnDisk
from dqr.engine.progress import Progress
from dqr.engine.runners import Graph, Runner, current_runner

Step = Callable[[Any], Any]

_FAN_IN = 8
_READ_COPIES = 5  # a block, and what a reader makes on the way to it
_ATTEMPTS = 4
# Dask starts with the key that sorts last as text. Counting down from here makes results come in
# the order in which the client adds them, so that they do not pile up on the workers.
_FIRST_PLACE = 10**9 - 1


class Source(NamedTuple):
    """The partitions that `keys` name. Tasks of `graph` may refer to `held` values by key."""

    graph: Graph
    keys: Sequence[Any]
    held: dict[str, Any]  # in the client's memory
    pairing_in_doubt: bool = False  # whether X and y may each come in an order of their own
    spares_client: bool = False  # whether to keep no blocks in the client's memory


@dataclass(frozen=True)
class Stream:
    """Partitions that one task reads in turn, so that it need hold only one."""

    read: Callable[[], Iterator[Any]]


class _Visit(NamedTuple):
    result: Any
    checksum: int | None
    kept: dict[int, int]  # bytes, by block


class _Shuffle(NamedTuple):
    n_shards: int
    join: Callable[..., Any]


class _Slot(NamedTuple):
    handle: Any
    n_steps: int  # how many of the data set's steps it has been through


class GraphDataset(Dataset):
    """Passes keep no state on the workers but the blocks, which Dask can make again.

    Blocks' checksums are added up with the results, so that a pass that sees other rows than
    the one before fails instead of certifying a mixture.
    """

    def __init__(self, source: Source, runner: Runner | None = None) -> None:
        super().__init__(len(source.keys))
        self._source, self._runner = source, runner or current_runner()
        self._n_tasks, self._steps = len(source.keys), list[Step]()
        self._n_host_steps: int | None = None  # those before the move to a device, if any
        self._slots: dict[int, _Slot] = {}
        self._settled = False  # whether the slots hold all that fits, with every step applied
        self._checksum: int | None = None
        self._measure(CPU)

    @property
    def resident(self) -> bool:
        return len(self._slots) == self._n_tasks

    def amend(self, step: Step) -> None:
        self._steps.append(step)
        self._settled = False

    def rewrite(self, step: Step) -> None:
        self.amend(step)
        self._checksum = None

    def move(self, device: Device) -> None:
        self._n_host_steps = len(self._steps)
        super().move(device)
        self._measure(device)

    def _measure(self, device: Device) -> None:
        memory = self._runner.memory(device)  # also shows at once if there is no such device
        setting, self.largest_block = config.resident_memory(), memory.largest_block
        if setting is None and self._source.spares_client and device.is_cpu:
            setting = 0
        self.room = max(memory.room, 0) if setting is None else setting
        # Partitions are read on the host, so a card needs no room for that.
        reads_here = setting is None and device.is_cpu
        self._reserve = _READ_COPIES * self._runner.n_threads if reads_here else 0

    def largest_block_on(self, device: Device) -> float:
        return self._runner.memory(device).largest_block

    def _visitor(self, function: Step) -> _Visitor:
        return _Visitor(list(self._steps), self._n_host_steps, self.device, function)

    @property
    def shuffle_room(self) -> float:
        return max(self._runner.shuffle_room(), super().shuffle_room)

    def check_pairing(self) -> None:
        """Read the first block twice. Its checksum senses the pairing, but not the rows' order."""
        if not self._source.pairing_in_doubt:
            return
        if self._retrying(self._first_checksum) != self._retrying(self._first_checksum):
            raise ValueError(
                "The rows of X and y cannot be paired, since they differ each time that they are "
                "computed. Pass the Dask frame itself, as in fit(frame, 'y'), or persist it "
                "before you take columns from it."
            )

    def _first_checksum(self) -> int:
        (graph, reads), key = self._reads([0]), f"dqr-check-{uuid4().hex}"
        visit = self._visitor(attrgetter("checksum"))
        graph[key] = Task(key, call, visit, reads[0], 0, 0, None)
        (first,), _ = self._runner.run(graph, [key], [], Progress())
        return int(first.result % 2**64)

    def regroup(
        self,
        deal: Callable[[Any], Sequence[Any]],
        n_shards: int,
        join: Callable[..., Any],
        n_bytes: int,
    ) -> None:
        """Shuffle about so many bytes once, and from then on have a block for each shard.

        `deal` cuts a block into a piece for each shard. `join` gets a shard's number and its
        pieces, in the order of the blocks.
        """
        from dqr.engine import shuffle

        self._slots, self._settled, self._checksum = {}, False, None
        graph, reads = self._reads(range(self._n_tasks))
        visit, name = self._visitor(partial(shuffle.packed, deal)), f"dqr-deal-{uuid4().hex}"
        for i, read in reads.items():
            graph[name, i] = Task((name, i), _then, shuffle.as_frame, visit, read, i)
        fits = 3 * n_bytes < self.room
        join = join if fits else partial(_on_disk, join)
        blocks = shuffle.shuffled(graph, [(name, i) for i in reads], n_shards, join)
        stored = enumerate(self._runner.store(blocks))
        graph = {(key := (f"{name}-stored", i)): Task(key, identity, each) for i, each in stored}
        self._source, self._steps = Source(graph, list(graph), {}), []
        self.n_blocks = self._n_tasks = n_shards
        self.room = self.room if fits else 0.0  # the system's file cache serves better

    def _reduce_by_key(self, function: Step, n_shards: int, join: Callable[..., Any]) -> Any:
        return self._reduce(partial(_with_listed_pieces, function), _Shuffle(n_shards, join))

    def _reduce(self, function: Step, shuffle: _Shuffle | None = None) -> Any:
        return self._retrying(partial(self._attempt, function, shuffle))

    def _retrying(self, attempt: Callable[[], Any]) -> Any:
        for _ in range(_ATTEMPTS):
            try:
                return attempt()
            except CancelledError as error:
                # Dask cancels what depends on scattered data when the worker that had it dies.
                self._slots, self._settled, cause = {}, False, str(error)
        raise RuntimeError(
            f"The cluster lost part of the input and cannot make it again ({cause}). Data from "
            "`client.scatter` dies with its worker: pass the array or frame itself instead."
        )

    def _attempt(self, function: Step, shuffle: _Shuffle | None) -> Any:
        graph, results, keep = self._graph(function, shuffle)
        values, handles = self._runner.run(graph, results, keep, self.progress)
        total: _Visit = add_all(values)
        checksum = None if total.checksum is None else total.checksum % 2**64
        if self._checksum not in (None, checksum):
            raise ValueError(
                "The input's rows changed between two passes. A file was rewritten, or the "
                "input draws random numbers each time it is computed. Persist it or write it "
                "to disk, and fit again."
            )
        self._checksum = checksum
        if keep:
            self._slots, used = {}, 0
            for i, size in total.kept.items():
                if (used := used + size) <= self.room:
                    self._slots[i] = _Slot(handles[i], len(self._steps))
            self._settled = True
        return total.result

    def _graph(
        self, function: Step, shuffle: _Shuffle | None
    ) -> tuple[Graph, list[Any], list[Any]]:
        """One pass, with the keys of its partial sums and of the blocks that it may keep."""
        name = uuid4().hex
        graph, reads = self._reads([i for i in range(self._n_tasks) if i not in self._slots])
        visit = self._runner.share(self._visitor(function), self._n_tasks)
        results, keep = [], []

        def then(label: str, i: int, function: Callable[..., Any], *inputs: Any) -> Any:
            key = (f"dqr-{label}-{name}", _FIRST_PLACE - i)
            graph[key] = Task(key, function, *inputs)
            return key

        for i in range(self._n_tasks):
            # Blocks are about alike, so block i fits if i + 1 like it would.
            limit = None if self._settled else self.room / (i + 1 + self._reserve)
            label, slot = ("read", _Slot(reads[i], 0)) if i in reads else ("visit", self._slots[i])
            results.append(then(label, i, call, visit, slot.handle, slot.n_steps, i, limit))

        if not self._settled:
            visits = list(enumerate(map(TaskRef, results)))
            keep = [then("block", i, itemgetter(1), each) for i, each in visits]
            results = [then("result", i, itemgetter(0), each) for i, each in visits]

        if shuffle is not None:
            visits = list(enumerate(map(TaskRef, results)))
            results = [then("rest", i, _without_pieces, each) for i, each in visits]
            for j in range(shuffle.n_shards):
                pieces = [TaskRef(then(f"piece-{j}", i, _piece, each, j)) for i, each in visits]
                results.append(then("join", j, partial(_joined, shuffle.join), *pieces))

        while len(results) > self._runner.n_streams:
            groups = list(enumerate(partition_all(_FAN_IN, map(TaskRef, results))))
            results = [then(f"sum-{len(groups)}", i, _sum, *group) for i, group in groups]
        return graph, results, keep

    def _reads(self, blocks: Iterable[int]) -> tuple[Graph, dict[int, Task]]:
        """A task that reads each of the blocks from its source, and the graph of what those need.

        Each goes inside its block's visit, so that a thread holds one partition at a time.
        """
        keys = {i: self._source.keys[i] for i in blocks}
        if not keys:
            return {}, {}
        graph = self._source.graph | self._runner.place(self._source.held)
        graph = dict(dask.array.optimize(graph, list(keys.values())))
        tasks = {i: graph.pop(key) for i, key in keys.items()}
        return graph, {i: graph.pop(t.target) if type(t) is Alias else t for i, t in tasks.items()}

    def __exit__(self, *error: object) -> None:
        self._slots.clear()
        self._source = Source({}, [], {})  # which may hold shuffled blocks, or their files
        self._runner.close()
        super().__exit__(*error)


def _on_disk(join: Callable[..., Any], *pieces: Any) -> Stream:
    return Stream(OnDisk(join(*pieces)).read)


def _then(step: Step, visit: _Visitor, source: Any, index: int) -> Any:
    with reusing_memory():
        return step(visit(source, 0, index, None).result)


def _sum(*visits: _Visit) -> _Visit:
    return add_all(visits)


def _without_pieces(visit: _Visit) -> _Visit:
    return visit._replace(result=(visit.result[0], None))


def _with_listed_pieces(function: Step, block: Any) -> tuple[Any, list[Any]]:
    """So that adding the results of a stream's blocks keeps their pieces apart."""
    result, pieces = function(block)
    return result, [pieces]


def _piece(visit: _Visit, shard: int) -> list[Any]:
    return [pieces[shard] for pieces in visit.result[1]]


def _joined(join: Callable[..., Any], *pieces: list[Any]) -> _Visit:
    return _Visit((None, join(*chain(*pieces))), None, {})


@dataclass(frozen=True)
class _Visitor:
    """A block's task in a pass: the steps that it has not had yet, and then the function."""

    steps: list[Step]
    n_host_steps: int | None
    device: Device
    function: Step

    def __call__(self, source: Any, n_done: int, index: int, limit: float | None) -> Any:
        """`source` is a partition, a `Stream` of them, or the list of blocks that was kept.

        With a `limit`, that list comes back beside the result, if there is room to keep it.
        """
        blocks = source.read() if isinstance(source, Stream) else source
        is_one = not isinstance(source, Stream | list)
        kept: list[Any] | None = None if limit is None else []
        visit, size = _Visit(None, None, {}), 0
        with reusing_memory():  # from one block to the next, too
            for block in [source] if is_one else blocks:
                room = -1.0 if limit is None or kept is None else limit - size
                seen, block = self._visit(block, n_done, room)
                visit = add(visit, seen)
                if block is None or kept is None:
                    kept = None
                else:
                    kept.append(block)
                    size += _final_size(block)
        if limit is None:
            return visit
        return (visit, None) if kept is None else (visit._replace(kept={index: size}), kept)

    def _visit(self, block: Any, n_done: int, room: float) -> tuple[_Visit, Any]:
        """With the block after its steps, if it fits in `room`."""
        n_host = len(self.steps) if self.n_host_steps is None else self.n_host_steps
        for step in self.steps[n_done:n_host]:
            block = step(block)
        with self.device.working():
            for step in self.steps[max(n_done, n_host) :]:
                block = step(block)
            visit = _Visit(self.function(block), getattr(block, "checksum", None), {})
            # The room is a share of all cards, but this one may have been dealt more than others.
            is_new_on_card = not self.device.is_cpu and n_done <= n_host
            fits = room > 0 and _final_size(block) <= room
            if not fits or (is_new_on_card and self.device.memory(None).room < 0):
                block = None  # freed before the next thread takes the card
        return visit, block


def _final_size(block: Any) -> int:
    """With the one vector that a solver adds to each block."""
    return int(sizeof(block)) + (8 * block.n_rows if getattr(block, "leverage", 0) is None else 0)
