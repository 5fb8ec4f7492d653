"""DATA as a lazy table. CSV is parsed once, into Parquet that lasts as long as the command."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

import duckdb

from dqr import config
from dqr.cli.cluster import check_workers_see
from dqr.cli.csv_files import CsvFile
from dqr.cli.csv_types import Spelling, check_points, write_typed
from dqr.cli.messages import stage
from dqr.cli.roles import Role
from dqr.data.files import is_parquet
from dqr.data.parquet import ParquetTable
from dqr.engine.runners import current_client


class Table(Protocol):
    @property
    def columns(self) -> list[str]: ...

    def lacks(self, problem: str) -> ValueError:
        """The error for a column that is not there, with what is."""

    def read(self, roles: Mapping[str, Role]) -> ParquetTable:
        """Those columns."""


@contextmanager
def open_table(files: list[Path], args: Namespace, names: str) -> Iterator[Table]:
    """`names` is text in which the wanted columns occur, by which a CSV's header is found."""
    if is_parquet(files[0]):
        check_workers_see(files[0], "Put the data on a file system that they share.")
        yield _Parquet(ParquetTable.of(files))
        return
    # Each node has a temporary folder of its own, while a job's folder is usually shared.
    parent = args.scratch or (Path.cwd() if current_client() else None)
    with TemporaryDirectory(prefix=".dqr-", dir=parent) as name:
        scratch = Path(name).absolute()
        check_workers_see(scratch, "Pass --scratch with a folder that they share.")
        settings: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": f"{max(config.client_memory(), 2**29)} bytes",
            "temp_directory": str(scratch),
            "threads": config.n_threads(),
        }
        with duckdb.connect(config=settings) as database:
            database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            opened = (CsvFile(file, args, names, database, scratch) for file in files)
            yield _Csv(opened, Spelling.of(args), database, scratch)


class _Parquet:
    def __init__(self, table: ParquetTable) -> None:
        self._table, self.columns, self.lacks = table, table.columns, table.lacks

    def read(self, roles: Mapping[str, Role]) -> ParquetTable:
        return self._table[roles]


class _Csv:
    def __init__(
        self, files: Iterator[CsvFile], spelling: Spelling, database: Any, scratch: Path
    ) -> None:
        self._spelling, self._database, self._scratch = spelling, database, scratch
        self._first, self._others = next(files), files  # each is copied only when its turn comes
        self.columns, self.lacks = self._first.columns, self._first.lacks

    def read(self, roles: Mapping[str, Role]) -> ParquetTable:
        read = partial(self._database.read_parquet, hive_partitioning=False)
        with stage("reading the CSV"):
            parts, typed = [], self._scratch / "typed.parquet"
            for file in chain([self._first], self._others):
                parts.append(file.as_text(list(roles)))
                check_points(read(parts[-1]), roles, self._spelling, file.delimiter)
            write_typed(read(parts), roles, self._spelling, typed)
        return ParquetTable.of([typed])[roles]
