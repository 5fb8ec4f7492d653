"""Proximal IRLS-CD: blocks reduce X'WX over a working set, and the client sweeps that matrix.

SCAD and MCP are linearised afresh for every pass. The gradient, which is taken for all columns,
renews the working set.
"""

import numpy as np

from dqr.passes.reweight import NormalEquations, Reweight
from dqr.solvers.batch import Steps
from dqr.solvers.named.irls import reweighted
from dqr.solvers.named.run import Run
from dqr.solvers.penalised.working_set import wanted
from dqr.solvers.proximal import newton_step
from dqr.typing import Floats


def steps(run: Run) -> Steps:
    nothing = np.zeros(len(run.start), dtype=bool)
    working = wanted(run.penalty, run.start, np.zeros_like(run.start), nothing)

    def ask(centre: Floats) -> Reweight:
        columns = np.flatnonzero(working | (centre != 0))
        return run.ask(centre, run.census.take(columns).standardising(), columns)

    def minimise(request: Reweight, sums: NormalEquations) -> Floats:
        nonlocal working
        columns, basis, new = request.columns, request.basis, np.zeros_like(run.start)
        assert columns is not None and basis is not None and sums.gram is not None
        gradient, penalty = sums.gradient[columns] @ basis, run.penalty.take(columns)
        new[columns] = newton_step(sums.gram, gradient, basis, request.centre[columns], penalty)[0]
        working = wanted(run.penalty, new, run.census.centred(sums.gradient), nothing)
        return new

    return reweighted(run, ask, minimise)
