"""Parquet files as a lazy table, read as Arrow batches inside Dask tasks.

A task reads a run of row groups and holds one batch at a time, so no file or row group need fit in
memory. Page checksums are verified, and an error names its file.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple, Self

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from dqr.data.files import is_remote, locate, stamp
from dqr.data.levels import CODED_TEXT

_INDEXES = ("__index_level_", "__null_dask_index__")  # how pandas and Dask store an unnamed one
_IS_TEXT = b"dqr text"  # marks a field that is read as codes, but was not stored as categories
_BATCH_ENTRIES = 2**21  # pandas takes some milliseconds for each batch, whatever its size
_FEWEST_BATCH_ROWS = 8192  # with very many columns, the cost is by column and not by batch
_RUN_ENTRIES = 2**23  # a task costs about as much as reading a fiftieth of this
_FEWEST_RUNS = 16  # so that a small table still spreads over a cluster
_BUFFER_BYTES = 2**18  # for each column; without one, Arrow reads its whole row group at once
_REMOTE_BUFFER_BYTES = 2**22  # each refill is a request


class _File(NamedTuple):
    path: str
    stamp: tuple[object, ...]
    schema: pa.Schema
    folders: dict[str, Any]  # the values in a path such as year=2024/
    group_rows: list[int]


class _Piece(NamedTuple):
    path: str
    stamp: tuple[object, ...]
    folders: dict[str, Any]
    groups: list[int]


class Run(NamedTuple):
    """The rows that one task reads."""

    pieces: list[_Piece]
    schema: pa.Schema
    first_row: int
    n_rows: int
    batch_rows: int

    @property
    def n_batches(self) -> int:
        return max(-(-self.n_rows // self.batch_rows), 1)

    def frames(self) -> Iterator[pd.DataFrame]:
        """At least one. Each is indexed by its rows' places in the whole table."""
        start, held, n_held = self.first_row, list[pa.RecordBatch](), 0
        batch_rows = max(-(-self.n_rows // self.n_batches), 1)
        for piece in self.pieces:
            for batch in _batches(piece, self.schema, batch_rows):
                held.append(batch)
                if (n_held := n_held + batch.num_rows) >= batch_rows:
                    frame = _to_pandas(pa.Table.from_batches(held), start)
                    start, held, n_held = start + n_held, [], 0
                    yield frame
        if held or start == self.first_row:
            yield _to_pandas(pa.Table.from_batches(held, self.schema), start)


@dataclass(frozen=True)
class ParquetTable:
    """Subfolders such as `year=2024` become categorical columns, and text is read as codes."""

    files: Sequence[_File]
    schema: pa.Schema  # of the first file
    scratch: object = None  # the temporary folder that holds them, which must outlive any use
    spares_client: bool = False  # as in `Source`

    @classmethod
    def of(cls, names: Sequence[str]) -> Self:
        """From local paths or URLs."""
        system = locate(names[0])[0] if is_remote(names[0]) else None
        paths, folders = [locate(name)[1] for name in names], ds.HivePartitioning.discover()
        with _naming(names[0]):
            dataset = ds.dataset(paths, format="parquet", filesystem=system, partitioning=folders)
        files = list(map(_file, names, dataset.get_fragments(), strict=True))
        fields = [field for field in dataset.schema if not field.name.startswith(_INDEXES)]
        return cls(files, pa.schema(fields))

    @property
    def columns(self) -> list[str]:
        return list(self.schema.names)

    @property
    def example(self) -> pd.DataFrame:
        """No rows, with the first file's types."""
        return _to_pandas(self._as_read(self.schema).empty_table(), 0)

    def lacks(self, problem: str) -> ValueError:
        return ValueError(f"{problem} The columns of {self.files[0].path} are {self.columns}.")

    def __getitem__(self, names: Iterable[Hashable]) -> Self:
        """Those columns, in types that hold every file's values."""
        if absent := [name for name in names if name not in self.columns]:
            raise self.lacks(f"The data has no column {absent[0]!r}.")
        schema = pa.schema(map(self.schema.field, names))
        for file in self.files:
            with _naming(file.path):
                schema = _widened(schema, file)
        return replace(self, schema=schema)

    def runs(self, most_rows: int = 2**62, are_short: bool = False) -> list[Run]:
        """At least one. No batch has many more than `most_rows`.

        Short runs are for a task that must hold all that it reads.
        """
        schema = self._as_read(self.schema)
        width = 1 + sum(1 if _is_coded(field) else 4 for field in schema) // 4
        batch_rows = min(max(_BATCH_ENTRIES // width, _FEWEST_BATCH_ROWS), most_rows)
        total = sum(sum(file.group_rows) for file in self.files)
        run_rows = max(
            min(_RUN_ENTRIES // width, total // _FEWEST_RUNS) * (not are_short), batch_rows
        )
        runs, pieces, start, n_rows = [], list[_Piece](), 0, 0
        for file in self.files:
            for group, size in enumerate(file.group_rows):
                if not pieces or pieces[-1].path != file.path:
                    pieces.append(_Piece(file.path, file.stamp, file.folders, []))
                pieces[-1].groups.append(group)
                if (n_rows := n_rows + size) >= run_rows:
                    runs.append(Run(pieces, schema, start, n_rows, batch_rows))
                    pieces, start, n_rows = [], start + n_rows, 0
        last = [Run(pieces, schema, start, n_rows, batch_rows)]
        return runs + last if n_rows or not runs else runs

    def map_batches(self, function: Callable[[pd.DataFrame], Any]) -> Any:
        """A Dask frame or series of the function's results, with a partition for each run."""
        import dask.dataframe as dd

        runs, meta = self.runs(), function(self.example)
        edges = [*(run.first_row for run in runs), max(runs[-1].first_row + runs[-1].n_rows - 1, 0)]
        thunks = [_Mapped(run, function, self.scratch) for run in runs]
        return dd.from_map(_call, thunks, meta=meta, divisions=edges, enforce_metadata=False)

    def _as_read(self, schema: pa.Schema) -> pa.Schema:
        """Text, and the values in folders' names, are read as codes."""

        def coded(field: pa.Field) -> pa.Field:
            if field.name in self.files[0].folders:
                return field.with_type(pa.dictionary(pa.int32(), field.type))
            if pa.types.is_string(field.type) or pa.types.is_large_string(field.type):
                return field.with_type(CODED_TEXT).with_metadata({_IS_TEXT: ""})
            return field

        return pa.schema(map(coded, schema))


@dataclass(frozen=True)
class _Mapped:
    run: Run
    function: Callable[[pd.DataFrame], Any]
    scratch: object


def _call(task: _Mapped) -> Any:
    return pd.concat(map(task.function, task.run.frames()))


def _file(name: str, fragment: Any) -> _File:
    with _naming(name):
        stored, in_path = fragment.physical_schema, fragment.partition_expression
        folders = {k: v for k, v in ds.get_partition_keys(in_path).items() if k not in stored.names}
        group_rows = [group.num_rows for group in fragment.row_groups]
        return _File(name, stamp(name), stored, folders, group_rows)


def _widened(schema: pa.Schema, file: _File) -> pa.Schema:
    """Types that hold this file's values too, such as floats where others have integers."""
    stored = file.schema
    if absent := set(schema.names).difference(stored.names, file.folders):
        raise ValueError(f"It lacks the column {min(absent)!r}")
    fields = [stored.field(name) for name in schema.names if name not in file.folders]
    if all(field.type == schema.field(field.name).type for field in fields):
        return schema
    # Unless all files store a column as categories, it counts as its plain values.
    mixed = {f.name for f in fields if _is_coded(f) != _is_coded(schema.field(f.name))}
    both = (
        pa.schema(
            f.with_type(f.type.value_type) if f.name in mixed and _is_coded(f) else f for f in each
        )
        for each in (schema, fields)
    )
    return pa.unify_schemas(list(both), promote_options="permissive")


def _is_coded(field: pa.Field) -> bool:
    return bool(pa.types.is_dictionary(field.type))


def _is_text(field: pa.Field) -> bool:
    return _IS_TEXT in (field.metadata or ())


def _batches(piece: _Piece, schema: pa.Schema, batch_rows: int) -> Iterator[pa.RecordBatch]:
    stored = [field for field in schema if field.name not in piece.folders]
    text = [field.name for field in stored if _is_text(field)]
    with _naming(piece.path), _reader(piece.path, text) as file:
        names = [field.name for field in stored]
        for batch in file.iter_batches(batch_rows, piece.groups, names, use_threads=False):
            if stamp(piece.path) != piece.stamp:
                raise ValueError("It was rewritten while it was in use")
            columns = [_column(batch, field, piece.folders) for field in schema]
            yield pa.RecordBatch.from_arrays(columns, schema=schema) if columns else batch


@contextmanager
def _reader(name: str, text: list[str]) -> Iterator[pq.ParquetFile]:
    system, path = locate(name)
    # fsspec's read-ahead would fetch megabytes in vain at each jump between columns.
    source = system.open(path, cache_type="none") if is_remote(name) else pa.OSFile(path)
    with source:
        yield pq.ParquetFile(
            source,
            read_dictionary=text,
            buffer_size=_REMOTE_BUFFER_BYTES if is_remote(name) else _BUFFER_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
        )


def _column(batch: pa.RecordBatch, field: pa.Field, folders: dict[str, Any]) -> pa.Array:
    if field.name in folders:
        values = pa.repeat(pa.scalar(folders[field.name], field.type.value_type), batch.num_rows)
    else:
        values = batch.column(field.name)
    if _is_coded(field) and not _is_coded(values):
        values = values.cast(field.type.value_type).dictionary_encode()
    return values if values.type == field.type else values.cast(field.type)


def _to_pandas(table: pa.Table, start: int) -> pd.DataFrame:
    names = [field.name for field in table.schema if _is_text(field)]
    text = {name: pd.arrays.ArrowExtensionArray(table[name]) for name in names}
    frame = table.drop_columns(names).to_pandas(
        types_mapper=_pandas_type, date_as_object=False, ignore_metadata=True, use_threads=False
    )
    if text:
        columns = dict(frame.items()) | text
        frame = pd.DataFrame({name: columns[name] for name in table.column_names}, copy=False)
    frame.index = pd.RangeIndex(start, start + table.num_rows)
    frame.columns = _index_of(tuple(table.column_names))
    return frame


@lru_cache(maxsize=8)
def _index_of(names: tuple[str, ...]) -> pd.Index:
    """One for all batches, so that its table of names is built once."""
    return pd.Index(names, dtype=object)


def _pandas_type(arrow_type: pa.DataType) -> Any:
    """Types that stay the same with missing values, and that Dask does not take for text."""
    if pa.types.is_integer(arrow_type) or pa.types.is_boolean(arrow_type):
        return pd.array(pa.array([], arrow_type).to_numpy(zero_copy_only=False)).dtype
    return pd.ArrowDtype(arrow_type) if pa.types.is_decimal(arrow_type) else None


@contextmanager
def _naming(file: object) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, pa.ArrowException) as error:
        raise ValueError(f"Cannot read {file}: {str(error).strip().rstrip('.')}.") from error
