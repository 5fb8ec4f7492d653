"""The first look at the data: check it, measure it and draw a sample."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from dqr.arrays import beside, namespace, take_rows, to_host, where_true
from dqr.blocks.block import Block
from dqr.blocks.checks import raise_for_values
from dqr.blocks.draws import row_uniforms
from dqr.passes.clusters import ClusterCount
from dqr.passes.moments import Moments, column_moments
from dqr.passes.reach import Reach
from dqr.passes.rows import Held, Rows, cut_off, gather
from dqr.typing import Array, Floats


class Survey(NamedTuple):
    moments: Moments
    n_dropped: int
    block_rows: dict[int, int]  # by first row
    clusters: ClusterCount | None
    sample: Held | None

    @classmethod
    def of(cls, block: Block, moments: Moments, sample: Held | None) -> Self:
        lengths = {block.first_row: block.n_rows}
        return cls(moments, block.n_dropped, lengths, ClusterCount.of(block), sample)


class Surveyor(NamedTuple):
    """Ways to survey a block, which differ in where the sample's leverage comes from."""

    names: Sequence[str]  # of the columns, then of the response
    capacity: int
    seed: int

    def whole(self, block: Block) -> Survey:
        """Small data is its own sample."""
        moments = self._checked(block, column_moments(block))
        return Survey.of(block, moments, draw(block, np.inf, self.capacity, self.seed))

    @np.errstate(all="ignore")
    def by_guess(self, block: Block, reach: Reach, rate: float) -> tuple[Block, Survey]:
        """Rows in memory allow a pilot, and so one sweep for both moments and reach."""
        values, fill = reach.filler(block.X, block.y)
        moments = self._checked(block, column_moments(block, fill))
        block = block._replace(reach=values)
        return block, Survey.of(block, moments, draw(block, rate, self.capacity, self.seed))

    def by_block(self, block: Block, share: Callable[[Block], float]) -> Survey:
        """Lazy blocks go by their own moments, which spares a pass."""
        moments = self._checked(block, column_moments(block))
        if not block.n_rows:
            return Survey.of(block, moments, None)
        rate = np.inf
        if (size := share(block)) < block.n_rows:
            block, rate = Reach.of(moments, block.X.intercept).attach(block), size / moments.weight
        return Survey.of(block, moments, draw(block, rate, self.capacity, self.seed))

    def without_sample(self, block: Block) -> tuple[Survey, int, Floats]:
        """With the block's bytes, and the sum and count of the logarithms of some sizes of y."""
        survey = Survey.of(block, self._checked(block, column_moments(block)), None)
        sizes = np.abs(to_host(block.y[:: 1 + block.n_rows // 500])[0])
        logs = np.log(sizes[sizes > 0])
        return survey, block.n_bytes, np.array([logs.sum(), len(logs)])

    def _checked(self, block: Block, moments: Moments) -> Moments:
        if not np.isfinite(moments.squares.sum() + moments.y_magnitude):
            raise_for_values(block, self.names)
        return moments


def pilot_moments(block: Block, stride: int) -> Moments:
    """The moments of one row in every `stride`, staggered so that no period in the data fits."""
    starts = np.arange(0, block.n_rows, stride)
    rows = np.minimum(starts + starts // stride * 7919 % stride, block.n_rows - 1)
    return column_moments(block.take(beside(rows, block.y)))


def draw(block: Block, rate: float, capacity: int, seed: int) -> Held:
    """Draw each row with a chance of `rate` times its weight and its reach.

    A row's note is its chance, and its key is a uniform number over that chance. So the rows
    with keys under t are a smaller sample of the same kind, with chances min(1, t note).
    """
    if rate == np.inf:
        X, y, w = to_host(block.X.dense(block.y), block.y, block.weights())
        return Held([Rows(X, y, w, np.zeros(len(y)), np.full(len(y), np.inf))], 1.0, capacity)
    chance = block.weigh(block.reach * float(rate))
    keys = row_uniforms(block, seed)
    keys /= chance
    return hold(block, keys, chance, 1.0, capacity)


def hold(
    block: Block, keys: Array, notes: Array, limit: float, capacity: int, rows: Array | None = None
) -> Held:
    """Bring the rows whose key is under `limit` to the host. Keys may be of some `rows` only."""
    chosen = where_true(keys < limit)
    if chosen.shape[0] > capacity:
        limit = cut_off(take_rows(keys, chosen), limit, capacity)
        chosen = where_true(keys < limit)
    columns = gather(block, chosen if rows is None else take_rows(rows, chosen))
    columns = to_host(*columns, take_rows(keys, chosen), take_rows(notes, chosen))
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
