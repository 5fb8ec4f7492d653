"""ADMM between the loss and the penalty, each of which gets its own copy of the coefficients.

Splitting by rows would need state for every row, which passes do not keep. So the loss's half
step is on its reweighted bound, which each pass renews.
"""

import numpy as np

from dqr.passes.reweighting import NormalEquations, Reweight
from dqr.solvers.batch import Steps
from dqr.solvers.classical.irls import reweighted
from dqr.solvers.classical.monitor import Monitor
from dqr.typing import Floats

_ROUNDS_PER_PASS = 30


def steps(monitor: Monitor) -> Steps:
    basis = monitor.summary.standardising() * (
        monitor.summary.sd / monitor.penalty.scales
    )  # from u
    multipliers = np.zeros_like(monitor.start)

    def minimise(request: Reweight, sums: NormalEquations) -> Floats:
        nonlocal multipliers
        assert sums.gram is not None
        penalty, descent = monitor.penalty.linearised(request.centre), monitor.descent(sums)
        curvature = 0.3 * monitor.spread**2 * np.median(np.diag(sums.gram) / monitor.spread**2)
        inverse = np.linalg.inv(sums.gram + np.diag(curvature))
        sparse = centre = monitor.u_of(request.centre)
        for _ in range(_ROUNDS_PER_PASS):
            fitted = centre + inverse @ (descent - multipliers + curvature * (sparse - centre))
            sparse = penalty.shrink(fitted + multipliers / curvature, 1 / curvature)
            multipliers = multipliers + curvature * (fitted - sparse)
        return monitor.params_of(sparse)

    return reweighted(monitor, lambda centre: monitor.ask(centre, basis), minimise)
