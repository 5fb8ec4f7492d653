"""Dividing jobs into waves, so that those that run together fit in memory."""

from collections.abc import Sequence
from itertools import pairwise

from dqr.engine.dataset import even_edges


def waves[T](jobs: Sequence[T], most: float) -> list[Sequence[T]]:
    """As few waves of even size as have at most `most` jobs each, and at least one."""
    edges = even_edges(0, len(jobs), max(int(min(most, len(jobs))), 1))
    return [jobs[start:stop] for start, stop in pairwise(edges) if start < stop]
