"""Powell's loss on rows that the client holds.

As a function of its fitted value, a row's loss has a convex kink at y, and a concave one at each
limit that y is not on. Replacing the concave parts by their tangents leaves a weighted check loss
and a linear term. Its exact optimum has a lower loss, unless the point is stationary already.
"""

from typing import NamedTuple, Self

import numpy as np

from dqr.blocks.limits import LIMITS
from dqr.solvers import in_memory
from dqr.typing import Floats, Mask

_MAX_STEPS = 100


class CensoredRows(NamedTuple):
    """y and the limits are measured from the fit at x = 0."""

    Z: Floats
    y: Floats
    lower: Floats
    upper: Floats
    w: Floats
    tau: float
    noise: float
    tilt: Floats  # the negative gradient of all other rows

    @classmethod
    def of(
        cls,
        Z: Floats,
        y: Floats,
        w: Floats,
        vectors: dict[str, Floats],
        fitted: Floats,
        tau: float,
        noise: float,
    ) -> Self:
        lower, upper = (
            vectors.get(k, end) - fitted for k, end in zip(LIMITS, (-np.inf, np.inf), strict=True)
        )
        return cls(Z, y - fitted, lower, upper, w, tau, noise, np.zeros(len(Z)))

    def gain(self, x: Floats) -> float:
        """Row by row, so that outliers cost no digits."""
        before, after = (np.clip(each, self.lower, self.upper) for each in (0.0, x @ self.Z))
        slopes = self.tau - (self.y < before)
        excess = (self.y - after) * (self.tau - (self.y < after) - slopes)
        return float(self.w @ (slopes * (after - before) - excess) + self.tilt @ x)

    def descend(self, x: Floats, reach: float) -> tuple[Floats, float]:
        """A stationary point and its gap, which is infinite if nothing stops it within `reach`."""
        sides = self._sides(x)
        for _ in range(_MAX_STEPS):
            step, gap = self._majorised(x, *sides, reach)
            if gap == np.inf:
                return x, gap
            x, before, sides = x + step, sides, self._sides(x + step)
            if all(map(np.array_equal, before, sides, strict=True)):
                return x, gap
        return x, np.inf

    def refit(self, x: Floats, margin: float = 0.0) -> Floats:
        """The plain fit of the rows whose fit is inside the limits (Buchinsky, 1994)."""
        fitted = x @ self.Z
        rows = (self.lower + margin < fitted) & (fitted < self.upper - margin)
        if rows.sum() < len(x):
            return x
        Z, y = self.Z[:, rows] * self.w[rows], (self.y - fitted)[rows] * self.w[rows]
        return x + in_memory.minimise(Z, y, self.tau, self.noise * np.median(self.w)).x

    def _sides(self, x: Floats) -> tuple[Mask, Mask]:
        """The rows whose fit has passed a concave kink: the lower limit, and the upper."""
        fitted = x @ self.Z
        under, over = fitted < self.lower - self.noise, fitted > self.upper + self.noise
        return under & (self.y > self.lower), over & (self.y < self.upper)

    def _majorised(self, x: Floats, under: Mask, over: Mask, reach: float) -> tuple[Floats, float]:
        tau, Z = self.tau, self.Z
        # The loss's slopes for a positive and a negative residual, but for the concave kinks.
        above, below = tau * (self.y > self.lower), (1 - tau) * (self.y < self.upper)
        w = self.w * (above + below)
        tilt = self.tilt + Z @ (self.w * (above + (1 - tau) * over - tau * under) - tau * w)
        # A row far above the fit has the linear loss that the tilt stands for.
        far = tilt / tau, (np.linalg.norm(tilt) / tau + 1.0) * reach
        rows, y = np.column_stack([Z * w, far[0]]), np.append(w * (self.y - x @ Z), far[1])
        step, _, gap, _ = in_memory.minimise(rows, y, tau, self.noise * float(np.median(self.w)))
        return step, gap if far[0] @ step < far[1] / 2 else np.inf


def search(rows: CensoredRows, scale: float, n_restarts: int, rng: np.random.Generator) -> Floats:
    """The best local minimum from several starts, for rows whose plain fit is at x = 0.

    The plain fit is flattened by the censoring. Refits to the rows that are well inside the limits
    undo that (Chernozhukov and Hong, 2002). Further starts are drawn around the best so far.
    """
    (p, m), reach = rows.Z.shape, 1e4 * (scale + float(np.abs(rows.y).mean()))
    starts = [np.zeros(p)]
    for margin in (scale, scale / 2, 0.0, 0.0):
        starts.append(rows.refit(starts[-1], margin))
    starts = starts if n_restarts else [max(starts, key=rows.gain)]
    best = max((rows.descend(start, reach)[0] for start in starts), key=rows.gain)
    for k in range(n_restarts):
        start = best + rng.normal(size=p) * scale * 2.0 ** (k % 5) / np.sqrt(m)
        start = rows.refit(start) if k % 2 else start
        best = max(best, rows.descend(start, reach)[0], key=rows.gain)
    return best
