"""Parquet files as a lazy frame. Page checksums are verified, and an error names its file."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
from toolz import partition_all

_FORMAT = ds.ParquetFileFormat(page_checksum_verification=True)
_INDEXES = ("__index_level_", "__null_dask_index__")  # how pandas and Dask store an unnamed one
_PARTITION_BYTES = 2**26


class ParquetFiles:
    def __init__(self, files: list[Path], partition_bytes: int = _PARTITION_BYTES) -> None:
        """Subfolders such as `year=2024` become categorical columns."""
        folders = ds.HivePartitioning.discover()
        with _naming(files[0]):
            dataset = ds.dataset(list(map(str, files)), format=_FORMAT, partitioning=folders)
        self._files, self._schema = list(dataset.get_fragments()), dataset.schema
        self._partition_bytes = partition_bytes
        self._folders = set(self._schema.names) - set(self._files[0].physical_schema.names)
        self.columns = [name for name in self._schema.names if not name.startswith(_INDEXES)]

    def lacks(self, problem: str) -> ValueError:
        return ValueError(f"{problem} The columns of {self._files[0].path} are {self.columns}.")

    def read(self, roles: Mapping[str, object]) -> Any:
        for name in roles:
            if name not in self.columns:
                raise self.lacks(f"The data has no column {name!r}.")
        schema, parts = pa.schema(map(self._schema.field, roles)), []
        for file in self._files:
            with _naming(file.path):
                schema = _widened(schema, file)
                parts += self._split(file)
        factors = dict.fromkeys(set(roles).intersection(self._folders), "category")
        read = partial(_read, schema=schema, factors=factors)
        return dd.from_map(
            read,
            parts,
            meta=_to_pandas(schema.empty_table()).astype(factors),
            enforce_metadata=False,
        )

    def _split(self, file: Any) -> list[Any]:
        """Runs of row groups of about the size of a partition."""
        sizes = [group.total_byte_size for group in file.row_groups]
        run = max(self._partition_bytes // max([1, *sizes]), 1)
        runs = partition_all(run, range(len(sizes)))
        return [file.subset(row_group_ids=list(each)) for each in runs] or [file]


def _widened(schema: pa.Schema, file: Any) -> pa.Schema:
    """Types that hold this file's values too, such as floats where others have integers."""
    stored, in_path = file.physical_schema, ds.get_partition_keys(file.partition_expression)
    if absent := [name for name in schema.names if name not in [*stored.names, *in_path]]:
        raise ValueError(f"It lacks the column {absent[0]!r}")
    fields = [stored.field(name) for name in schema.names if name not in in_path]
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


def _read(part: Any, schema: pa.Schema, factors: dict[str, str]) -> pd.DataFrame:
    with _naming(part.path):
        table = part.to_table(schema, columns=schema.names, use_threads=False)
    return _to_pandas(table).astype(factors)


def _to_pandas(table: pa.Table) -> pd.DataFrame:
    return table.to_pandas(types_mapper=_pandas_type, date_as_object=False, ignore_metadata=True)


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
