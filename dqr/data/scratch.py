"""A temporary folder for a copy of the input, which the workers must see too."""

import os
import shutil
import weakref
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import dask.config

from dqr.engine.runners import current_client

_REMEDY = "Set Dask's 'temporary-directory' to a folder that they share."


class Scratch:
    """The folder lasts as long as this object, or until `close`."""

    def __init__(self, parent: Path | None = None, remedy: str = _REMEDY) -> None:
        parent = parent or dask.config.get("temporary-directory", None)
        self.path = Path(mkdtemp(prefix=".dqr-", dir=parent)).absolute()
        self.close = weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)
        check_workers_see(self.path, remedy)

    def __reduce__(self) -> tuple[Any, ...]:
        return Path, (self.path,)  # a copy in another process does not own the folder


def check_workers_see(path: Path | str, remedy: str) -> None:
    if (client := current_client()) is not None:
        for worker, exists in client.run(os.path.exists, str(path)).items():
            if not exists:
                raise FileNotFoundError(f"The worker at {worker} cannot see {path}. {remedy}")
