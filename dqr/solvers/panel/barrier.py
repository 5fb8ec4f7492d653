"""The sure way to a panel's optimum: follow the central path, with a pass for each Newton step.

It retains no rows, so no number of ties can stop it. The barrier is self-concordant. So where
Newton's decrement is under 1, the step gives a feasible dual, and the gap is at most about 2 mu for
each row (Nesterov and Nemirovskii, 1994).
"""

import numpy as np

from dqr.passes.panel.barrier import Barrier, Expansion
from dqr.passes.panel.rows import symmetric
from dqr.solvers.batch import Steps
from dqr.solvers.panel.summary import Panel
from dqr.solvers.problem import Problem, Solution

# These gave the fewest passes on the panels of `tests/panels.py`.
_FALL = 0.1  # of mu, from one point of the path to the next
_CENTRED = 0.05  # the squared decrement


def barrier_passes(panel: Panel, problem: Problem, solution: Solution, scale: float) -> Steps:
    """From the solution's coefficients. `scale` is the size of a typical residual."""
    moments, basis, centre = panel.summary.moments, panel.summary.basis, solution.params
    n, used = moments.n_rows, np.append(np.ones(basis.rank, dtype=bool), panel.is_free)
    n_pairs = 2 * n + np.sqrt(2 * n)
    final = problem.tolerance(centre, solution.objective, scale) / (2 * n_pairs)
    mu = max(0.1 * problem.tail * scale * moments.weight / n, final)
    x, move, slope = np.zeros(len(used)), np.zeros(len(used)), 0.0
    while True:
        found: Expansion = yield Barrier(centre, x + move, problem.tau, mu, basis.matrix)
        # Values differ by less than their rounding, so a step is judged by the slope at its end.
        if (ending := found.descent @ move) < -slope / 2:
            share = max(float(slope / (slope - ending)), 0.2)
            move, slope = share * move, share * slope
            continue
        x, hessian = x + move, symmetric(found.hessian)
        inner = hessian[1:, 1:][np.ix_(used, used)]
        inner += np.diag(1e-14 * np.diag(inner))
        both = np.column_stack([found.descent, hessian[1:, 0]])[used]
        newton, tangent = np.linalg.solve(inner, both).T
        decrement = newton @ both[:, 0] / mu + found.decrement
        if decrement <= _CENTRED and mu <= final:
            solution.params, solution.gap = centre + panel.step(x[used]), n_pairs * mu
            solution.converged = True
            return
        move = np.zeros(len(used))
        move[used], slope = newton, newton @ both[:, 0]
        if decrement <= _CENTRED:
            # Residuals that are near zero shrink with mu, which the tangent foresees.
            lower = max(_FALL * mu, final)
            move[used], mu, slope = newton + (1 - lower / mu) * tangent, lower, np.inf
