"""What a solver may do with data: visit every block and add up what comes back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from itertools import pairwise, starmap
from operator import itemgetter
from typing import Any, Self, cast

from dqr import config
from dqr.engine.devices import CPU, Device
from dqr.engine.progress import Progress
from dqr.engine.threads import thread_map


def add(a: Any, b: Any) -> Any:
    """Tuples and dicts add entry by entry, None adds nothing, and all else uses `+`."""
    if a is None or b is None:
        return b if a is None else a
    if isinstance(a, tuple):
        entries = map(add, a, b, strict=True)
        return a._make(entries) if hasattr(a, "_make") else tuple(entries)
    if isinstance(a, dict):
        return {key: add(a.get(key), b.get(key)) for key in a | b}
    return a + b


def add_all[T](results: Iterable[T]) -> T:
    return reduce(add, results)


def each_of(functions: Sequence[Callable[[Any], Any]], block: Any) -> tuple[Any, ...]:
    return tuple(function(block) for function in functions)


def _unless_empty(function: Callable[[Any], Any], block: Any) -> Any:
    return function(block) if block.n_rows else None


class Dataset(ABC):
    """Blocks, wherever they lie. Use it as a context manager, which frees them."""

    room = float("inf")  # bytes of blocks that can stay in memory between passes
    largest_block = float("inf")  # bytes that its device can take at once
    device = CPU
    passes_are_local = False  # whether a pass is a plain call, with no tasks to schedule

    def __init__(self, n_blocks: int) -> None:
        self.n_blocks = n_blocks
        self.n_passes = 0
        self.progress = Progress()
        self._watches: list[tuple[Callable[[Any], Any], Callable[[Any], None]]] = []

    @property
    def shuffle_room(self) -> float:
        """Bytes of pieces that one `reduce_by_key` may deal out."""
        return config.client_memory() / 2

    @property
    @abstractmethod
    def resident(self) -> bool:
        """Whether the next pass will read nothing from the source."""

    @abstractmethod
    def amend(self, step: Callable[[Any], Any]) -> None:
        """Make later passes see `step(block)` in place of each block."""

    def rewrite(self, step: Callable[[Any], Any]) -> None:
        """`amend`, for a step that changes the values and gives the block a new checksum."""
        self.amend(step)

    def move(self, device: Device) -> None:
        self.device = device
        self.amend(device.move)

    def view(self, step: Callable[[Any], Any]) -> Dataset:
        """The data with `step` applied to each block. Its passes count as this data set's."""
        view = View(self)
        view.amend(step)
        return view

    def peek[T](self, function: Callable[[Any], T]) -> T:
        """`reduce`, for a function that touches so few rows that in memory it is no pass."""
        return self.reduce(function)

    def glance[T](self, function: Callable[[Any], T]) -> T | None:
        """`peek` if that is free, and otherwise None."""
        return self.peek(function) if self.passes_are_local else None

    def amend_and_reduce[T](self, function: Callable[[Any], tuple[Any, T]]) -> T:
        """One pass of a function that returns, beside its result, the block for later passes."""
        total: T = self.reduce(partial(_in_turn, [function, itemgetter(1)]))
        self.amend(partial(_in_turn, [function, itemgetter(0)]))
        return total

    def reduce[T](self, function: Callable[[Any], T]) -> T:
        """One pass. Results are added in a fixed order, so that sums repeat to the last bit."""
        self._count_pass()
        if not self._watches:
            return self._reduce(function)
        look, judge = self._take_watches()
        seen, total = self._reduce(partial(each_of, [look, function]))
        judge(seen)
        return cast(T, total)

    def check_pairing(self) -> None:  # noqa: B027
        """Raise if X and y pair differently from one read to the next. Rows in memory cannot."""

    def watch(self, look: Callable[[Any], Any], judge: Callable[[Any], None]) -> None:
        """Give `judge` the sum of `look` over the blocks, without a pass of its own."""
        self._watches.append((look, judge))

    def defer[T](self, function: Callable[[Any], T]) -> Callable[[], T]:
        """`reduce_rows`, as a part of the next pass. Call what this returns for the result.

        If no pass has come by then, the call makes one.
        """
        results: list[T] = []
        self._watches.append((partial(_unless_empty, function), results.append))

        def result() -> T:
            if not results:
                self.reduce(partial(each_of, []))
            return results[0]

        return result

    def _take_watches(self) -> tuple[Callable[[Any], Any], Callable[[Any], None]]:
        """All that wait for a pass, as one."""
        watches, self._watches = self._watches, []

        def judge_all(seen: Sequence[Any]) -> None:
            for (_, judge), each in zip(watches, seen, strict=True):
                judge(each)

        return partial(each_of, [look for look, _ in watches]), judge_all

    def reduce_rows[T](self, function: Callable[[Any], T]) -> T:
        """`reduce` over the blocks that have rows. After the first pass, some are known to."""
        total: T = self.reduce(partial(_unless_empty, function))
        return total

    def reduce_by_key[T](
        self, function: Callable[[Any], Sequence[Any]], n_shards: int, join: Callable[..., T]
    ) -> T:
        """One pass whose `function` deals out pieces, too many in all for the client.

        `join` gets each shard's pieces from all blocks, and its results are added up.
        """
        self._count_pass()
        look, judge = self._take_watches()
        seen, total = self._reduce_by_key(partial(each_of, [look, function]), n_shards, join)
        judge(seen)
        return cast(T, total)

    @abstractmethod
    def _reduce[T](self, function: Callable[[Any], T]) -> T: ...

    @abstractmethod
    def _reduce_by_key(
        self, function: Callable[[Any], Any], n_shards: int, join: Callable[..., Any]
    ) -> Any:
        """`function` gives a result and the pieces. Returns the sums of results and of joins."""

    def _count_pass(self) -> None:
        self.n_passes += 1
        self.progress.start_pass(self.n_passes, self.n_blocks)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.progress.close()


class View(Dataset):
    """Another data set's blocks, put through further steps in every pass."""

    def __init__(self, parent: Dataset) -> None:
        super().__init__(parent.n_blocks)
        self._parent, self.room, self.device = parent, parent.room, parent.device
        self.largest_block = parent.largest_block
        self._steps: list[Callable[[Any], Any]] = []

    @property
    def resident(self) -> bool:
        return self._parent.resident

    def amend(self, step: Callable[[Any], Any]) -> None:
        self._steps.append(step)

    def _count_pass(self) -> None:
        self.n_passes += 1  # the parent shows the progress

    def _reduce[T](self, function: Callable[[Any], T]) -> T:
        return self._parent.reduce(self._after_steps(function))

    def _reduce_by_key(
        self, function: Callable[[Any], Any], n_shards: int, join: Callable[..., Any]
    ) -> Any:
        self._parent._count_pass()
        return self._parent._reduce_by_key(self._after_steps(function), n_shards, join)

    def _after_steps[T](self, function: Callable[[Any], T]) -> Callable[[Any], T]:
        return partial(_in_turn, [*self._steps, function])


def _in_turn(steps: list[Callable[[Any], Any]], value: Any) -> Any:
    for step in steps:
        value = step(value)
    return value


class MemoryDataset(Dataset):
    """Blocks that this process holds already, visited by its threads."""

    resident = passes_are_local = True

    def __init__(self, blocks: Sequence[Any], parent: Dataset | None = None) -> None:
        super().__init__(len(blocks))
        self._blocks, self._parent = list(blocks), parent

    def view(self, step: Callable[[Any], Any]) -> MemoryDataset:
        """Here the step runs once, and its results are kept."""
        view = MemoryDataset(list(self._map(step)), self)
        view.device, view.progress = self.device, self.progress
        view.largest_block = self.largest_block
        return view

    def move(self, device: Device) -> None:
        super().move(device)
        if not device.is_cpu:
            self.largest_block = device.memory(None).largest_block

    def _map[T](self, function: Callable[[Any], T]) -> Iterable[T]:
        if self.device.is_cpu:
            return thread_map(function, self._blocks)
        with self.device.working():
            return list(map(function, self._blocks))

    def _count_pass(self) -> None:
        if self._parent is None:
            super()._count_pass()
        else:
            self.n_passes += 1
            self._parent._count_pass()

    def split(self, cut: Callable[[Any], list[Any]]) -> None:
        """Replace each block by those that it is cut into."""
        self._blocks = self.peek(cut)
        self.n_blocks = len(self._blocks)

    def append(self, block: Any) -> None:
        self._blocks.append(block)
        self.n_blocks += 1

    def amend(self, step: Callable[[Any], Any]) -> None:
        self._blocks = list(self._map(step))

    def peek[T](self, function: Callable[[Any], T]) -> T:
        return add_all(map(function, self._blocks))

    def watch(self, look: Callable[[Any], Any], judge: Callable[[Any], None]) -> None:
        judge(self.peek(look))

    def amend_and_reduce[T](self, function: Callable[[Any], tuple[Any, T]]) -> T:
        def visit(block: Any) -> tuple[list[Any], T]:
            amended, result = function(block)
            return [amended], result

        self._blocks, total = self.reduce(visit)
        return total

    def _reduce[T](self, function: Callable[[Any], T]) -> T:
        total: Any = None
        for result in self._map(function):
            total = add(total, result)
            self.progress.advance()
        return total

    def _reduce_by_key(
        self, function: Callable[[Any], Any], n_shards: int, join: Callable[..., Any]
    ) -> Any:
        results, pieces = zip(*self._map(function), strict=True)
        shards = list(zip(*pieces, strict=True))
        return add_all(results), add_all(thread_map(lambda shard: join(*shard), shards))


def most_rows(largest_block: float, n_columns: float) -> int:
    """The rows of a block of so many bytes, with the vectors that a pass adds to each."""
    return int(min(max(largest_block / (8 * (n_columns + 8)), 256), 2**62))


def even_edges(start: int, stop: int, longest: int) -> list[int]:
    """The ends of equal runs of rows that are no longer than `longest`."""
    n_runs = max(-((start - stop) // longest), 1)
    return [start + (stop - start) * i // n_runs for i in range(n_runs + 1)]


def even_slices(length: int, longest: int) -> list[slice]:
    return list(starmap(slice, pairwise(even_edges(0, length, longest))))


def split_rows(n_rows: int, n_columns: int) -> list[slice]:
    """Even blocks for rows in memory: one per thread, unless that makes them tiny or huge."""
    entries = n_rows * (n_columns + 8)
    n_blocks = max(min(config.n_threads(), entries // 2**18), 1)
    # Short blocks keep a pass's per-row arrays in cache, and off the system's allocator.
    n_blocks *= 1 + max(n_rows // (n_blocks * 2**18), entries // (n_blocks * 2**25))
    edges = [n_rows * i // n_blocks for i in range(n_blocks + 1)]
    return list(starmap(slice, pairwise(edges)))
