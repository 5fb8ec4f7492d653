"""Summaries and predictions as text, JSON, CSV or Parquet."""

import json
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from dqr.data.files import is_parquet, is_same_file
from dqr.estimators.report import Summary
from dqr.storage.atomic import check_writable, replacing

# A spreadsheet runs a cell that starts like this, unless it is just a number.
_SPREADSHEET_FORMULA = r"^(?![-+]?[\d.]+$)(?=\s*[-+=@]|[\t\r])"


def print_summary(summary: Summary, style: str) -> None:
    table = summary.to_frame()
    if style == "csv":
        _write_csv(iter([table]), sys.stdout)
    elif style == "json":
        finite = table.notna() & ~table.isin([float("inf"), -float("inf")])
        rows = table.astype(object).where(finite, None).to_dict("records")
        parts = {"title": summary.title, "facts": summary.facts, "table": rows}
        print(json.dumps(parts | {"warnings": summary.warnings}, indent=2))
    else:
        print(summary)


def check_format(path: str | None) -> None:
    if path and not is_parquet(path) and (suffix := Path(path).suffix).lower() not in (".csv", ""):
        raise ValueError(f"The output's name must end in .csv or .parquet, not {suffix}.")


def check_output(output: str | None, inputs: Iterable[str]) -> None:
    """Before the work, so that none is lost to a bad path."""
    if output is None:
        return
    if any(is_same_file(output, each) for each in inputs):
        raise ValueError(f"The output {output} is also an input. Choose another name.")
    check_writable(output)


def write_parts(parts: Iterator[pd.DataFrame], path: str | None) -> None:
    """One table from one or more parts, each let go once it is written."""
    if path is None:
        _write_csv(parts, sys.stdout)
        return
    with replacing(path) as file:
        (_write_parquet if is_parquet(path) else _write_csv)(parts, file)


def _write_csv(parts: Iterator[pd.DataFrame], file: IO[Any]) -> None:
    for number, part in enumerate(parts):
        text = {name: _inert(column) for name, column in part.items() if column.dtype.kind in "OU"}
        header = _inert(part.columns.to_series()).tolist() if number == 0 else False
        # With CRLF as the ending, a lone CR in a cell is quoted too, and cannot start a row.
        part.assign(**text).to_csv(file, header=header, index=False, lineterminator="\r\n")


def _inert(text: pd.Series) -> pd.Series:
    return text.astype("string[python]").str.replace(_SPREADSHEET_FORMULA, "'", regex=True)


def _write_parquet(parts: Iterator[pd.DataFrame], file: IO[Any]) -> None:
    tables = (pa.Table.from_pandas(part, preserve_index=False) for part in parts)
    first = next(tables)
    # Parts have categories of their own, in codes of different widths.
    schema = pa.schema(
        field.with_type(field.type.value_type) if pa.types.is_dictionary(field.type) else field
        for field in first.schema
    )
    with pq.ParquetWriter(file, schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(schema))
