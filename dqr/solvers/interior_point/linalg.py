"""Compiled dense linear algebra for the interior point.

Designs are stored transposed, one *column* of the regression per array row, so that every
inner loop runs along the observations and vectorises however few the columns are.
"""

import numpy as np

from dqr.compiling import bare, compiled
from dqr.typing import Floats

_PANEL = 512  # rows; three columns of them stay in the first-level cache
LOST_PIVOT = 2e-15  # of its diagonal entry


@bare
def dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@bare
def add_scaled(out: Floats, factor: float, a: Floats) -> None:
    for i in range(len(out)):
        out[i] += factor * a[i]


@compiled
def dot_rows(Z: Floats, values: Floats) -> Floats:
    """Z @ values"""
    out = np.empty(len(Z))
    for j in range(len(Z)):
        out[j] = dot(Z[j], values)
    return out


@bare
def combine_rows(Z: Floats, factors: Floats, out: Floats) -> None:
    """out = factors @ Z"""
    for i in range(len(out)):
        out[i] = 0.0
    fours = len(Z) - len(Z) % 4
    for j in range(0, fours, 4):
        z0, z1, z2, z3 = Z[j], Z[j + 1], Z[j + 2], Z[j + 3]
        f0, f1, f2, f3 = factors[j], factors[j + 1], factors[j + 2], factors[j + 3]
        for i in range(len(out)):
            out[i] += f0 * z0[i] + f1 * z1[i] + f2 * z2[i] + f3 * z3[i]
    for j in range(fours, len(Z)):
        add_scaled(out, factors[j], Z[j])


@compiled
def standardise(Z: Floats, mean: Floats, factors: Floats, weights: Floats) -> None:
    """Z = (Z - mean Z[0]) factors weights, in place."""
    for j in range(len(Z) - 1, -1, -1):
        for i in range(len(weights)):
            Z[j, i] = (Z[j, i] - Z[0, i] * mean[j]) * factors[j] * weights[i]


@compiled
def weighted_gram(Z: Floats, weights: Floats) -> Floats:
    """The lower triangle of Z diag(weights) Z'.

    Three by three entries accumulate in registers, over panels that stay in cache. At the
    widths met here that beats BLAS, which spends most of its time packing.
    """
    p, m = Z.shape
    gram = np.zeros((p + 2, p + 2))
    scaled = np.empty((3, _PANEL))
    a0, a1, a2 = scaled[0], scaled[1], scaled[2]
    for start in range(0, m, _PANEL):
        stop = min(start + _PANEL, m)
        w = weights[start:stop]
        for j in range(0, p, 3):
            for row in range(3):
                z, a = Z[min(j + row, p - 1)][start:stop], scaled[row]
                for i in range(len(w)):
                    a[i] = w[i] * z[i]
            for k in range(0, j + 1, 3):
                b0 = Z[k][start:stop]
                b1 = Z[min(k + 1, p - 1)][start:stop]
                b2 = Z[min(k + 2, p - 1)][start:stop]
                s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = 0.0
                for i in range(len(w)):
                    s00, s01, s02 = s00 + a0[i] * b0[i], s01 + a0[i] * b1[i], s02 + a0[i] * b2[i]
                    s10, s11, s12 = s10 + a1[i] * b0[i], s11 + a1[i] * b1[i], s12 + a1[i] * b2[i]
                    s20, s21, s22 = s20 + a2[i] * b0[i], s21 + a2[i] * b1[i], s22 + a2[i] * b2[i]
                sums = (s00, s01, s02, s10, s11, s12, s20, s21, s22)
                for entry in range(9):
                    gram[j + entry // 3, k + entry % 3] += sums[entry]
    return gram


@bare
def cholesky(A: Floats, p: int) -> None:
    """Factor A[:p, :p] in place, storing the reciprocals of the diagonal.

    A pivot lost to rounding gets reciprocal zero, so that solves leave its direction alone.
    That happens by design near an optimum that is not unique.
    """
    for j in range(p):
        row = A[j]
        for k in range(j):
            row[k] = (row[k] - dot(row[:k], A[k][:k])) * A[k, k]
        pivot = row[j] - dot(row[:j], row[:j])
        row[j] = 1.0 / np.sqrt(pivot) if pivot > LOST_PIVOT * row[j] else 0.0


@bare
def cholesky_solve(factor: Floats, b: Floats) -> None:
    """Overwrite b with the solution, given the result of `cholesky`."""
    for j in range(len(b)):
        b[j] = (b[j] - dot(factor[j][:j], b[:j])) * factor[j, j]
    for j in range(len(b) - 1, -1, -1):
        b[j] *= factor[j, j]
        add_scaled(b[:j], -b[j], factor[j][:j])
