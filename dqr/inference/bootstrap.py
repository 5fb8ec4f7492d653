"""Bootstraps that refit: replicates share the passes, and workers share the small solves.

A replicate's optimum is about one standard error from the fit, so one band around the fit
serves them all. The step bound certifies each, and those that it does not get a wider band.
"""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from dqr.blocks.resampling import Resampler
from dqr.engine.problems import map_problems
from dqr.inference.context import Context
from dqr.passes.reach import Reach
from dqr.passes.replicates import Reweighted, shared_bands
from dqr.passes.rows import Rows
from dqr.solvers import exact, plan, small
from dqr.solvers.batch import Solution, Steps, run_batch
from dqr.solvers.priority import priority_rounds
from dqr.solvers.problem import Problem
from dqr.typing import Floats

_MAX_BANDS = 3


class _Band(NamedTuple):
    """What a worker needs to solve any replicate at one quantile."""

    Z: Floats  # weighted, in the solver's coordinates, like `residuals`
    residuals: Floats
    below: Floats
    units: Floats
    tau: float
    noise: float
    width: float
    far: float  # a residual for the pseudo-rows that no certified step can cross; 0 for none


class _Shared(NamedTuple):
    bands: list[_Band]
    basis: Floats
    reach: Reach
    resampler: Resampler


def refit(context: Context, resampler: Resampler, n_replicates: int) -> Floats:
    """(replicates, quantiles, columns), with NaN for coefficients that a replicate lost."""
    overview, n_fits = context.overview, len(context.taus)
    n, p, basis = overview.moments.n_rows, overview.basis.rank, overview.basis.matrix
    capacity = max(plan.capacity(len(basis)) // n_fits, 12 * p)
    keys = resampler.keys(range(n_replicates))
    steps = np.zeros((n_replicates, n_fits, len(basis)))
    open_, totals = np.ones(steps.shape[:2], dtype=bool), np.zeros_like(steps[:, 0])

    # The standard error of the gradient, in rows. With clusters this is only a first guess.
    drifts = np.sqrt(p * context.taus * (1 - context.taus) / context.n_effective) * n
    margin = overview.certifying_margin()
    for _ in range(_MAX_BANDS):
        wanted = np.array([plan.band_rows(drift, p, margin) for drift in drifts])
        widths = np.array([_width(context, k, wanted[k], capacity) for k in range(n_fits)])
        replicates = np.flatnonzero(open_.any(axis=1))
        found = context.data.reduce_rows(
            partial(
                shared_bands,
                params=context.params,
                noise=context.noise,
                widths=np.where(open_.any(axis=0), widths, 0.0),
                capacity=capacity,
                resampler=resampler,
                keys=keys[replicates],
            )
        )
        totals[replicates] = found.x_totals
        bands = [_band(context, k, held.drain(), held.limit) for k, held in enumerate(found.bands)]
        below, total = found.x_below @ basis, found.x_totals @ basis
        pulls = np.linalg.norm(context.taus[:, None] * total[:, None] - below, axis=2)
        seen = np.sqrt(np.mean(pulls**2, axis=0)) * n / overview.moments.weight
        promising = [
            band.width > 0 and (not band.far or len(band.below) > plan.band_rows(drift, p, 3))
            for band, drift in zip(bands, seen, strict=True)
        ]
        jobs = [
            (b, k, keys[b : b + 1], below[i, k], total[i])
            for i, b in enumerate(replicates.tolist())
            for k in np.flatnonzero(open_[b] & promising).tolist()
        ]
        shared = _Shared(bands, basis, overview.reach, resampler)
        for (b, k, *_), step in zip(jobs, map_problems(_solve, shared, jobs), strict=True):
            if step is not None:
                steps[b, k], open_[b, k] = step, False
        if not open_.any() or not widths[open_.any(axis=0)].any():
            break
        drifts = np.maximum(2 * drifts, 1.2 * seen)

    for (b, k), params in _in_full(
        context, resampler, keys, totals, np.argwhere(open_).tolist()
    ).items():
        steps[b, k] = params - context.params[k]
    return context.params + steps


def _width(context: Context, k: int, n_rows: float, capacity: int) -> float:
    """The width of a band that holds the rows on the fit and `n_rows` more; 0 if none will do."""
    sample, n = context.sample, context.overview.moments.n_rows
    if n <= min(2 * n_rows, capacity):
        return np.inf
    sizes = np.abs(context.sample_residuals[k])
    untied = sizes > context.noise[k]
    n_tied = sample.counts[~untied].sum() - context.overview.basis.rank * np.median(sample.counts)
    if n_tied + n_rows > min(capacity, 30 * n_rows) or not untied.any():
        return np.inf if n <= min(capacity, 30_000) else 0.0
    distances = (sizes / context.overview.reach_of(sample.X))[untied]
    order = np.argsort(distances)
    counts = np.cumsum(sample.counts[untied][order])
    # A narrow band holds too few of the sample's rows to measure, so scale a wider one down.
    last = min(max(int(np.searchsorted(counts, n_rows)), 100), len(order) - 1)
    return float(distances[order[last]] * n_rows / counts[last])


def _band(context: Context, k: int, rows: Rows, width: float) -> _Band:
    overview, (residuals, units) = context.overview, rows.note.T
    is_all = rows.n_rows == overview.moments.n_rows
    return _Band(
        Z=overview.basis.rows(rows.X, rows.w),
        residuals=rows.w * residuals,
        below=(residuals < -context.noise[k]).astype(float),
        units=units.astype(np.uint32),
        tau=context.taus[k],
        noise=context.noise[k] * small.typical_size(rows.w, 0.0),
        width=np.inf if is_all else width,
        far=0.0 if is_all else 100 * overview.moments.weight * width,
    )


def _solve(shared: _Shared, job: tuple[int, int, Floats, Floats, Floats]) -> Floats | None:
    """One replicate's step from the fit, or None if the band was too narrow to certify it."""
    _, k, key, z_below, z_total = job
    band = shared.bands[k]
    weights = shared.resampler.weights(band.units, key)[0]
    Z, residuals, below = band.Z, band.residuals, band.below
    if some_gone := not weights.all():
        rows = np.flatnonzero(weights)
        Z, residuals, below, weights = (
            each.take(rows, axis=-1) for each in (Z, residuals, below, weights)
        )
    if band.far:
        far_below = z_below - Z @ (below * weights)
        Z = np.column_stack([Z, far_below, z_total - Z @ weights - far_below])
        residuals, weights = np.append(residuals, [-band.far, band.far]), np.append(weights, [1, 1])
    Z, residuals = Z * weights, residuals * weights

    basis, lost = shared.basis, np.zeros(len(shared.basis), dtype=bool)
    if some_gone:  # and with them, maybe, every row of some level
        directions = Z / (np.sqrt(np.einsum("ji,ji->i", Z, Z)) + 1e-6)
        values, vectors = np.linalg.eigh(directions @ directions.T)
        if (gone := values <= 1e-12 * values[-1]).any():
            lengths = np.linalg.norm(basis, axis=1)
            lost = np.linalg.norm(basis @ vectors[:, gone], axis=1) > 1e-6 * lengths
            basis, Z = basis @ vectors[:, ~gone], vectors[:, ~gone].T @ Z
    vertex = small.minimise(Z, residuals, band.tau, band.noise) if len(Z) else None
    step = basis @ (vertex.step if vertex else np.zeros(0))
    stays_in_band = shared.reach.largest_move(step[None])[0] < band.width
    if not stays_in_band or (vertex and vertex.gap == np.inf):
        return None
    return np.where(lost, np.nan, step)


def _in_full(
    context: Context, resampler: Resampler, keys: Floats, totals: Floats, jobs: list[list[int]]
) -> dict[tuple[int, int], Floats]:
    """The solver's general rounds, for replicates that no band serves. Batches share passes."""
    overview, results = context.overview, {}
    n, p = overview.moments.n_rows, len(overview.x_total)
    capacity = plan.capacity(p)
    batch = max(
        int(capacity / (4 * plan.priority_rows(n, p, overview.passes_are_cheap, capacity))), 1
    )

    def steps(b: int, k: int, solution: Solution) -> Steps:
        tau, own = context.taus[k], overview._replace(x_total=totals[b])
        problem = Problem(
            tau, min(tau, 1 - tau), own, batch, capacity // batch, exact.TOL, context.seed
        )
        scale = small.typical_size(context.sample_residuals[k], context.noise[k])
        rounds, answer = (
            priority_rounds(problem, context.sample, scale, solution, exact.solve_reduced),
            None,
        )
        with suppress(StopIteration):
            while True:
                answer = yield Reweighted(rounds.send(answer), resampler, keys[b : b + 1])

    for start in range(0, len(jobs), batch):
        solutions = {(b, k): Solution(context.params[k]) for b, k in jobs[start : start + batch]}
        run_batch(
            context.data,
            [(steps(*job, each), each) for job, each in solutions.items()],
            exact.MAX_ITER,
        )
        for (b, k), solution in solutions.items():
            lost = (totals[b] == 0) & (overview.x_total != 0)
            results[b, k] = np.where(lost | (not solution.converged), np.nan, solution.params)
    return results
