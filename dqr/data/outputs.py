"""A function of the design's rows, returned in the kind of container that X came in."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from array_api_compat import is_torch_array

from dqr.arrays import asarray_like, current_device_of, namespace
from dqr.blocks.checks import check_columns
from dqr.blocks.matrix import Matrix
from dqr.data.encoding import Encoder
from dqr.data.findings import Report
from dqr.data.needs import Needs
from dqr.data.opening import opened
from dqr.data.partitions import (
    as_features,
    columns_of,
    device_reference,
    is_foreign_table,
    is_in_files,
    is_lazy,
    rows_of,
)
from dqr.data.source import Inputs, conform
from dqr.engine.dask_internals import meta_of
from dqr.engine.dataset import add_all, split_rows
from dqr.engine.threads import single_threaded_blas, thread_map
from dqr.typing import Array


class RowFunction(NamedTuple):
    """`compute(tile, like)` returns (outputs, rows), on the device of `like`."""

    compute: Callable[[Matrix, Array], Array]
    labels: list[str]
    squeeze: bool  # return a vector instead of one column
    encoder: Encoder

    @property
    def needs(self) -> Needs:
        return Needs(designs=(self.encoder.design,), keeps_empty_rows=self.encoder.drop)


def map_rows(function: RowFunction, X: Any, estimator: str, as_array: bool = False) -> Any:
    """With `as_array`, a table in memory gives an array."""
    inputs = Inputs.of(opened(X, function.needs), min_rows=0)
    columns = conform(inputs, function.encoder.design, estimator)
    if is_in_files(inputs.X):
        # A model with no columns still needs one to count the rows by.
        table = inputs.X[columns or inputs.X.columns[:1]]
        return table.map_batches(LazyTask(function, columns))
    if is_lazy(inputs.X):
        return _map_lazily(function, X, columns)
    if columns is None:
        with current_device_of(device_reference(inputs.X)):
            values = _in_threads(inputs.X, function)
        return import_module("torch").from_dlpack(values) if is_torch_array(X) else values
    values = _in_threads(columns_of(inputs.X, columns), function)
    if as_array:
        return values
    result = _labelled(values, inputs.X.index, function)
    if not is_foreign_table(X):
        return result
    library = import_module(type(X).__module__.partition(".")[0])
    if library.__name__ == "polars":
        return library.from_pandas(result)
    if function.squeeze:
        return library.chunked_array([result])
    return library.Table.from_pandas(result, preserve_index=False)


def _map_lazily(function: RowFunction, X: Any, columns: list[Hashable] | None) -> Any:
    n_outputs, task = len(function.labels), LazyTask(function)
    if columns is not None:
        meta = _labelled(_shaped(np.empty((0, n_outputs)), function), meta_of(X).index, function)
        return X[columns].map_partitions(task, meta=meta)
    X = X.rechunk({1: -1})
    meta = _shaped(asarray_like(np.empty((0, n_outputs)), device_reference(meta_of(X))), function)
    shape = {"drop_axis": 1} if function.squeeze else {"chunks": (X.chunks[0], (n_outputs,))}
    return X.map_blocks(task, meta=meta, **shape)


class LazyTask:
    """The function of one partition. The partitions that a process holds share their warnings."""

    __name__ = "dqr-predict"

    def __init__(self, function: RowFunction, columns: list[Hashable] | None = None) -> None:
        self._function, self._columns, self._warned = function, columns, dict[str, Report]()

    @single_threaded_blas()  # Dask's threads have the cores already
    def __call__(self, X: Any) -> Any:
        X = X if self._columns is None else columns_of(X, self._columns)
        with current_device_of(device_reference(X := as_features(X, min_rows=0))):
            values, report = _apply(X, self._function)
        # `setdefault` is atomic, so just one thread finds its own report under a subject.
        if [key for key in report.warnings if self._warned.setdefault(key, report) is report]:
            report.warn()
        return _labelled(values, X.index, self._function) if isinstance(X, pd.DataFrame) else values


def _in_threads(X: Any, function: RowFunction) -> Array:
    cuts = split_rows(*X.shape) if namespace(device_reference(X)) is np else []
    if len(cuts) < 2:
        values, report = _apply(X, function)
    else:
        with single_threaded_blas():
            parts = list(thread_map(lambda cut: _apply(rows_of(X, cut), function), cuts))
        values, report = np.concatenate([part[0] for part in parts]), add_all(p[1] for p in parts)
    report.warn()
    return values


@np.errstate(all="ignore")
def _apply(X: Any, function: RowFunction) -> tuple[Array, Report]:
    like, encoder = device_reference(X), function.encoder
    xp, n_outputs = namespace(like), len(function.labels)
    matrix, findings = encoder.matrix(X)
    values = xp.empty((matrix.n_rows, n_outputs), dtype=xp.float64, device=like.device)
    for rows, tile in matrix.tiles(like, n_outputs):
        values[rows, :] = function.compute(tile, like).T
    if not xp.all(xp.isfinite(values)):
        check_columns(matrix, encoder.design.names, like, allow_missing=encoder.drop)
    if findings.left_out is not None:
        values = xp.where(asarray_like(findings.left_out[:, None], like), xp.nan, values)
    return _shaped(values, function), findings.report


def _shaped(values: Array, function: RowFunction) -> Array:
    return values[:, 0] if function.squeeze else values


def _labelled(values: Array, index: pd.Index, function: RowFunction) -> Any:
    if function.squeeze:
        return pd.Series(values, index, name=function.labels[0], copy=False)
    return pd.DataFrame(values, index, _index_of(tuple(function.labels)).view(), copy=False)


@lru_cache
def _index_of(labels: tuple[str, ...]) -> pd.Index:
    return pd.Index(list(labels))
