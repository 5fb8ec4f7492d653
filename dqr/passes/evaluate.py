"""The predictions and the loss of given fits."""

from collections.abc import Sequence

import numpy as np

from dqr.arrays import beside, namespace, to_host
from dqr.blocks.block import Block
from dqr.blocks.checks import raise_for_values
from dqr.blocks.matrix import Matrix
from dqr.losses import check_loss
from dqr.typing import Array, Floats, Mask


@np.errstate(all="ignore")
def total_loss(
    block: Block, params: Floats, taus: Floats, names: Sequence[str]
) -> Sequence[Floats]:
    """Each fit's summed check loss, and the sum of the weights."""
    xp = namespace(block.y)
    params, taus = beside(params, block.y), beside(taus[:, None], block.y)
    losses = xp.zeros_like(taus[:, 0])
    for _, tile in block.tiles(params.shape[0]):
        losses += tile.total(check_loss(tile.residuals(params), taus))
    losses, weight = to_host(losses, xp.sum(block.weights()))
    if not np.isfinite(losses).all():
        raise_for_values(block, names)
    return losses, weight


def predict_tile(X: Matrix, like: Array, params: Floats, ranks: Array | None) -> Array:
    """With `ranks`, each row's values are sorted, and the fits take those places."""
    values = X.predict(beside(params, like))
    if ranks is None:
        return values
    xp = namespace(like)
    return xp.take(xp.sort(values, axis=0), beside(ranks, like), axis=0)


def interval_tile(
    X: Matrix, like: Array, params: Floats, roots: Floats, multiples: Floats, unknown: Mask
) -> Array:
    """Each fit's lower and upper end.

    A row takes the largest multiple of its standard error among the columns that it uses, and
    NaN if one of them is `unknown`.
    """
    xp, ends = namespace(like), []
    used = X.dense(like) != 0
    for k in range(len(params)):
        fitted = X.predict(beside(params[k : k + 1], like))[0, :]
        stderr = xp.sqrt(xp.sum(X.predict(beside(roots[k], like)) ** 2, axis=0))
        by_column = beside(np.where(unknown[k], np.nan, multiples[k]), like)
        margin = stderr * xp.max(xp.where(used, by_column, 0.0), axis=1)
        ends += [fitted - margin, fitted + margin]
    return xp.stack(ends)
