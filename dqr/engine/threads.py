"""Threads in this process."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from dqr import config

T = TypeVar("T")
R = TypeVar("R")

_serial = ContextVar("serial", default=False)


def thread_map(function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Results in order. Work that has not started is cancelled if the caller stops early."""
    if is_serial() or len(items) < 2:
        return map(function, items)
    return _pool(config.n_threads(), os.getpid()).map(function, items)


@cache
def _pool(n_threads: int, pid: int) -> ThreadPoolExecutor:
    """Keyed on the process too, since a forked child inherits a pool but not its threads."""
    return ThreadPoolExecutor(n_threads, "dqr", initializer=_serial.set, initargs=(True,))


def is_serial() -> bool:
    """Whether this thread is one of many that are busy already, and so should start no more."""
    return _serial.get()


@contextmanager
def serial() -> Iterator[None]:
    token = _serial.set(True)
    try:
        yield
    finally:
        _serial.reset(token)


class SharedSetting:
    """A change to the whole process, made for its first user and undone after its last."""

    def __init__(self, change: Callable[[], Callable[[], object]]) -> None:
        self._change, self._lock, self._users = change, threading.Lock(), 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._undo = self._change()
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._undo()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


single_threaded_blas = SharedSetting(lambda: _blas().limit(limits=1).restore_original_limits)
