"""Starts for many close quantiles or alphas, interpolated from the exact fits of a few of them.

Those few are the *anchors*. If d rows change sides from one anchor to the next, the noise in the
fits between them is a Brownian bridge. A share t of the way along, about sqrt(p d t (1 - t)) rows
lie between the interpolated fit and the optimum, which is far fewer than a sample's fit leaves.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import logit

from dqr.solvers import tuning
from dqr.solvers.exact.start import Guess, Start
from dqr.solvers.problem import Problem, Solution
from dqr.solvers.sample import Sample
from dqr.typing import Floats, Mask

_JUMP = 3  # a smooth quantile function's slope changes less from one anchor to the next


def choose_anchors(problems: Sequence[Problem]) -> Mask:
    """The problems to solve first. That is all of them, unless a second stage saves much."""
    every = np.ones(len(problems), dtype=bool)
    is_free = problems[0].constraints is None
    if len(problems) < tuning.FEWEST_INTERPOLATED or not (is_free and _form_a_path(problems)):
        return every
    places = _places(problems)
    places = places if problems[0].penalty is None else np.log(places)
    steps = np.append(np.arange(places.min(), places.max(), tuning.ANCHOR_SPACING), places.max())
    chosen = np.isin(np.arange(len(places)), np.abs(places - steps[:, None]).argmin(axis=1))
    return chosen if chosen.sum() > 2 and (~chosen).sum() >= tuning.FEWEST_INTERPOLATED else every


def interpolate(
    anchors: Sequence[Start], problems: Sequence[Problem], sample: Sample
) -> list[Start] | None:
    """None if the anchors needed no passes, or if the fit may jump between two of them."""
    from scipy.interpolate import make_interp_spline  # slow to import, and seldom needed

    guesses = [start.guess for start in anchors if start.guess and not start.guess.n_tied]
    sizes = np.array([(guess.density, guess.scale) for guess in guesses])
    if len(guesses) < len(anchors) or not np.isfinite(sizes).all():
        return None
    order = np.argsort(known := _places([start.problem for start in anchors]))
    known, sizes, places = known[order], sizes[order], _places(problems)
    fits = np.array([start.solution.params for start in anchors])[order]
    summary, X, is_plain = problems[0].summary, sample.X[:500], problems[0].penalty is None
    rises = np.diff(fits @ X.mean(axis=0)) / np.diff(known)
    neighbours = np.sort([rises[:-1], rises[1:]], axis=0)
    if is_plain and not (neighbours[1] < _JUMP * neighbours[0]).all():
        return None

    curved, straight, between = (
        make_interp_spline(known, values, degree)(places)
        for values, degree in ((fits, min(3, len(known) - 1)), (fits, 1), (sizes, 1))
    )

    def rows_crossed(steps: Floats) -> Floats:
        return between[:, 0] / 2 * np.sqrt(np.mean((steps @ X.T) ** 2, axis=1))

    before = np.searchsorted(known, places).clip(1) - 1
    t, p = (places - known[before]) / np.diff(known)[before], summary.basis.rank
    d = rows_crossed(np.diff(fits, axis=0)[before]) * summary.moments.n_rows / summary.n_effective
    # A cubic errs by a part of its distance from the straight line, which keeps a lasso's zeros.
    params, share = (curved, 0.25) if is_plain else (straight, 1.0)
    sign_changes = np.sqrt(p * d * t * (1 - t)) + share * rows_crossed(curved - straight) + p
    return [
        Start(problem, Solution(start), Guess(start, error, density, scale, 0.0))
        for problem, start, error, (density, scale) in zip(
            problems, params, sign_changes, between, strict=True
        )
    ]


def _form_a_path(problems: Sequence[Problem]) -> bool:
    """Whether they differ in one number. Quantiles take too little work to repay more reads."""
    first = problems[0]
    if any(problem.start is not None for problem in problems):
        return False
    if first.penalty is None:
        return first.summary.passes_are_cheap
    is_one_quantile = all(problem.tau == first.tau for problem in problems)
    return is_one_quantile and first.is_convex and bool(_places(problems).all())


def _places(problems: Sequence[Problem]) -> Floats:
    """The logit of each one's quantile or, under a penalty, a multiple of its alpha."""
    if problems[0].penalty is None:
        return logit([problem.tau for problem in problems])
    penalties = [problem.penalty_or_zero for problem in problems]
    return np.array([each.strengths.sum() + each.ridge.sum() for each in penalties])
