"""One step of classical iteratively reweighted least squares."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dqr.arrays import beside, namespace, product, to_host
from dqr.blocks.block import Block
from dqr.losses import check_loss
from dqr.typing import Floats


class NormalEquations(NamedTuple):
    """In the coordinates of the request's basis, for the step from its centre."""

    gram: Floats
    moment: Floats
    loss: float


class Reweight(NamedTuple):
    """Bound the check loss by r^2 / (4 |r0|) + (tau - 1/2) r + constant, touching it at r0.

    That is Hunter and Lange's (2000) majoriser. `floor` keeps |r0| away from zero.
    """

    centre: Floats
    tau: float
    floor: float
    basis: Floats

    @staticmethod
    def answer(block: Block, requests: Sequence["Reweight"]) -> tuple[NormalEquations, ...]:
        xp, like = namespace(block.y), block.y
        centres = beside(np.array([request.centre for request in requests]), like)
        taus = beside([[request.tau] for request in requests], like)
        floors = beside([[request.floor] for request in requests], like)
        basis = beside(requests[0].basis, like)
        rank = basis.shape[1]
        grams = beside(np.zeros((len(requests), rank, rank)), like)
        moments, losses = xp.zeros_like(grams[:, 0, :]), xp.zeros_like(taus[:, 0])
        for _, tile in block.tiles(max(len(requests), rank)):
            residuals = tile.residuals(centres)
            curvature = 0.5 / xp.maximum(xp.abs(residuals), floors)
            Z = product(tile.X.dense(like), basis)
            moments += product(tile.weigh(curvature * residuals + taus - 0.5), Z)
            losses += tile.total(check_loss(residuals, taus))
            roots = xp.sqrt(tile.weigh(curvature))
            for k in range(len(requests)):
                scaled = Z * roots[k, :][:, None]
                grams[k, ...] += product(scaled.T, scaled)
        return tuple(map(NormalEquations, *to_host(grams, moments, losses)))
