"""A quick lack-of-fit test, for a curve that is left in the residuals, at any length scale.

If a fit has missed nothing, the residuals of rows that share a cell of a grid are uncorrelated
(Zheng, 1996). Grids of many widths are tried, along each column and along all at once. That takes
O(n) a grid, where judging a short length scale by its likelihood takes hundreds of landmarks.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dqr.kernel.pilot import Pilot, distinct_rows
from dqr.typing import Floats, Indices

_WIDTHS = 0.5 ** np.arange(11)  # in spreads, down to about one pilot row a cell
_SLOTS = 2**15  # that cells are hashed to: eight for each pilot row, so that few collide
_SIGNIFICANT = 5.0  # standard errors; high, since the best of many grids is taken
_NEARLY = 0.9  # of the best statistic; a discrete column ties on all widths under its step


class Misfit(NamedTuple):
    widths: Floats  # of the cells that show it best; infinite for columns that play no part
    variance: float  # of the missed curve, in the residuals' units


def find_misfit(pilot: Pilot, residuals: Floats) -> Misfit | None:
    """For residuals with light tails. None stands for no sign of a misfit."""
    spreads = pilot.spreads
    x = (pilot.X - pilot.centre) / np.where(spreads > 0, spreads, 1.0)
    # Repeated rows and members of a cluster share their noise, so rows with equal x count as one.
    firsts, places = distinct_rows(x)
    w = pilot.own_weights
    # Each counts by the root of its weight, which gives independent noise one variance.
    weights = np.sqrt(np.bincount(places, w))
    terms = np.bincount(places, w * (residuals - np.average(residuals, weights=w))) / weights

    squares, tests = terms**2, []
    for widths, cells in _grids(x[firsts]):
        if (variance := 2 * _over_pairs(cells, squares)) > 1e-9 * (squares @ squares):
            tests.append((_over_pairs(cells, terms) / np.sqrt(variance), widths, cells))
    best = max((statistic for statistic, *_ in tests), default=0.0)
    if best < _SIGNIFICANT:
        return None
    widths, cells = next(grid for statistic, *grid in tests if statistic >= _NEARLY * best)
    widths = widths * np.where(spreads > 0, spreads, np.inf)
    return Misfit(widths, _over_pairs(cells, terms) / _over_pairs(cells, weights))


def _grids(x: Floats) -> Iterator[tuple[Floats, Indices]]:
    """The widest first: each grid's widths, and the cell of each row."""
    p = x.shape[1]
    odd = 2 * np.random.default_rng(0).integers(_SLOTS, size=p) + 1
    # The offset keeps the edges of cells off the values of rounded columns.
    finest = np.floor(np.clip(x.T, -1e9, 1e9) / _WIDTHS[-1] + np.pi).astype(np.int64, order="C")
    for coarser, width in zip(range(len(_WIDTHS) - 1, -1, -1), _WIDTHS, strict=True):
        steps = finest >> coarser
        for j in range(p):
            yield np.where(np.arange(p) == j, width, np.inf), steps[j] & (_SLOTS - 1)
        if p > 1:
            yield np.full(p, width), (odd @ steps) & (_SLOTS - 1)


def _over_pairs(cells: Indices, values: Floats) -> float:
    """The sum of products over all pairs of different rows that share a cell."""
    return float(np.bincount(cells, values)[cells] @ values - values @ values)
