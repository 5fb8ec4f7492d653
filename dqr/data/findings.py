"""What comes to light while rows are encoded: rows without an answer, warnings, and lost digits."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from dqr.arrays import as_float, namespace, to_host
from dqr.blocks.checks import missing_error
from dqr.exceptions import PredictionWarning, warn
from dqr.typing import Array, Mask

# Below this size, no real measurement has so many digits that float64 would round its variation.
# Times in seconds since 1970 lie above it.
_LARGE = 2.0**30
_WHOLE = 2.0**53  # beyond this, float64 merges neighbouring integers
_FEWEST_STEPS = 1e5  # between a column's extremes; rounding then moves no value by 1e-5 of that


class Range(NamedTuple):
    low: float
    high: float
    n_blocks: int = 1


@dataclass
class Report:
    """The findings of some blocks, small enough to travel with a pass's results."""

    n_blocks: int = 0  # that have rows
    warnings: dict[str, str] = field(default_factory=dict)  # one for each subject
    ranges: dict[str, Range] = field(default_factory=dict)  # of columns with large values
    labels: list[Any] = field(default_factory=list)  # of a panel's profiled levels

    def __add__(self, other: Self) -> Self:
        ranges = self.ranges | other.ranges
        for name in self.ranges.keys() & other.ranges.keys():
            a, b = self.ranges[name], other.ranges[name]
            ranges[name] = Range(min(a.low, b.low), max(a.high, b.high), a.n_blocks + b.n_blocks)
        warnings, labels = other.warnings | self.warnings, self.labels + other.labels
        return type(self)(self.n_blocks + other.n_blocks, warnings, ranges, labels)

    def warn(self) -> None:
        """One warning for all the findings."""
        if self.warnings:
            warn(" ".join(self.warnings.values()), PredictionWarning)

    def check_digits(self) -> None:
        """Raise for a column that varies too little, beside its size, to survive in float64."""
        for name, (low, high, n_blocks) in self.ranges.items():
            size = max(abs(low), abs(high))
            is_constant = low == high and size < _WHOLE
            is_narrow = high - low < _FEWEST_STEPS * np.spacing(size)
            if n_blocks == self.n_blocks and is_narrow and not is_constant:
                raise ValueError(
                    f"{name} varies too little beside its size of {size:.3g}, so float64 would "
                    "round its differences away. Subtract its least value from it first."
                )


class Findings:
    """Those of one partition. A row without an answer raises, unless such rows are dropped."""

    def __init__(self, n_rows: int, drop: bool = True) -> None:
        self.n_rows, self.drop = n_rows, drop
        self.left_out: Mask | None = None
        self.report = Report(int(n_rows > 0))

    @property
    def leaves_no_rows(self) -> bool:
        return not self.n_rows or (self.left_out is not None and bool(self.left_out.all()))

    def missing(self, name: str, rows: Mask) -> None:
        if rows.any():
            if not self.drop:
                raise missing_error(name)
            self._leave_out(rows)

    def unseen(self, subject: str, problem: str, rows: Mask) -> None:
        """Rows of a kind that the fit has learnt nothing about."""
        if not self.drop:
            raise ValueError(f"{problem} To leave such rows out, pass missing='drop'.")
        if self.left_out is None or (rows & ~self.left_out).any():
            self.report.warnings[subject] = f"{problem} Such rows get no prediction."
            self._leave_out(rows)

    def warn(self, message: str) -> None:
        self.report.warnings[message] = message

    def note_ranges(self, columns: Array, name_of: Callable[[int], str]) -> None:
        """Record the extremes of those columns whose values may be too large for their spread.

        Such a column has no small value, so the first row shows which ones to look at.
        """
        if not columns.shape[0]:
            return
        xp, (first,) = namespace(columns), to_host(as_float(columns[0, :]))
        for j in np.flatnonzero(~(np.abs(first) < _LARGE)).tolist():
            values = as_float(columns[:, j])
            if (values := values[~xp.isnan(values)]).shape[0]:
                low, high = to_host(xp.min(values), xp.max(values))
                self.report.ranges[name_of(j)] = Range(float(low), float(high))

    def note_range(self, values: Array, name: str) -> None:
        self.note_ranges(values[:, None], lambda _: name)

    def _leave_out(self, rows: Mask) -> None:
        self.left_out = rows if self.left_out is None else self.left_out | rows
