"""Moving pieces of blocks to their shards, by Dask's shuffle of data frames.

The frame has a row for each piece, which is pickled. So any block can travel, and partitions need
not agree on their columns' types or categories.
"""

import pickle
from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
from dask.delayed import Delayed

from dqr.engine.allocator import reusing_memory
from dqr.engine.runners import Graph

Piece = tuple[int, int, bytes]  # its shard, and the first row of its block


def packed(deal: Callable[[Any], Sequence[Any]], block: Any) -> list[Piece]:
    pieces = enumerate(deal(block))
    return [(shard, block.first_row, pickle.dumps(piece, protocol=5)) for shard, piece in pieces]


def as_frame(pieces: list[Piece]) -> pd.DataFrame:
    shards, rows, contents = zip(*pieces, strict=True) if pieces else ((), (), ())
    columns = {"shard": pd.array(shards, "int64"), "row": pd.array(rows, "int64")}
    # Arrow's own pool would keep what it has freed, where a worker counts it as used.
    pa.default_memory_pool().release_unused()
    contents = pa.array(contents, pa.large_binary(), memory_pool=pa.system_memory_pool())
    return pd.DataFrame(columns | {"piece": pd.arrays.ArrowExtensionArray(contents)})


def shuffled(graph: Graph, keys: list[Any], n_shards: int, join: Callable[..., Any]) -> list[Any]:
    """A delayed block for each shard, from the frames that `keys` name."""
    frames = dd.from_delayed([Delayed(key, graph) for key in keys], as_frame([]), verify_meta=False)
    parts = frames.set_index("shard", divisions=list(range(n_shards + 1))).to_delayed()
    return [dask.delayed(_joined)(join, shard, part) for shard, part in enumerate(parts)]


def _joined(join: Callable[..., Any], shard: int, frame: pd.DataFrame) -> Any:
    pieces, order = pa.array(frame["piece"]), frame["row"].to_numpy().argsort(kind="stable")
    pa.default_memory_pool().release_unused()
    with reusing_memory():
        return join(shard, [pickle.loads(pieces[i].as_buffer()) for i in order.tolist()])
