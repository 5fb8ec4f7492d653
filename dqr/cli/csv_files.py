"""From CSV files to columns of text. DuckDB detects each file's dialect and parses it."""

import glob
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import duckdb
import fsspec

from dqr import config
from dqr.cli.messages import say

# Left to detection, an apostrophe could pass for a quote and # for a comment, and swallow rows.
_FIXED = """header = true, quote = '"', escape = '"', comment = ''"""
_MOST_TITLE_LINES = 20
_ASK_ENCODING = "Name its encoding, as in --encoding cp1252 (Excel on Windows) or utf-16."


class _Dialect(NamedTuple):
    pattern: str  # that matches the file alone
    delimiter: str
    skip: int
    header: list[str]

    @property
    def is_title(self) -> bool:
        """Whether DuckDB had to make up every name after the first."""
        made_up = [re.fullmatch(rf"column0*{j}", name) for j, name in enumerate(self.header)]
        return len(made_up) > 1 and all(made_up[1:])


class CsvFiles:
    def __init__(
        self,
        files: list[Path],
        scratch: Path,
        encoding: str | None,
        delimiter: str | None,
        skip: int | None,
    ) -> None:
        self._scratch, self._encoding = scratch, encoding
        self._given = {"delim": delimiter, "skip": skip}
        self._database = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "memory_limit": f"{max(config.client_memory(), 2**29)} bytes",
                "temp_directory": str(scratch),
                "threads": config.n_threads(),
            }
        )
        self._database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        self._dialects = {file: self._detect(file, i) for i, file in enumerate(files)}
        self._first = files[0]
        self.columns = self._dialects[self._first].header

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._database.close()

    def lacks(self, problem: str, file: Path | None = None) -> ValueError:
        file = file or self._first
        dialect = self._dialects[file]
        return ValueError(
            f"{problem} The header of {file.name} was read from line {dialect.skip + 1} as "
            f"{dialect.header}. If that is wrong, pass --skip with the number of lines above the "
            "header, even if it is 0: that also finds any row with too few or too many fields."
        )

    def text(self, columns: list[str]) -> Any:
        """A DuckDB relation of those columns, trimmed, in all the rows that are not empty."""
        parts = [str(self._scratch / f"text-{i}.parquet") for i in range(len(self._dialects))]
        for file, dialect in self._dialects.items():
            for name in columns:
                if name not in dialect.header:
                    raise self.lacks(f"The data has no column {name!r}.", file)
        for (file, dialect), part in zip(self._dialects.items(), parts, strict=True):
            with _explained(file):
                self._parse(dialect, columns).write_parquet(part)
        return self._database.sql(
            f"FROM read_parquet([{', '.join(literal(glob.escape(part)) for part in parts)}], "
            "hive_partitioning = false)"
        )

    def _detect(self, file: Path, number: int) -> _Dialect:
        if not file.stat().st_size:
            raise ValueError(f"{file.name} is empty.")
        pattern = glob.escape(str(self._as_utf8(file, number)))
        given = {name: value for name, value in self._given.items() if value is not None}
        with _explained(file):
            dialect = self._sniff(pattern, given)
            # A spreadsheet pads its title to the table's width, which leaves a row of no names.
            while "skip" not in given and dialect.is_title and dialect.skip < _MOST_TITLE_LINES:
                dialect = self._sniff(
                    pattern, {"delim": dialect.delimiter, "skip": dialect.skip + 1}
                )
        if dialect.skip and "skip" not in given:
            line = dialect.skip + 1
            say(f"note: the header of {file.name} is on line {line}; those above are not read.")
        return dialect

    def _sniff(self, pattern: str, given: dict[str, Any]) -> _Dialect:
        options = "".join(f", {name} = ${name}" for name in given)
        # With no title to find, an uneven row need not mislead detection. Parsing reports it.
        query = f"""
            SELECT Delimiter, SkipRows, Columns
            FROM sniff_csv($pattern, {_FIXED}, ignore_errors = {"skip" in given}{options})"""
        found = self._database.execute(query, {"pattern": pattern, **given}).fetchall()
        delimiter, skip, columns = found[0]
        return _Dialect(pattern, delimiter, skip, [column["name"] for column in columns])

    def _as_utf8(self, file: Path, number: int) -> Path:
        """DuckDB would have to download most encodings, and Python has them all."""
        if self._encoding is None:
            return file
        copy = self._scratch / f"utf8-{number}.csv"
        compression = fsspec.utils.infer_compression(file.name)
        options = {"compression": compression, "encoding": self._encoding}
        with (
            _explained(file),
            fsspec.filesystem("file").open(str(file), "rt", **options) as source,
            copy.open("w", encoding="utf-8") as target,
        ):
            shutil.copyfileobj(source, target)
        return copy

    def _parse(self, dialect: _Dialect, columns: list[str]) -> Any:
        """Strictly: a row that does not fit the header is an error, and is never skipped."""
        types = ", ".join(f"{literal(name)}: 'VARCHAR'" for name in dialect.header)
        cell = "nullif(trim(replace({0}, '\N{NO-BREAK SPACE}', ' ')), '') AS {0}"
        cells = ", ".join(cell.format(quoted(name)) for name in columns)
        filled = " OR ".join(f"trim({quoted(name)}) <> ''" for name in dialect.header)
        if len(dialect.header) > 1:  # after a blank line, DuckDB gives the header as a row too
            same = (f"trim({quoted(name)}) = {literal(name)}" for name in dialect.header)
            filled = f"({filled}) AND ({' AND '.join(same)}) IS NOT TRUE"
        return self._database.sql(f"""
            SELECT {cells} FROM read_csv(
                {literal(dialect.pattern)}, {_FIXED}, delim = {literal(dialect.delimiter)},
                skip = {dialect.skip}, columns = {{{types}}},
                auto_detect = false, hive_partitioning = false
            ) WHERE {filled}""")


def quoted(column: str) -> str:
    return '"{}"'.format(column.replace('"', '""'))


def literal(text: str) -> str:
    return "'{}'".format(text.replace("'", "''"))


@contextmanager
def _explained(file: Path) -> Iterator[None]:
    """DuckDB's errors run to a page, and suggest options that this command does not have."""
    try:
        yield
    except UnicodeError as error:
        raise ValueError(
            f"{file.name} is not in that encoding ({error}). {_ASK_ENCODING}"
        ) from None
    except duckdb.InvalidInputException as error:
        text = str(error)
        if "Invalid unicode" in text:
            raise ValueError(f"{file.name} is not UTF-8 text. {_ASK_ENCODING}") from error
        if uneven := re.search(r"Line: (\d+).*Number of Columns: (\d+) Found: (\d+)", text, re.S):
            line, expected, found = map(int, uneven.groups())
            raise ValueError(
                f"Line {line} of {file.name} has {'fewer' if found < expected else 'more'} fields "
                f"than the header's {expected}."
            ) from error
        if "Error when sniffing" in text or "invalid state" in text:
            raise ValueError(
                f"{file.name} is not regular CSV. Check its quotes, and pass --delimiter and "
                "--skip. If it mixes kinds of line ending, --encoding utf-8 evens them out."
            ) from error
        raise ValueError(f"Cannot read {file.name}: {text.partition('Possible')[0]}") from error
