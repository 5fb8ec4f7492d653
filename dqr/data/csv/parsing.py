"""From CSV files to a table of the columns that a job needs."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import duckdb

from dqr import config
from dqr.data.csv.options import Csv
from dqr.data.csv.text import CsvFile
from dqr.data.csv.types import Spelling, check_points, write_typed
from dqr.data.needs import Needs
from dqr.data.parquet import ParquetTable
from dqr.data.roles import roles_of, words_of
from dqr.data.scratch import Scratch


def parse(
    files: list[str], options: Csv, needs: Needs, scratch: Scratch, notify: Callable[[str], None]
) -> ParquetTable:
    spelling, typed = Spelling.of(options), scratch.path / "typed.parquet"
    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "memory_limit": f"{max(config.client_memory(), 2**29)} bytes",
        "temp_directory": str(scratch.path),
        "threads": config.n_threads(),
    }
    with duckdb.connect(config=settings) as database:
        database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        read = partial(database.read_parquet, hive_partitioning=False)
        # Each is copied only when its turn comes.
        others = (CsvFile(file, options, words_of(needs), database, scratch.path) for file in files)
        first = next(others)
        roles, parts = roles_of(needs, first, spelling.missing_marks), []
        for file in chain([first], others):
            if file.n_title_lines and options.skip is None:
                line = file.n_title_lines + 1
                notify(f"the header of {file.name} is on line {line}; those above are not read.")
            parts.append(file.as_text(list(roles), needs.keeps_empty_rows))
            check_points(read(parts[-1]), roles, spelling, file.delimiter)
        write_typed(read(parts), roles, spelling, typed)
    return replace(ParquetTable.of([str(typed)])[roles], scratch=scratch)
