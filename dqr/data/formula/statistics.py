"""What a formula must learn from all partitions before it can be applied to any one."""

import ast
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from dqr.data.formula.evaluation import Labels, evaluate, evaluate_part
from dqr.data.formula.expressions import Expression, State, columns_read
from dqr.data.formula.formulaic_internals import put_exact_moments, state_key
from dqr.data.levels import Levels
from dqr.data.partitions import Partition, column_values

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
    def of(cls, values: object, frame: pd.DataFrame, name: str) -> Self | None:
        if not isinstance(values, pd.Series):
            return None
        numbers = column_values(values, f"The argument of {name!r}").astype(float, copy=False)
        if np.isinf(numbers).any():
            raise ValueError(f"The argument of {name!r} contains infinity.")
        if np.isnan(numbers).all():
            return None
        rows = [np.nanargmin(numbers), np.nanargmax(numbers)]
        extremes, numbers = frame.iloc[rows].set_axis(numbers[rows]), numbers[~np.isnan(numbers)]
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
    spreads: dict[str, Spread | None]  # by the transform's key in the state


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
        if isinstance(labels := evaluate(expression, frame, {}), Labels):
            # Levels that are given need not be found, and may be more than the data could show.
            values = labels.values if labels.levels is None else labels.values[:0]
            levels[expression] = Levels.of(values, expression.code, max_levels, labels.declared)

    read, spreads = frame[list(columns_read(learners, frame.columns))], {}
    for expression in learners:
        calls = expression.learnt_calls
        for call in calls:
            if not any(node in calls for node in ast.walk(call.args[0])):
                values = evaluate_part(expression, call.args[0], read, {})
                spreads[state_key(call)] = Spread.of(values, read, expression.code)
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
    spreads = {key: spread for key, spread in statistics.spreads.items() if spread}
    if len(sample) == statistics.n_rows:
        spreads = {}
    sample = pd.concat(
        [sample, *(spread.extremes for spread in spreads.values())], ignore_index=True
    )
    for expression in learners:
        evaluate(expression, sample, state)
    for key, spread in spreads.items():
        put_exact_moments(state.get(key, {}), spread.count, spread.mean, spread.squares)
    return state
