"""The `dqr` command. Nothing heavy is imported until the arguments have been read."""

import gc
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from io import TextIOWrapper
from types import ModuleType

from dqr.cli.arguments import make_parser
from dqr.cli.messages import describe, say


def main(argv: Sequence[str] | None = None) -> int:
    args = make_parser().parse_args(argv)
    if isinstance(sys.stdout, TextIOWrapper):
        # As files are written, whatever the locale. Windows would add a CR to CSV's own CRLF.
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    with _interruptible() as signals, warnings.catch_warnings():
        warnings.showwarning = lambda warning, *_, **__: say(f"warning: {describe(warning)}")
        try:
            _import(f"dqr.cli.{args.command}").run(args)
            sys.stdout.flush()
        except BrokenPipeError:  # as from `| head`; Python would report it again on exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
        except (Exception, KeyboardInterrupt) as error:
            if args.traceback:
                raise
            say("interrupted" if signals else f"error: {describe(error)}")
            return 128 + signals[0] if signals else 1
    return 0


def _import(name: str) -> ModuleType:
    """Imports are most of a small job, and a fifth of their time goes to collecting no garbage."""
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def _interruptible() -> Iterator[list[int]]:
    """Treat a batch system's SIGTERM like Ctrl-C, so that temporary files go then too.

    The signals are listed as they come, because DuckDB replaces the exception with its own.
    """
    signals: list[int] = []

    def interrupt(number: int, _: object) -> None:
        signals.append(number)
        raise KeyboardInterrupt

    before = {each: signal.signal(each, interrupt) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield signals
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
