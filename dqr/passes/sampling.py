"""Drawing rows at random, and bringing chosen rows to the client."""

import numpy as np

from dqr.arrays import asarray_like, namespace, take_rows, to_host, where_true
from dqr.blocks.block import Block
from dqr.blocks.draws import row_uniforms
from dqr.passes.residuals import residuals_of
from dqr.passes.retained import Retained, Rows, cut_off, gather
from dqr.typing import Array, Floats


def draw(block: Block, rate: float, capacity: int, seed: int) -> Retained:
    """Draw each row with a chance of `rate` times its weight and its leverage.

    A row's key is a uniform number over its chance. So the rows with keys under t are a smaller
    sample of the same kind, with t times the chances.
    """
    if rate == np.inf:
        X, y, w = to_host(block.X.dense(block.y), block.y, block.weights())
        rows = Rows(X, y, w, np.zeros(len(y)), {"chance": np.full(len(y), np.inf)})
        return Retained([rows], 1.0, capacity)
    chance = block.weigh(block.leverage * float(rate))
    keys = row_uniforms(block, seed)
    keys /= chance
    return retain(block, keys, 1.0, capacity, chance=chance)


def draw_with_sums(block: Block, rate: float, capacity: int, seed: int) -> tuple[Floats, Retained]:
    """The sum of w x, and `draw`."""
    total = asarray_like(np.zeros((1, block.X.n_columns)), block.y)
    for _, tile in block.tiles():
        total += tile.X.rmatvec(tile.weights()[None, :])
    return to_host(total)[0][0], draw(block, rate, capacity, seed)


def retain(
    block: Block, keys: Array, limit: float, capacity: int, rows: Array = None, **vectors: Array
) -> Retained:
    """Bring the rows whose key is under `limit` to the host, with their values in `vectors`.

    If `rows` is given, the keys and the vectors are of those rows alone.
    """
    columns = [keys, *vectors.values()]
    if rows is None or limit < np.inf or keys.shape[0] > capacity:
        chosen = where_true(keys < limit)
        if chosen.shape[0] > capacity:
            limit = cut_off(take_rows(keys, chosen), limit, capacity)
            chosen = where_true(keys < limit)
        rows = chosen if rows is None else take_rows(rows, chosen)
        columns = [take_rows(column, chosen) for column in columns]
    X, y, w, keys, *named = to_host(*gather(block, rows), *columns)
    return Retained([Rows(X, y, w, keys, dict(zip(vectors, named, strict=True)))], limit, capacity)


def rank_witnesses(block: Block, null_space: Floats, capacity: int) -> Retained:
    """Rows that break the linear dependences seen in a sample, the clearest first.

    Each row of `null_space` is scaled so that a product over 1 is more than rounding.
    """
    xp, directions = namespace(block.y), asarray_like(null_space, block.y)
    breach = xp.zeros_like(block.y)
    for rows, tile in block.tiles(len(null_space)):
        breach[rows] = tile.weigh(xp.max(tile.X.matvec(directions) ** 2, axis=0))
    # Equal breaches are usual, and the capacity can only cut between distinct keys.
    keys = (1 + row_uniforms(block, 0)) / (1 + breach)
    return retain(block, keys, 0.5, capacity)


def near_rows(
    block: Block, params: Floats, reach: Floats, capacity: int, seed: int
) -> tuple[Retained, ...]:
    """For each fit, the rows within `reach` of it, or a sample of those by their leverage."""
    xp, uniforms, found = namespace(block.y), row_uniforms(block, seed), []
    for fit, width in zip(params, reach.tolist(), strict=True):
        rows = where_true(xp.abs(residuals_of(block, fit)) < width)
        leverage = take_rows(block.leverage, rows)
        keys = take_rows(uniforms, rows) / leverage
        found.append(retain(block, keys, np.inf, capacity, rows, chance=leverage))
    return tuple(found)
