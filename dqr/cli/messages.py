"""What the command says on stderr, one line at a time."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Timer

# The library names its options as Python spells them.
_KEYWORD = re.compile(r"\b(missing|inference|device|solver|penalty|dither)=(?:['\"](\w+)['\"])?")


def say(text: str) -> None:
    from tqdm import tqdm  # which moves a progress bar out of the way

    tqdm.write(f"dqr: {text}", file=sys.stderr)


def describe(problem: BaseException | str) -> str:
    if isinstance(problem, OSError) and problem.filename:
        return f"{problem.filename}: {problem.strerror}."
    text = " ".join(str(problem).split())
    text = _KEYWORD.sub(lambda match: f"--{match[1]} {match[2] or ''}".strip(), text)
    if isinstance(problem, ValueError | OSError | Warning | str):
        return text
    return f"{type(problem).__name__}: {text}"


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Name a step if it takes long. Unlike the bars, this also shows in a batch job's log."""
    from dqr import config
    from dqr.engine import progress

    timer = Timer(progress.QUIET_SECONDS, say, [f"{name} ..."])
    passes = logging.StreamHandler()
    if config.show_progress():
        timer.start()
        if not sys.stderr.isatty():
            passes.setFormatter(logging.Formatter("dqr: %(message)s"))
            progress.LOGGER.addHandler(passes)
            progress.LOGGER.setLevel(logging.INFO)
    try:
        yield
    finally:
        timer.cancel()
        progress.LOGGER.removeHandler(passes)
