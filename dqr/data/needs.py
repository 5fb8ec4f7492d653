"""The columns that a job reads, for input that must be parsed or copied before it."""

from typing import Any, NamedTuple, Self


class Needs(NamedTuple):
    """With neither a formula nor a design that names columns, it reads them all."""

    formula: str | None = None  # to be fitted
    designs: tuple[Any, ...] = ()  # learnt before
    with_response: bool = False  # that of the designs
    factors: tuple[Any, ...] = ()  # further `Absorbed`, learnt before
    values: tuple[str, ...] = ()  # such as y and the weights
    labels: tuple[str, ...] = ()  # of clusters or groups
    copied: tuple[str, ...] = ()  # to the output, as they are
    keeps_empty_rows: bool = False  # so that the output lines up with the input

    def naming(self, values: Any = (), labels: Any = ()) -> Self:
        """With whichever of these arguments are columns' names, or lists of them."""
        return self._replace(
            values=(*self.values, *_names(values)), labels=(*self.labels, *_names(labels))
        )


def _names(argument: Any) -> list[str]:
    if isinstance(argument, str):
        return [argument]
    if not isinstance(argument, list | tuple):
        return []
    lists = (each for each in argument if isinstance(each, str | list | tuple))
    return [name for each in lists for name in _names(each)]
