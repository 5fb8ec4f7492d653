"""Writing a file so that readers see the old one or the new one, and never a part."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO
from uuid import uuid4


def check_writable(path: Path) -> None:
    """Raise now what `replacing` would raise later, and leave nothing behind."""
    if path.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder.")
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(f"Cannot write {path}: it is read-only.")
    if not _is_stream(path):
        folder = path.resolve().parent
        try:
            TemporaryFile(dir=folder).close()
        except OSError as error:
            raise type(error)(f"Cannot write {path}: {error.strerror} ({folder}).") from None


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block has ended without an error."""
    check_writable(path)
    if _is_stream(path):
        with path.open("wb") as stream:
            yield stream
        return
    target = path.resolve()  # so that a link stays a link
    draft = target.with_name(f".dqr-{uuid4().hex}")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _is_stream(path: Path) -> bool:
    """A device or a pipe must be written to, not replaced."""
    return path.is_char_device() or path.is_fifo()
