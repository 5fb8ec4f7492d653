"""Classical reweighting for the unpenalised problem, from a least-squares start."""

from collections.abc import Sequence

import numpy as np

from dqr.engine.dataset import Dataset
from dqr.penalties.penalty import Penalty
from dqr.solvers import exact, named
from dqr.solvers.batch import Solution
from dqr.solvers.named.run import Run
from dqr.solvers.overview import Columns, Overview
from dqr.solvers.penalised.census import Census
from dqr.solvers.sample import Sample

TOL = named.SOLVERS["irls"].tol
MAX_ITER = named.MAX_ITER


def solve(
    data: Dataset, columns: Columns, taus: Sequence[float], tol: float, max_iter: int, seed: int
) -> tuple[Overview, Sample, list[Solution]]:
    overview, sample, bounds = exact.solve(
        data, columns, taus, min(exact.TOL, tol / 10), exact.MAX_ITER, seed
    )
    start, basis = overview.start, overview.basis.matrix
    zeros, ones = np.zeros_like(start), np.ones_like(start)
    census = Census(
        overview.moments,
        overview.n_dropped,
        0,
        overview.intercept,
        zeros,
        ones,
        overview.y_rounding,
    )
    scale = float(np.mean(np.abs(sample.y - sample.X @ start)))
    runs = [
        Run(tau, Penalty(ones, zeros, zeros), census, tol, start, scale, bound, basis)
        for tau, bound in zip(taus, bounds, strict=True)
    ]
    return overview, sample, named.solve(data, "irls", runs, max_iter)
