"""The step that minimises a quadratic model of the loss plus a penalty, or under constraints."""

import numpy as np
from scipy.linalg import solve_triangular

from dqr.penalties.penalty import Penalty
from dqr.solvers.constraints import Constraints
from dqr.solvers.coordinate_descent import coordinate_descent
from dqr.typing import Floats


def newton_step(
    hessian: Floats, descent: Floats, basis: Floats, params: Floats, penalty: Penalty | None
) -> tuple[Floats, Floats]:
    """The new coefficients, and the step to them in the coordinates of `basis`.

    The Hessian and the negative gradient are in those coordinates. With a penalty the basis
    must be square and upper triangular.
    """
    if penalty is None:
        step = np.linalg.solve(hessian, descent)
        return params + basis @ step, step
    penalty = penalty.linearised(params)
    # A free first column keeps its coordinate, and so the other columns stay centred.
    first = int(not (penalty.strengths[0] or penalty.ridge[0]))
    to_u = penalty.scales[:, None] * basis
    to_u[:first] = np.eye(first, len(basis))
    from_u = solve_triangular(to_u, np.eye(len(basis)), check_finite=False)
    start = penalty.scales * params
    u = _minimise(from_u.T @ hessian @ from_u, descent @ from_u, start, penalty)
    step = from_u @ (u - start)
    return np.concatenate(
        [params[:first] + basis[:first] @ step, (u / penalty.scales)[first:]]
    ), step


def constrained_step(
    hessian: Floats, descent: Floats, basis: Floats, params: Floats, constraints: Constraints
) -> Floats:
    """The step in the coordinates of `basis`, by Lawson and Hanson's (1974) least-distance rule."""
    from scipy.optimize import nnls  # slow to import, and seldom needed

    root = np.linalg.inv(np.linalg.cholesky(hessian)).T
    free, normals = root.T @ descent, constraints.matrix @ basis @ root
    shortfalls = -constraints.slack(params) - normals @ free
    if (lengths := np.linalg.norm(normals, axis=1)).min() == 0 or shortfalls.max() <= 0:
        return root @ free
    size = (shortfalls / lengths).max()
    matrix, target = np.vstack([normals.T, shortfalls / size]) / lengths, np.eye(len(free) + 1)[-1]
    miss = matrix @ nnls(matrix, target)[0] - target
    return root @ (free - size * miss[:-1] / miss[-1])


def _minimise(hessian: Floats, descent: Floats, start: Floats, penalty: Penalty) -> Floats:
    """Solve for the columns that have no kink in terms of the others, and descend on those."""
    hessian, descent = hessian + np.diag(penalty.ridge), descent - penalty.ridge * start
    labels = np.arange(len(start)) if penalty.groups is None else penalty.groups
    smooth, kinked = np.flatnonzero(penalty.strengths == 0), np.flatnonzero(penalty.strengths)
    kinked = kinked[np.argsort(labels[kinked], kind="stable")]
    inner, across = hessian[np.ix_(smooth, smooth)], hessian[np.ix_(smooth, kinked)]
    inner += np.diag(1e-13 * np.diag(inner) + 1e-300)
    solved = np.linalg.solve(inner, np.column_stack([descent[smooth], across]))

    u = start.copy()
    if len(kinked):
        reduced = hessian[np.ix_(kinked, kinked)] - across.T @ solved[:, 1:]
        edges = np.flatnonzero(np.diff(labels[kinked], prepend=-1, append=-1))
        rest = descent[kinked] - solved[:, 0] @ across
        u[kinked] = coordinate_descent(reduced, rest, u[kinked], penalty.strengths[kinked], edges)
    u[smooth] += solved[:, 0] - solved[:, 1:] @ (u - start)[kinked]
    return u
