"""The first look at the data: check it, measure it and draw a sample."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dqr.arrays import beside, namespace, take_rows, to_host, where_true
from dqr.blocks.block import Block
from dqr.blocks.checks import raise_for_values
from dqr.blocks.draws import row_uniforms
from dqr.passes.moments import Moments, column_moments
from dqr.passes.reach import Reach
from dqr.passes.rows import Held, Rows, cut_off, gather
from dqr.typing import Array, Floats


class Survey(NamedTuple):
    moments: Moments
    n_dropped: int
    sample: Held | None


def survey_block(
    block: Block,
    names: Sequence[str],
    sample_size: Callable[[Block], float] | None,
    capacity: int,
    seed: int,
) -> Survey:
    """With `sample_size`, also draw by the block's own leverage, which saves a pass."""
    moments = column_moments(block)
    if not np.isfinite(moments.squares.sum() + moments.y_magnitude):
        raise_for_values(block, names)
    sample = None
    if sample_size is not None and block.n_rows:
        block = Reach.of(moments, block.X.intercept).attach(block)
        sample = draw(block, moments, sample_size(block), capacity, seed)
    return Survey(moments, block.n_dropped, sample)


def draw(block: Block, moments: Moments, size: float, capacity: int, seed: int) -> Held:
    """Draw about `size` of the rows that `moments` describes, by weight times reach.

    A row's note is its chance, and its key is a uniform number over that chance. So the rows
    with keys under t are a smaller sample of the same kind, with chances min(1, t note).
    """
    xp = namespace(block.y)
    if size >= moments.n_rows:
        chance = xp.full_like(block.y, xp.inf)
    else:
        chance = block.weigh(block.reach * float(size / moments.weight))
    keys = row_uniforms(block, seed)
    keys /= chance
    return hold(block, keys, chance, 1.0, capacity)


def hold(block: Block, keys: Array, notes: Array, limit: float, capacity: int) -> Held:
    """Bring the rows whose key is under `limit` to the host."""
    rows = where_true(keys < limit)
    if rows.shape[0] > capacity:
        limit = cut_off(take_rows(keys, rows), limit, capacity)
        rows = where_true(keys < limit)
    columns = to_host(*gather(block, rows), take_rows(keys, rows), take_rows(notes, rows))
    return Held([Rows(*columns)], limit, capacity)


def rank_witnesses(block: Block, null_space: Floats, capacity: int) -> Held:
    """Rows that break the linear dependences seen in a sample, the clearest first.

    Each row of `null_space` is scaled so that a product over 1 is more than rounding.
    """
    xp, directions = namespace(block.y), beside(null_space, block.y)
    breach = xp.zeros_like(block.y)
    for rows, tile in block.tiles(len(null_space)):
        breach[rows] = tile.weigh(xp.max(tile.X.predict(directions) ** 2, axis=0))
    # Equal breaches are usual, and the capacity can only cut between distinct keys.
    keys = (1 + row_uniforms(block, 0)) / (1 + breach)
    return hold(block, keys, xp.full_like(keys, xp.inf), 0.5, capacity)
