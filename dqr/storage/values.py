"""Codecs for the types of Python, NumPy and pandas that options, results and levels can have."""

import datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from dqr.storage.codec import Codec, Fields, as_text

_BIT_GENERATORS = {
    cls.__name__: cls
    for cls in (
        np.random.MT19937,
        np.random.PCG64,
        np.random.PCG64DXSM,
        np.random.Philox,
        np.random.SFC64,
    )
}


def _bit_generator(state: Fields) -> np.random.BitGenerator:
    bits = _BIT_GENERATORS[state["bit_generator"]]()
    bits.state = state  # type: ignore[assignment]
    return bits


def _random_state(state: Fields) -> np.random.RandomState:
    random = np.random.RandomState(_bit_generator(state))
    random.set_state(state)
    return random


def _objects(items: list[Any], shape: list[int]) -> np.ndarray:
    return np.fromiter(items, dtype=object, count=len(items)).reshape(shape)


def _column(column: pd.Index | pd.Series) -> Fields:
    dtype = column.dtype
    values = column.to_numpy(dtype if isinstance(dtype, np.dtype) else object)
    return {"values": values, "dtype": str(dtype), "name": column.name}


def _frame(frame: pd.DataFrame) -> Fields:
    columns = [pd.Index(column) for _, column in frame.items()]
    return {"columns": columns, "labels": frame.columns, "index": frame.index}


def _timestamp(time: pd.Timestamp) -> Fields:
    # A zone that has no name in the IANA database is kept as its offset.
    zone = getattr(time.tz, "key", None) or getattr(time.tz, "zone", None)
    return {"text": time.isoformat(), "zone": zone}


VALUES = {
    "float": as_text(float, float),  # those that JSON lacks
    "decimal": as_text(Decimal, Decimal),
    "bytes": Codec(bytes, lambda value: {"text": value.hex()}, lambda text: bytes.fromhex(text)),
    "tuple": Codec(tuple, lambda value: {"items": list(value)}, lambda items: tuple(items)),
    "dict": Codec(
        dict,
        lambda value: {"keys": list(value), "values": list(value.values())},
        lambda keys, values: dict(zip(keys, values, strict=True)),
    ),
    "range": Codec(
        range,
        lambda value: {"start": value.start, "stop": value.stop, "step": value.step},
        lambda start, stop, step: range(start, stop, step),
    ),
    "date": as_text(datetime.date, datetime.date.fromisoformat),
    "time": as_text(datetime.time, datetime.time.fromisoformat),
    "datetime": as_text(datetime.datetime, datetime.datetime.fromisoformat),
    "duration": Codec(
        datetime.timedelta,
        lambda value: {"microseconds": value // value.resolution},
        datetime.timedelta,
    ),
    "scalar": Codec(np.generic, lambda value: {"array": np.array(value)}, lambda array: array[()]),
    "objects": Codec(
        np.ndarray, lambda value: {"items": list(value.flat), "shape": list(value.shape)}, _objects
    ),
    "masked": Codec(
        np.ma.MaskedArray,
        lambda value: {"data": value.data, "mask": np.ma.getmaskarray(value)},
        lambda data, mask: np.ma.MaskedArray(data, mask),
    ),
    "generator": Codec(
        np.random.Generator,
        lambda value: {"state": value.bit_generator.state},
        lambda state: np.random.Generator(_bit_generator(state)),
    ),
    "random state": Codec(
        np.random.RandomState, lambda value: {"state": value.get_state(legacy=False)}, _random_state
    ),
    "timestamp": Codec(pd.Timestamp, _timestamp, lambda text, zone: pd.Timestamp(text, tz=zone)),
    "timedelta": Codec(pd.Timedelta, lambda value: {"value": value.to_timedelta64()}, pd.Timedelta),
    "period": Codec(
        pd.Period, lambda value: {"value": str(value), "freq": value.freqstr}, pd.Period
    ),
    "interval": Codec(
        pd.Interval,
        lambda value: {"left": value.left, "right": value.right, "closed": value.closed},
        pd.Interval,
    ),
    "index": Codec(
        pd.Index,
        _column,
        lambda values, dtype, name: pd.Index(values, dtype, name=name, tupleize_cols=False),
    ),
    "series": Codec(
        pd.Series,
        lambda value: _column(value) | {"index": value.index},
        lambda values, dtype, name, index: pd.Series(values, index, dtype, name),
    ),
    "frame": Codec(
        pd.DataFrame,
        _frame,
        lambda columns, labels, index: pd.DataFrame(dict(enumerate(columns)), index).set_axis(
            labels, axis=1
        ),
    ),
}
