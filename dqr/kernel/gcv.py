"""Generalised cross-validation (the paper's Eq. 21), from m x m matrices."""

from functools import partial

import numpy as np

from dqr.blocks.block import Block
from dqr.engine.dataset import Dataset
from dqr.kernel.features import KernelCurves
from dqr.kernel.row_functions import IrlsWeights
from dqr.passes.densities import hessians
from dqr.typing import Floats

_FLOOR = 1e-6  # of the mean loss: the least size of a residual in W


def gcv(
    data: Dataset, curves: KernelCurves, taus: Floats, alphas: Floats, losses: Floats
) -> Floats:
    """For each fit, its mean loss over (1 - trace(H) / n)^2. n is the effective number of rows."""
    weights = IrlsWeights(curves.params, taus, np.maximum(_FLOOR * losses, 1e-100))
    grams, total, squares = data.reduce_rows(partial(_sums, curves=curves, weights=weights))
    p = curves.params.shape[1]
    penalised = np.arange(p) >= p - curves.nystrom.width
    traces = np.array(
        [
            np.trace(np.linalg.lstsq(gram + np.diag(total * alpha * penalised), gram)[0])
            for gram, alpha in zip(grams, alphas, strict=True)
        ]
    )
    left = 1 - traces * squares / total**2
    # A curve through every row has a loss of zero, and nothing left to validate it by.
    return np.where(left > 1e-3, losses / np.maximum(left, 1e-3) ** 2, np.inf)


def _sums(block: Block, curves: KernelCurves, weights: IrlsWeights) -> tuple[Floats, float, float]:
    """Each fit's X'WVX, and the sums of the rows' own weights and of their squares."""
    features, identity = curves.nystrom.on_demand, np.eye(curves.params.shape[1])
    if curves.error_ratios.any():
        by_fit = [
            hessians(
                features(curves.take(k).orthogonally_weighted(block)),
                IrlsWeights._make(each[k : k + 1] for each in weights),
                identity,
            )
            for k in range(len(curves.params))
        ]
        grams = np.concatenate(by_fit)
    else:
        grams = hessians(features(block), weights, identity)
    w = block.weights()
    return grams, float(block.total(w / w)), float(block.total(w))
