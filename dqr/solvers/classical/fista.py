"""Accelerated proximal gradient steps on the rounded-off loss. It forms no matrix."""

import numpy as np

from dqr.solvers.batch import Steps
from dqr.solvers.classical.monitor import Monitor


def steps(monitor: Monitor) -> Steps:
    metric, streak = monitor.spread**2, 0
    centre = last = monitor.u_of(monitor.start)
    curvature = monitor.summary.moments.weight / monitor.scale
    descent = monitor.descent((yield monitor.ask(monitor.start)))
    while True:
        step = 1 / (curvature * metric)
        new = monitor.penalty.linearised(monitor.params_of(centre)).shrink(
            centre + step * descent, step
        )
        # The momentum is dropped when it points uphill (O'Donoghue and Candes, 2015).
        streak = streak + 1 if (metric * (new - centre)) @ (new - last) >= 0 else 0
        ahead = np.where(new == 0, 0.0, new + streak / (streak + 3) * (new - last))
        new_descent = monitor.descent((yield monitor.ask(monitor.params_of(ahead))))
        if monitor.astray:
            centre = last = monitor.u_of(monitor.solution.params)
            descent, curvature, streak = (
                monitor.descent((yield monitor.ask(monitor.solution.params))),
                4 * curvature,
                0,
            )
            continue

        # The step's length follows the curvature met on the way, and may grow only slowly.
        move, change = ahead - centre, new_descent - descent
        met = np.sqrt(change**2 @ (1 / metric) / (move**2 @ metric + 1e-300))
        curvature = float(
            np.clip(met, 0.9 * curvature, 2 * curvature)
            if monitor.improved
            else max(met, curvature)
        )
        centre, last, descent = ahead, new, new_descent
