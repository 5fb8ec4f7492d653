"""Values as JSON, with their numeric arrays set aside."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dqr.storage.codec import Refusal
from dqr.storage.names import CODECS

_TAG = "$"  # no field can have this name
_NAMES = {codec.cls: name for name, codec in CODECS.items()}
# These stand for their subclasses too. For a record, that would lose what the subclass adds.
_FAMILIES = ("estimator", "scalar", "index")


def encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """JSON that refers by position to the arrays that it appends to `arrays`."""
    cls = type(value)
    if value is None or cls in (bool, int, str) or (cls is float and math.isfinite(value)):
        return value
    if cls is list:
        return [encode(item, arrays) for item in value]
    if cls is dict and all(type(key) is str and key != _TAG for key in value):
        return {key: encode(item, arrays) for key, item in value.items()}
    if cls is np.ndarray and not value.dtype.hasobject:
        arrays.append(value)
        return {_TAG: "array", "number": len(arrays) - 1}
    name = _name_of(cls)
    return {_TAG: name, **encode(CODECS[name].fields(value), arrays)}


def decode(node: Any, arrays: Sequence[np.ndarray]) -> Any:
    if isinstance(node, list):
        return [decode(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    fields = {key: decode(item, arrays) for key, item in node.items() if key != _TAG}
    if _TAG not in node:
        return fields
    if (name := node[_TAG]) == "array":
        return arrays[fields["number"]]
    if name not in CODECS:
        raise Refusal(f"This release of dqr knows no value of the type {name!r}.")
    return CODECS[name].build(**fields)


def _name_of(cls: type) -> str:
    families = (name for name in _FAMILIES if issubclass(cls, CODECS[name].cls))
    if name := _NAMES.get(cls) or next(families, None):
        return name
    raise Refusal(f"A model file cannot hold a {cls.__module__}.{cls.__qualname__}.")
