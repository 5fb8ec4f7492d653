"""A factor whose effects are absorbed. It may have millions of levels, so they go by hashes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from dqr.blocks.forms import Codes
from dqr.data.findings import Findings
from dqr.data.formula.evaluation import Labels, evaluate
from dqr.data.formula.expressions import Expression, columns_read
from dqr.data.groups import MISSING, hash_distinct
from dqr.data.levels import is_coded_text
from dqr.typing import Array, Floats, Indices


class Combination(NamedTuple):
    """The expressions whose values together make a level, as in `firm:year`."""

    expressions: tuple[Expression, ...]

    @property
    def names(self) -> list[str]:
        return [each.factor_column or each.code for each in self.expressions]

    @property
    def name(self) -> str:
        return ":".join(map(str, self.names))

    def columns(self, available: Sequence[Hashable]) -> tuple[str, ...]:
        return columns_read(self.expressions, available)

    def factorised(self, X: pd.DataFrame, findings: Findings) -> tuple[Indices, pd.DataFrame]:
        """A code for each row, or -1 if it has no level, and their labels, indexed by key."""
        parts = [pd.factorize(self._values(each, X, findings)) for each in self.expressions]
        for name, (codes, _) in zip(self.names, parts, strict=True):
            findings.missing(f"Column {name!r}", codes < 0)
        codes, columns = parts[0][0], [_plain(parts[0][1])]
        for more, distinct in parts[1:]:
            width = max(len(distinct), 1)
            pairs = pd.arrays.IntegerArray(codes * width + more, (codes < 0) | (more < 0))
            codes, found = pd.factorize(pairs)
            earlier, own = np.divmod(found.to_numpy(dtype=np.int64), width)
            columns = [*(column[earlier] for column in columns), _plain(distinct)[own]]
        labels = pd.DataFrame(dict(enumerate(columns)), copy=False)
        return codes, labels.set_axis(keys_of(labels))

    def _values(self, expression: Expression, X: pd.DataFrame, findings: Findings) -> pd.Series:
        if expression.is_column:
            return X[expression.code]
        values = evaluate(expression, X, {}, findings) if len(X) else pd.Series([], dtype=float)
        values = values.values if isinstance(values, Labels) else values
        if not isinstance(values, pd.Series):
            raise ValueError(f"{expression.code!r} makes several columns, so it is no factor.")
        return values


def keys_of(labels: pd.DataFrame) -> Array:
    keys = np.zeros(len(labels), dtype=np.int64)
    for _, column in labels.items():
        keys = keys * 0x2545F4914F6CDD1D + hash_distinct(column)
    return keys


def keys_by_row(codes: Indices, labels: pd.DataFrame) -> Array:
    return np.append(labels.index, MISSING).take(codes)


def label_order(labels: pd.DataFrame) -> Indices:
    return np.lexsort([pd.factorize(column, sort=True)[0] for _, column in labels.items()][::-1])


def _plain(labels: pd.Index) -> pd.Index:
    """Without the categories or the dictionary of one partition."""
    if isinstance(labels.dtype, pd.CategoricalDtype):
        return labels.astype(labels.categories.dtype)
    if is_coded_text(labels.dtype):
        return labels.astype("str")
    return pd.Index(np.asarray(labels)) if labels.dtype.kind in "biuf" else labels


@dataclass(frozen=True, eq=False)
class Absorbed:
    """A term of a design, with a column for each level but no names for those."""

    combination: Combination
    levels: pd.DataFrame

    @classmethod
    def of(cls, combination: Combination, labels: pd.DataFrame) -> Self:
        return cls(combination, labels.reset_index(drop=True))

    @cached_property
    def keys(self) -> pd.Index:
        return pd.Index(keys_of(self.levels))

    @property
    def index(self) -> pd.Index:
        levels = self.levels
        index = pd.MultiIndex.from_frame(levels) if levels.shape[1] > 1 else pd.Index(levels[0])
        return index.set_names(self.combination.names)

    def encode(self, X: pd.DataFrame, findings: Findings) -> Codes:
        local, labels = self.combination.factorised(X, findings)
        codes = np.append(self.keys.get_indexer(labels.index), 0).astype(np.int32).take(local)
        if (unseen := codes < 0).any():
            name, level = self.combination.name, labels.iloc[local[unseen.argmax()]].tolist()
            spelt = ":".join(map(repr, level))
            problem = f"Column {name!r} has the level {spelt}, which the fit did not see."
            findings.unseen(name, problem, unseen)
        return Codes(np.maximum(codes, 0), len(self.levels), False)

    def labelled(self, effects: Floats, names: list[str] | None) -> Any:
        """A series of one fit's effects or, with `names`, a frame of several fits'."""
        index = self.index[order := label_order(self.levels)]
        if names is None:
            return pd.Series(effects[0, order], index, name="effect")
        return pd.DataFrame(effects[:, order].T, index, names)
