"""ADMM between the loss and the penalty, each of which gets its own copy of the coefficients.

Splitting by rows would need state for every row, which passes do not keep. So the loss's half
step is on its reweighted bound, which each pass renews.
"""

import numpy as np

from dqr.passes.reweight import NormalEquations, Reweight
from dqr.solvers.batch import Steps
from dqr.solvers.named.irls import reweighted
from dqr.solvers.named.run import Run
from dqr.typing import Floats

_ROUNDS_PER_PASS = 30


def steps(run: Run) -> Steps:
    basis = run.census.standardising() * (run.census.sd / run.penalty.scales)  # from u
    multipliers = np.zeros_like(run.start)

    def minimise(request: Reweight, sums: NormalEquations) -> Floats:
        nonlocal multipliers
        assert sums.gram is not None
        penalty, pull = run.penalty.linearised(request.centre), run.pull(sums)
        stiffness = 0.3 * run.spread**2 * np.median(np.diag(sums.gram) / run.spread**2)
        inverse = np.linalg.inv(sums.gram + np.diag(stiffness))
        sparse = centre = run.u_of(request.centre)
        for _ in range(_ROUNDS_PER_PASS):
            fitted = centre + inverse @ (pull - multipliers + stiffness * (sparse - centre))
            sparse = penalty.shrink(fitted + multipliers / stiffness, 1 / stiffness)
            multipliers = multipliers + stiffness * (fitted - sparse)
        return run.params_of(sparse)

    return reweighted(run, lambda centre: run.ask(centre, basis), minimise)
