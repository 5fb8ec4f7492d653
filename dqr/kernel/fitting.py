"""A kernel fit from start to end: settle what is automatic, solve, and correct."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from dqr.blocks.block import Block
from dqr.engine.dataset import Dataset, MemoryDataset
from dqr.inference.methods import Bootstrap
from dqr.kernel import bands, orthogonal, simex
from dqr.kernel.features import ExtraVariance, KernelCurves, Nystrom
from dqr.kernel.gcv import gcv
from dqr.kernel.hyperparameters import tune
from dqr.kernel.landmarks import make_nystrom
from dqr.kernel.pilot import Pilot
from dqr.kernel.ridge import Ridge, damping
from dqr.kernel.row_functions import with_leverage
from dqr.losses import Check
from dqr.solvers.problem import Solution
from dqr.solvers.summary import Columns, DataSummary, summarise
from dqr.solvers.tuning import KERNEL_PILOT_ROWS, max_columns
from dqr.typing import Floats

_MOST_LANDMARKS = 500  # unless more are asked for; short length scales may double it
_UNEXPLAINED_ROWS = 1e-3  # what automatic landmarks may leave of the kernel's trace
_UNEXPLAINED_RIDGE = 1e-2  # and of the ridge, since a weak one lets even a faint feature matter
_UNEXPLAINED_TUNED = 0.05  # or of a tuned ridge for each landmark, so the rest would fit little
_ERROR_SHARES = (0.0, 0.03, 0.1, 0.3)  # of each column's variance, for GCV to choose from


class Settings(NamedTuple):
    """None stands for "auto"."""

    taus: Floats
    alphas: Floats | None  # (candidates, quantiles)
    length_scales: Floats | None
    error_ratios: Floats | None
    x_error_stds: Floats
    n_landmarks: int | None
    bootstrap: Bootstrap | None
    tol: float
    max_iter: int
    seed: int


class Fit(NamedTuple):
    """A batch: each candidate's quantiles in turn."""

    ridge: Ridge
    curves: KernelCurves
    solutions: list[Solution]
    deviations: Floats  # the bootstrap's, as (replicates, fits, columns)


def fit(data: Dataset, columns: Columns, settings: Settings) -> Fit:
    taus, alphas, length_scales, ratios, stds, n_landmarks, bootstrap, tol, max_iter, seed = (
        settings
    )
    summary = summarise(data, columns)
    n_rows, weight, weight_squares, *_ = summary.moments
    pilot = Pilot.draw_widely(data, summary, max(KERNEL_PILOT_ROWS, 4 * (n_landmarks or 0)), seed)
    most = n_landmarks or _MOST_LANDMARKS
    if alphas is None or length_scales is None or ratios is None:
        limit = n_landmarks or max(min(2 * most, max_columns()), most)
        tuning = tune(pilot, taus, length_scales, limit, seed)
        length_scales = tuning.length_scales
        most = min(max(most, 5 * tuning.n_landmarks // 4), limit)
        if alphas is None:
            alphas = tuning.penalties[None] * weight_squares / weight**2

    enough: Floats | float
    if n_landmarks or n_rows <= _MOST_LANDMARKS:
        enough = 0.0
    elif settings.alphas is None:
        # This ridge suits the data, so features that it would hold at zero can be left out.
        enough = _UNEXPLAINED_TUNED * alphas.min() * tuning.noise * np.arange(most)
    else:
        enough = min(_UNEXPLAINED_ROWS / n_rows, _UNEXPLAINED_RIDGE * damping(pilot, alphas))
    nystrom = make_nystrom(pilot, length_scales, most, enough, seed)
    pose = partial(Ridge.of, nystrom, pilot=pilot, limits=(tol, max_iter), seed=seed)
    if ratios is None:
        on_pilot = partial(pose, taus, tuning.penalties / pilot.w.sum())
        ratios = _validated_ratios(on_pilot, pilot, columns, tuning.noise)
    ridge = pose(np.tile(taus, len(alphas)), alphas.ravel(), summary)
    if not ridge.can_keep(data):  # then the inputs hold the leverage, and no pass makes it again
        data.amend(partial(with_leverage, leverage=ridge.summary.leverage, nystrom=nystrom))

    if ratios.any():
        return _with_orthogonal_weights(ridge, ratios, pilot, bootstrap, data)
    plain = partial(_plain, ridge, pilot, bootstrap)
    return _extrapolated(plain, ridge, stds, data) if stds.any() else plain(data)


def _plain(
    ridge: Ridge,
    pilot: Pilot,
    bootstrap: Bootstrap | None,
    data: Dataset,
    starts: Floats | None = None,
) -> Fit:
    features = ridge.featurise(data)
    solutions = ridge.solve(features, starts)
    curves = _curves(solutions, ridge.nystrom, np.zeros(pilot.X.shape[1]))
    if bootstrap is None:
        return Fit(ridge, curves, solutions, _no_replicates(curves))
    deviations, extra = bands.uncertainty(ridge, curves.params, pilot, bootstrap, features)
    return Fit(ridge, curves._replace(extra=extra), solutions, deviations)


def _with_orthogonal_weights(
    ridge: Ridge, ratios: Floats, pilot: Pilot, bootstrap: Bootstrap | None, data: Dataset
) -> Fit:
    """Each curve weighs the rows in its own way, and so is a problem of its own."""
    ridges = [ridge.take(k) for k in range(len(ridge.taus))]
    solutions = ridge.map(data, [partial(orthogonal.solve, one, ratios, pilot) for one in ridges])
    curves = _curves(solutions, ridge.nystrom, ratios)
    if bootstrap is None:
        return Fit(ridge, curves, solutions, _no_replicates(curves))
    parts = []
    for k, one in enumerate(ridges):
        features = one.featurise(data.view(curves.take(k).orthogonally_weighted))
        parts.append(bands.uncertainty(one, curves.params[[k]], pilot, bootstrap, features))
    deviations, extra = zip(*parts, strict=True)
    curves = curves._replace(extra=ExtraVariance(*np.concatenate(extra, axis=1)))
    return Fit(ridge, curves, solutions, np.concatenate(deviations, axis=1))


def _extrapolated(plain: Callable[..., Fit], ridge: Ridge, stds: Floats, data: Dataset) -> Fit:
    """Replicates have the same weights in every refit, and so extrapolate like the fit."""
    refits = simex.refits(stds, ridge.summary.moments.n_rows, ridge.seed)
    first = plain(data)
    from_first = partial(plain, starts=first.curves.params)
    others = ridge.map(data, [partial(_after, each.step, from_first) for each in refits])
    params, deviations = first.curves.params.copy(), first.deviations.copy()
    for (_, share), other in zip(refits, others, strict=True):
        params += share * (other.curves.params - first.curves.params)
        deviations += share * (other.deviations - first.deviations)
        for solution, part in zip(first.solutions, other.solutions, strict=True):
            solution.converged &= part.converged
            solution.gap, solution.n_iter = (
                max(solution.gap, part.gap),
                max(solution.n_iter, part.n_iter),
            )
    curves = first.curves._replace(params=params, uncorrected=first.curves.params)
    return first._replace(curves=curves, deviations=deviations)


def _validated_ratios(
    pose: Callable[[DataSummary], Ridge], pilot: Pilot, columns: Columns, noise: float
) -> Floats:
    """The error ratios with the least GCV on the pilot, over all quantiles."""
    block = pilot.block
    data = MemoryDataset([block])
    ridge = pose(summarise(data, columns))

    def score(ratios: Floats) -> float:
        curves = _with_orthogonal_weights(ridge, ratios, pilot, None, data).curves
        residuals = block.y - curves.predict(block.X, block.y)
        losses = block.total(Check(ridge.taus).value(residuals)) / pilot.w.sum()
        return float(gcv(data, curves, ridge.taus, ridge.alphas, losses).mean())

    return min((share * (pilot.spreads / noise) ** 2 for share in _ERROR_SHARES), key=score)


def _after(step: Callable[[Block], Block], job: Callable[[Dataset], Fit], data: Dataset) -> Fit:
    return job(data.view(step))


def _curves(solutions: list[Solution], nystrom: Nystrom, ratios: Floats) -> KernelCurves:
    return KernelCurves(np.array([solution.params for solution in solutions]), nystrom, ratios)


def _no_replicates(curves: KernelCurves) -> Floats:
    return np.empty((0, *curves.params.shape))
