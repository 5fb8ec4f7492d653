"""From the middle of an optimal face to one of its corners."""

import numpy as np

from dqr.compiling import compiled
from dqr.solvers.interior_point.linalg import add_scaled, combine_rows, dot
from dqr.typing import Floats, Indices


@compiled
def nearest_vertex(Z: Floats, residuals: Floats, noise: float) -> tuple[Floats, Indices]:
    """A step that makes as many residuals zero as Z has rank, and the rows that it fits.

    Each move goes to the nearest row's hyperplane while staying on those reached so far. Being
    nearest, it crosses no other, so from an optimal point the loss stays as it is. Residuals
    under `noise` count as equal, and then the most independent row is taken. `residuals` is
    updated in place.
    """
    p, m = Z.shape
    step, normals = np.zeros(p), np.zeros((p, p))
    fitted = np.empty(p, np.intp)
    room, least, along = np.zeros(m), np.empty(m), np.empty(m)
    for j in range(p):
        z = Z[j]
        for i in range(m):
            room[i] += z[i] * z[i]
    for i in range(m):
        least[i] = 1e-13 * room[i]

    for k in range(p):
        row, nearest = -1, np.inf
        for i in range(m):
            distance = (abs(residuals[i]) + noise) ** 2
            if distance < nearest * room[i] and room[i] > least[i]:
                row, nearest = i, distance / room[i]
        if row < 0:
            return step, fitted[:k]
        fitted[k] = row

        normal = normals[k]
        for j in range(p):
            normal[j] = Z[j, row]
        for earlier in range(2 * k):  # Gram-Schmidt, twice over
            add_scaled(normal, -dot(normal, normals[earlier % k]), normals[earlier % k])
        length = np.sqrt(dot(normal, normal))
        for j in range(p):
            normal[j] /= length

        combine_rows(Z, normal, along)
        move = residuals[row] / along[row]
        add_scaled(step, move, normal)
        add_scaled(residuals, -move, along)
        for i in range(m):
            room[i] -= along[i] * along[i]
    return step, fitted
