"""One pass over the absorbed factors: their levels, and whether each one's rows lie together."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from dqr.data.absorbed import Combination
from dqr.data.findings import Findings
from dqr.data.groups import distinct
from dqr.data.partitions import Partition
from dqr.typing import Array

_MOST_SPLIT = 256  # levels in several partitions; so few get a column each, and need no shuffle
_MOST_COUNTED = 2000


@dataclass(frozen=True)
class FactorSurvey:
    labels: pd.DataFrame | None  # unless they are too many to be columns
    seen: Array | None  # sorted keys, unless too many levels lie in several partitions
    split: Array  # the keys of such levels
    counts: pd.Series  # of the most frequent levels, or somewhat under

    @property
    def n_levels(self) -> float:
        return np.inf if self.labels is None else len(self.labels)

    def joined(self, other: Self, limit: int) -> Self:
        labels, seen, split = None, None, self.split
        if self.labels is not None and other.labels is not None:
            labels = _unless_over(distinct([self.labels, other.labels]), limit)
        if self.seen is not None and other.seen is not None:
            both = np.sort(np.append(self.seen, other.seen), kind="stable")
            is_new = np.append(True, both[1:] != both[:-1])[: len(both)]
            split = np.unique(np.concatenate([self.split, other.split, both[~is_new]]))
            seen = both[is_new] if len(split) <= _MOST_SPLIT else None
        counts = self.counts.add(other.counts, fill_value=0).nlargest(_MOST_COUNTED)
        return type(self)(labels, seen, split[:_MOST_SPLIT], counts)


@dataclass(frozen=True)
class LevelSurvey:
    """`limit` is the most levels that all factors but the largest may have between them."""

    combinations: tuple[Combination, ...]
    factors: tuple[FactorSurvey, ...]
    n_rows: int
    limit: int

    @classmethod
    def of(cls, partition: Partition, combinations: tuple[Combination, ...], limit: int) -> Self:
        factors = []
        for combination in combinations:
            codes, labels = combination.factorised(partition.X, Findings(len(partition.X)))
            counts = np.bincount(codes + 1, minlength=len(labels) + 1)[1:]
            frequent = np.argsort(-counts)[:_MOST_COUNTED]
            by_key = pd.Series(counts[frequent], labels.index[frequent]).groupby(level=0).sum()
            labels = distinct([labels])
            keys = np.sort(labels.index)
            factors.append(FactorSurvey(_unless_over(labels, limit), keys, keys[:0], by_key))
        return cls(combinations, tuple(factors), len(partition.X), limit)

    def __post_init__(self) -> None:
        if sum(sorted(factor.n_levels for factor in self.factors)[:-1]) > self.limit:
            names = ", ".join(repr(combination.name) for combination in self.combinations)
            raise ValueError(
                f"Of the absorbed factors {names}, one may have any number of levels, but the "
                f"others have more than {self.limit:,} between them. The limit grows with the Dask "
                "setting 'dqr.memory.client'."
            )

    def __add__(self, other: Self) -> Self:
        pairs = zip(self.factors, other.factors, strict=True)
        factors = tuple(own.joined(theirs, self.limit) for own, theirs in pairs)
        return type(self)(self.combinations, factors, self.n_rows + other.n_rows, self.limit)


def _unless_over(labels: pd.DataFrame, limit: int) -> pd.DataFrame | None:
    return labels if len(labels) <= limit else None
