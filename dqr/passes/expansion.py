"""A smooth loss to second order about a fit: all that Newton's method needs from the data."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dqr.arrays import asarray_like, namespace, to_host, where_true
from dqr.blocks.block import Block
from dqr.blocks.draws import row_uniforms
from dqr.losses import Smooth, stack
from dqr.typing import Array, Floats

_THINNING_SEED = 1  # the same in every pass, so that Hessians change only as the fit does


class Expansion(NamedTuple):
    """Weighted sums over the rows."""

    loss: float
    gradient: Floats  # of the loss, in the user's columns; it points uphill
    hessian: Array  # in the coordinates of the request's basis, and None without one


class Expand(NamedTuple):
    """With no `basis` there is no Hessian, and a request costs two products with X.

    With a finite `rate` the Hessian is an unbiased estimate. A row enters it with a chance of
    `rate` times its weight, its curvature and its leverage, so the rows that matter most all do.
    """

    centre: Floats
    loss: Smooth  # of this one fit; the requests of a pass share a type of loss
    basis: Floats | None = None
    rate: float = np.inf

    @staticmethod
    def answer(block: Block, requests: Sequence[Expand]) -> tuple[Expansion, ...]:
        xp, like = namespace(block.y), block.y
        loss = stack([request.loss for request in requests])
        centres = asarray_like(np.array([request.centre for request in requests]), like)
        losses, gradients = xp.zeros_like(centres[:, 0]), xp.zeros_like(centres)
        bases = {
            k: asarray_like(request.basis, like)
            for k, request in enumerate(requests)
            if request.basis is not None
        }
        hessians = {k: asarray_like(np.zeros((b.shape[1],) * 2), like) for k, b in bases.items()}
        thinned = [k for k in bases if requests[k].rate < np.inf]
        written_out = block.X.n_columns // 4 if bases else 0  # a Hessian's rows are made dense
        for _, tile in block.tiles(max(len(requests), written_out)):
            values, slopes, curvatures = loss.derivatives(tile.residuals(centres))
            losses += tile.total(values)
            gradients -= tile.X.rmatvec(tile.weigh(slopes))
            keys = row_uniforms(tile, _THINNING_SEED) / tile.leverage if thinned else None
            for k, basis in bases.items():
                weights = tile.weigh(curvatures[k, :])
                hessians[k] += _hessian(tile, weights, basis, keys, float(requests[k].rate))

        losses, gradients, *matrices = to_host(losses, gradients, *hessians.values())
        found = dict(zip(hessians, matrices, strict=True))
        return tuple(
            Expansion(float(losses[k]), gradients[k], found.get(k)) for k in range(len(requests))
        )


def _hessian(tile: Block, weights: Array, basis: Array, keys: Array, rate: float) -> Array:
    xp = namespace(weights)
    rows = where_true(weights != 0 if rate == np.inf else keys < rate * xp.abs(weights))
    weights = xp.take(weights, rows)
    if rate < np.inf:
        weights /= xp.minimum(rate * xp.abs(weights) * xp.take(tile.leverage, rows), 1.0)
    return tile.X.take(rows).gram(weights, basis, signed=True)
