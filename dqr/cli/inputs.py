"""DATA as a lazy frame. CSV is parsed once, into Parquet that lasts as long as the command."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa

from dqr.cli.cluster import check_workers_see
from dqr.cli.csv_files import CsvFiles
from dqr.cli.csv_types import Spelling, write_typed
from dqr.cli.files import is_parquet
from dqr.cli.messages import stage
from dqr.cli.roles import Role
from dqr.engine.runners import current_client


class Table(Protocol):
    @property
    def columns(self) -> list[str]: ...

    def lacks(self, problem: str) -> ValueError:
        """The error for a column that is not there, with what is."""

    def read(self, roles: Mapping[str, Role]) -> Any:
        """Those columns, as a Dask frame."""


@contextmanager
def open_table(files: list[Path], args: Namespace) -> Iterator[Table]:
    if is_parquet(files[0]):
        check_workers_see(files[0], "Put the data on a file system that they share.")
        yield _Parquet(files)
        return
    # Each node has a temporary folder of its own, while a job's folder is usually shared.
    parent = args.scratch or (Path.cwd() if current_client() else None)
    with TemporaryDirectory(prefix=".dqr-", dir=parent) as name:
        scratch = Path(name).absolute()
        check_workers_see(scratch, "Pass --scratch with a folder that they share.")
        with CsvFiles(files, scratch, args.encoding, args.delimiter, args.skip) as csv:
            yield _Csv(csv, Spelling.of(args), scratch)


class _Parquet:
    def __init__(self, files: list[Path]) -> None:
        self._frame = _read_parquet(files, blocksize="64 MiB")
        self.columns = list(self._frame.columns)

    def lacks(self, problem: str) -> ValueError:
        return ValueError(f"{problem} The columns are {self.columns}.")

    def read(self, roles: Mapping[str, Role]) -> Any:
        for name in roles:
            if name not in self.columns:
                raise self.lacks(f"The data has no column {name!r}.")
        return self._frame[list(roles)]


class _Csv:
    def __init__(self, files: CsvFiles, spelling: Spelling, scratch: Path) -> None:
        self._files, self._spelling, self._copy = files, spelling, scratch / "typed.parquet"
        self.columns, self.lacks = files.columns, files.lacks

    def read(self, roles: Mapping[str, Role]) -> Any:
        with stage("reading the CSV"):
            write_typed(self._files.text(list(roles)), roles, self._spelling, self._copy)
        return _read_parquet([self._copy], split_row_groups=True)


def _read_parquet(files: list[Path], **partitioning: Any) -> Any:
    to_pandas = {"types_mapper": _pandas_type, "date_as_object": False}
    names = list(map(str, files))
    return dd.read_parquet(names, index=False, arrow_to_pandas=to_pandas, **partitioning)


def _pandas_type(arrow_type: pa.DataType) -> Any:
    """Types that stay the same with missing values, and that Dask does not take for text."""
    if pa.types.is_integer(arrow_type) or pa.types.is_boolean(arrow_type):
        return pd.array(pa.array([], arrow_type).to_numpy(zero_copy_only=False)).dtype
    return pd.ArrowDtype(arrow_type) if pa.types.is_decimal(arrow_type) else None
