"""The sandwich of the profiled loss, which holds however short the levels are.

Its bread is the inverse of that loss's Hessian, and its meat is the variance of X'dual. It gives
the spread of the slopes about their own mean. For their bias, see `dqr.inference.panel.refits`.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from dqr.engine.threads import threaded_blas
from dqr.inference import bandwidth, clusters
from dqr.inference.panel.context import PanelContext
from dqr.passes.cluster_scores import WAYS
from dqr.passes.panel.profile import profile_of
from dqr.passes.panel.rows import Runs
from dqr.passes.panel.scores import N_SUMS, Scores, ScoreSums, Window, curvatures, join_scores
from dqr.typing import Floats

_UNIFORM = (3 / 5) ** 0.5  # the half-width that has the variance of Epanechnikov's kernel


class PanelSandwich(NamedTuple):
    """Arrays go by quantile and slope."""

    covariance: Floats  # of all those together
    counts: list[int]  # of the clusters of each kind, or of the rows
    effective: Floats  # clusters, or rows
    n_near: Floats  # effective rows inside the window
    n_tied: Floats  # by quantile
    widths: Floats  # likewise


def sandwich(context: PanelContext, n_ways: int, by_level: bool) -> PanelSandwich:
    """Two passes, or four for two-way clusters. `by_level` clusters by the profiled factor."""
    data, basis = context.data, context.summary.basis.matrix
    windows = list(map(partial(_window, context), range(len(context.taus))))
    found = data.reduce_rows(partial(curvatures, windows=windows, basis=basis))
    breads = np.array([_bread(context, each.hessian) for each in found])
    scores, shape = Scores(windows, breads, by_level), context.slopes.shape
    if n_ways or by_level:
        n_bytes = (
            8 * (context.n_levels if by_level else context.n_rows) * (N_SUMS * np.prod(shape) + 2)
        )
        sums: list[ScoreSums] = [
            clusters.by_cluster(data, partial(scores.deal, way=way), join_scores, n_bytes)
            for way in WAYS[: 3 if n_ways == 2 else 1]
        ]
    else:
        sums = [data.reduce_rows(scores.sums)]
    # The fit passes through a row for each coded column, which shrinks the scores by as much.
    n_spare = context.n_rows - context.panel.n_levels
    covariance = clusters.meat_of([(each.outer, each.n_units) for each in sums])
    covariance *= n_spare / max(n_spare - context.panel.rank, 1)

    by_exposure = [_effective(*each.exposure) for each in sums[:2]]
    by_score = [_effective(np.diag(each.outer), each.fourths) for each in sums[:2]]
    return PanelSandwich(
        covariance,
        [each.n_units for each in sums[:2]],
        np.min(by_exposure + by_score, axis=0).reshape(shape),
        _effective(*sums[0].near).reshape(shape),
        np.array([each.n_tied for each in found]),
        np.array([window.width for window in windows]),
    )


def _effective(total: Floats, squares: Floats) -> Floats:
    """How many equal parts would make these sums."""
    return total**2 / np.maximum(squares, 1e-300)


def _window(context: PanelContext, k: int) -> Window:
    """Hall and Sheather's share of the rows, from the sample's residuals."""
    sample, params, tau = context.panel.sample, context.coefficients[k], float(context.taus[k])
    noise = float(context.noise[k])
    sizes = np.abs(profile_of(sample, Runs.of(sample.vectors["level"]), params, tau).residuals)
    share = (
        2 * _UNIFORM * bandwidth.probability_width("hsheather", tau, context.summary.n_effective)
    )
    width = float(np.quantile(sizes[sizes > noise], share)) if (sizes > noise).any() else noise
    return Window(params, tau, width, noise)


def _bread(context: PanelContext, hessian: Floats) -> Floats:
    """(slopes, columns): their rows of the inverse Hessian."""
    panel, basis = context.panel, context.summary.basis
    used = np.append(np.ones(basis.rank, dtype=bool), panel.is_free)
    hessian = hessian[np.ix_(used, used)]
    diagonal = np.einsum("jj->j", hessian)
    # A coded level with no row near the fit has no curvature, and no bearing on the slopes either.
    diagonal += 1e-9 * np.maximum(diagonal, np.median(diagonal[: basis.rank])) + 1e-300
    with threaded_blas():
        factor = cho_factor(hessian.T, overwrite_a=True, check_finite=False)
    inverse = cho_solve(factor, np.eye(len(hessian), basis.rank), check_finite=False)
    return np.array([panel.step(row) for row in basis.matrix @ inverse.T])
