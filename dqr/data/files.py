"""Which files a path or a glob names."""

from collections.abc import Iterable
from glob import glob
from pathlib import Path

from dask.utils import natural_sort_key

_PARQUET = (".parquet", ".parq", ".pq")
_CSV = (".csv", ".tsv", ".csv.gz", ".tsv.gz")


def is_parquet(path: Path) -> bool:
    return path.name.lower().endswith(_PARQUET)


def find_files(data: str) -> list[Path]:
    """In the order of their names, with part 2 before part 10."""
    matches = [data] if Path(data).exists() else glob(data, recursive=True)
    if not matches:
        raise FileNotFoundError(f"There is no file or folder {data}.")
    found = {file.absolute() for match in matches for file in _files_in(Path(match))}
    files = sorted(found, key=lambda file: natural_sort_key(str(file)))
    if not files:
        raise FileNotFoundError(f"{data} holds no Parquet or CSV files.")
    if len(set(map(is_parquet, files))) > 1:
        raise ValueError(f"{data} mixes Parquet and other files. Choose by a glob, as '*.parquet'.")
    return files


def _files_in(path: Path) -> Iterable[Path]:
    if not path.is_dir():
        return [path]
    return (
        file
        for file in path.rglob("*")
        if file.name.lower().endswith(_PARQUET + _CSV)
        and file.is_file()
        # Writers keep their logs and unfinished parts under such names.
        and not any(part.startswith((".", "_")) for part in file.relative_to(path).parts)
    )
