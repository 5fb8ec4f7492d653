"""Iteratively reweighted least squares: bound the loss by a weighted square, and minimise that."""

from collections.abc import Callable

import numpy as np

from dqr.passes.reweighting import NormalEquations, Reweight
from dqr.solvers.batch import Steps
from dqr.solvers.classical.monitor import Monitor
from dqr.solvers.proximal import newton_step
from dqr.typing import Floats


def steps(monitor: Monitor) -> Steps:
    penalty, summary = monitor.problem.penalty, monitor.summary
    basis = summary.basis.matrix if penalty is None else summary.standardising()

    def minimise(request: Reweight, sums: NormalEquations) -> Floats:
        assert sums.gram is not None
        gram = sums.gram + 1e-14 * np.diag(np.diag(sums.gram))
        return newton_step(gram, sums.gradient @ basis, basis, request.centre, penalty)[0]

    return reweighted(monitor, lambda centre: monitor.ask(centre, basis), minimise)


def reweighted(
    monitor: Monitor,
    ask: Callable[[Floats], Reweight],
    minimise: Callable[[Reweight, NormalEquations], Floats],
) -> Steps:
    """Reweighting with Nesterov's momentum, which is dropped whenever the objective rises."""
    centre, last, streak = monitor.start, monitor.start, 0
    while True:
        sums = yield (request := ask(centre))
        streak = streak + 1 if monitor.improved else 0
        new = minimise(request, sums)
        centre, last = np.where(new == 0, 0.0, new + streak / (streak + 3) * (new - last)), new
