"""How one type of value is taken apart into named fields, and put together again."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

Fields = dict[str, Any]


class Refusal(ValueError):
    """A value that a model file may not hold, though nothing is wrong with the file's bytes."""


class Codec(NamedTuple):
    cls: type
    fields: Callable[[Any], Fields]
    build: Callable[..., Any]  # takes the fields as keywords


def record(cls: type) -> Codec:
    """For a class that keeps each argument of its constructor as an attribute of that name."""
    names = list(inspect.signature(cls).parameters)
    return Codec(cls, lambda value: {name: getattr(value, name) for name in names}, cls)


def as_text(cls: type, parse: Callable[[str], Any]) -> Codec:
    return Codec(cls, lambda value: {"text": str(value)}, lambda text: parse(text))
