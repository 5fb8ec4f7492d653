"""Many problems, one pass.

A solver is a generator, written as if it were alone: it yields what it wants from the next pass
and is sent the answer. `run_batch` puts the requests of all unfinished problems into one pass,
whichever stage each has reached.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeAlias

import numpy as np

from dqr.blocks.block import Block
from dqr.engine.dataset import Dataset
from dqr.engine.threads import thread_map
from dqr.typing import Floats

_ROUNDING = 1e-14  # of a summed loss


class Request(Protocol):
    @staticmethod
    def answer(block: Block, requests: Any) -> tuple[Any, ...]:
        """One block's share of the answers to requests of this type."""


Steps: TypeAlias = Generator[Request, Any, None]


@dataclass
class Solution:
    """The best fit so far. Its solver keeps it current, so a batch can stop at any pass."""

    params: Floats
    loss: float = np.inf  # summed over the rows, with weights
    gap: float = np.inf  # the loss is at most this far above the least
    converged: bool = False
    n_iter: int = 0

    def offer(self, params: Floats, loss: float) -> bool:
        """Take this fit unless it is worse by more than rounding."""
        if not loss <= self.loss * (1 + _ROUNDING):
            return False
        bound = max(self.loss * (1 - _ROUNDING) - self.gap, 0.0) if self.gap < np.inf else 0.0
        self.params, self.loss, self.gap = params, loss, loss - bound
        return True


def run_batch(data: Dataset, solvers: Sequence[tuple[Steps, Solution]], max_iter: int) -> None:
    def advance(turn: tuple[int, Any]) -> Request | None:
        try:
            return solvers[turn[0]][0].send(turn[1])
        except StopIteration:
            return None

    turns: list[tuple[int, Any]] = [(k, None) for k in range(len(solvers))]
    for iteration in range(1, max_iter + 2):
        by_type: dict[type, dict[int, Request]] = {}
        for (k, _), request in zip(turns, thread_map(advance, turns), strict=True):
            if request is not None:
                by_type.setdefault(type(request), {})[k] = request
        if not by_type or iteration > max_iter:
            return
        turns = []  # frees the last answers before the next arrive
        groups = [list(group.values()) for group in by_type.values()]
        asking = [k for group in by_type.values() for k in group]
        turns = list(zip(asking, data.reduce_rows(partial(_answer, groups=groups)), strict=True))
        for k in asking:
            solvers[k][1].n_iter = iteration


def _answer(block: Block, groups: list[list[Request]]) -> tuple[Any, ...]:
    return tuple(answer for group in groups for answer in group[0].answer(block, group))
