"""Solve on the rows near the fit, with all others summed by side (Portnoy and Koenker, 1997).

A rough fit shows which rows are near. If summed rows then change sides, they become active too, and
if many do, the active rows are widened. They grow each time, so at worst it ends on all rows.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from dqr.losses import check_excess
from dqr.solvers import tuning
from dqr.solvers.interior_point import path, systems
from dqr.solvers.interior_point.path import Optimum, Program
from dqr.solvers.quantiles import rough_quantile, typical_size
from dqr.solvers.reduction import sums_by_side
from dqr.typing import Floats, Mask

# Barrier weights, as shares of a typical residual: at the start, and after a rough fit.
_FIRST, _ROUGH = 0.3, 0.02


def solve(
    program: Program,
    goal: Callable[[Program], float],
    noise: float,
    sign_changes: float = np.inf,
) -> Optimum:
    """`goal` gives the absolute tolerance on the gap, for the program posed about a point.

    `sign_changes` are those expected between the origin and the optimum, if the caller knows.
    """
    before = np.inf
    while True:
        optimum, program, aimed = _on_active_rows(program, goal, noise, sign_changes)
        # After a start far from the optimum, the tolerance was too loose for the residuals left.
        if optimum.gap <= (now := goal(program)) or not now < min(aimed, before) / 3:
            return optimum
        before, sign_changes = now, np.inf


def _on_active_rows(
    start: Program, goal: Callable[[Program], float], noise: float, sign_changes: float
) -> tuple[Optimum, Program, float]:
    """The optimum, the program posed about it, and the tolerance that it was solved to."""
    program, (p, m) = start, start.Z.shape
    scale = _scale(program, noise)
    mu, size, near = _FIRST * scale, tuning.active_rows_in_memory(sign_changes, p), noise
    active = np.ones(m, dtype=bool)
    if 2 * min(size, tuning.active_rows_after_rough_fit(m, p)) < m:
        leverage, active = _leverage(program), ~active
        if 3 * size > m:
            program, size, mu = _rough_fit(program, leverage, scale, noise)
            near = max(mu, noise)
            mu = max(mu, _FIRST * _scale(program, noise) * (size / m - 0.1))
        distances = np.abs(program.y) / leverage
        active = np.abs(program.y) <= near  # which takes in ties, however many

    below, aimed = program.y < 0, goal(program)
    n_thin = np.count_nonzero(below) if program.tau < 0.5 else m - np.count_nonzero(below)
    growth = 2.5
    for attempt in range(m):
        if 2 * max(size, int(np.count_nonzero(active))) > m:
            optimum = path.minimise(program, mu, aimed)
            after = program.at(optimum.x)
            break
        active |= distances <= np.partition(distances, int(size))[int(size)]
        if 2 * n_thin < size:  # in a far tail, the few rows beyond the fit are not worth a guess
            active |= below if program.tau < 0.5 else ~below
        optimum = _with_pseudo_rows(program, active, below, mu, aimed, noise)
        after = program.at(optimum.x)
        # The loss exceeds the reduced one by just what the rows that changed sides add to it.
        crossed = ((after.y < 0) != below) & ~active
        optimum = optimum._replace(gap=optimum.gap + np.abs(after.y[crossed]).sum())
        is_solved = optimum.gap <= aimed or (optimum.gap < np.inf and not crossed.any())
        if is_solved and (optimum.fitted >= 0).all():
            break
        if are_few := 0 < crossed.sum() <= active.sum():
            active |= crossed
        if not are_few or attempt > 3:
            size, growth = growth * active.sum(), 15.0  # a second miss means crowded rows
    if optimum.gap > aimed and not (gain := _gain(start, after)) >= 0:
        gap = optimum.gap + gain if optimum.gap < np.inf else np.inf
        return optimum._replace(x=start.origin, gap=gap), start, aimed
    return optimum, after, aimed


def _with_pseudo_rows(
    program: Program, active: Mask, below: Mask, mu: float, goal: float, noise: float
) -> Optimum:
    """With the duals and fitted rows of all rows. A fitted pseudo-row has the number -1."""
    rows = np.flatnonzero(active)
    far_Z, far_y = sums_by_side(program.Z.T, program.y, below, ~active)
    Z, y = systems.take(program.Z, rows, more=far_Z.T), np.append(program.y[rows], far_y)
    reduced = program._replace(Z=Z, y=y)
    if tuning.reduces_again(len(y), len(program.origin)):
        optimum = _on_active_rows(reduced, lambda _: goal, noise, np.inf)[0]
    else:
        optimum = path.minimise(reduced, mu, goal)
    dual = np.where(below, optimum.dual[-2], optimum.dual[-1])
    dual[rows] = optimum.dual[:-2]
    return optimum._replace(dual=dual, fitted=np.append(rows, [-1, -1])[optimum.fitted])


def _rough_fit(
    program: Program, leverage: Floats, scale: float, noise: float
) -> tuple[Program, float, float]:
    """The first steps, on a sample if that saves enough.

    Returns the program posed about that fit, the active rows that it needs, and its barrier weight.
    """
    (p, m), part, size = program.Z.shape, program, 0.0
    # Rows that a pass retained lie evenly about the fit, however far out the quantile is.
    share_below = np.count_nonzero(program.y < 0) / m
    tail = max(min(share, 1 - share) for share in (program.tau, share_below))
    if (n_sampled := tuning.rough_sample(m, p, tail, program.is_compiled)) < m:
        chances = np.minimum(np.sqrt(leverage) * (n_sampled / np.sqrt(leverage).sum()), 1.0)
        rows = np.flatnonzero(np.random.default_rng(0).random(m) < chances)
        Z = systems.take(program.Z, rows, 1 / chances[rows])
        part = program._replace(Z=Z, y=program.y[rows] / chances[rows])
    inflation = m / len(part.y)
    # From far away, the residuals shrink on the way, and so does what counts as near.
    while True:
        part = part.at(path.approach(part, _FIRST * scale * inflation, _ROUGH * scale * inflation))
        loose, scale = scale, _scale(part, noise * inflation) / inflation
        if not scale < loose / 8:
            break
    if n_sampled < m:
        # Columns that the penalty holds at zero add nothing to the sample's error.
        n_free, penalty = p, program.penalty
        if penalty is not None:
            paid = penalty.strengths * penalty.norms(part.origin)
            n_free = np.count_nonzero(
                (paid > 10 * _ROUGH * loose * inflation) | (penalty.strengths == 0)
            )
        size = tuning.active_rows_in_memory(
            np.sqrt(n_free * tail * (1 - tail) * m * (inflation - 1)), 0
        )
        part = program.at(part.origin)
    size += tuning.active_rows_after_rough_fit(m / inflation, p)
    return part, size, _ROUGH * loose


def _leverage(program: Program) -> Floats:
    """In proportion to how far a row's fitted value is likely to move, and never zero."""
    Z: Any = program.Z
    scales = np.ones(Z.shape[0])
    if program.penalty is not None:  # otherwise the columns are orthonormal already
        scales /= systems.squared_norms(Z.T, np.ones(Z.shape[1])) + 1e-300
    squares = systems.squared_norms(Z, scales)
    return squares + np.sqrt(squares * rough_quantile(squares, 0.5)) + 1e-300


def _scale(program: Program, noise: float) -> float:
    """A typical residual. Where the fit may pass through every row, the penalty sets the scale."""
    (p, m), penalty = program.Z.shape, program.penalty
    scale = typical_size(program.y, noise)
    if penalty is not None and 2 * p > m:
        scale = max(scale, 3 * penalty.value(program.origin / penalty.scales) / m)
    return scale or noise or 1.0


def _gain(start: Program, end: Program) -> float:
    """How much lower the objective is at `end`. Outliers, which change no side, cost no digits."""
    below, penalty = start.y < 0, start.penalty
    gain = (end.origin - start.origin) @ (start.Z @ (start.tau - below))
    if penalty is not None:
        gain += penalty.value(start.origin / penalty.scales)
        gain -= penalty.value(end.origin / penalty.scales)
    return float(gain - check_excess(end.y, below).sum())
