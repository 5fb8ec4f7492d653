"""Whether the order of the rows matters, as it does for a time series.

`dqr.passes.neighbours` gives the variance of the scores' sums over runs of L rows. Call its ratio
to that of independent rows V(L). Once L exceeds the reach of the dependence, V(L) is the factor by
which methods for independent rows understate a variance.
"""

from collections.abc import Callable
from functools import partial
from math import ceil, isqrt
from typing import NamedTuple

import numpy as np
from scipy import special

from dqr.blocks.block import Block
from dqr.inference.context import Context
from dqr.passes.neighbours import Neighbours, neighbours
from dqr.typing import Floats

_FEWEST_BLOCKS = 16  # with fewer, an interval's width is mostly chance
_MATERIAL = 1.25  # a variance this much too small leaves a 95% interval covering 92%
_FALSE_ALARMS = 2e-5  # at each scale, of which there are ten or twenty
_SORTED = 0.95  # the share of y's steps that go one way, in a table that was sorted by y


class Order(NamedTuple):
    alike: bool  # whether neighbouring rows' scores clearly are
    block_size: int  # rows enough that neighbouring blocks are as good as independent


def measure(context: Context) -> Callable[[], Order]:
    """It takes part in the next pass."""
    n = context.summary.moments.n_rows
    n_scales = (n // _FEWEST_BLOCKS).bit_length()
    if not n_scales or context.summary.counted or context.summary.clusters:
        return lambda: Order(False, 1)
    visit = partial(neighbours, params=context.params, noise=context.noise, n_scales=n_scales)
    found = context.data.defer(visit)
    return lambda: _order(found(), n)


def order_of(block: Block, params: Floats, noise: Floats) -> Order:
    """`measure`, for rows that are at hand."""
    if not (n_scales := (block.n_rows // _FEWEST_BLOCKS).bit_length()):
        return Order(False, 1)
    return _order(neighbours(block, params=params, noise=noise, n_scales=n_scales), block.n_rows)


def _order(found: Neighbours, n: int) -> Order:
    lengths = 2 ** np.arange(len(found.squares))[:, None]
    n_pairs, squares = n // (2 * lengths), found.squares.copy()
    for (scale, pair), difference in found.edges.items():
        squares[scale] += difference**2 * (pair < n_pairs[scale])
    variances = found.n_below * (1 - found.n_below / n) / n
    expected, chance = 2 * lengths * n_pairs * variances, _FALSE_ALARMS / len(variances)
    ratios = np.divide(squares, expected, out=np.ones_like(squares), where=expected > 0)

    # Rare events have heavy tails, which adds to the noise of their squares.
    df = n_pairs / (1 + 1 / (4 * lengths * np.maximum(variances, 1 / n)))
    at_least = ratios * df / special.chdtri(df, chance)
    # V(1) is one less the first autocorrelation, which shows short dependence soonest.
    correlation = 1 - ratios[0]
    is_short = correlation > np.maximum(0.1, -special.ndtri(chance) / np.sqrt(n_pairs[0]))
    is_long = (at_least > 1) & (ratios > _MATERIAL)
    # Sorting by y makes the scores of independent rows alike, too.
    is_sorted = found.steps.max() > _SORTED * found.steps.sum()

    inflation = max(at_least.max(), 1.0)
    reach = lengths[(ratios >= inflation).any(axis=1).argmax(), 0] if is_long.any() else 1
    size = min(max(isqrt(n), 4 * reach, ceil(10 * inflation)), n // _FEWEST_BLOCKS)
    return Order(bool(is_short.any() or is_long.any()) and not is_sorted, int(size))
