"""New rows get the types that the fit's had, so that a column means the same in both.

Otherwise `t.dt.hour` would follow the new time zone, `~flag` would negate the bits of a 1, and a
spreadsheet's day number would pass for seconds since 1970.
"""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from dqr.data.findings import Findings
from dqr.data.levels import is_coded_text
from dqr.data.partitions import column_values

ColumnTypes = Mapping[Hashable, Any]

_KINDS = {"b": "flags", "i": "integers", "u": "integers", "f": "numbers", "M": "times"}
_KINDS |= {"m": "durations"}
_INFERRED = {"boolean": "flags", "integer": "integers", "string": "text", "timedelta": "durations"}
_INFERRED |= dict.fromkeys(("floating", "mixed-integer-float", "decimal"), "numbers")
_INFERRED |= dict.fromkeys(("date", "datetime", "datetime64"), "times")
_NUMERIC = ("flags", "integers", "numbers")


def types_of(X: pd.DataFrame) -> ColumnTypes:
    """Each column's kind and what else decides its meaning, in values that a model file holds."""
    return {name: _describe(X, name, dtype) for name, dtype in X.dtypes.items()}


def conformed(X: pd.DataFrame, types: ColumnTypes, findings: Findings) -> pd.DataFrame:
    changed = {}
    for name, dtype in zip(X.columns.tolist(), X.dtypes.tolist(), strict=True):
        then = types.get(name)
        if then and then["kind"] and then != (now := _describe(X, name, dtype)):
            changed[name] = _converted(X[name], now["kind"], then, findings)
    if changed:
        X = X.copy(deep=False)
        for name, column in changed.items():
            X[name] = column.array
    return X


def _describe(X: pd.DataFrame, name: Hashable, dtype: Any) -> dict[str, Any]:
    if is_coded_text(dtype) or isinstance(dtype, pd.StringDtype):
        return {"kind": "text"}
    if isinstance(dtype, pd.CategoricalDtype):
        return (
            {"kind": "ranks", "order": list(dtype.categories)} if dtype.ordered else {"kind": None}
        )
    kind = _KINDS.get(dtype.kind) or _INFERRED.get(pd.api.types.infer_dtype(X[name]))
    if dtype.kind not in "Mm":
        return {"kind": kind}
    zone = getattr(X[name].dt, "tz", None)
    zone = {} if zone is None else {"zone": str(zone), "in_zone": pd.Timestamp(0, tz=zone)}
    return {"kind": kind, "unit": X[name].dt.unit, **zone}


def _converted(column: pd.Series, kind: str | None, then: Any, findings: Findings) -> pd.Series:
    wanted, name = then["kind"], f"Column {column.name!r}"
    column = column.astype(object) if is_coded_text(column.dtype) else column
    if wanted == "ranks":
        ranks = pd.Series(column.astype(object).where(column.isin(then["order"])))
        if (unseen := (ranks.isna() & column.notna()).to_numpy()).any():
            problem = f"{name} has the level {column[unseen].iloc[0]!r}, which the fit did not see."
            findings.unseen(str(column.name), problem, unseen)
        return ranks.astype(pd.CategoricalDtype(then["order"], ordered=True))
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = pd.Series(np.asarray(column), name=column.name)
        kind = _describe(column.to_frame(), column.name, column.dtype)["kind"]
    if kind is None or not column.count():
        return column
    if wanted in _NUMERIC and kind in (*_NUMERIC, "text"):
        return _as_numbers(column, wanted, name)
    if kind != wanted:
        raise ValueError(f"{name} held {wanted} at the fit, but now holds {kind}.")
    if "unit" not in then:
        return column
    if kind == "durations":
        return pd.to_timedelta(column).dt.as_unit(then["unit"])
    # As everywhere, a time without a zone is in UTC.
    zone = then["in_zone"].tz if "zone" in then else None
    return pd.to_datetime(column, utc=True).dt.tz_convert(zone).dt.as_unit(then["unit"])


def _as_numbers(column: pd.Series, wanted: str, name: str) -> pd.Series:
    """Flags or integers if the values allow it. Any others are at least numbers."""
    values = pd.Series(column_values(column, name), dtype=float)
    known = values.dropna()
    if wanted == "flags" and known.isin([0, 1]).all():
        return values.astype("boolean")
    if wanted == "integers" and ((known == known.round()) & (known.abs() < 2**53)).all():
        return values.astype("Int64")
    return values
