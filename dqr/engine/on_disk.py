"""A block that waits in a temporary file. Unlike a spilled one, it is written only once."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dask.config

from dqr.engine.dask_internals import current_worker


class OnDisk:
    """The file lasts as long as this object. A copy in another process writes its own."""

    def __init__(self, value: Any) -> None:
        worker = current_worker()
        folder = worker.local_directory if worker else dask.config.get("temporary-directory", None)
        handle, name = tempfile.mkstemp(prefix="dqr-", dir=folder)
        self._path = Path(name)
        weakref.finalize(self, self._path.unlink, missing_ok=True)
        with os.fdopen(handle, "wb") as file:
            pickle.dump(value, file, protocol=5)

    def read(self) -> Iterator[Any]:
        with self._path.open("rb") as file:
            yield pickle.load(file)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(self.read())
