"""Powell's loss, for a y that is seen only between the limits in the vectors "lower" and "upper".

It is the check loss of y less the fit, after the fit too has been cut off at the limits.
"""

from collections.abc import Sequence
from typing import NamedTuple

from dqr.arrays import as_float, asarray_like, namespace, take_rows, to_host, where_true
from dqr.blocks.block import Block
from dqr.blocks.draws import row_uniforms
from dqr.blocks.limits import LIMITS, clipped
from dqr.passes.retained import Retained
from dqr.passes.sampling import retain
from dqr.typing import Array, Floats


class Censored(NamedTuple):
    loss: float
    descent: Floats
    retained: Retained  # with their limits, and their weighted "slope"


class NearKinks(NamedTuple):
    """A row is near if the fit is within `width` times its leverage of y, or of a limit."""

    centre: Floats
    tau: float
    width: float
    capacity: int

    @staticmethod
    def answer(block: Block, requests: Sequence[NearKinks]) -> tuple[Censored, ...]:
        return tuple(request._answer(block) for request in requests)

    def _answer(self, block: Block) -> Censored:
        xp, centre = namespace(block.y), asarray_like(self.centre[None], block.y)
        losses, descent, found = xp.zeros_like(centre[:, 0]), xp.zeros_like(centre), []
        for rows, tile in block.tiles(4):
            fitted = tile.X.matvec(centre)[0]
            seen, distances = clipped(tile, fitted), xp.abs(tile.y - fitted)
            residuals = tile.y - seen
            slopes = tile.weigh((self.tau - as_float(residuals < 0)) * (seen == fitted))
            losses += tile.total((residuals * (self.tau - as_float(residuals < 0)))[None])
            descent += tile.X.rmatvec(slopes[None])
            for name in tile.vectors.keys() & LIMITS:
                distances = xp.minimum(distances, xp.abs(tile.vectors[name] - fitted))
            near = where_true((distances := distances / tile.leverage) < self.width)
            found.append((near + rows.start, take_rows(distances, near), take_rows(slopes, near)))
        near, keys, slopes = map(xp.concat, zip(*found, strict=True))
        limits = {
            name: take_rows(block.vectors[name], near) for name in LIMITS if name in block.vectors
        }
        leverage = take_rows(block.leverage, near)
        retained = retain(
            block, keys, self.width, self.capacity, near, slope=slopes, leverage=leverage, **limits
        )
        losses, descent = to_host(losses, descent)
        return Censored(float(losses[0]), descent[0], retained)


class Support(NamedTuple):
    """What the rows whose fit lies between the limits can identify."""

    n_inside: int
    gram: Floats  # of some of them, in the coordinates of the basis
    n_censored: int  # of all rows


def support(block: Block, params: Floats, noise: float, basis: Floats) -> Support:
    xp, rows = namespace(block.y), _inside(block, params, noise)
    # Rows of high leverage are the ones that alone can see some direction.
    chances = take_rows(block.leverage, rows) * (100 * len(params) / (rows.shape[0] + 1))
    drawn = block.take(rows[row_uniforms(block.take(slice(0, rows.shape[0])), 0) < chances])
    (gram,) = to_host(drawn.X.gram(xp.ones_like(drawn.y), asarray_like(basis, block.y)))
    at_limit = sum(int(xp.sum(block.y == block.vectors[k])) for k in LIMITS if k in block.vectors)
    return Support(int(rows.shape[0]), gram, at_limit)


def uncensored(block: Block, params: Floats, noise: float, scale: float, seed: int) -> Block:
    """The rows whose fit lies between the limits, as an ordinary regression.

    Only the side of a censored y matters there. It gets a made-up distance beyond its limit, so
    that it does not pass for density near the fit.
    """
    xp, y = namespace(block.y), block.y
    beyond = -scale * xp.log(row_uniforms(block, seed))
    for name, sign in zip(LIMITS, (-1.0, 1.0), strict=True):
        if name in block.vectors:
            y = xp.where(block.y == block.vectors[name], y + sign * beyond, y)
    rows = _inside(block, params, noise)
    return block._replace(y=y).with_vectors(**dict.fromkeys(LIMITS)).take(rows)


def _inside(block: Block, params: Floats, noise: float) -> Array:
    xp, fit = namespace(block.y), asarray_like(params[None], block.y)
    fitted = xp.concat([tile.X.matvec(fit)[0] for _, tile in block.tiles()] or [block.y])
    is_inside = xp.ones(block.n_rows, dtype=xp.bool, device=block.y.device)
    for name, sign in zip(LIMITS, (-1.0, 1.0), strict=True):
        if name in block.vectors:
            is_inside &= sign * (block.vectors[name] - fitted) > noise
    return where_true(is_inside)
