"""Fit candidates on folds, and score them."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dqr.engine.dataset import Dataset
from dqr.engine.jobs import n_solvers
from dqr.engine.views import is_small, map_fits
from dqr.passes.moments import column_moments
from dqr.selection.folds import Fold
from dqr.solvers import tuning
from dqr.typing import Floats, Mask


class Candidates(NamedTuple):
    """Models that are fitted together: one, or several that differ in alpha alone."""

    solve: Callable[[Dataset, Floats | None], Any]  # gives an outcome
    judge: Callable[[Dataset, Any], Floats]  # each of an outcome's fits; less is better
    alphas: Floats | None  # (candidates, quantiles)


class Trials(NamedTuple):
    """Arrays of (candidates, folds), and for the losses, quantiles."""

    losses: Floats
    converged: Mask
    lost_column: Mask  # whether the training rows lacked a column that other folds' have
    seconds: Floats


def run_trials(
    data: Dataset,
    n_bytes: int,
    n_columns: int,
    groups: Sequence[Candidates],
    folds: Sequence[Fold | None],
) -> Trials:
    """A fold of None trains and judges on all rows."""
    # A path is quickest in one piece, but small data is better off keeping every worker busy.
    n_pieces = -(-4 * n_solvers() // (len(groups) * len(folds))) if is_small(data, n_bytes) else 1
    pieces = [piece for group in groups for piece in _split(group, n_pieces)]
    jobs = [partial(_trial, piece, fold) for piece in pieces for fold in folds]
    # Columns that are too many for a single fit mean a working set, which needs far less memory.
    results = map_fits(data, jobs, n_bytes, tuning.fits_at_once(n_columns) or len(folds))
    by_piece = []
    for start in range(0, len(results), len(folds)):
        losses, converged, absent, seconds = zip(*results[start : start + len(folds)], strict=True)
        lost = np.array([bool(each - frozenset.intersection(*absent)) for each in absent])
        shared = [np.tile(each, (len(losses[0]), 1)) for each in (lost, seconds)]
        by_piece.append((np.stack(losses, axis=1), np.stack(converged, axis=1), *shared))
    return Trials._make(map(np.concatenate, zip(*by_piece, strict=True)))


def _split(group: Candidates, n_pieces: int) -> list[Candidates]:
    if group.alphas is None:
        return [group]
    pieces = np.array_split(group.alphas, max(min(n_pieces, len(group.alphas) // 4), 1))
    return [group._replace(alphas=alphas) for alphas in pieces]


def _trial(
    candidates: Candidates, fold: Fold | None, data: Dataset
) -> tuple[Floats, Mask, frozenset[int], float]:
    count, started = 1 if candidates.alphas is None else len(candidates.alphas), time.perf_counter()
    train = data if fold is None else data.view(fold.train.rows_of)
    outcome = candidates.solve(train, candidates.alphas)
    seconds = (time.perf_counter() - started) / count
    losses = candidates.judge(train if fold is None else data.view(fold.test.rows_of), outcome)
    converged = outcome.converged.reshape(count, -1).all(axis=1)
    absent: Any = (
        [] if fold is None else np.flatnonzero(train.reduce_rows(column_moments).squares == 0)
    )
    return losses.reshape(count, -1), converged, frozenset(absent), seconds
