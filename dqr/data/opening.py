"""Whatever a user passes as X, as one of the kinds that `Inputs` reads."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from dqr import config
from dqr.data.csv.options import Csv
from dqr.data.files import find_files, is_parquet
from dqr.data.layouts import is_xarray
from dqr.data.needs import Needs
from dqr.data.partitions import is_foreign_table, is_lazy, is_sparse
from dqr.data.scratch import Scratch
from dqr.engine.progress import LOGGER
from dqr.engine.runners import current_client

_BATCH_ROWS = 2**17


def opened(X: Any, needs: Needs) -> Any:
    """Files and queries become a `ParquetTable`, and labelled data in memory a frame."""
    if isinstance(X, pd.DataFrame | np.ndarray) or is_sparse(X) or is_lazy(X):
        return X
    if isinstance(X, str | PathLike | Csv):
        return _from_files(X if isinstance(X, Csv) else Csv(X), needs)
    if is_xarray(X):
        return _from_xarray(X)
    if isinstance(X, Mapping):
        return pd.DataFrame(dict(X) if any(map(np.ndim, X.values())) else [dict(X)])
    if isinstance(X, list) and X and isinstance(X[0], Mapping):
        return pd.DataFrame(X)
    if is_foreign_table(X) and hasattr(X, "scanner"):
        return _copied(_ArrowDataset(X), needs)
    import narwhals

    frame = narwhals.from_native(X, pass_through=True)
    return _copied(_Query(frame), needs) if isinstance(frame, narwhals.LazyFrame) else X


def _from_files(source: Csv, needs: Needs) -> Any:
    if is_parquet((files := find_files(source.path))[0]):
        from dqr.data.parquet import ParquetTable

        return ParquetTable.of(files)
    from dqr.data.csv.parsing import parse

    try:
        return parse(files, source, needs, Scratch(), LOGGER.info)
    except ValueError as error:
        if " --" not in str(error):
            raise
        remedy = "In Python, such options go to dqr.Csv, as in dqr.Csv(path, decimal=',')."
        raise ValueError(f"{error} {remedy}") from None


def _from_xarray(X: Any) -> pd.DataFrame:
    """A dataset's variables, or a 2-D array's second dimension, become columns."""
    if len(X.dims) == 2 and not hasattr(X, "data_vars"):
        return X.to_pandas()
    if len(X.dims) != 1:
        raise ValueError(
            f"X should have one dimension of rows, but has {tuple(X.dims)}. For a fit in each cell "
            "of a grid, pass the grid as y, and as X only what varies along the rows."
        )
    if hasattr(X, "data_vars"):
        return X.to_dataframe()[list(X.data_vars)]
    return X.to_pandas().to_frame(X.name or "x0")


class _Query:
    """A Polars LazyFrame, a DuckDB relation, or whatever else Narwhals finds lazy."""

    def __init__(self, source: Any) -> None:
        self._source = source

    @property
    def columns(self) -> list[str]:
        return list(self._source.collect_schema().names())

    def lacks(self, problem: str) -> ValueError:
        return ValueError(f"{problem} The columns of X are {self.columns}.")

    def write(self, columns: list[str], path: str) -> None:
        selected = self._source.select(columns)
        if selected.implementation.is_duckdb():  # its own writer may hold all rows, for their order
            _write_batches(selected.to_native().to_arrow_reader(_BATCH_ROWS), path)
        else:
            selected.sink_parquet(path)


class _ArrowDataset(_Query):
    @property
    def columns(self) -> list[str]:
        return list(self._source.schema.names)

    def write(self, columns: list[str], path: str) -> None:
        import pyarrow.dataset as ds

        options: dict[str, Any] = {"batch_readahead": 0, "fragment_readahead": 0}
        if isinstance(getattr(self._source, "format", None), ds.ParquetFileFormat):
            options["fragment_scan_options"] = ds.ParquetFragmentScanOptions(pre_buffer=False)
        scanner = self._source.scanner(columns=columns, use_threads=False, **options)
        _write_batches(scanner.to_reader(), path)


def _write_batches(reader: Any, path: str) -> None:
    import pyarrow.parquet as pq

    with pq.ParquetWriter(path, reader.schema, use_dictionary=False) as writer:
        for batch in reader:
            writer.write_batch(batch)


def _copied(query: _Query, needs: Needs) -> Any:
    """The query runs once, into temporary Parquet. So every pass sees the same rows, cheaply."""
    from dqr.data.parquet import ParquetTable
    from dqr.data.roles import roles_of

    columns = list(roles_of(needs, query))
    if absent := [name for name in columns if name not in query.columns]:
        raise query.lacks(f"The data has no column {absent[0]!r}.")
    query.write(columns, path := str((scratch := Scratch()).path / "rows.parquet"))
    table = ParquetTable.of([path])
    # Whoever passes a query does not want it collected, even where it would fit.
    is_large = 8 * len(columns) * sum(table.files[0].group_rows) > config.client_memory() / 4
    return replace(table, scratch=scratch, spares_client=is_large and current_client() is None)
