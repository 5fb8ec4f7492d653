"""Proximal IRLS-CD: blocks reduce X'WX over a working set, and the client sweeps that matrix.

SCAD and MCP are linearised afresh for every pass. The gradient, which is taken for all columns,
renews the working set.
"""

import numpy as np

from dqr.passes.reweighting import NormalEquations, Reweight
from dqr.solvers.batch import Steps
from dqr.solvers.classical.irls import reweighted
from dqr.solvers.classical.monitor import Monitor
from dqr.solvers.exact.working_set import wanted
from dqr.solvers.proximal import newton_step
from dqr.typing import Floats


def steps(monitor: Monitor) -> Steps:
    nothing = np.zeros(len(monitor.start), dtype=bool)
    working = wanted(monitor.penalty, monitor.start, np.zeros_like(monitor.start), nothing)

    def ask(centre: Floats) -> Reweight:
        columns = np.flatnonzero(working | (centre != 0))
        return monitor.ask(centre, monitor.summary.take(columns).standardising(), columns)

    def minimise(request: Reweight, sums: NormalEquations) -> Floats:
        nonlocal working
        columns, basis, new = request.columns, request.basis, np.zeros_like(monitor.start)
        assert columns is not None and basis is not None and sums.gram is not None
        gradient, penalty = sums.gradient[columns] @ basis, monitor.penalty.take(columns)
        new[columns] = newton_step(sums.gram, gradient, basis, request.centre[columns], penalty)[0]
        working = wanted(monitor.penalty, new, monitor.summary.centred(sums.gradient), nothing)
        return new

    return reweighted(monitor, ask, minimise)
