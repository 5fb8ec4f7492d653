"""How many responses are arranged and labelled, so that their results can be too."""

from collections.abc import Hashable, Sequence
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from dqr.typing import Array


def is_xarray(value: object) -> bool:
    return type(value).__module__.startswith("xarray.") and hasattr(value, "dims")


class Layout(NamedTuple):
    """The axes of Y after that of its rows."""

    axes: tuple[pd.Index, ...]  # named
    row_dimension: Hashable | None = None  # of an xarray

    @classmethod
    def named(cls, labels: Any) -> Self:
        return cls((pd.Index(labels, name="response", tupleize_cols=False),))

    @classmethod
    def of(cls, Y: Any, X: Any) -> tuple[Self, Any]:
        """With the values of Y, whose first axis is that of the rows."""
        if not is_xarray(Y):
            if hasattr(Y, "columns"):
                return cls.named(list(getattr(Y, "column_names", Y.columns))), Y
            return cls.named(pd.RangeIndex(Y.shape[1])), Y
        # The rows are the dimension that X names. Failing that, they come first.
        own = X.dims[0] if is_xarray(X) else getattr(getattr(X, "index", None), "name", None)
        Y = Y.transpose(rows := own if own in Y.dims else Y.dims[0], ...)
        axes = tuple(pd.Index(Y[name].values, name=name) for name in Y.dims[1:])
        return cls(axes, rows), Y.data

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes))

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def index(self) -> pd.Index:
        """With an entry for each response."""
        return self.axes[0] if len(self.axes) == 1 else pd.MultiIndex.from_product(self.axes)

    def label(self, response: int) -> Any:
        places = zip(self.axes, np.unravel_index(response, self.shape), strict=True)
        labels = [axis[[place]].tolist()[0] for axis, place in places]
        return labels[0] if len(labels) == 1 else tuple(labels)

    def arranged(
        self, values: Array, after: Sequence[pd.Index] = (), before: Sequence[Any] = ()
    ) -> Any:
        """Values with an axis for the responses, among other named ones. For xarray, labelled."""
        if self.row_dimension is None:
            return values
        import xarray

        axes = [*before, *self.axes, *after]
        values = values.reshape(tuple(map(len, axes)))
        return xarray.DataArray(values, [(axis.name, axis.to_numpy()) for axis in axes])
