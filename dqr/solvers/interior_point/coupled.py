"""The interior point for several fits that inequalities couple.

Each fit has its own rows and its own tau. The check loss is the median's plus a linear term, and so
is the exact penalty on an inequality. So the driver sees one median regression, with a tilt.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from dqr.penalties.penalty import Penalty
from dqr.solvers.interior_point import hinges, path, systems
from dqr.solvers.interior_point.path import Optimum, Program
from dqr.typing import Floats

_FEASIBLE = 1e-10  # of the sum of a column's sizes
_RIDGE = 1e-14  # of the diagonal, so that LAPACK meets no lost pivot where the optimum is flat


class CoupledSystem(systems.System):
    """Fit k has the next `len(blocks[k])` coefficients. Any after those are in `links` alone."""

    def __init__(self, blocks: Sequence[Floats], links: Any, tilt: Floats) -> None:
        self.blocks, self.links, self.tilt = blocks, scipy.sparse.csc_array(links.T), tilt
        self._columns, self._rows = (_runs([Z.shape[axis] for Z in blocks]) for axis in (0, 1))
        self._last = slice(self._rows[-1].stop, None)
        no_rows = scipy.sparse.csr_array((len(tilt) - self._columns[-1].stop, 0))
        own = scipy.sparse.block_diag([*blocks, no_rows])
        self.whole = scipy.sparse.hstack([own, self.links], format="csr")
        self._transposed = self.whole.T

    def gram(self, weights: Floats) -> Floats:
        matrix = systems.gram(self.links, weights[self._last])
        for Z, columns, rows in zip(self.blocks, self._columns, self._rows, strict=True):
            matrix[columns, columns] += (Z * weights[rows]) @ Z.T
        np.einsum("jj->j", matrix)[:] *= 1 + _RIDGE
        return matrix

    def rmatvec(self, values: Floats) -> Floats:
        return self.whole @ values + self.tilt

    def matvec(self, x: Floats) -> Floats:
        return self._transposed @ x


def minimise(
    blocks: Sequence[tuple[Floats, Floats, float]],
    links: Any,
    slack: Floats,
    mu: float,
    goal: float,
    descent: Floats | None = None,
) -> Optimum:
    """The blocks' losses of (Z, y, tau), plus whatever `slack + links @ x` falls under zero by.

    With `descent`, the blocks have no rows, and their loss is x'x / 2 - descent'x.
    """
    tilt = 0.5 * links.sum(axis=0)
    n_own = sum(len(Z) for Z, *_ in blocks)
    tilt[:n_own] += np.concatenate([(tau - 0.5) * Z.sum(axis=1) for Z, _, tau in blocks])
    penalty = Penalty.none(np.ones(len(tilt)))
    if descent is not None:
        tilt[:n_own] += descent
        penalty.ridge[:n_own] = 1.0
    system = CoupledSystem([Z for Z, *_ in blocks], -links, tilt)
    y = np.concatenate([*(y for _, y, _ in blocks), slack])
    rounding = _FEASIBLE * abs(system.whole).sum(axis=1)

    @np.errstate(all="ignore")  # a breakdown shows in the gap
    def certified(found: path.Path, goal: float) -> tuple[Optimum, Floats]:
        residuals, gradient = y - system.matvec(found.x), system.rmatvec(found.dual)
        gap = hinges.gap(found.state, residuals) + path.penalty_gap(
            penalty, found.x, gradient, rounding
        )
        return Optimum(found.x.copy(), found.dual, gap if gap >= 0 else np.inf), residuals

    return path.minimise_system(Program(system, y, 0.5, 0 * tilt, penalty), mu, goal, certified)[0]


def _runs(lengths: list[int]) -> list[slice]:
    ends = np.cumsum(lengths).tolist()
    return [slice(end - length, end) for end, length in zip(ends, lengths, strict=True)]
