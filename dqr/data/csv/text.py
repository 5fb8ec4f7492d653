"""From CSV files to columns of text. Python decodes a file, and DuckDB parses it."""

import csv
import glob
import re
import shutil
import zlib
from itertools import islice
from pathlib import Path
from typing import Any
from uuid import uuid4

from dqr.data.csv.options import Csv
from dqr.data.files import locate

_MOST_TITLE_LINES = 30
_TOTAL = rb'(?im)^\W*((?:grand )?totale?s?|sum|summe|somme|gesamt|average|mean):?"?[,;\t|]'
_FAULTS = {
    "MISSING COLUMNS": "has fewer fields than the header",
    "TOO MANY COLUMNS": "has more fields than the header",
    "UNQUOTED VALUE": "has a quotation mark that is not closed, or text after one that is",
}


class CsvFile:
    """One file, as a copy in UTF-8 with one kind of line end. DuckDB is strict only on those."""

    def __init__(self, file: str, options: Csv, names: str, database: Any, scratch: Path) -> None:
        """The header and delimiter are those that give the most columns that `names` mentions."""
        self.name, self._database, self._copy = Path(file).name, database, scratch / uuid4().hex
        self._decode(file, options.encoding or "utf-8-sig")
        with self._copy.open("rb") as copy:
            lines = [
                line.decode() for line in islice(copy, (options.skip or 0) + _MOST_TITLE_LINES)
            ]
            copy.seek(max(self._copy.stat().st_size - 2**16, 0))
            above, _, last = copy.read().rstrip(b' \t\n,;|"').rpartition(b"\n")
        if not any(map(str.strip, lines[options.skip :])):
            raise ValueError(f"{self.name} is empty.")
        if (total := re.match(_TOTAL, last)) and total[1] not in re.findall(_TOTAL, above):
            raise ValueError(f"The last row of {self.name} looks like a total. Remove it.")
        words = _words(names)
        likely = [i for i, line in enumerate(lines) if _words(line) & words] or [0]
        skips = likely if options.skip is None else [options.skip]
        delimiters = [options.delimiter.replace(r"\t", "\t")] if options.delimiter else ";\t|,"
        self.n_title_lines, self.delimiter, self.columns = max(
            ((i, each, _header(lines[i:], each)) for i in skips for each in delimiters),
            key=lambda found: (sum(_words(name) <= words for name in found[2]), len(found[2])),
        )

    def lacks(self, problem: str) -> ValueError:
        return ValueError(
            f"{problem} The header of {self.name} was read from line {self.n_title_lines + 1} as "
            f"{self.columns}. If that is wrong, pass --skip, --delimiter or --encoding."
        )

    def as_text(self, columns: list[str], keeps_empty_rows: bool) -> str:
        """A Parquet file of those columns, trimmed. A row that does not fit is an error."""
        for name in columns:
            if name not in self.columns:
                raise self.lacks(f"The data has no column {name!r}.")
            if self.columns.count(name) > 1:
                raise ValueError(f"{self.name} has more than one column named {name!r}.")
        cell = "nullif(trim(replace(c{}, chr(160), ' '), ' ' || chr(9) || chr(0)), '') AS {}"
        cells = ", ".join(cell.format(self.columns.index(name), quoted(name)) for name in columns)
        types = ", ".join(f"c{j}: 'VARCHAR'" for j in range(len(self.columns)))
        filled = " OR ".join(f"trim(c{j}) <> ''" for j in range(len(self.columns)))
        filled = "true" if keeps_empty_rows else filled
        # Files that were joined end to end repeat their header.
        repeats = " AND ".join(f"trim(c{j}) = {literal(n)}" for j, n in enumerate(self.columns))
        self._database.sql(f"""
            SELECT {cells} FROM read_csv(
                {literal(glob.escape(str(self._copy)))}, columns = {{{types}}}, header = true,
                skip = {self.n_title_lines}, delim = {literal(self.delimiter)}, quote = '"',
                escape = '"', auto_detect = false, hive_partitioning = false, store_rejects = true
            ) WHERE ({filled}) AND ({repeats}) IS NOT TRUE""").write_parquet(f"{self._copy}.pq")
        self._copy.unlink()
        rejects = r"""SELECT line, error_type, error_message FROM reject_errors
            WHERE NOT regexp_full_match(csv_line, '[\s\x{A0},;|]*') ORDER BY line LIMIT 1"""
        for line, kind, message in self._database.sql(rejects).fetchall():
            fault = _FAULTS.get(kind, f"cannot be read: {message}")
            raise ValueError(f"Line {line} of {self.name} {fault}.")
        return glob.escape(f"{self._copy}.pq")

    def _decode(self, file: str, encoding: str) -> None:
        system, path = locate(file)
        try:
            with (
                system.open(path, "rt", compression="infer", encoding=encoding) as source,
                self._copy.open("w", encoding="utf-8", newline="") as target,
            ):
                shutil.copyfileobj(source, target, 2**20)
        except UnicodeError:
            raise ValueError(
                f"{self.name} is not {encoding.removesuffix('-sig').upper()} text. Name its "
                "encoding, as in --encoding cp1252 (Excel on Windows) or utf-16."
            ) from None
        except (EOFError, OSError, zlib.error) as error:
            raise ValueError(f"Cannot read {self.name}: {error}.") from error


def _header(lines: list[str], delimiter: str) -> list[str]:
    """The first row's names. DuckDB would rename repeated ones, and stop at a later faulty row."""
    text = (line.replace(delimiter, "\x1f").replace("\N{NO-BREAK SPACE}", " ") for line in lines)
    names = next(csv.reader(text, delimiter="\x1f", skipinitialspace=True), [])
    width = len(str(len(names) - 1))
    return [name.strip("\ufeff ") or f"column{j:0{width}}" for j, name in enumerate(names)]


def quoted(column: str) -> str:
    return '"{}"'.format(column.replace('"', '""'))


def literal(text: str) -> str:
    return "'{}'".format(text.replace("'", "''"))


def _words(text: str) -> set[str]:
    return {word for word in re.findall(r"\w+", text) if not word.isdigit()}
