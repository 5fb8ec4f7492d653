"""Exact order statistics, by narrowing a bracket until its values can be held."""

from collections.abc import Callable
from functools import partial

import numpy as np

from dqr.blocks.block import Block
from dqr.engine.dataset import Dataset
from dqr.passes.brackets import Bracket
from dqr.typing import Array, Floats

_CELLS = 2**16  # so that four passes would tell any two floats apart
_SIGN = 2**63


class OrderStatistics:
    """Of `values_of(block)` over all rows. A `guess` that brackets the answer spares a pass."""

    def __init__(
        self,
        data: Dataset,
        values_of: Callable[[Block], Array],
        guess: tuple[float, float] = (-np.inf, np.inf),
    ) -> None:
        self._data, self._values_of = data, values_of
        self._look_between(*guess)
        self.weight, self.weight_squares = self._found.weight, self._found.weight_squares

    def at(self, position: float) -> float:
        """The least value at which the cumulative weight reaches `position`."""
        if not 0 < position <= self.weight:
            raise ValueError(f"No value lies at a weight of {position} out of {self.weight}.")
        while True:
            cell = int(np.searchsorted(self._found.up_to, position))
            if self._found.tally and 0 < cell < len(self._edges):
                tally = self._found.tally.merged()
                # The tally adds the same weights in another order, and may fall short by rounding.
                return float(np.nan_to_num(tally.at(np.array(position)), nan=tally.values[-1]))
            self._look_between(
                *np.pad(self._edges, 1, constant_values=(-np.inf, np.inf))[cell:][:2]
            )

    def _look_between(self, low: float, high: float) -> None:
        self._edges = _spread(low, high)
        bracket = partial(Bracket.of, values_of=self._values_of, edges=self._edges)
        self._found: Bracket = self._data.reduce_rows(bracket)
        if self._found is None:
            raise ValueError("There are no rows with a non-zero weight.")


def _spread(low: float, high: float) -> Floats:
    """Edges with equally many floats between them. Floats of one sign are ordered as their bits."""
    first, last = (
        bits if bits < _SIGN else _SIGN - bits
        for bits in np.array([low, high]).view(np.uint64).tolist()
    )
    step = (last - first) // _CELLS + 1
    places = np.array([*range(first, last, step), last])
    return np.copysign(np.abs(places).view(np.float64), places)
