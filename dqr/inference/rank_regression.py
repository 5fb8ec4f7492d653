"""Inference for rank regression, whose slopes and intercept answer to different losses.

The slopes vary like a fit under their scores, held fixed. The intercept is the median residual,
so the fit's value at the mean row varies like a median regression's. Both are inferred as two
fits of the same rows, and then joined.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from dqr.inference.context import Context
from dqr.inference.covariance import Covariance, square_root
from dqr.inference.infer import infer
from dqr.inference.methods import Method
from dqr.losses import RankScores, stack
from dqr.passes.ranks import Grid
from dqr.solvers.summary import Columns
from dqr.typing import Floats


def infer_rank(context: Context, method: Method, columns: Columns, scale: float) -> Covariance:
    params, moments = context.params, context.summary.moments
    grid = Grid.of(scale, context.n_observations)
    loss = stack([_wilcoxon(context, grid), _median(grid)])
    both = replace(context, taus=np.full(2, 0.5), params=params[[0, 0]], loss=loss)
    covariance, mean = infer(both, method, columns), moments.sums / moments.weight

    def joined(moves: Floats) -> Floats:
        """From (2, columns, any) to (1, columns, any)."""
        intercept = mean @ np.nan_to_num(moves[1]) - mean[1:] @ np.nan_to_num(moves[0, 1:])
        return np.vstack([intercept, moves[0, 1:]])[None]

    factors = np.einsum("kpr,kl->kplr", covariance.factors, square_root(covariance.mix))
    undefined, replicates = covariance.undefined[:1].copy(), covariance.replicates
    undefined[0, 0] |= covariance.undefined[1, 0]
    if replicates is not None:
        moves = np.moveaxis(joined(np.moveaxis(replicates - params, 0, -1)), -1, 0)
        moves[..., 0] -= moves[..., 0].mean()  # the median's replicates centre on its own fit
        replicates = params + moves
    return covariance._replace(
        factors=joined(factors.reshape(2, len(mean), -1)),
        mix=np.ones((1, 1)),
        df=covariance.df[:1],
        undefined=undefined,
        replicates=replicates,
        rounding=np.max(covariance.rounding, axis=0, keepdims=True),
        resolution=np.max(covariance.resolution, axis=0, keepdims=True),
    )


def _wilcoxon(context: Context, grid: Grid) -> RankScores:
    cumulated = context.data.reduce_rows(partial(grid.cumulate_block, params=context.params[0]))
    # Unsmoothed, each row would add too much to the density at its own residual.
    padded = np.pad(cumulated, 1, "edge")
    return grid.scores(padded[:-2] + 2 * cumulated + padded[2:])


def _median(grid: Grid) -> RankScores:
    """The sign, made continuous over one cell."""
    scores = grid.scores(np.heaviside(grid.edges[1:], 0))
    return scores._replace(kink=np.abs(scores.knots).min(axis=1) / np.sqrt(3))
