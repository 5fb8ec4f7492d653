"""The exact fit of rows that the client holds, without a penalty."""

import numpy as np

from dqr.solvers import vertex_descent
from dqr.solvers.interior_point import preprocessing
from dqr.solvers.interior_point.path import Optimum, Program
from dqr.solvers.quantiles import typical_size
from dqr.typing import Floats

_TOL = 1e-10
_JITTER = 1e-9  # of a typical residual: far above rounding, and felt by almost no row


def minimise(Z: Floats, y: Floats, tau: float, noise: float, finest: float = np.inf) -> Optimum:
    """Minimise the check loss of y - x @ Z, from x = 0. Values under `noise` are rounding.

    The answer is accurate to a small share of the typical residual, or of `finest` if that is less.
    Vertex descent is the faster, and the interior point takes over if that is not certified.
    """
    scale = typical_size(y, noise) or noise or 1.0

    def goal(residuals: Floats) -> float:
        size = typical_size(residuals, noise + 1e-15 * scale, skip=len(Z)) or scale
        return _TOL * min(size, finest) * min(tau, 1 - tau) * (len(y) + len(Z))

    if len(y) >= len(Z):
        jitter = _JITTER * min(scale, finest)
        x, residuals, dual, fitted = vertex_descent.descend(np.ascontiguousarray(Z), y, tau, jitter)
        gap = float(np.dot(residuals, tau - (residuals < 0) - dual))  # a sum of positive terms
        if len(fitted) and gap <= goal(residuals):
            return Optimum(x, dual, gap, fitted)
    program = Program(Z, y, tau, np.zeros(len(Z)))
    return preprocessing.solve(program, lambda each: goal(each.y), noise)
