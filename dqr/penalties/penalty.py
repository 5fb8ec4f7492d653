"""One form that holds every penalty."""

from typing import NamedTuple, Self

import numpy as np

from dqr.typing import Floats, Indices, Mask


class Penalty(NamedTuple):
    """A function of u = scales * params, in the units of the loss summed over all rows.

    Each group of columns pays for its norm at the rate `strengths`. That rate starts to fall at
    `taper * ends` and is zero from `ends` on, which makes SCAD and MCP. Each column also pays
    ridge u^2 / 2. Arrays have an entry for each column, and the columns of a group agree.

    Solvers rely on two things: groups are disjoint, and a column of zero strength has no kink.
    `descent` is always the negative gradient of the loss with respect to the coefficients.
    """

    scales: Floats
    strengths: Floats
    ridge: Floats
    groups: Indices | None = None  # None if each column stands alone
    ends: Floats | None = None  # None if it is convex
    taper: float = 0.0

    @classmethod
    def none(cls, scales: Floats) -> Self:
        return cls(scales, np.zeros_like(scales), np.zeros_like(scales))

    @property
    def is_convex(self) -> bool:
        return self.ends is None

    @property
    def is_ridge_only(self) -> Mask:
        """By column."""
        return (self.strengths == 0) & (self.ridge > 0)

    def take(self, columns: Indices | Mask) -> Self:
        """For some whole groups."""
        arrays = {k: v[columns] for k, v in self._asdict().items() if isinstance(v, np.ndarray)}
        return self._replace(**arrays)  # type: ignore[arg-type]

    def times(self, share: float) -> Self:
        """For a loss that is summed over this share of the rows."""
        return self._replace(strengths=share * self.strengths, ridge=share * self.ridge)

    def totals(self, values: Floats) -> Floats:
        """For each column, the sum over its group."""
        if self.groups is None:
            return values
        return np.bincount(self.groups, values).astype(float)[self.groups]

    def norms(self, values: Floats) -> Floats:
        return np.abs(values) if self.groups is None else np.sqrt(self.totals(values * values))

    def value(self, params: Floats) -> float:
        u = self.scales * params
        paid = self.norms(u)
        if self.ends is not None:
            paid = np.minimum(paid, self.ends)
            paid -= np.maximum(paid - self.taper * self.ends, 0.0) ** 2 / (2 * self._span)
        return float(self.strengths @ (paid / self.totals(np.ones_like(u))) + self.ridge @ u**2 / 2)

    def linearised(self, params: Floats) -> Self:
        """The convex penalty that has the same slopes at `params`, and lies above this one."""
        if self.ends is None:
            return self
        left = np.clip(self.ends - self.norms(self.scales * params), 0.0, self._span) / self._span
        return self._replace(strengths=self.strengths * left, ends=None)

    @property
    def convex(self) -> Self:
        """Linearised at zero: the lasso that SCAD or MCP starts from."""
        return self._replace(ends=None)

    def shrink(self, u: Floats, step: Floats) -> Floats:
        """The proximal map of `step` times a convex penalty, in terms of u."""
        kept = np.maximum(1 - step * self.strengths / (self.norms(u) + 1e-300), 0.0)
        return kept * u / (1 + step * self.ridge) + 0.0

    def kkt_ratio(self, descent: Floats) -> Floats:
        """norm(gradient) / strength, by group. Zero is optimal for a group where it is up to 1."""
        sizes, free = self.norms(descent / self.scales), self.strengths == 0
        return np.where(free, np.inf, sizes / np.where(free, 1.0, self.strengths))

    def kkt_residual(self, params: Floats, descent: Floats) -> Floats:
        """The negative gradient less the nearest subgradient of the penalty: 0 at the optimum."""
        u = self.scales * params
        descent, sizes = descent / self.scales - self.ridge * u, self.norms(u)
        along = np.where(sizes > 0, u, descent)
        balanced = np.where(
            sizes > 0, self.strengths, np.minimum(self.strengths, self.norms(descent))
        )
        return self.scales * (descent - balanced * (along / (self.norms(along) + 1e-300)))

    @property
    def _span(self) -> Floats:
        assert self.ends is not None
        return (1 - self.taper) * self.ends + 1e-300
