"""Warnings that dqr gives, so that they can be filtered. Bad input raises `ValueError`."""

import inspect
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """List this thread's messages instead of giving them, for one fit among very many."""
    token = _collected.set(messages := list[str]())
    try:
        yield messages
    finally:
        _collected.reset(token)


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line that called dqr. From a Dask worker, the warning reaches the client too."""
    if (collected := _collected.get()) is not None:
        collected.append(message)
        return
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith(("dqr.", "contextlib")):
        level, frame = level + 1, frame.f_back
    getattr(sys.modules.get("distributed"), "warn", warnings.warn)(message, category, level)


def listed(names: Sequence[str], most: int = 5) -> str:
    """For a message, which should stay short however many there are."""
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more:,} more" if more > 0 else "")


class RedundantColumnsWarning(UserWarning):
    """Some columns are linear combinations of earlier ones, and were given coefficient 0."""


class SimilarLevelsWarning(UserWarning):
    """Two levels of a factor differ only in letter case or spaces, and were kept apart."""


class PredictionWarning(UserWarning):
    """Some rows lie outside what the fit saw. They got no prediction, or an extrapolated one."""


class InferenceWarning(UserWarning):
    """The standard errors are doubtful, or some are NaN. The message says why."""


class UnidentifiedWarning(UserWarning):
    """Censoring hides some quantile, or some terms of it. They were given NaN."""


class ManyFitsWarning(UserWarning):
    """Of the fits for many responses or groups, some failed or are in doubt. See `status_`."""


class SearchWarning(UserWarning):
    """A grid search finished, but its grid or its folds deserve another look."""
