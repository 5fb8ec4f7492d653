"""Writing a file so that readers see the old one or the new one, and never a part."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryFile
from typing import IO
from uuid import uuid4

from dqr.data.files import Location, is_remote, locate


def check_writable(name: Location) -> None:
    """Raise now what `replacing` would raise later, and leave nothing behind."""
    system, place = locate(name)
    if is_remote(name):
        with suppress(PermissionError):  # one may be allowed to write, but not to look
            try:
                system.info(bucket := place.partition("/")[0])
            except FileNotFoundError:
                raise FileNotFoundError(f"Cannot write {name}: there is no {bucket}.") from None
        return
    path = Path(place)
    if path.is_dir():
        raise IsADirectoryError(f"Cannot write {name}: it is a folder.")
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(f"Cannot write {name}: it is read-only.")
    if not _is_stream(path):
        folder = path.resolve().parent
        try:
            TemporaryFile(dir=folder).close()
        except OSError as error:
            raise type(error)(f"Cannot write {name}: {error.strerror} ({folder}).") from None


@contextmanager
def replacing(name: Location) -> Iterator[IO[bytes]]:
    """A file that takes the place of `name` once the block has ended without an error."""
    check_writable(name)
    system, place = locate(name)
    if is_remote(name):  # an object store shows an upload only once it is whole
        with NamedTemporaryFile(delete_on_close=False) as upload:
            yield upload
            upload.close()
            system.put_file(upload.name, place)
        return
    if _is_stream(path := Path(place)):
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
