"""How alike neighbouring rows are, at every scale.

Cut the rows into runs of L = 1, 2, 4, ..., pair each run with the next, and take the difference of
their sums (a Haar wavelet coefficient). For independent rows its variance is 2 L times a row's. A
shift in the mean, as between the arms of a sorted table, touches only one pair at each scale.
"""

from typing import NamedTuple

from dqr.arrays import as_float, asarray_like, namespace, to_host
from dqr.blocks.block import Block
from dqr.typing import Array, Floats


class Neighbours(NamedTuple):
    """Of the indicator that a row lies below each fit."""

    n_below: Floats  # by fit
    squares: Floats  # (scales, fits): the sum of the squared differences of whole pairs
    # The differences of pairs that reach a block's edge, by scale and number. Each block adds
    # its part, so the result does not depend on where the blocks end.
    edges: dict[tuple[int, int], Floats]
    steps: Floats  # how often y rises from a row to the next, and how often it falls


def neighbours(block: Block, params: Floats, noise: Floats, n_scales: int) -> Neighbours:
    """The rows must be numbered."""
    xp, like = namespace(block.y), block.y
    fits, floor = asarray_like(params, like), asarray_like(-noise[:, None], like)
    sums = xp.concat([tile.residuals(fits) < floor for _, tile in block.tiles(len(params))], axis=1)
    # Sums of up to 2^24 ones are exact in float32, which halves the memory.
    sums, first, found, places = xp.astype(sums, xp.float32), block.first_row, [], []
    for _ in range(n_scales):
        sums = _in_whole_pairs(sums, first)
        left, right, first = sums[:, 0::2], sums[:, 1::2], first // 2
        differences, sums = as_float(left - right), left + right
        last = differences.shape[1] - 1
        inner = differences[:, 1 : max(last, 1)]
        ends = differences[:, 0], differences[:, last] * float(last > 0)
        found.append(xp.stack([xp.vecdot(inner, inner), *ends]))
        places.append((first, first + max(last, 1)))
    change = block.y[1:] - block.y[:-1]
    steps = as_float(xp.stack([xp.count_nonzero(change > 0), xp.count_nonzero(change < 0)]))
    by_scale, n_below, steps = to_host(xp.stack(found), xp.sum(as_float(sums), axis=1), steps)
    edges = {
        (scale, pair): by_scale[scale, 1 + end]
        for scale, pairs in enumerate(places)
        for end, pair in enumerate(pairs)
    }
    return Neighbours(n_below, by_scale[:, 0], edges, steps)


def _in_whole_pairs(sums: Array, first: int) -> Array:
    """Padded with zeros, so that it starts at an even run and ends after an odd one."""
    xp = namespace(sums)
    zero, before, after = xp.zeros_like(sums[:, :1]), first % 2, (first + sums.shape[1]) % 2
    return xp.concat([*[zero] * before, sums, *[zero] * after], axis=1) if before or after else sums
