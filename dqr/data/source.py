"""Any input, as a data set of partitions, or of the blocks that a design makes of those."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise, starmap
from typing import Any, NamedTuple

import pandas as pd

from dqr.blocks.checksum import with_checksum
from dqr.data.designs import Design
from dqr.data.encoding import Encoder, usable_rows
from dqr.data.pairing import check_labels_in_memory, pair
from dqr.data.partitions import (
    AllNamed,
    Named,
    Partition,
    as_features,
    columns_of,
    device_reference,
    is_in_files,
    is_lazy,
    on_device,
    row_entries,
)
from dqr.engine import devices
from dqr.engine.dask_internals import meta_of
from dqr.engine.dataset import Dataset, MemoryDataset, even_edges, most_rows, split_rows
from dqr.engine.devices import Device
from dqr.engine.runners import (
    current_client,
    current_runner,
    on_dask_cuda_cluster,
    wait_for_a_worker,
)
from dqr.engine.threads import on_card


class Inputs(NamedTuple):
    """The arguments of `fit`. X is lazy or as `as_features` leaves it."""

    X: Any
    vectors: dict[str, Any]  # "y", "sample_weight", "groups" and any others that were given
    example: Any  # in memory, with the columns and types of X

    @classmethod
    def of(cls, X: Any, min_rows: int = 1, **vectors: Any) -> Inputs:
        """From an X that has been `opened`."""
        if is_in_files(X):
            example = X.example
        elif is_lazy(X):
            from dqr.data.lazy import example_of

            example = example_of(X)
        else:
            X = example = as_features(X, min_rows)
        if isinstance(example, pd.DataFrame) and example.columns.has_duplicates:
            repeated = example.columns[example.columns.duplicated()][0]
            raise ValueError(f"X has more than one column named {repeated!r}.")
        return cls(X, {k: _named(v, example) for k, v in vectors.items() if v is not None}, example)

    @property
    def named(self) -> list[Hashable]:
        named = (values for values in self.vectors.values() if isinstance(values, Named))
        return [column for values in named for column in values.columns]

    @property
    def features(self) -> list[Hashable] | None:
        """The columns of a frame, less those that hold y, the weights or the groups."""
        if not isinstance(self.example, pd.DataFrame):
            return None
        named = self.named
        return [name for name in self.example.columns.tolist() if name not in named]

    @property
    def is_lazy(self) -> bool:
        return any(map(is_lazy, (self.X, *self.vectors.values())))

    @property
    def like(self) -> Any:
        """An array on the device where X lies."""
        in_dask = is_lazy(self.X) and not is_in_files(self.X)
        return device_reference(meta_of(self.X) if in_dask else self.example)

    @property
    def on_device(self) -> bool:
        """Whether X lies on an accelerator already."""
        return on_device(self.like)

    @property
    def response_name(self) -> str:
        y = self.vectors.get("y")
        name = y.column if isinstance(y, Named) else getattr(y, "name", None)
        is_token = is_lazy(y) and not hasattr(y, "map_partitions")
        return "y" if name is None or is_token else str(name)


class Handling(NamedTuple):
    """What becomes of the rows on their way into blocks."""

    drop: bool  # leave out incomplete rows
    device: Device
    is_grouped: bool = False  # whether rows will be sorted or shuffled by some key


def choose_device(name: str, inputs: Inputs) -> Device:
    """By default follow the data, and use the GPUs of a dask-cuda cluster."""
    if inputs.on_device and name != "cpu":
        return devices.holding(inputs.like)
    if name == "auto":
        if inputs.is_lazy and (client := current_client()) is not None:
            wait_for_a_worker(client)  # only a worker shows what kind of cluster it is
        name = "cuda" if on_dask_cuda_cluster() else "cpu"
    return devices.CUDA if name == "cuda" else devices.CPU


@contextmanager
def held_out_data(
    inputs: Inputs, encoder: Encoder, estimator: str, device: Device | None = None
) -> Iterator[Dataset]:
    """Data through a design that was learnt before. By default it stays on the device it is on."""
    device, columns = (
        device or devices.holding(inputs.like),
        with_response(inputs, encoder.design, estimator),
    )
    with open_partitions(inputs, columns, (), Handling(encoder.drop, device)) as data:
        into_blocks(data, inputs, encoder, device)
        yield data


@contextmanager
def new_partitions(inputs: Inputs, encoder: Encoder, estimator: str) -> Iterator[Dataset]:
    """The columns of X that a design reads, not yet encoded."""
    columns = conform(inputs, encoder.design, estimator)
    with open_partitions(
        inputs, columns, (), Handling(False, devices.holding(inputs.like))
    ) as data:
        yield data


def with_response(inputs: Inputs, design: Design, estimator: str) -> list[Hashable] | None:
    """`conform`, with the columns that a formula's response reads."""
    columns = conform(inputs, design, estimator)
    if columns is not None and design.response is not None:
        columns = list(dict.fromkeys([*columns, *design.response.columns]))
        _require(inputs, columns)
    return columns


def conform(inputs: Inputs, design: Design, estimator: str) -> list[Hashable] | None:
    """Check that X has what the design reads. Returns the columns to select, if it is a frame."""
    features = inputs.features
    if features is not None and design.columns is not None:
        _require(inputs, design.columns)
        return list(design.columns)
    if not design.is_numeric:
        raise ValueError("This model has a formula or factors, so X must be a data frame.")
    width = inputs.example.shape[1] if features is None else len(features)
    expected = len(design.names) - design.intercept
    if width != expected:
        raise ValueError(
            f"X has {width} features, but {estimator} is expecting {expected} features as input."
        )
    return features


@contextmanager
def open_partitions(
    inputs: Inputs,
    columns: list[Hashable] | None,
    required: Sequence[Hashable] | None,
    handling: Handling,
) -> Iterator[Dataset]:
    """Partitions of those columns. Rows that miss a `required` one, by default any, may go."""
    vectors, w = inputs.vectors, inputs.vectors.get("sample_weight")
    check_labels_in_memory({"X": inputs.X, **vectors})
    # Rows in memory that are bound for a GPU may not all fit there, and so are streamed too.
    is_streamed = inputs.is_lazy or not (handling.device.is_cpu or inputs.on_device)
    uses_card = inputs.on_device or not handling.device.is_cpu
    is_local = not is_streamed or current_client() is None
    with on_card(devices.card_for(inputs.like) if uses_card and is_local else None):
        partitions = _streamed if is_streamed else _in_memory
        with partitions(inputs, columns, handling) as data:
            selects = is_streamed and columns is not None and "y" in vectors
            if selects or handling.drop or vectors.keys() - {"y"}:
                name = "sample_weight" + (f" {w.column!r}" if isinstance(w, Named) else "")
                data.amend(
                    partial(
                        usable_rows,
                        columns=columns,
                        required=required,
                        drop=handling.drop,
                        weight_name=name,
                    )
                )
            yield data


def _streamed(inputs: Inputs, columns: list[Hashable] | None, handling: Handling) -> Dataset:
    from dqr.data.lazy import open_lazy

    (X, vectors, _), device = inputs, handling.device
    if columns is not None:  # so that other columns are never read
        X = X[to_read(inputs, columns)]
    runner = current_runner(reads_onto_a_card=inputs.on_device)
    largest_block = float("inf") if device.is_cpu else runner.memory(device).largest_block
    return open_lazy(X, vectors, runner, largest_block, handling.is_grouped)


def to_read(inputs: Inputs, columns: Sequence[Hashable]) -> list[Hashable]:
    return list(dict.fromkeys([*columns, *inputs.named]))


def _in_memory(inputs: Inputs, columns: list[Hashable] | None, handling: Handling) -> Dataset:
    X, vectors, *_ = pair(inputs.X, inputs.vectors)
    X = X if columns is None else columns_of(X, columns)
    cuts = [slice(0, X.shape[0])] if handling.is_grouped else split_rows(*X.shape)
    if inputs.on_device:  # as few blocks as leave a pass room beside the data
        largest_block = devices.holding(inputs.like).memory(None).largest_block
        edges = even_edges(0, X.shape[0], most_rows(largest_block, row_entries(X)))
        cuts = list(starmap(slice, pairwise(edges)))
    return MemoryDataset([Partition(X, vectors, cut.start).take(cut) for cut in cuts])


def into_blocks(
    data: Dataset, inputs: Inputs, encoder: Encoder, device: Device, absorption: Any = None
) -> None:
    data.amend(encoder.block if absorption is None else absorption.encoding(encoder))
    # Files show that they have changed by their size and time, which costs less.
    if any(
        is_lazy(each) and not is_in_files(each) for each in (inputs.X, *inputs.vectors.values())
    ):
        data.amend(with_checksum)
        data.check_pairing()
    if absorption is not None:
        absorption.group(data, len(encoder.design.names))
    if inputs.on_device or not device.is_cpu:
        data.move(device)


def _named(values: Any, example: Any) -> Any:
    if isinstance(values, AllNamed):
        return AllNamed(tuple(_named(name, example).column for name in values.columns))
    if not isinstance(values, str):
        return values
    if not isinstance(example, pd.DataFrame) or values not in example.columns:
        raise ValueError(f"{values!r} is not a column of X.")
    return Named(values)


def _require(inputs: Inputs, columns: Sequence[Hashable]) -> None:
    if absent := [name for name in columns if name not in inputs.example.columns]:
        raise ValueError(f"X lacks columns that the model was fitted with: {absent}.")
