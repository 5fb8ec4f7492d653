"""The results of many fits that have the same terms."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from dqr.arrays import asarray_like, namespace
from dqr.blocks.matrix import Matrix
from dqr.solvers.small_fits import SmallFits
from dqr.typing import Array, Floats, Indices, Mask

ERRORS = ("stderr", "pvalue", "lower", "upper")
TOO_FEW = "There are fewer rows than terms."


class Fits(NamedTuple):
    """Arrays go by fit, then quantile, then term. One that failed holds NaN."""

    params: Floats
    objective: Floats
    gap: Floats
    converged: Mask
    n_rows: Indices
    errors: Floats  # with a last axis for `ERRORS`, which is empty without inference
    notes: dict[int, str]  # by fit, why it failed or what casts doubt on it
    aliasing: dict[int, Floats]  # by fit, as in `Aliasing`, if columns are redundant for it alone

    @classmethod
    def of(cls, small: SmallFits, has_errors: bool = False) -> Self:
        """Those that are not certified are left for the caller to fill in."""
        (params, objective, n_rows), is_done = small, small.is_certified
        params[~is_done], objective[~is_done] = np.nan, np.nan
        errors = np.full((*params.shape, len(ERRORS) * has_errors), np.nan)
        return cls(params, objective, 0 * objective, is_done, n_rows, errors, {}, {})

    @classmethod
    def empty(cls, n_fits: int, n_quantiles: int, p: int, has_errors: bool = False) -> Self:
        params, objective = (
            np.empty((n_fits, n_quantiles, p)),
            np.full((n_fits, n_quantiles), np.nan),
        )
        return cls.of(SmallFits(params, objective, np.zeros(n_fits, np.intp)), has_errors)

    @classmethod
    def joined(cls, parts: Sequence[Self], order: Indices | None = None) -> Self:
        """One after the other, or with fit i of those at the place `order[i]`."""
        arrays = [np.concatenate(each) for each in zip(*(part[:-2] for part in parts), strict=True)]
        places, start = np.arange(len(arrays[0])) if order is None else order, 0
        notes, aliasing = dict[int, str](), dict[int, Floats]()
        for part in parts:
            notes |= {int(places[start + j]): note for j, note in part.notes.items()}
            aliasing |= {int(places[start + j]): each for j, each in part.aliasing.items()}
            start += len(part.params)
        if order is not None:
            arrays = [each[np.argsort(order)] for each in arrays]
        return cls._make([*arrays, notes, aliasing])

    def predict(self, X: Matrix, like: Array, ranks: Indices | None) -> Array:
        """(fits x quantiles, rows). With `ranks`, each fit's values in a row are sorted."""
        xp, (m, k, p) = namespace(like), self.params.shape
        values = xp.reshape(X.matvec(asarray_like(self.params.reshape(-1, p), like)), (m, k, -1))
        if ranks is not None:
            values = xp.take(xp.sort(values, axis=1), asarray_like(ranks, like), axis=1)
        for j, direction in self.aliasing.items():
            is_open = xp.abs(X.matvec(asarray_like(direction[None], like))) > 1
            values[j, ...] = xp.where(is_open, xp.nan, values[j, ...])
        return xp.reshape(values, (m * k, -1))
