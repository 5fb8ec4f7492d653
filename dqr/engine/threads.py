"""Threads in this process."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache

from threadpoolctl import ThreadpoolController

from dqr import config
from dqr.engine.dask_internals import holds_a_workers_thread

_serial = ContextVar("serial", default=False)
_card: ContextVar[int | None] = ContextVar("card", default=None)


def thread_map[T, R](function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Results in order. Work that has not started is cancelled if the caller stops early."""
    if is_serial() or len(items) < 2:
        return map(function, items)
    return shared_pool(config.n_threads()).map(function, items)


def shared_pool(n_threads: int) -> ThreadPoolExecutor:
    return _shared_pool(n_threads, _card.get(), os.getpid())


@cache
def _shared_pool(n_threads: int, card: int | None, pid: int) -> ThreadPoolExecutor:
    """Keyed on the process too, since a forked child inherits a pool but not its threads."""
    return new_pool(n_threads)


def new_pool(n_threads: int) -> ThreadPoolExecutor:
    """Threads that start no more of their own, and that use the caller's card."""
    return ThreadPoolExecutor(n_threads, "dqr", initializer=_start, initargs=(_card.get(),))


def _start(card: int | None) -> None:
    _serial.set(True)
    _card.set(card)
    if card is not None:
        sys.modules["cupy"].cuda.Device(card).use()


@contextmanager
def on_card(card: int | None) -> Iterator[None]:
    """CuPy has a current card for each thread. Set this thread's, and that of those it employs."""
    token = _card.set(card)
    try:
        with nullcontext() if card is None else sys.modules["cupy"].cuda.Device(card):
            yield
    finally:
        _card.reset(token)


def is_serial() -> bool:
    """Whether this thread is one of many that are busy already, and so should start no more."""
    return _serial.get() or holds_a_workers_thread()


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


def threaded_blas(is_wanted: bool = True) -> AbstractContextManager[object]:
    """For one large factorisation, while a fit's other threads have nothing to do."""
    return (
        _blas().limit(limits=config.n_threads()) if is_wanted and not is_serial() else nullcontext()
    )
