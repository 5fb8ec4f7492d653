"""The values that a formula's operations take and give: their types, gaps and overflow."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from dqr.data.formula.formulaic_internals import rewrapped, unwrapped
from dqr.data.levels import composed, is_coded_text
from dqr.data.partitions import column_values

_CAN_WRAP = {"add", "sub", "subtract", "mul", "multiply", "neg", "negative", "square"}
_POWERS = {"pow", "power"}


def without_wrapping(run: Callable[[dict[Any, Any]], Any], given: dict[Any, Any], name: str) -> Any:
    """Integers stay exact while they fit in 64 bits, and are taken as floats beyond that."""
    integers = {key: value for key, value in given.items() if is_integers(value)}
    if not integers or name not in _CAN_WRAP | _POWERS:
        return run(given)
    in_floats = run(given | {key: value.astype(float) for key, value in integers.items()})
    is_signed = all(value.dtype == np.int64 for value in integers.values())
    is_exact = all(isinstance(value, int) or is_integers(value) for value in given.values())
    if not (is_signed and is_exact) or (
        name in _POWERS and min(map(np.min, list(given.values())[1:])) < 0
    ):
        return in_floats
    return run(given) if np.abs(in_floats).max() < 0.999 * 2.0**63 else in_floats


def tidy(column: pd.Series) -> pd.Series:
    """The column in one of the few types that operations are known to treat alike."""
    if (dtype := column.dtype) == np.float64 or is_packed_text(column):
        return column
    kind = pd.api.types.infer_dtype(column)
    if kind == "boolean":
        return column.astype("boolean" if column.hasnans else bool)
    if kind == "integer":
        is_huge = dtype.kind != "i" and (column.dropna() >= 2**63).any()
        name = "UInt64" if is_huge else "Int64"
        return column.astype(name if column.hasnans else name.lower())
    if dtype.kind == "f" or kind in ("floating", "mixed-integer-float"):
        return pd.Series(column_values(column, ""), dtype=float)
    if isinstance(dtype, pd.ArrowDtype) and dtype.kind == "O":
        return column.astype(object)
    return column


def is_packed_text(value: Any) -> bool:
    """Text that is not held as Python's objects. A factor's levels are found faster so."""
    if not isinstance(value, pd.Series):
        return False
    dtype = value.dtype
    return isinstance(dtype, pd.StringDtype) or dtype.kind == "U" or is_coded_text(dtype)


def as_argument(value: Any) -> Any:
    """Operations act on a category's values, unless it has an order that comparisons follow."""
    if is_packed_text(value):
        return composed(value.astype(object))
    if isinstance(value, pd.Series) and getattr(value.dtype, "ordered", None) is False:
        return composed(tidy(value.astype(object)))
    if isinstance(value, pd.Series) and pd.api.types.infer_dtype(value) == "decimal":
        return pd.Series(column_values(value, ""))
    return composed(value)


def has_rows(value: Any) -> bool:
    return isinstance(value, pd.Series) or _is_table(value)


def _is_table(value: Any) -> bool:
    """Whether it is a result with several columns, as a transform or pandas gives them."""
    if isinstance(value, dict):
        return any(np.ndim(column) for column in value.values())
    return np.ndim(value) == 2 if isinstance(value, np.ndarray | pd.DataFrame) else False


def is_integers(value: Any) -> bool:
    return isinstance(value, pd.Series) and value.dtype.kind in "iu"


def is_fraction(value: Any) -> bool:
    return value.dtype.kind == "f" if isinstance(value, pd.Series) else isinstance(value, float)


def is_flag(value: Any) -> bool:
    return value.dtype.kind == "b" if isinstance(value, pd.Series) else isinstance(value, bool)


def gaps_as_nan(value: Any) -> Any:
    is_gapped = isinstance(value, pd.Series) and value.dtype.kind in "biu" and value.hasnans
    return value.astype(float) if is_gapped else value


def take(value: Any, rows: np.ndarray) -> Any:
    if isinstance(value, pd.Series):
        return tidy(value[rows].reset_index(drop=True))
    return value[rows] if _is_table(value) else value


def put_back(result: Any, complete: np.ndarray) -> Any:
    """A result for the complete rows, as one for all rows."""
    values = unwrapped(result)
    if isinstance(values, tuple):
        return tuple(put_back(each, complete) for each in values)
    if isinstance(values, dict):
        if complete.all() and {np.shape(each) for each in values.values()} == {complete.shape}:
            return result
        return rewrapped({key: put_back(each, complete) for key, each in values.items()}, result)
    if isinstance(values, np.ndarray) and values.ndim == 2:
        table = np.full((len(complete), values.shape[1]), np.nan)
        table[complete] = values
        return rewrapped(table, result)
    if np.ndim(values) == 0:
        raise ValueError("it gives one value, and not one for each row")
    values = values if isinstance(values, pd.DataFrame) else pd.Series(values, copy=False)
    if not complete.all():
        if isinstance(values, pd.Series) and values.dtype.kind in "biu":
            values = values.convert_dtypes()  # to a type that has gaps
        values = values.set_axis(np.flatnonzero(complete)).reindex(range(len(complete)))
    return tidy(values) if isinstance(values, pd.Series) else values
