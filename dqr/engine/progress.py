"""A progress bar for fits that take long enough to want one."""

import logging
import time
from typing import Any

from dqr import config

LOGGER = logging.getLogger("dqr")
QUIET_SECONDS = 2.0
_LOG_SECONDS = 10.0


class Progress:
    """Counts the blocks of the current pass. It draws in a terminal or a notebook, and logs."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._bar: Any = None
        self._label = ""
        self._done = self._logged = 0.0
        self.n_blocks = 0

    def start_pass(self, number: int, n_blocks: int) -> None:
        self._label, self._done, self.n_blocks = f"dqr pass {number}", 0, n_blocks
        if (seconds := time.monotonic() - self._started) >= _LOG_SECONDS + self._logged:
            LOGGER.info("pass %d starts after %.0f s", number, seconds)
            self._logged = seconds
        if self._bar is not None:
            self._bar.set_description(self._label, refresh=False)
            self._bar.reset(n_blocks)

    def advance(self, n_blocks: float = 1) -> None:
        self._done += n_blocks
        if self._bar is not None:
            self._bar.update(min(n_blocks, self.n_blocks - self._bar.n))
        elif time.monotonic() - self._started >= QUIET_SECONDS and config.show_progress():
            from tqdm.auto import tqdm

            self._bar = tqdm(
                desc=self._label,
                total=self.n_blocks,
                initial=min(self._done, self.n_blocks),
                bar_format="{l_bar}{bar}| {elapsed}<{remaining}",
                leave=False,
                disable=None,
            )

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
