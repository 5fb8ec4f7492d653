"""Dask collections as one graph of paired partitions."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple
from uuid import uuid4

import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef
from toolz import identity

from dqr.data.groups import LABELS, as_labels
from dqr.data.pairing import RowLabels, check_labels, check_labels_in_memory, pair
from dqr.data.partitions import (
    RESPONSES,
    Named,
    Partition,
    as_features,
    as_table,
    as_vector,
    check_lengths,
    is_in_files,
    is_lazy,
    is_sparse,
    row_entries,
    rows_of,
)
from dqr.engine import dask_internals
from dqr.engine.dask_internals import meta_of
from dqr.engine.dataset import add_all, even_edges, most_rows
from dqr.engine.graph import GraphDataset, Source, Stream
from dqr.engine.runners import Graph, Runner

_SMALLEST_BLOCK = 2**21  # entries; a task costs about as much as a pass over this many
_LARGEST_CHUNK = 2**24  # entries
_UNKNOWN_ROWS = 2**36  # row numbers set aside for a partition of unknown length


class Chunks(NamedTuple):
    graph: Mapping[Any, Any]
    keys: list[Any]
    lengths: Sequence[int] | None
    held: dict[str, Any]  # the chunks themselves, for input that is in memory


def is_frame(collection: object) -> bool:
    return is_lazy(collection) and hasattr(collection, "map_partitions")


def example_of(X: Any) -> Any:
    """Something in memory with the columns and types of lazy X."""
    if X.ndim != 2:
        raise ValueError(f"X should have two dimensions, but has {X.ndim}.")
    if is_frame(X):
        return dask_internals.example_of(X)
    if np.isnan(X.shape[1]):
        raise ValueError("X has an unknown number of columns. Call X.compute_chunk_sizes() first.")
    return np.empty((0, X.shape[1]))


def open_lazy(
    X: Any,
    vectors: Mapping[str, Any],
    runner: Runner,
    largest_block: float,
    may_shuffle: bool = False,
) -> GraphDataset:
    """X with its y, weights and groups, paired by position. Any of them may be in memory.

    Where the chunks' lengths are known, those over `largest_block` bytes are split.
    """
    if is_in_files(X):
        if all(isinstance(values, Named) for values in vectors.values()):
            return _open_files(X, vectors, runner, largest_block, may_shuffle)
        X = X.map_batches(identity)
        vectors = {k: v.to_numpy() if isinstance(v, pd.Series) else v for k, v in vectors.items()}
    given = {"X": X, **vectors}
    if is_frame(X):
        given = _in_one_frame(given)
    separate = {k: v for k, v in given.items() if not isinstance(v, Named)}
    inputs = {name: _chunks(values, name) for name, values in separate.items()}
    _refuse_separate_shuffles(inputs)
    n_passes = 0
    if len(inputs) > 1 and any(chunks.lengths is None for chunks in inputs.values()):
        inputs, n_passes = _with_lengths(inputs, separate), 1

    graph = _one_graph(inputs.values())
    lengths, name = inputs["X"].lengths, f"dqr-partition-{uuid4().hex}"
    if lengths is None:
        named = [given[role] for role in vectors]
        tasks = [
            Task((name, i), _pair, tuple(vectors), i * _UNKNOWN_ROWS, TaskRef(key), *named)
            for i, key in enumerate(inputs["X"].keys)
        ]
    else:
        for label, chunks in inputs.items():
            check_lengths(sum(lengths), sum(chunks.lengths or ()), label)
        edges = _block_edges(lengths, X, largest_block)
        columns = [
            _cut(inputs[label], edges) if label in inputs else [values] * (len(edges) - 1)
            for label, values in given.items()
        ]
        tasks = [
            Task((name, i), _pair, tuple(vectors), edges[i], *row)
            for i, row in enumerate(zip(*columns, strict=True))
        ]
    graph.update((task.key, task) for task in tasks)
    held = {key: value for chunks in inputs.values() for key, value in chunks.held.items()}
    keys = [task.key for task in tasks]
    # A frame's rows, unlike an array's, may come in any order each time they are computed.
    in_doubt = len(inputs) > 1 and any(map(dask_internals.stems_from_frame, separate.values()))
    data = GraphDataset(Source(graph, keys, held, in_doubt), runner)
    data.n_passes = n_passes
    return data


def _open_files(
    table: Any,
    vectors: Mapping[str, Named],
    runner: Runner,
    largest_block: float,
    may_shuffle: bool,
) -> GraphDataset:
    runs, name = table.runs(most_rows(largest_block, len(table.columns)), may_shuffle), uuid4().hex
    streams = [Stream(partial(_partitions, run, vectors)) for run in runs]
    graph: Graph = {
        (key := (f"dqr-files-{name}", i)): Task(key, identity, DataNode(None, stream))
        for i, stream in enumerate(streams)
    }
    data = GraphDataset(Source(graph, list(graph), {}, spares_client=table.spares_client), runner)
    data.n_blocks = sum(run.n_batches for run in runs)
    return data


def _partitions(run: Any, vectors: Mapping[str, Named]) -> Iterator[Partition]:
    return (pair(frame, vectors, frame.index.start) for frame in run.frames())


def _in_one_frame(given: dict[str, Any]) -> dict[str, Any]:
    """Make columns of the series that come from the same frame as X.

    Dask optimises each collection on its own, and may give them different partitions.
    """
    X = given["X"]

    def attach(values: Any, column: str) -> Any:
        nonlocal X
        if is_frame(values) and values.ndim == 2 and values.shape[1] == 1:
            values = values[values.columns[0]]
        if not (is_frame(values) and values.ndim == 1 and dask_internals.share_rows(X, values)):
            return values
        X = X.map_partitions(
            _attach,
            values,
            column,
            meta=_attach(meta_of(X), meta_of(values), column),
            enforce_metadata=False,
        )
        return Named(column)

    vectors = {role: attach(given[role], f"({role})") for role in given if role != "X"}
    return {"X": X, **vectors}


def _attach(frame: pd.DataFrame, values: pd.Series, column: str) -> pd.DataFrame:
    check_lengths(len(frame), len(values), f"{column.strip('()')}, in one partition,")
    check_labels_in_memory({"X": frame, column.strip("()"): values})
    return frame.assign(**{column: values.array})


def _chunks(values: Any, name: str) -> Chunks:
    if is_frame(values):
        parts = values.to_delayed()
        return Chunks(dict(parts[0].__dask_graph__()), [part.key for part in parts], None, {})
    if is_lazy(values):
        if values.ndim == 2:
            values = values.rechunk({1: -1})
        keys = list(flatten(values.__dask_keys__()))
        lengths = None if np.isnan(values.shape[0]) else values.chunks[0]
        return Chunks(values.__dask_graph__(), keys, lengths, {})
    if name != "X":
        convert = as_table if name == RESPONSES else as_vector
        values = as_labels(values) if name in LABELS else convert(values, name)
    n_rows, label = values.shape[0], uuid4().hex
    # Enough chunks to spread over a cluster, and each small enough to send.
    n_chunks = max(
        min(n_rows // 10_000, 16), int(n_rows * row_entries(values)) // _LARGEST_CHUNK, 1
    )
    edges = [n_rows * i // n_chunks for i in range(n_chunks + 1)]
    held = {f"dqr-input-{label}-{a}": rows_of(values, slice(a, b)) for a, b in pairwise(edges)}
    return Chunks({}, list(held), np.diff(edges).tolist(), held)


def _refuse_separate_shuffles(inputs: dict[str, Chunks]) -> None:
    """Dask orders the rows of a shuffle anew each time, so inputs must share the very same one."""
    if len(inputs) == 1:
        return
    shuffles = {name: dask_internals.shuffle_tasks(each.graph) for name, each in inputs.items()}
    if others := [name for name in inputs if shuffles[name] != shuffles["X"]]:
        raise ValueError(
            f"The rows of X and {others[0]} cannot be paired: a Dask frame that was sorted, merged "
            "or shuffled gives its rows in another order each time it is computed. Pass the frame "
            "itself, as in fit(frame, 'y'), or persist it before you take columns from it."
        )


def _one_graph(inputs: Iterable[Chunks]) -> Graph:
    """Arrays are optimised together, so that the work that they share is done once."""
    graph: Graph = {}
    layered, keys = [], []
    for chunks in inputs:
        if isinstance(chunks.graph, HighLevelGraph):
            layered.append(chunks.graph)
            keys += chunks.keys
        else:
            graph.update(chunks.graph)
    return graph | (dict(da.optimize(HighLevelGraph.merge(*layered), keys)) if layered else {})


def _with_lengths(inputs: dict[str, Chunks], given: dict[str, Any]) -> dict[str, Chunks]:
    """Count the rows of the chunks whose lengths are unknown, and compare labels, in one pass."""
    unknown = {name: chunks for name, chunks in inputs.items() if chunks.lengths is None}
    graph, token = _one_graph(unknown.values()), f"dqr-length-{uuid4().hex}"
    indexed = [name for name, values in given.items() if hasattr(values, "loc")]
    compared = indexed if len(indexed) > 1 else []
    keys: list[Any] = []
    for name, chunks in unknown.items():
        for i, key in enumerate(chunks.keys):
            keys.append((token, len(keys)))
            graph[keys[-1]] = Task(keys[-1], _labels, TaskRef(key), name, i, name in compared)
    with GraphDataset(Source(graph, keys, {})) as data:
        found = data.reduce(dict)
    labels = {name: [found[name, i] for i in range(len(unknown[name].keys))] for name in unknown}
    check_labels(
        {name: add_all(labels.get(name) or [RowLabels.of(given[name])]) for name in compared}
    )
    return inputs | {
        name: chunks._replace(lengths=[each.n_rows for each in labels[name]])
        for name, chunks in unknown.items()
    }


def _labels(values: Any, name: str, index: int, compared: bool) -> dict[Any, RowLabels]:
    return {(name, index): RowLabels.of(values) if compared else RowLabels(values.shape[0])}


def _block_edges(lengths: Sequence[int], X: Any, largest_block: float) -> list[int]:
    """Row numbers at which blocks begin and end. Small chunks are merged, and large ones split."""
    is_unknown = is_lazy(X) and is_sparse(meta_of(X))
    width, total = X.shape[1] if is_lazy(X) else row_entries(X), sum(lengths)
    longest = most_rows(np.inf if is_unknown else largest_block, width)
    least = min(_SMALLEST_BLOCK // (width + 1), total // 16, longest // 2) or 1
    edges = [0]
    for stop in accumulate(lengths):
        if stop - edges[-1] >= least:
            edges += even_edges(edges[-1], stop, longest)[1:]
    return edges if len(edges) > 1 and edges[-1] == total else [*edges, total]


def _cut(chunks: Chunks, edges: list[int]) -> list[Any]:
    """For each pair of edges, a task that joins the pieces of the chunks between them."""
    bounds = np.cumsum([0, *(chunks.lengths or ())]).tolist()
    tasks = []
    for start, stop in pairwise(edges):
        first = min(int(np.searchsorted(bounds, start, side="right")), len(chunks.keys)) - 1
        indices = range(first, max(int(np.searchsorted(bounds, stop)), first + 1))
        pieces = List(*(TaskRef(chunks.keys[i]) for i in indices))
        cuts = [
            (max(start - bounds[i], 0), stop - bounds[i], bounds[i + 1] - bounds[i])
            for i in indices
        ]
        tasks.append(Task(None, _join, pieces, cuts))
    return tasks


def _join(pieces: list[Any], cuts: list[tuple[int, int, int]]) -> Any:
    for i, (start, stop, length) in enumerate(cuts):
        if pieces[i].shape[0] != length:
            raise ValueError(
                f"A chunk has {pieces[i].shape[0]} rows where {length} were expected. The input "
                "changed after it was first read, or its chunk sizes are wrong."
            )
        piece = pieces[i].tocsr() if is_sparse(pieces[i]) else pieces[i]
        pieces[i] = rows_of(piece, slice(start, min(stop, length)))
    if len(pieces) == 1:
        return pieces[0]
    if isinstance(pieces[0], pd.DataFrame | pd.Series):
        return pd.concat(pieces)
    if scipy.sparse.issparse(pieces[0]):
        return scipy.sparse.vstack(pieces)
    return da.core.concatenate_lookup.dispatch(type(pieces[0]))(pieces)


def _pair(roles: Sequence[str], first_row: int, X: Any, *vectors: Any) -> Partition:
    return pair(as_features(X, min_rows=0), dict(zip(roles, vectors, strict=True)), first_row)
