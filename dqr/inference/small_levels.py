"""Small levels of factors, for which rules based on all n rows give too narrow intervals.

The size of a row's level is one over its leverage among the indicator columns. That also finds
small baselines and cells of interactions, and passes over rows that only have an extreme x. The
sample holds all rows of very small levels, so this costs no pass.
"""

from typing import NamedTuple

import numpy as np

from dqr.inference.context import Context
from dqr.typing import Floats

FEWEST_ROWS = 5  # that an interval can rest on


class SmallLevels(NamedTuple):
    factor: Floats  # see `RareRows`
    largest: float
    support: Floats  # by column: the size of the levels that its coefficient rests on


def small_levels(context: Context) -> SmallLevels | None:
    sample, summary, n = context.sample, context.summary, context.n_observations
    X, weights = sample.X, sample.w * sample.counts
    indicator = ((X.min(axis=0) == X) | (X.max(axis=0) == X)).all(axis=0)
    indicator |= weights @ (X == 0) > 0.9 * weights.sum()
    indicator[summary.basis.redundant] = False
    if indicator.sum() <= summary.intercept:
        return None

    # In orthonormal coordinates, the span of the indicator columns.
    Z, own = summary.basis.rows(X), 1.0 if summary.counted else sample.w
    span = np.linalg.qr((Z * weights) @ X[:, indicator])[0]
    gram = (Z * weights) @ Z.T
    span = np.linalg.qr(np.linalg.solve(gram, span))[0]
    inside = span.T @ Z
    spread = np.linalg.cholesky((inside * weights * own) @ inside.T)
    factor = span @ np.linalg.solve(span.T @ gram @ span, spread)

    inverse_size = ((factor.T @ Z) ** 2).sum(axis=0)
    largest = float(max(n / 200, min(60, n / 20), FEWEST_ROWS))
    if not (rare := inverse_size * largest > 1 + 1e-9).any():
        return None
    # Each coefficient's least-squares variance, split by row, says which levels it rests on.
    influence = summary.basis.matrix @ np.linalg.inv(gram)
    total = np.einsum("jk,jk->j", influence, summary.basis.matrix)
    shares = (influence @ Z[:, rare]) ** 2 / np.where(total > 0, total, np.inf)[:, None]
    by_level = shares @ (weights * inverse_size)[rare]
    # A slope in a panel rests on small levels alone, but on very many of them.
    by_row = shares**2 @ (weights * own)[rare]
    with np.errstate(divide="ignore"):
        support = np.where(by_row * largest > 1, 1 / by_level, 1 / np.minimum(by_level, by_row))
    return SmallLevels((summary.basis.matrix @ factor).T, largest, support)
