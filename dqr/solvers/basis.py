"""Coordinates in which a sample's columns are orthonormal, and the columns that have none."""

from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.linalg import lapack, solve_triangular

from dqr.solvers import tuning
from dqr.typing import Floats, Indices

EPS = float(np.finfo(float).eps)
_DEPENDENT = 1e-10  # of a column's spread


class Basis(NamedTuple):
    """`X @ matrix` has unit mean squares, so the norm of a step is the typical move of the fit."""

    matrix: Floats  # (columns, rank), with zero rows for the redundant columns
    redundant: Indices  # columns that earlier ones explain
    null_space: Floats  # a row for each, scaled as `rank_witnesses` wants

    @property
    def rank(self) -> int:
        return int(self.matrix.shape[1])

    def rows(self, X: Floats, w: Floats | None = None) -> Floats:
        """Rows in these coordinates, weighted and transposed for the interior point."""
        Z = np.dot(self.matrix.T, X.T)
        if w is not None:
            Z *= w
        return Z


def find_basis(X: Floats, w: Floats, intercept: bool) -> Basis:
    p, total = X.shape[1], w.sum()
    mean = np.dot(w, X) / total * intercept
    mean[0] = 0.0

    def centred() -> Floats:
        columns = np.subtract(X.T, mean[:, None], order="C")  # long rows, for NumPy's inner loops
        columns *= np.sqrt(w)
        return columns

    if tuning.is_sparse(len(X), p, lambda: int(np.count_nonzero(X))):
        rows = scipy.sparse.csr_array(X)
        gram = (rows.T @ rows.multiply(w[:, None])).toarray()
        squares = np.diag(gram).copy()  # what the rounding of each pivot scales with
        gram -= np.outer(total * mean, mean)
        gram[0, 1:] = gram[1:, 0] = gram[0, 1:] * (not intercept)
    else:
        gram = np.dot(columns := centred(), columns.T)
        squares = np.diag(gram)
    R, failed = lapack.dpotrf(gram)
    kept, null_space = np.arange(p), np.empty((0, p))
    # A Gram matrix squares the condition number, so it settles only the clear cases.
    if failed or (np.diag(R) ** 2 < 1e-7 * squares).any():
        size = np.sqrt(np.abs(np.diag(gram)) + total * mean**2)
        R, kept, null_space = eliminate(np.asarray(np.linalg.qr(centred().T, mode="r")), size)

    matrix = np.zeros((p, len(kept)))
    if len(kept):
        matrix[kept] = lapack.dtrtri(R)[0] * np.sqrt(total)
    matrix[0] -= mean @ matrix
    null_space[:, 0] -= null_space @ mean
    return Basis(matrix, np.flatnonzero(~matrix.any(axis=1)), null_space)


def complete_basis(X: Floats, w: Floats, mean: Floats, sd: Floats) -> Basis:
    """One that keeps every column, since under a penalty none is redundant.

    It is triangular, and only its first coordinate moves the fit at the `mean`.
    """
    Z = (X - mean) * np.sqrt(w / w.sum())[:, None] / sd
    gram = np.dot(Z.T, Z)
    if mean.any():
        gram[0, 1:] = gram[1:, 0] = 0.0
    # A column that the sample has too little of keeps the spread that it has in all the data.
    np.fill_diagonal(gram, np.maximum(np.diag(gram), 0.1) + 1e-9)
    matrix = lapack.dtrtri(lapack.dpotrf(gram)[0])[0] / sd[:, None]
    matrix[0] -= mean @ matrix
    return Basis(matrix, np.empty(0, np.intp), np.empty((0, len(sd))))


def eliminate(columns: Floats, size: Floats) -> tuple[Floats, Indices, Floats]:
    """Gram-Schmidt in the given order, passing over columns that add only rounding.

    `size` holds the columns' norms before centring, which is what their rounding scales with.
    """
    p = columns.shape[1]
    Q, R = np.zeros((p, len(columns))), np.zeros((p, p))
    kept: list[int] = []
    null_space = []
    for j, column in enumerate(columns.T):
        k = len(kept)
        along = Q[:k] @ column
        along += Q[:k] @ (column - along @ Q[:k])
        rest = column - along @ Q[:k]
        combination = np.zeros(p)
        combination[kept] = -solve_triangular(R[:k, :k], along) if k else []
        combination[j] = 1.0
        rounding = _DEPENDENT * np.linalg.norm(column) + 4 * EPS * np.abs(combination) @ size
        if (length := np.linalg.norm(rest)) > rounding:
            Q[k], R[:k, k], R[k, k] = rest / length, along, length
            kept.append(j)
        else:
            null_space.append(combination / max(2 * rounding, 1e-140))
    k = len(kept)
    return R[:k, :k], np.array(kept, dtype=np.intp), np.reshape(null_space, (-1, p))
