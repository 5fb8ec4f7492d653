"""The levels of factors: gathered from every partition, then fixed as one coding."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from dqr.data.findings import Findings
from dqr.exceptions import SimilarLevelsWarning, warn
from dqr.typing import Array

# Text as Parquet stores it. Unlike pandas' categories, its order means nothing.
CODED_TEXT = pa.dictionary(pa.int32(), pa.string())
_NUMBER = re.compile(
    r"""\s* [-+\u2212($€£]? \s* \d[\d\s.,']* ([eE][-+]?\d+)? \s* [-)%€]? \s*
    | \s* [-+]? [.,]\d+ \s*""",
    re.VERBOSE,
)
_NOT_TEXT = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "date", "datetime"}
_MAY_BE_TEXT = {"string", "categorical"}


def is_coded_text(dtype: Any) -> bool:
    return isinstance(dtype, pd.ArrowDtype) and dtype.pyarrow_dtype == CODED_TEXT


def decoded(frame: pd.DataFrame) -> pd.DataFrame:
    """With any coded text written out."""
    coded = [name for name, dtype in frame.dtypes.items() if is_coded_text(dtype)]
    return frame.astype(dict.fromkeys(coded, pd.ArrowDtype(pa.string())))


def is_categorical(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype) or is_coded_text(column.dtype):
        return True
    if column.dtype == object:
        return pd.api.types.infer_dtype(column) not in _NOT_TEXT
    return column.dtype.kind in "OUS" and pd.api.types.infer_dtype(column) not in _NOT_TEXT


def holds_text(values: Iterable[Any]) -> bool:
    return any(isinstance(value, str) for value in values)


def composed(value: Any) -> Any:
    """Text in Unicode's composed form (NFC), also inside a column, a list or a dictionary.

    macOS and some keyboards write é as two characters, which look like the one that others write.
    """
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value)
    if type(value) in (list, tuple):
        return type(value)(map(composed, value))
    if type(value) is dict:
        return {composed(key): composed(item) for key, item in value.items()}
    if isinstance(value, pd.Series) and value.dtype.kind == "O":
        texts = value.unique() if pd.api.types.infer_dtype(value) in _MAY_BE_TEXT else ()
        if any(isinstance(text, str) and text != composed(text) for text in texts):
            return value.astype(object).map(composed)
    return value


def looks_like_number(value: object) -> bool:
    """As people write one: perhaps with a decimal comma, a unit, or brackets for a minus."""
    return bool(_NUMBER.fullmatch(str(value)))


class TooManyLevels(ValueError):
    """The factor's name, and the problem. A fit that can absorb the factor does so instead."""

    def __str__(self) -> str:
        return (
            f"{self.args[1]} QuantileRegression's exact fit takes any number of levels, for a "
            "factor that is in no interaction. Otherwise, merge its rare values."
        )


def check_levels(counts: dict[Any, int], limit: int) -> None:
    """For factors that are each within the limit."""
    if (total := sum(counts.values()) - len(counts)) > limit:
        name = str(max(counts, key=counts.__getitem__))
        problem = f"The factors have {total} dummy columns, most of them for {name!r}."
        raise TooManyLevels(name, f"{problem} The limit is {limit}.")


@dataclass(frozen=True)
class Levels:
    """What some partitions show of one factor."""

    name: str
    seen: frozenset[Any]
    declared: tuple[Any, ...] | None  # the categories, if all those partitions have the same
    is_text: bool  # as opposed to declared a factor
    limit: int

    @classmethod
    def of(cls, column: pd.Series, name: str, limit: int, declared_factor: bool = False) -> Self:
        seen = _distinct(column)
        seen = composed(
            seen[~pd.isna(seen)][: 2 * limit + 1].tolist()
        )  # two forms may be one level
        if isinstance(column.dtype, pd.CategoricalDtype):
            categories = column.cat.categories
            is_short = len(categories) <= 100 * limit
            declared = tuple(dict.fromkeys(composed(categories.tolist()))) if is_short else None
            return cls(name, frozenset(seen), declared, False, limit)
        return cls(name, frozenset(seen), None, not declared_factor, limit)

    def __post_init__(self) -> None:
        if len(self.seen) > self.limit:
            self._refuse_numbers()
            raise TooManyLevels(
                self.name,
                f"Column {self.name!r} has more than {self.limit} distinct values, such as "
                f"{min(self.seen, key=str)!r}, and each would become a dummy column.",
            )

    def __add__(self, other: Self) -> Self:
        if not (self.seen and other.seen):
            return self if self.seen else other
        declared = self.declared if self.declared == other.declared else None
        is_text = self.is_text and other.is_text
        return type(self)(self.name, self.seen | other.seen, declared, is_text, self.limit)

    def in_order(self) -> list[Any]:
        """The levels that occur, the baseline first."""
        self._refuse_numbers()
        self._warn_of_similar()
        if self.declared is not None:
            return [level for level in self.declared if level in self.seen]
        return sorted(self.seen, key=lambda level: (isinstance(level, str), level))

    def _warn_of_similar(self) -> None:
        first_spelling: dict[str, str] = {}
        for level in sorted(level for level in self.seen if isinstance(level, str)):
            other = first_spelling.setdefault(" ".join(level.casefold().split()), level)
            if other != level:
                message = (
                    f"Column {self.name!r} has levels that differ only in letter case or spaces, "
                    f"such as {other!r} and {level!r}. They are fitted as separate levels."
                )
                warn(message, SimilarLevelsWarning)
                return

    def _refuse_numbers(self) -> None:
        if not self.is_text:
            return
        numbers = sorted(str(level) for level in self.seen if looks_like_number(level))
        if 3 * len(numbers) > 2 * len(self.seen):
            others = sorted(set(map(str, self.seen)).difference(numbers))
            odd = next((text for text in numbers if "," in text), numbers[0])
            raise ValueError(
                f"Column {self.name!r} is text, but its values look like numbers, such as "
                f"{odd!r}{f' (and {others[0]!r} does not)' if others else ''}. Convert it to "
                "numbers or, if these are labels, to the 'category' dtype or, in a formula, C()."
            )


def codes_of(column: pd.Series, levels: pd.Index, name: str, findings: Findings) -> Array:
    """Each value's position in `levels`, in the smallest integers that hold them.

    A row that is missing or has another level goes to the findings, and gets 0.
    """
    local, values = _factorised(column)
    lookup = levels.get_indexer(values)
    if (lookup < 0).any():
        places = {composed(level): i for i, level in enumerate(levels)}
        lookup[lookup < 0] = [places.get(composed(value), -1) for value in values[lookup < 0]]
    # A missing value has the code -1, and so finds the entry that is appended.
    codes = np.append(lookup, -1).astype(np.min_scalar_type(-len(levels) - 1)).take(local)
    if len(codes) and codes.min() < 0:
        findings.missing(f"Column {name!r}", local < 0)
        if (unseen := (codes < 0) & (local >= 0)).any():
            level = values[local[unseen.argmax()]]
            problem = f"Column {name!r} has the level {level!r}, which the fit did not see."
            findings.unseen(name, problem, unseen)
        codes = np.maximum(codes, 0)
    return codes


def _factorised(column: pd.Series) -> tuple[Array, Any]:
    """A code for each row, with -1 for a missing value, and the values that those stand for."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.array.codes, column.array.categories.astype(object)
    if len(column) == 1:  # factorising would take most of the time of a prediction
        values = pd.Index(column.tolist(), dtype=object)
        return np.array([-1 if pd.isna(values[0]) else 0]), values
    if not is_coded_text(column.dtype):
        codes, values = pd.factorize(column)
        return codes, values.astype(object)
    coded = pa.array(column.array)
    coded = coded.combine_chunks() if isinstance(coded, pa.ChunkedArray) else coded
    codes = coded.indices.fill_null(-1) if coded.null_count else coded.indices
    return codes.to_numpy(), pd.Index(coded.dictionary.to_pylist(), dtype=object)


def _distinct(column: pd.Series) -> Any:
    if not is_coded_text(column.dtype):
        return column.unique()
    codes, values = _factorised(column)
    is_used = np.zeros(len(values) + 1, dtype=bool)
    is_used[codes[:4096]] = True
    if not is_used[:-1].all():  # as a rule, the first rows show all the values
        is_used[codes] = True
    return values[is_used[:-1]]
