"""Counting clusters without holding them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dqr.arrays import download, namespace
from dqr.blocks.block import Block
from dqr.typing import Array

EXACT_UP_TO = 2**16


@dataclass(frozen=True)
class ClusterCount:
    """The least of the clusters' ids, which are uniform hashes: how low they go gives the count.

    It is exact up to `EXACT_UP_TO` clusters, and has a standard error of 0.4% beyond.
    """

    least: Array
    per_block: int  # a cluster counts once for each block that it is in

    @classmethod
    def of(cls, block: Block) -> Self | None:
        if block.groups is None:
            return None
        xp = namespace(block.groups)
        ids = xp.sort(xp.unique_values(block.groups))
        return cls(download(ids[: min(EXACT_UP_TO + 1, ids.shape[0])]), ids.shape[0])

    def __add__(self, other: Self) -> Self:
        least = np.union1d(self.least, other.least)[: EXACT_UP_TO + 1]
        return type(self)(least, self.per_block + other.per_block)

    @property
    def total(self) -> int:
        if len(self.least) <= EXACT_UP_TO:
            return len(self.least)
        return round(EXACT_UP_TO / (float(self.least[-1]) / 2**64 + 0.5))
