"""One step of classical iteratively reweighted least squares."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dqr.arrays import asarray_like, namespace, to_host
from dqr.blocks.block import Block
from dqr.losses import check_loss
from dqr.typing import Floats, Indices


class NormalEquations(NamedTuple):
    """For the step from the request's centre."""

    gradient: Floats  # descending, for all columns
    loss: float
    gram: Floats | None  # in the coordinates of the request's basis


class Reweight(NamedTuple):
    """Bound the check loss by r^2 / (4 |r0|) + (tau - 1/2) r + constant, touching it at r0.

    That is Hunter and Lange's (2000) majoriser. `floor` keeps |r0| away from zero, which makes
    the gradient that of a loss whose kink is rounded off within the floor.
    """

    centre: Floats
    tau: float
    floor: float
    basis: Floats | None = None  # None for the gradient alone
    columns: Indices | None = None  # those that the basis spans, if not all

    @staticmethod
    def answer(block: Block, requests: Sequence[Reweight]) -> tuple[NormalEquations, ...]:
        xp, like = namespace(block.y), block.y
        centres = asarray_like(np.array([request.centre for request in requests]), like)
        taus = asarray_like([[request.tau] for request in requests], like)
        floors = asarray_like([[request.floor] for request in requests], like)
        bases = {
            k: asarray_like(r.basis, like) for k, r in enumerate(requests) if r.basis is not None
        }
        grams = {k: asarray_like(np.zeros((b.shape[1],) * 2), like) for k, b in bases.items()}
        gradients, losses = xp.zeros_like(centres), xp.zeros_like(taus[:, 0])
        for _, tile in block.tiles(max([len(requests), *(b.shape[0] for b in bases.values())])):
            residuals = tile.residuals(centres)
            curvature = 0.5 / xp.maximum(xp.abs(residuals), floors)
            gradients += tile.X.rmatvec(tile.weigh(curvature * residuals + taus - 0.5))
            losses += tile.total(check_loss(residuals, taus))
            for k, basis in bases.items():
                X = tile.X if (columns := requests[k].columns) is None else tile.X.select(columns)
                grams[k] += X.gram(tile.weigh(curvature[k, :]), basis)
        gradients, losses, *fetched = to_host(gradients, losses, *grams.values())
        grams = dict(zip(grams, fetched, strict=True))
        return tuple(
            map(
                NormalEquations,
                gradients,
                losses,
                map(grams.get, range(len(requests))),
                strict=True,
            )
        )
