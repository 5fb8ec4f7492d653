"""Starts for many close quantiles, interpolated from the exact fits of a few of them.

Between two fits whose quantiles lie a below and b above, the error of the estimates is a Brownian
bridge. So about sqrt(n p a b / (a + b)) rows lie between the interpolated fit and the optimum,
which is far fewer than a sample's fit leaves.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import logit

from dqr.solvers import tuning
from dqr.solvers.exact.start import Guess, Start
from dqr.solvers.problem import Problem, Solution
from dqr.solvers.sample import Sample
from dqr.typing import Mask

_JUMP = 3  # a smooth quantile function's slope changes less from one anchor to the next


def choose_anchors(problems: Sequence[Problem]) -> Mask:
    """The problems to solve first. That is all of them, unless a second stage saves much."""
    first, n_problems = problems[0], len(problems)
    is_plain = first.penalty is None and first.start is None
    if (
        n_problems < tuning.FEWEST_INTERPOLATED
        or not is_plain
        or not first.summary.passes_are_cheap
    ):
        return np.ones(n_problems, dtype=bool)
    places = logit([problem.tau for problem in problems])
    steps = np.arange(places.min(), places.max(), tuning.ANCHOR_SPACING)
    is_anchor = np.zeros(n_problems, dtype=bool)
    is_anchor[np.abs(places - np.append(steps, places.max())[:, None]).argmin(axis=1)] = True
    return is_anchor | (is_anchor.sum() < 2 or (~is_anchor).sum() < tuning.FEWEST_INTERPOLATED)


def interpolate(
    anchors: Sequence[Start], problems: Sequence[Problem], sample: Sample
) -> list[Start] | None:
    """None if the anchors needed no passes, or if the fit may jump between two of them."""
    from scipy.interpolate import make_interp_spline  # slow to import, and seldom needed

    anchors = sorted(anchors, key=lambda start: start.problem.tau)
    guesses = [start.guess for start in anchors if start.guess and not start.guess.n_tied]
    sizes = np.array([(guess.density, guess.scale) for guess in guesses])
    if len(guesses) < len(anchors) or not np.isfinite(sizes).all():
        return None
    known = np.array([start.problem.tau for start in anchors])
    taus = np.array([problem.tau for problem in problems])
    fits = np.array([start.solution.params for start in anchors])
    X = sample.X[:500]
    rises = np.diff(fits @ X.mean(axis=0)) / np.diff(logit(known))
    if not (np.maximum(rises[1:], rises[:-1]) < _JUMP * np.minimum(rises[1:], rises[:-1])).all():
        return None
    curved, straight, (densities, scales) = (
        make_interp_spline(logit(known), values, degree)(logit(taus)).T
        for values, degree in ((fits, min(3, len(known) - 1)), (fits, 1), (sizes, 1))
    )
    summary, after = problems[0].summary, np.searchsorted(known, taus).clip(1)
    p, n = summary.basis.rank, summary.moments.n_rows
    a, b = taus - known[after - 1], known[after] - taus
    noise = n * np.sqrt(p * a * b / (a + b) / summary.n_effective)
    # The cubic's own error is taken as a quarter of its distance from the straight line.
    bias = densities / 8 * np.sqrt(np.mean((X @ (curved - straight)) ** 2, axis=0))
    rows = zip(problems, curved.T.copy(), noise + bias + p, densities, scales, strict=True)
    return [
        Start(problem, Solution(params), Guess(params, sign_changes, density, scale, 0.0))
        for problem, params, sign_changes, density, scale in rows
    ]
