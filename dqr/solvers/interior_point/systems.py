"""The linear algebra of an interior-point step, for a dense Z, a SciPy CSC array or a `System`.

Each function also has a compiled form for a dense Z, which the compiled driver calls instead.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import scipy.sparse
from scipy.linalg import lapack

from dqr.compiling import compiled_as
from dqr.engine.dataset import add_all, even_slices
from dqr.engine.threads import thread_map, threaded_blas
from dqr.solvers import tuning
from dqr.solvers.interior_point import linalg
from dqr.typing import Floats, Indices


class System(ABC):
    """A Z that does its own linear algebra. Each step calls these methods in this order."""

    @abstractmethod
    def gram(self, weights: Floats) -> Floats: ...

    @abstractmethod
    def rmatvec(self, values: Floats) -> Floats: ...

    @abstractmethod
    def matvec(self, x: Floats) -> Floats: ...


@compiled_as(linalg.weighted_gram)
def gram(Z: Any, weights: Floats) -> Floats:
    """Z diag(weights) Z', or at least its lower triangle. The array may be a little larger."""
    if isinstance(Z, System):
        return Z.gram(weights)
    if scipy.sparse.issparse(Z):
        scaled = Z.copy()
        scaled.data *= np.repeat(weights, np.diff(Z.indptr))
        return np.ascontiguousarray((scaled @ Z.T).toarray().T)
    if len(Z) < tuning.BLAS_COLUMNS:
        return linalg.weighted_gram(Z, weights)

    def part(rows: slice) -> Floats:
        scaled = Z[:, rows] * np.sqrt(weights[rows])
        return np.dot(scaled, scaled.T)

    return add_all(thread_map(part, even_slices(len(weights), tuning.gram_rows(len(Z)))))


@compiled_as(linalg.cholesky)
def factorise(A: Floats, p: int) -> None:
    """As `linalg.cholesky`. LAPACK is faster if p is large, but stops at a lost pivot."""
    if p >= tuning.COMPILED_COLUMNS:
        with threaded_blas(p >= tuning.THREADED_COLUMNS):
            U, failed = lapack.dpotrf(A[:p, :p].T, clean=False)
        if not failed and (np.diag(U) ** 2 > linalg.LOST_PIVOT * np.diag(A)[:p]).all():
            A[:p, :p] = U.T
            A[range(p), range(p)] = 1 / np.diag(U)
            return
    linalg.cholesky(A, p)


@compiled_as(linalg.combine_rows)
def matvec(Z: Any, x: Floats, out: Floats) -> None:
    """The fitted values x @ Z."""
    out[:] = Z.matvec(x) if isinstance(Z, System) else x @ Z


@compiled_as(linalg.dot_rows)
def rmatvec(Z: Any, values: Floats) -> Floats:
    """Z @ values, for one value in each row of the regression."""
    if isinstance(Z, System):
        return Z.rmatvec(values)
    return np.dot(Z, values) if isinstance(Z, np.ndarray) else Z @ values


def take(Z: Any, rows: Indices, scales: Floats | None = None, more: Floats | None = None) -> Any:
    """Some rows of the regression, each times its scale, followed by `more` dense ones."""
    if isinstance(Z, np.ndarray):
        chosen = Z.take(rows, axis=1) if Z.flags.c_contiguous else Z.T.take(rows, axis=0).T
        chosen = chosen if scales is None else chosen * scales
        return chosen if more is None else np.concatenate([chosen, more], axis=1)
    chosen = Z[:, rows] if scales is None else Z[:, rows] @ scipy.sparse.diags_array(scales)
    parts = [chosen] if more is None else [chosen, scipy.sparse.csc_array(more)]
    return scipy.sparse.hstack(parts, format="csc")


def squared_norms(Z: Any, scales: Floats) -> Floats:
    """For each row of the regression, the sum of `scales` times its squared entries."""
    if not isinstance(Z, np.ndarray):
        return scales @ Z.power(2)
    if np.ptp(scales):
        return np.einsum("ji,ji,j->i", Z, Z, scales)
    return scales[0] * np.einsum("ji,ji->i", Z, Z)
