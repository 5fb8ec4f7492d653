"""Many problems, one pass.

A solver is a generator, written as if it were alone: it yields what it wants from the next pass
and is sent the answer. `run_batch` puts the requests of all unfinished problems into one pass,
whichever stage each has reached.
"""

from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from dqr.blocks.block import Block
from dqr.engine.dataset import Dataset
from dqr.engine.threads import thread_map
from dqr.solvers.problem import Solution


class Request(Protocol):
    @staticmethod
    def answer(block: Block, requests: Any) -> tuple[Any, ...]:
        """One block's share of the answers to requests of this type."""


type Steps = Generator[Request, Any]


def run_batch(data: Dataset, solvers: Sequence[tuple[Steps, Solution]], max_iter: int) -> None:
    """Run each solver until it ends, or its solution has had `max_iter` passes."""

    def advance(turn: tuple[int, Any]) -> Request | None:
        steps, solution = solvers[turn[0]]
        with suppress(StopIteration):
            request = steps.send(turn[1])
            return request if solution.n_iter < max_iter else None
        return None

    turns: list[tuple[int, Any]] = [(k, None) for k in range(len(solvers))]
    while turns:
        by_type: dict[type, dict[int, Request]] = {}
        for (k, _), request in zip(turns, thread_map(advance, turns), strict=True):
            if request is not None:
                by_type.setdefault(type(request), {})[k] = request
                solvers[k][1].n_iter += 1
        turns = []  # frees the last answers before the next arrive
        if asking := [k for group in by_type.values() for k in group]:
            groups = [list(group.values()) for group in by_type.values()]
            turns = list(zip(asking, data.reduce_rows(partial(_answer, groups)), strict=True))


def _answer(groups: list[list[Request]], block: Block) -> tuple[Any, ...]:
    return tuple(answer for group in groups for answer in group[0].answer(block, group))


def wrapped(steps: Generator[Any, Any, Any], request_for: Callable[[Any], Request]) -> Steps:
    """The same solver, with whatever it yields turned into another request."""
    answer = None
    with suppress(StopIteration):
        while True:
            answer = yield request_for(steps.send(answer))
