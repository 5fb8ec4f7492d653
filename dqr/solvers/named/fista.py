"""Accelerated proximal gradient steps on the rounded-off loss. It forms no matrix."""

import numpy as np

from dqr.solvers.batch import Steps
from dqr.solvers.named.run import Run


def steps(run: Run) -> Steps:
    metric, streak = run.spread**2, 0
    centre = last = run.u_of(run.start)
    curvature = run.census.moments.weight / run.scale
    pull = run.pull((yield run.ask(run.start)))
    while True:
        step = 1 / (curvature * metric)
        new = run.penalty.linearised(run.params_of(centre)).shrink(centre + step * pull, step)
        # The momentum is dropped when it points uphill (O'Donoghue and Candes, 2015).
        streak = streak + 1 if (metric * (new - centre)) @ (new - last) >= 0 else 0
        ahead = np.where(new == 0, 0.0, new + streak / (streak + 3) * (new - last))
        new_pull = run.pull((yield run.ask(run.params_of(ahead))))
        if run.astray:
            centre = last = run.u_of(run.solution.params)
            pull, curvature, streak = (
                run.pull((yield run.ask(run.solution.params))),
                4 * curvature,
                0,
            )
            continue

        # The step's length follows the curvature met on the way, and may grow only slowly.
        move, change = ahead - centre, new_pull - pull
        met = np.sqrt(change**2 @ (1 / metric) / (move**2 @ metric + 1e-300))
        curvature = float(
            np.clip(met, 0.9 * curvature, 2 * curvature) if run.improved else max(met, curvature)
        )
        centre, last, pull = ahead, new, new_pull
