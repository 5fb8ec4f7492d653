"""A function of the design's rows, returned in the kind of container that X came in."""

from collections.abc import Callable, Hashable
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from array_api_compat import is_torch_array

from dqr.arrays import beside, current_device_of, namespace
from dqr.blocks.checks import check_columns
from dqr.blocks.matrix import Matrix
from dqr.data.designs import Design
from dqr.data.partitions import (
    as_features,
    columns_of,
    device_reference,
    is_foreign_table,
    is_lazy,
    rows_of,
)
from dqr.data.source import Inputs, conform
from dqr.engine.dataset import split_rows
from dqr.engine.threads import single_threaded_blas, thread_map
from dqr.typing import Array


class RowFunction(NamedTuple):
    """`compute(tile, like)` returns (outputs, rows), on the device of `like`."""

    compute: Callable[[Matrix, Array], Array]
    labels: list[str]
    squeeze: bool  # return a vector instead of one column
    design: Design
    drop: bool


def map_rows(function: RowFunction, X: Any, estimator: str) -> Any:
    inputs = Inputs.of(X, min_rows=0)
    columns = conform(inputs, function.design, estimator)
    if is_lazy(X):
        return _map_lazily(function, X, columns)
    if columns is None:
        with current_device_of(device_reference(inputs.X)):
            values = _in_threads(inputs.X, function)
        return import_module("torch").from_dlpack(values) if is_torch_array(X) else values
    result = _labelled(
        _in_threads(columns_of(inputs.X, columns), function), inputs.X.index, function
    )
    if not is_foreign_table(X):
        return result
    library = import_module(type(X).__module__.partition(".")[0])
    if library.__name__ == "polars":
        return library.from_pandas(result)
    if function.squeeze:
        return library.chunked_array([result])
    return library.Table.from_pandas(result, preserve_index=False)


def _map_lazily(function: RowFunction, X: Any, columns: list[Hashable] | None) -> Any:
    n_outputs = len(function.labels)
    if columns is not None:
        meta = _labelled(_shaped(np.empty((0, n_outputs)), function), X._meta.index, function)
        return X[columns].map_partitions(partial(_map_frame, function=function), meta=meta)
    X = X.rechunk({1: -1})
    meta = _shaped(beside(np.empty((0, n_outputs)), device_reference(X._meta)), function)
    shape = {"drop_axis": 1} if function.squeeze else {"chunks": (X.chunks[0], (n_outputs,))}
    return X.map_blocks(partial(_map_array, function=function), meta=meta, **shape)


@single_threaded_blas()  # Dask's threads have the cores already
def _map_frame(frame: pd.DataFrame, function: RowFunction) -> Any:
    return _labelled(_apply(frame, function), frame.index, function)


@single_threaded_blas()
def _map_array(X: Any, function: RowFunction) -> Array:
    return _apply(as_features(X, min_rows=0), function)


def _in_threads(X: Any, function: RowFunction) -> Array:
    cuts = split_rows(*X.shape) if namespace(device_reference(X)) is np else []
    if len(cuts) < 2:
        return _apply(X, function)
    with single_threaded_blas():
        return np.concatenate(list(thread_map(lambda cut: _apply(rows_of(X, cut), function), cuts)))


@np.errstate(all="ignore")
def _apply(X: Any, function: RowFunction) -> Array:
    like = device_reference(X)
    xp, n_outputs = namespace(like), len(function.labels)
    if function.drop and isinstance(X, pd.DataFrame):
        complete = X.notna().all(axis=1).to_numpy()
        if not complete.all():
            values = _shaped(np.full((len(X), n_outputs), np.nan), function)
            values[complete] = _apply(X[complete], function)
            return values

    matrix = function.design.encode(X)
    values = xp.empty((matrix.n_rows, n_outputs), dtype=xp.float64, device=like.device)
    for rows, tile in matrix.tiles(xp is np, n_outputs):
        values[rows, :] = function.compute(tile, like).T
    if not xp.all(xp.isfinite(values)):
        check_columns(matrix, function.design.names, like, allow_missing=function.drop)
    return _shaped(values, function)


def _shaped(values: Array, function: RowFunction) -> Array:
    return values[:, 0] if function.squeeze else values


def _labelled(values: Array, index: pd.Index, function: RowFunction) -> Any:
    if function.squeeze:
        return pd.Series(values, index, name=function.labels[0], copy=False)
    return pd.DataFrame(values, index, function.labels, copy=False)
