"""What a formula must learn from all partitions before it can be applied to any one."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from dqr.data.expressions import Expression, LearntCall, State
from dqr.data.levels import Levels
from dqr.data.partitions import Partition

_EXAMPLE_ROWS = 64


@dataclass(frozen=True)
class RandomRows:
    """A uniform sample: the rows with the least random keys, which are the frame's index."""

    frame: pd.DataFrame
    size: float

    @classmethod
    def of(cls, frame: pd.DataFrame, keys: pd.Index, size: float) -> Self:
        frame = frame.set_axis(keys)
        if len(frame) > size:
            frame = frame.iloc[np.argpartition(keys, int(size))[: int(size)]]
        return cls(frame, size)

    def __add__(self, other: Self) -> Self:
        frame = pd.concat([self.frame, other.frame])
        return self.of(frame, frame.index, self.size)


@dataclass(frozen=True)
class Spread:
    """Exact statistics of a transform's argument."""

    count: int
    mean: float
    squares: float  # about the mean
    extremes: pd.DataFrame  # rows that hold the least and greatest value, indexed by it

    @classmethod
    def of(cls, values: object, frame: pd.DataFrame) -> Self | None:
        numbers = np.asarray(values, dtype=float)
        if numbers.ndim != 1 or not np.isfinite(numbers).all():
            return None
        rows = [numbers.argmin(), numbers.argmax()]
        extremes = frame.iloc[rows].set_axis(numbers[rows])
        return cls(len(numbers), numbers.mean(), numbers.var() * len(numbers), extremes)

    def __add__(self, other: Self) -> Self:
        count, shift = self.count + other.count, other.mean - self.mean
        squares = self.squares + other.squares + shift**2 * self.count * other.count / count
        extremes = pd.concat([self.extremes, other.extremes]).sort_index().iloc[[0, -1]]
        return type(self)(count, self.mean + shift * other.count / count, squares, extremes)


class Statistics(NamedTuple):
    n_rows: int
    levels: dict[Expression, Levels]
    example: RandomRows  # a few rows of every column
    sample: RandomRows  # many rows of the columns that transforms learn from
    spreads: dict[LearntCall, Spread | None]


def gather_statistics(
    partition: Partition,
    maybe_factors: list[Expression],
    learners: list[Expression],
    max_levels: int,
    sample_size: float,
) -> Statistics | None:
    frame = partition.X
    if not len(frame):
        return None
    levels = {}
    for expression in maybe_factors:
        if found := expression.labels(frame, {}):
            levels[expression] = Levels.of(found[0], expression.code, max_levels, found[1])

    read = frame[list({name: 0 for each in learners for name in each.columns(frame.columns)})]
    calls = {call for each in learners for call in each.learnt_calls()}
    spreads = {
        call: Spread.of(call.argument.evaluate(read, {}), read)
        for call in calls
        if not call.argument.learnt_calls()
    }
    keys = pd.Index(np.random.default_rng(partition.first_row).random(len(frame)))
    example = RandomRows.of(frame, keys, _EXAMPLE_ROWS)
    sample = RandomRows.of(read, keys, sample_size if learners else 0)
    return Statistics(len(frame), levels, example, sample, spreads)


def transform_state(statistics: Statistics, learners: list[Expression]) -> State:
    """formulaic learns from the sample. If that is not all rows, exact figures then go in.

    Means, standard deviations and the bounds of splines are exact at any size. Knots, and the
    inner product that makes `poly` orthogonal, are those of the sample.
    """
    sample, state = statistics.sample.frame, State()
    spreads = {call: spread for call, spread in statistics.spreads.items() if spread}
    if len(sample) == statistics.n_rows:
        spreads = {}
    sample = pd.concat(
        [sample, *(spread.extremes for spread in spreads.values())], ignore_index=True
    )
    for expression in learners:
        expression.evaluate(sample, state)

    for call, spread in spreads.items():
        learnt = state.get(call.key, {})
        # A centre or scale that the user gave is stored as an array, and a learnt one is not.
        if isinstance(learnt.get("center"), np.floating):
            learnt["center"] = spread.mean
        if isinstance(learnt.get("scale"), np.floating):
            offset = spread.mean - (learnt["center"] or 0.0)
            squares = spread.squares + spread.count * offset**2
            learnt["scale"] = np.sqrt(squares / (spread.count - learnt["ddof"]))
        for degree in learnt.get("norms2", ()):
            learnt["norms2"][degree] *= spread.count / len(sample)
    return state
