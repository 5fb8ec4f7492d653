"""From partitions to a panel's blocks, in which the rows of each level lie together.

The absorbed factor with the most levels is profiled, and the others become coded columns; see
`dqr.passes.panel`. A level of the first also gets a column if it is too large for a block, or is
one of a few that lie in several partitions.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import ceil, isqrt
from typing import Any, Self

import numpy as np
import pandas as pd

from dqr import config
from dqr.blocks.block import Block
from dqr.blocks.forms import Codes
from dqr.data import grouping
from dqr.data.absorbed import Absorbed, Combination, keys_by_row, label_order
from dqr.data.designs import Design
from dqr.data.encoding import Encoder
from dqr.data.findings import Findings
from dqr.data.groups import MISSING, distinct
from dqr.data.level_survey import LevelSurvey
from dqr.data.partitions import Partition
from dqr.engine.devices import Device
from dqr.passes.panel.rows import UNPROFILED
from dqr.passes.panel.within import with_leverage
from dqr.typing import Array, Floats, Mask

_SHARD_BYTES = 2**25  # a worker of 1 GB holds several copies of one while it shuffles


def most_coded_levels() -> int:
    """The client holds three square matrices over them."""
    return isqrt(config.client_memory() // 24)


@dataclass
class Absorption:
    """How a fit's absorbed factors are laid out in its blocks."""

    combinations: tuple[Combination, ...]
    profiled: int  # its place among those
    coded: list[Absorbed]  # the others
    unprofiled: Array  # the keys of those of its levels that have columns, which come last
    n_rows: int
    n_shards: int = 0  # if a shuffle is needed
    n_bytes: int = 0  # that it moves
    labels: list[pd.DataFrame] = field(default_factory=list)  # of its levels, after the first pass

    @classmethod
    def of(
        cls, data: Any, combinations: tuple[Combination, ...], design: Design, device: Device
    ) -> Self:
        """Data in memory must be one partition. Other data takes a pass."""
        none = np.empty(0, np.int64)
        if data.passes_are_local and len(combinations) == 1:
            return cls(combinations, 0, [], none, data.peek(lambda part: len(part.X)))
        survey = data.reduce(
            partial(LevelSurvey.of, combinations=combinations, limit=most_coded_levels())
        )
        profiled = int(np.argmax([factor.n_levels for factor in survey.factors]))
        coded = [
            Absorbed.of(combination, factor.labels.iloc[label_order(factor.labels)])
            for k, (combination, factor) in enumerate(
                zip(combinations, survey.factors, strict=True)
            )
            if k != profiled and factor.labels is not None
        ]
        largest, n = survey.factors[profiled], survey.n_rows
        if largest.seen is not None:
            return cls(combinations, profiled, coded, largest.split, n)
        n_bytes = 8 * n * (len(design.names) + len(combinations) + 3)
        n_shards = max(ceil(n_bytes / min(_SHARD_BYTES, data.largest_block_on(device))), 2)
        heavy = np.sort(largest.counts.index[largest.counts > n / n_shards])
        return cls(combinations, profiled, coded, heavy, n, n_shards, n_bytes)

    @property
    def widths(self) -> list[int]:
        """Of the coded factors."""
        widths = [len(each.levels) for each in self.coded]
        return [*widths, len(self.unprofiled)] if len(self.unprofiled) else widths

    def encoding(self, encoder: Encoder) -> partial[Block]:
        encoder = encoder._replace(design=replace(encoder.design, absorbed=tuple(self.coded)))
        return partial(_encoded, encoder, self.combinations[self.profiled], self.unprofiled)

    def group(self, data: Any, n_slopes: int) -> None:
        """Bring each level's rows together, in the blocks that `encoding` made."""
        if data.passes_are_local:
            grouping.group_in_memory(data, n_slopes)
        elif self.n_shards:
            deal = partial(grouping.deal, n_shards=self.n_shards)
            data.regroup(
                deal, self.n_shards, partial(grouping.join, n_slopes=n_slopes), self.n_bytes
            )
        else:
            data.amend(grouping.in_order)
            data.amend(partial(with_leverage, n_slopes=n_slopes))

    def terms(self, keys: Array, is_used: Mask) -> tuple[Absorbed, ...]:
        """For a fit with effects at these keys, and with rows in these coded columns."""
        labels, (*used, own) = distinct(self.labels), self._by_factor(is_used)
        labels = labels.iloc[labels.index.get_indexer(np.append(keys, self.unprofiled[own]))]
        terms = [
            Absorbed.of(each.combination, each.levels[kept])
            for each, kept in zip(self.coded, used, strict=True)
        ]
        terms.insert(self.profiled, Absorbed.of(self.combinations[self.profiled], labels))
        return tuple(terms)

    def effects(self, profiled: Floats, coded: Floats, is_used: Mask) -> tuple[Floats, ...]:
        """By factor, in the order of `terms`. Each array has a row for each fit."""
        pairs = zip(self._by_factor(coded), self._by_factor(is_used), strict=True)
        *effects, own = (np.ascontiguousarray(values[:, kept]) for values, kept in pairs)
        effects.insert(self.profiled, np.hstack([profiled, own]))
        return tuple(effects)

    def coefficients(self, terms: Sequence[Any], effects: Sequence[Floats]) -> Floats:
        """Of the coded columns, from the terms and effects of a fit to the same rows."""
        keys = [each.keys for each in self.coded]
        keys.insert(self.profiled, self.unprofiled)
        parts = [
            np.pad(values, [(0, 0), (0, 1)])[:, term.keys.get_indexer(own)]
            for term, values, own in zip(terms, effects, keys, strict=True)
        ]
        own = parts.pop(self.profiled)
        return np.hstack([*parts, own])

    def _by_factor(self, values: Array) -> list[Array]:
        return np.split(values, np.cumsum([len(each.levels) for each in self.coded]), axis=-1)


def _encoded(
    encoder: Encoder, combination: Combination, unprofiled: Array, partition: Partition
) -> Block:
    codes, labels = combination.factorised(partition.X, Findings(len(partition.X), encoder.drop))
    keys = keys_by_row(codes, labels)
    partition = partition._replace(vectors=partition.vectors | {"level": keys})
    if n_missing := int(np.count_nonzero(keys == MISSING)):
        partition = partition.take(np.flatnonzero(keys != MISSING))
        partition = partition._replace(n_dropped=partition.n_dropped + n_missing)
    block = encoder.block(partition)
    block.report.labels.append(labels)
    if not len(unprofiled):
        return block
    codes = 1 + pd.Index(unprofiled).get_indexer(keys := block.vectors["level"]).astype(np.int32)
    X = block.X._replace(forms=(*block.X.forms, Codes(codes, len(unprofiled) + 1, True)))
    return block._replace(X=X).with_vectors(level=np.where(codes > 0, UNPROFILED, keys))
