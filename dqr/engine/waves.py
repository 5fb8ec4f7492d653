"""Dividing jobs into waves, so that those that run together fit in memory."""

from collections.abc import Sequence

from dqr.engine.dataset import even_slices


def waves[T](jobs: Sequence[T], most: float) -> list[Sequence[T]]:
    """As few waves of even size as have at most `most` jobs each, and at least one."""
    longest = max(int(min(most, len(jobs))), 1)
    return [jobs[wave] for wave in even_slices(len(jobs), longest)] if len(jobs) else []
