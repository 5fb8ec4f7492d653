"""Which new rows a fit with redundant columns can predict.

If the training rows satisfy X c = 0, then b and b + t c fit them equally well. So x'b is
determined, or estimable, only at rows with x'c = 0. An empty cell of an interaction and a dummy
that was never 1 are such cases. All the vectors c are mixed into one with random weights, so that
the test costs one product however many there are.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from dqr.arrays import asarray_like, namespace
from dqr.blocks.matrix import Matrix
from dqr.exceptions import listed
from dqr.typing import Array, Floats, Mask

_ROUNDING = 1e-12  # of x'c, beside the size of its terms
_DIGITS = 1e-6  # likewise, for a c that comes from a sample of the rows
_LARGEST = 1e100  # for the entries of c, whose squares must not overflow


class Aliasing(NamedTuple):
    direction: Floats  # c, scaled so that no training row has |x'c| over 1
    redundant: tuple[str, ...]

    @classmethod
    def of(cls, null_space: Floats, mean_weight: float, redundant: Sequence[str]) -> Self:
        """Each row c of `null_space` must be scaled so that training rows have w (x'c)^2 < 1."""
        mix = np.random.default_rng(0).uniform(1, 2, len(null_space))
        direction = np.sqrt(mean_weight) * (mix / mix.sum()) @ null_space
        return cls(np.clip(direction, -_LARGEST, _LARGEST), tuple(redundant))

    @property
    def problem(self) -> str:
        return (
            "A row has a combination of values that the fit did not see, and so cannot determine: "
            "it depends on a column that was redundant in the training rows "
            f"({listed(self.redundant)})."
        )

    def leaves_open(self, rows: Floats) -> Mask:
        """`not_estimable`, for combinations of columns that are known to six digits only."""
        direction = self.direction[: rows.shape[1]]  # absorbed effects come last, and stay
        return np.abs(rows @ direction) > 1 + 1e-6 * (np.abs(rows) @ np.abs(direction))

    @np.errstate(all="ignore")
    def not_estimable(self, X: Matrix, like: Array) -> Array:
        """A mask of the rows, on the device of `like`."""
        xp, direction = namespace(like), asarray_like(self.direction[None, :], like)
        mask = xp.zeros(X.n_rows, dtype=xp.bool, device=like.device)
        for rows, tile in X.tiles(like):
            size = xp.sqrt(tile.squared().matvec(direction**2))
            mask[rows] = (xp.abs(tile.matvec(direction)) > 1 + _ROUNDING * size)[0, :]
        return mask


class Unidentified(NamedTuple):
    """For each quantile of a censored fit, a direction c that the data leaves open, or zeros."""

    directions: Floats

    @property
    def terms(self) -> Mask:
        return self.directions != 0

    def leaves_open(self, rows: Floats) -> Mask:
        """By quantile, for these combinations of columns."""
        return np.abs(self.directions @ rows.T) > _DIGITS * np.abs(self.directions) @ np.abs(rows.T)

    def blank(self, X: Matrix, like: Array, tile: Any, unsorted: Any) -> Array:
        """The predictions of `tile`, with NaN where they are open. Such rows cannot be sorted."""
        xp, is_open = namespace(like), self._is_open(X, like)
        values = xp.where(xp.any(is_open, axis=0), unsorted(X, like), tile(X, like))
        return xp.where(is_open, xp.nan, values)

    def blank_rows(self, X: Matrix, like: Array, tile: Any) -> Array:
        """The values of `tile`, with NaN in the rows where any quantile is open."""
        xp = namespace(like)
        return xp.where(xp.any(self._is_open(X, like), axis=0), xp.nan, tile(X, like))

    def _is_open(self, X: Matrix, like: Array) -> Array:
        xp, directions = namespace(like), asarray_like(self.directions, like)
        return xp.abs(X.matvec(directions)) > _DIGITS * xp.sqrt(X.squared().matvec(directions**2))
