"""The exact fit of rows that the client holds.

Vertex descent is the faster solver, and the interior point takes whatever it cannot certify. The
lasso suits both: s |x| is the check loss of the two rows s x and -s x, whatever tau is.
"""

from collections.abc import Callable

import numpy as np

from dqr.solvers import tuning, vertex_descent
from dqr.solvers.interior_point import preprocessing
from dqr.solvers.interior_point.path import Optimum, Program
from dqr.solvers.quantiles import typical_size
from dqr.typing import Floats

_TOL = 1e-10
_JITTER = 1e-9  # of a typical residual: far above rounding, and felt by almost no row


def minimise(Z: Floats, y: Floats, tau: float, noise: float, finest: float = np.inf) -> Optimum:
    """Minimise the check loss of y - x @ Z, from x = 0. Values under `noise` are rounding.

    The answer is accurate to a small share of the typical residual, or of `finest` if that is less.
    """
    scale = typical_size(y, noise) or noise or 1.0

    def goal(residuals: Floats) -> float:
        size = typical_size(residuals, noise + 1e-15 * scale, skip=len(Z)) or scale
        return _TOL * min(size, finest) * min(tau, 1 - tau) * (len(y) + len(Z))

    if len(y) >= len(Z):
        jitter = _JITTER * min(scale, finest)
        x, residuals, dual, fitted = vertex_descent.descend(np.ascontiguousarray(Z), y, tau, jitter)
        if len(fitted) and (gap := _gap(residuals, dual, tau)) <= goal(residuals):
            return Optimum(x, dual, gap, fitted)
    program = Program(Z, y, tau, np.zeros(len(Z)))
    return preprocessing.solve(program, lambda each: goal(each.y), noise)


def minimise_penalised(
    program: Program, goal: Callable[[Program], float], noise: float, sign_changes: float
) -> Optimum:
    """The arguments are those of `preprocessing.solve`."""
    Z, y, tau, origin, penalty = program
    assert penalty is not None
    is_lasso = penalty.groups is None and not penalty.ridge.any()
    if is_lasso and isinstance(Z, np.ndarray) and tuning.pivots_suit_lasso(len(y), len(Z)):
        m, kinked = len(y), np.repeat(np.flatnonzero(penalty.strengths), 2)
        entries = penalty.strengths[kinked] * np.resize([1.0, -1.0], len(kinked))
        stacked = np.zeros((len(Z), m + len(kinked)))
        stacked[:, :m], stacked[kinked, m + np.arange(len(kinked))] = Z, entries
        targets = np.append(y, -entries * origin[kinked])
        jitter = _JITTER * (typical_size(y, noise) or noise or 1.0)
        step, _, dual, fitted = vertex_descent.descend(stacked, targets, tau, jitter)
        x = origin + step
        x[kinked[fitted[fitted >= m] - m]] = 0.0
        after = program.at(x)
        gap = _gap(np.append(after.y, -entries * x[kinked]), dual, tau)
        if len(fitted) and gap <= goal(after):
            return Optimum(x, dual[:m], gap)
    return preprocessing.solve(program, goal, noise, sign_changes)


def _gap(residuals: Floats, dual: Floats, tau: float) -> float:
    """The duality gap, as a sum of positive terms."""
    return float(np.dot(residuals, tau - (residuals < 0) - dual))
