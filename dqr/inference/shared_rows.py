"""The quick way to refit replicates under the check loss: on one set of active rows.

A replicate's optimum is about one standard error from the fit, so the rows near the fit serve them
all. One pass retains those rows and makes every replicate's pseudo-rows, and the workers share the
small solves. The bound in `dqr.passes.leverage` certifies each; the others get wider active rows.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dqr.blocks.resampling import Resampler
from dqr.engine.jobs import map_problems
from dqr.inference.context import Context
from dqr.passes.leverage import Leverage
from dqr.passes.replicates import shared_active_rows
from dqr.passes.retained import Rows
from dqr.solvers import in_memory, tuning
from dqr.solvers.quantiles import typical_size
from dqr.solvers.reduction import sums_by_side
from dqr.typing import Floats, Mask

_MAX_PASSES = 3


class _Active(NamedTuple):
    """What a worker needs to solve any replicate at one quantile."""

    Z: Floats  # weighted, in the solver's coordinates, like `residuals`
    residuals: Floats
    below: Mask
    units: Floats
    w: Floats
    tau: float
    noise: float
    width: float
    far: float  # a residual for the pseudo-rows that no certified step can cross; 0 for none


class _Shared(NamedTuple):
    actives: list[_Active]
    basis: Floats
    leverage: Leverage
    resampler: Resampler


class _Refit(NamedTuple):
    step: Floats
    is_certified: bool


def refit(context: Context, resampler: Resampler, keys: Floats) -> tuple[Floats, Mask]:
    """The coefficients by replicate and quantile, and which of those are still to be solved."""
    summary, n_fits = context.summary, len(context.taus)
    n, p, basis = summary.moments.n_rows, summary.basis.rank, summary.basis.matrix
    capacity = max(tuning.capacity(len(basis)) // n_fits, 12 * p)
    steps = np.zeros((len(keys), n_fits, len(basis)))
    open_ = np.ones(steps.shape[:2], dtype=bool)

    # The standard error of the gradient, in rows. With clusters this is only a first guess.
    sign_changes = np.sqrt(p * context.taus * (1 - context.taus) / context.n_observations) * n
    margin, widths = tuning.certifying_margin(summary), np.zeros(n_fits)
    for _ in range(_MAX_PASSES):
        wanted = [tuning.active_rows(each, p, margin) for each in sign_changes]
        fresh = np.array([_width(context, *each, capacity) for each in enumerate(wanted)])
        # A widened leverage takes in more rows at the same width, and needs them all.
        widths = np.maximum(fresh, np.where(fresh > 0, 1.5 * widths, 0.0))
        replicates = np.flatnonzero(open_.any(axis=1))
        found = context.data.reduce_rows(
            partial(
                shared_active_rows,
                params=context.params,
                noise=context.noise,
                widths=np.where(open_.any(axis=0), widths, 0.0),
                capacity=capacity,
                resampler=resampler,
                keys=keys[replicates],
            )
        )
        actives = [
            _active(context, k, retained.drain(), retained.limit)
            for k, retained in enumerate(found.retained)
        ]
        below, total = found.x_below @ basis, found.x_totals @ basis
        gradients = np.linalg.norm(context.taus[:, None] * total[:, None] - below, axis=2)
        seen = np.sqrt(np.mean(gradients**2, axis=0)) * n / summary.moments.weight
        promising = [
            active.width > 0
            and (not active.far or len(active.below) > tuning.active_rows(sign_changes, p, 3))
            for active, sign_changes in zip(actives, seen, strict=True)
        ]
        jobs = [
            (b, k, keys[b : b + 1], below[i, k], total[i])
            for i, b in enumerate(replicates.tolist())
            for k in np.flatnonzero(open_[b] & promising).tolist()
        ]
        shared = _Shared(actives, basis, context.summary.leverage, resampler)
        too_long = []
        for (b, k, *_), (step, is_certified) in zip(
            jobs, map_problems(_solve, shared, jobs), strict=True
        ):
            steps[b, k], open_[b, k] = step, not is_certified
            if not is_certified:
                too_long.append(np.nan_to_num(step) / actives[k].width)
        if not open_.any() or not widths[open_.any(axis=0)].any():
            break
        sign_changes = np.maximum(2 * sign_changes, 1.2 * seen)
        if len(too_long) > len(jobs) / 5:
            context = _with_leverage_for(np.array(too_long), context)

    return context.params + steps, open_


def _with_leverage_for(steps: Floats, context: Context) -> Context:
    """`steps` are in units of the width that they exceeded."""
    summary = context.summary
    X = context.sample.thin(2000).X
    if (leverage := summary.leverage.widened(steps, X, summary.intercept)) is None:
        return context
    data = context.data.view(leverage.attach)
    return replace(context, data=data, summary=summary._replace(leverage=leverage))


def _width(context: Context, k: int, n_rows: float, capacity: int) -> float:
    """The width that takes in the rows on the fit and `n_rows` more; 0 if none will do."""
    sample, n = context.sample, context.summary.moments.n_rows
    if n <= min(2 * n_rows, capacity):
        return np.inf
    sizes = np.abs(context.sample_residuals[k])
    untied = sizes > context.noise[k]
    n_tied = sample.counts[~untied].sum() - context.summary.basis.rank * np.median(sample.counts)
    if n_tied + n_rows > min(capacity, 30 * n_rows) or not untied.any():
        return np.inf if n <= min(capacity, 30_000) else 0.0
    distances = (sizes / context.summary.leverage_of(sample.X))[untied]
    order = np.argsort(distances)
    counts = np.cumsum(sample.counts[untied][order])
    # A narrow width takes in too few of the sample's rows to measure, so scale a wider one down.
    last = min(max(int(np.searchsorted(counts, n_rows)), 100), len(order) - 1)
    return float(distances[order[last]] * n_rows / counts[last])


def _active(context: Context, k: int, rows: Rows, width: float) -> _Active:
    summary, residuals = context.summary, rows.vectors["residual"]
    is_all = rows.n_rows == summary.moments.n_rows
    return _Active(
        Z=summary.basis.rows(rows.X, rows.w),
        residuals=rows.w * residuals,
        below=residuals < -context.noise[k],
        units=rows.vectors["unit"].astype(np.uint32),
        w=rows.w,
        tau=context.taus[k],
        noise=context.noise[k] * typical_size(rows.w, 0.0),
        width=np.inf if is_all else width,
        far=0.0 if is_all else 100 * summary.moments.weight * width,
    )


def _solve(shared: _Shared, job: tuple[int, int, Floats, Floats, Floats]) -> _Refit:
    """One replicate's step from the fit. With too few active rows, it is not certified."""
    _, k, key, z_below, z_total = job
    active = shared.actives[k]
    weights = shared.resampler.weights(active.units, key, active.w)[0]
    Z, residuals, below = active.Z, active.residuals, active.below
    if some_gone := not weights.all():
        rows = np.flatnonzero(weights)
        Z, residuals, below, weights = (
            each.take(rows, axis=-1) for each in (Z, residuals, below, weights)
        )
    if active.far:
        near, _ = sums_by_side(Z.T, residuals, below, weights)
        Z = np.column_stack([Z, z_below - near[0], z_total - z_below - near[1]])
        residuals = np.append(residuals, [-active.far, active.far])
        weights = np.append(weights, [1, 1])
    Z, residuals = Z * weights, residuals * weights

    basis, lost = shared.basis, np.zeros(len(shared.basis), dtype=bool)
    if some_gone:  # and with them, maybe, every row of some level
        directions = Z / (np.sqrt(np.einsum("ji,ji->i", Z, Z)) + 1e-6)
        values, vectors = np.linalg.eigh(directions @ directions.T)
        if (gone := values <= 1e-12 * values[-1]).any():
            lengths = np.linalg.norm(basis, axis=1)
            lost = np.linalg.norm(basis @ vectors[:, gone], axis=1) > 1e-6 * lengths
            basis, Z = basis @ vectors[:, ~gone], vectors[:, ~gone].T @ Z
    vertex = in_memory.minimise(Z, residuals, active.tau, active.noise) if len(Z) else None
    step = basis @ (vertex.x if vertex else np.zeros(0))
    stays_inside = shared.leverage.largest_move(step[None])[0] < active.width
    is_solved = vertex is None or vertex.gap < np.inf
    return _Refit(np.where(lost, np.nan, step), bool(stays_inside and is_solved))
