"""X, y and weights of any kind, cut into partitions whose rows correspond."""

from collections.abc import Callable, Hashable, Sequence
from math import prod
from typing import Any, NamedTuple, cast

import array_api_compat
import numpy as np
import pandas as pd
import scipy.sparse

from dqr.arrays import as_float, namespace, take_rows
from dqr.data.layouts import is_xarray
from dqr.engine.dask_internals import meta_of
from dqr.engine.devices import import_cupy
from dqr.typing import Array

RESPONSES = "Y"  # the vector that holds several, in place of "y"
_ACCEPTED = (
    "the path or URL of Parquet or CSV files; a pandas, Polars, Arrow or Dask table; a Polars "
    "LazyFrame, a DuckDB relation or an Arrow dataset; a NumPy, CuPy, torch, Dask, xarray or "
    "sparse array; or a dict of columns, or of one row's values"
)


class Partition(NamedTuple):
    """Rows as the user gave them. X is a pandas frame, a sparse matrix or an array."""

    X: Any
    vectors: dict[str, Array]  # "y", unless a formula names it, and those of a `Block`
    first_row: int = 0
    n_dropped: int = 0

    def take(self, rows: Any) -> Partition:
        vectors = {name: rows_of(values, rows) for name, values in self.vectors.items()}
        return self._replace(X=rows_of(self.X, rows), vectors=vectors)


class Named(NamedTuple):
    """A response, weights or groups given as a column of the frame."""

    column: Hashable

    @property
    def columns(self) -> list[Hashable]:
        return [self.column]


class AllNamed(Named):
    """Several responses, whose names are the tuple `column`."""

    @property
    def columns(self) -> list[Hashable]:
        return list(cast(Sequence[Hashable], self.column))


class Constant(Named):
    """The same number in every row, which is `column`. Like a name, it needs no pairing."""

    @property
    def columns(self) -> list[Hashable]:
        return []


def is_lazy(value: object) -> bool:
    return (hasattr(value, "__dask_graph__") and not is_xarray(value)) or is_in_files(value)


def is_in_files(value: object) -> bool:
    """Whether it is a `ParquetTable`, whose module is slow to import."""
    return hasattr(value, "map_batches") and hasattr(value, "runs")


def map_frames(X: Any, function: Callable[[pd.DataFrame], Any]) -> Any:
    """A Dask frame or series of the function's results, for any lazy table."""
    if is_in_files(X):
        return X.map_batches(function)
    return X.map_partitions(function, meta=function(meta_of(X)))


def is_foreign_table(value: object) -> bool:
    return type(value).__module__.partition(".")[0] in ("polars", "pyarrow")


def to_pandas(table: Any) -> Any:
    """From Polars or Arrow. By default, one gap would round a column's large integers."""
    import pyarrow as pa

    exact = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    return table.to_pandas(types_mapper=exact.get)


def is_sparse(value: object) -> bool:
    return scipy.sparse.issparse(value) or type(value).__module__.startswith("cupyx.scipy.sparse")


def as_features(X: Any, min_rows: int = 1) -> Any:
    """In-memory X as a pandas frame, a float64 CSR matrix or a 2-D array; if possible, a view."""
    if is_foreign_table(X):
        X = to_pandas(X)
    if isinstance(X, pd.DataFrame):
        return X
    if is_sparse(X):
        return X.tocsr() if X.dtype == np.float64 else X.tocsr().astype(np.float64)
    X = _from_torch(X)
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(float), np.nan)
    plain = type(X) is np.ndarray and X.dtype.kind in "fiub" and X.size >= min_rows
    if (plain or on_device(X)) and X.ndim == 2:
        return X
    if isinstance(X, pd.Series):
        raise ValueError(
            "X is a Series, which could be one column or one row. Pass X.to_frame() for a column, "
            "or X.to_dict() for a row."
        )
    if not (isinstance(X, list | tuple) or hasattr(X, "__array__") or on_device(X)):
        raise TypeError(f"X cannot be a {type(X).__name__}. It may be {_ACCEPTED}.")
    from sklearn.utils import check_array  # here, so that workers need not load it

    return check_array(X, ensure_all_finite=False, ensure_min_samples=min_rows, input_name="X")


def as_vector(values: Any, name: str) -> Array:
    """One float64 per row, with NaN for what is missing."""
    if is_foreign_table(values):
        values = to_pandas(values)
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    values = _from_torch(values)
    if isinstance(values, pd.Series):
        values = column_values(values, name)
    elif np.ma.isMaskedArray(values):
        values = np.ma.filled(values.astype(float), np.nan)
    elif not on_device(values):
        values = np.asarray(values)
        if values.dtype.kind not in "fiub" and values.ndim:
            values = column_values(pd.Series(values.ravel()), name).reshape(values.shape)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise ValueError(f"{name} should be a 1d array, but has shape {tuple(values.shape)}.")
    return as_float(values)


def as_table(values: Any, name: str) -> Array:
    """As `as_vector`, with a column for each of several responses."""
    values = to_pandas(values) if is_foreign_table(values) else _from_torch(values)
    if isinstance(values, pd.DataFrame):
        if set(values.dtypes) <= {np.dtype(float)}:
            return values.to_numpy()
        columns = [column_values(each, f"Column {label!r}") for label, each in values.items()]
        return np.array(columns, dtype=float).T
    if np.ma.isMaskedArray(values):
        return np.ma.filled(values.astype(float), np.nan)
    values = values if on_device(values) else np.asarray(values)
    if not namespace(values).isdtype(values.dtype, ("bool", "integral", "real floating")):
        raise ValueError(f"{name} must hold numbers, but has the type {values.dtype}.")
    return as_float(values)


def column_values(column: pd.Series, name: str) -> Array:
    """A column as numbers. Times count seconds, from 1970 in UTC, whatever their resolution."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiub":
        return column.to_numpy()
    if pd.api.types.infer_dtype(column) in ("date", "datetime", "datetime64"):
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    if column.dtype.kind == "m":
        column = column / pd.Timedelta(seconds=1)
    if column.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} is complex.")
    try:
        return column.to_numpy(dtype=float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers, but {error}.") from None


def check_lengths(n_rows: int, n_values: int, name: str) -> None:
    if n_rows != n_values:
        raise ValueError(
            f"X and {name} have inconsistent numbers of samples: {n_rows} and {n_values}."
        )


def rows_of(values: Any, rows: Any) -> Any:
    """Rows by position, of anything that a partition holds."""
    if isinstance(values, pd.DataFrame | pd.Series):
        return values.iloc[rows]
    if is_sparse(values):
        return values[rows]
    return take_rows(values, rows)


def row_entries(values: Any) -> float:
    """The size of a row that is in memory, in units of 8 bytes."""
    if is_sparse(values):
        return float(1.5 * values.nnz / max(values.shape[0], 1))
    return prod(values.shape[1:])


def columns_of(frame: pd.DataFrame, names: Sequence[Hashable]) -> pd.DataFrame:
    if list(names) == (present := frame.columns.tolist()):
        return frame
    # By place, since pandas takes longer to look names up than to predict a row.
    places = {name: j for j, name in enumerate(present)}
    chosen = [places[name] for name in names]
    is_run = chosen and chosen == list(range(chosen[0], chosen[-1] + 1))
    return frame.iloc[:, slice(chosen[0], chosen[-1] + 1) if is_run else chosen]  # a view, if a run


def device_reference(X: Any) -> Array:
    """An array on the device where X's numbers lie."""
    if isinstance(X, pd.DataFrame):
        return np.empty(0)
    return X.data if is_sparse(X) else X


def on_device(values: object) -> bool:
    """Whether it is an array of some other library than NumPy."""
    return not isinstance(values, np.ndarray | np.generic) and array_api_compat.is_array_api_obj(
        values
    )


def _from_torch(values: Any) -> Any:
    """A tensor's memory as a NumPy or CuPy array."""
    if not array_api_compat.is_torch_array(values):
        return values
    values = values.detach()
    if str(values.dtype) == "torch.bfloat16":  # which neither library has
        values = values.float()
    return import_cupy().from_dlpack(values) if values.is_cuda else values.cpu().numpy()
