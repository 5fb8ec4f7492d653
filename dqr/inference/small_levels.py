"""Small levels of factors, for which rules based on all n rows give too narrow intervals.

The size of a row's level is one over its leverage among the indicator columns. That also finds
small baselines and cells of interactions, and passes over rows that only have an extreme x. The
sample holds all rows of very small levels, so this costs no pass.
"""

from typing import NamedTuple

import numpy as np

from dqr.inference.context import Context
from dqr.typing import Floats


class SmallLevels(NamedTuple):
    factor: Floats  # see `RareRows`
    largest: float
    support: Floats  # by column: the size of the levels that its coefficient rests on


def small_levels(context: Context) -> SmallLevels | None:
    sample, summary, n = context.sample, context.summary, context.n_effective
    X, weights = sample.X, sample.w * sample.counts
    indicator = ((X.min(axis=0) == X) | (X.max(axis=0) == X)).all(axis=0)
    indicator |= weights @ (X == 0) > 0.9 * weights.sum()
    indicator[summary.basis.redundant] = False
    if indicator.sum() <= summary.intercept:
        return None

    # In orthonormal coordinates, the span of the indicator columns.
    Z = summary.basis.rows(X)
    span = np.linalg.qr((Z * weights) @ X[:, indicator])[0]
    gram = (Z * weights) @ Z.T
    span = np.linalg.qr(np.linalg.solve(gram, span))[0]
    inside = span.T @ Z
    spread = np.linalg.cholesky((inside * weights * sample.w) @ inside.T)
    factor = span @ np.linalg.solve(span.T @ gram @ span, spread)

    inverse_size = ((factor.T @ Z) ** 2).sum(axis=0)
    largest = float(max(n / 200, min(60, n / 20)))
    if not (rare := inverse_size * largest > 1).any():
        return None
    # Each coefficient's least-squares variance, split by row, says which levels it rests on.
    influence = summary.basis.matrix @ np.linalg.inv(gram)
    total = np.einsum("jk,jk->j", influence, summary.basis.matrix)
    from_rare = (influence @ Z[:, rare]) ** 2 @ (weights * inverse_size)[rare]
    support = np.divide(total, from_rare, out=np.full_like(total, np.inf), where=from_rare > 0)
    return SmallLevels((summary.basis.matrix @ factor).T, largest, support)
