"""Iteratively reweighted least squares: bound the loss by a weighted square, and minimise that."""

from collections.abc import Callable

import numpy as np

from dqr.passes.reweight import NormalEquations, Reweight
from dqr.solvers.batch import Steps
from dqr.solvers.named.run import Run
from dqr.solvers.proximal import newton_step
from dqr.typing import Floats


def steps(run: Run) -> Steps:
    basis = run.census.standardising() if run.whitening is None else run.whitening

    def minimise(request: Reweight, sums: NormalEquations) -> Floats:
        assert sums.gram is not None
        gram = sums.gram + 1e-14 * np.diag(np.diag(sums.gram))
        penalty = run.penalty if run.whitening is None else None
        return newton_step(gram, sums.gradient @ basis, basis, request.centre, penalty)[0]

    return reweighted(run, lambda centre: run.ask(centre, basis), minimise)


def reweighted(
    run: Run,
    ask: Callable[[Floats], Reweight],
    minimise: Callable[[Reweight, NormalEquations], Floats],
) -> Steps:
    """Reweighting with Nesterov's momentum, which is dropped whenever the objective rises."""
    centre, last, streak = run.start, run.start, 0
    while True:
        sums = yield (request := ask(centre))
        streak = streak + 1 if run.improved else 0
        new = minimise(request, sums)
        centre, last = np.where(new == 0, 0.0, new + streak / (streak + 3) * (new - last)), new
