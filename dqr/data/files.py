"""Which files a path, a URL or a glob names."""

import os
from collections.abc import Iterable
from glob import has_magic
from typing import Any

from dask.utils import natural_sort_key
from fsspec.core import split_protocol, url_to_fs

_PARQUET = (".parquet", ".parq", ".pq")
_CSV = (".csv", ".tsv", ".csv.gz", ".tsv.gz")

type Location = str | os.PathLike[str]


def is_parquet(name: Location) -> bool:
    return os.fspath(name).lower().endswith(_PARQUET)


def is_remote(name: Location) -> bool:
    return split_protocol(os.fspath(name))[0] not in (None, "file", "local")


def locate(name: Location) -> tuple[Any, str]:
    """Its file system, and its path there. Listings are not cached, so that a change shows."""
    system, path = url_to_fs(os.fspath(name), use_listings_cache=False)
    return system, path


def is_same_file(name: str, other: str) -> bool:
    """`other` must exist."""
    (system, path), (its_system, its_path) = locate(name), locate(other)
    if is_remote(name) or is_remote(other):
        return (system, path) == (its_system, its_path)
    return os.path.exists(path) and os.path.samefile(path, its_path)


def stamp(name: str) -> tuple[object, ...]:
    """What shows that a file was rewritten."""
    system, path = locate(name)
    return tuple(map(system.info(path).get, ("size", "mtime", "etag", "ETag", "generation")))


def find_files(data: Location) -> list[str]:
    """In the order of their names, with part 2 before part 10."""
    system, path = locate(data)
    matches = [path] if system.exists(path) else []
    if not matches and has_magic(path):
        matches = [each for each in system.glob(path) if each.count("/.") <= path.count("/.")]
    if not matches:
        raise FileNotFoundError(f"There is no file or folder {data}.")
    found = {file for match in matches for file in _files_in(system, match)}
    files = sorted(found, key=natural_sort_key)
    if not files:
        raise FileNotFoundError(f"{data} holds no Parquet or CSV files.")
    if len(set(map(is_parquet, files))) > 1:
        raise ValueError(f"{data} mixes Parquet and other files. Choose by a glob, as '*.parquet'.")
    return list(map(system.unstrip_protocol, files)) if is_remote(data) else files


def _files_in(system: Any, path: str) -> Iterable[str]:
    if not system.isdir(path):
        return [path]
    return (
        file
        for file in system.find(path)
        if file.lower().endswith(_PARQUET + _CSV)
        # Writers keep their logs and unfinished parts under such names.
        and not any(part.startswith((".", "_")) for part in file.removeprefix(path).split("/"))
    )
