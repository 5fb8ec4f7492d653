"""The retained pairs as a problem of their own, with all other rows as a linear term.

A row that is not retained keeps its dual, and its loss is at least that dual times its residual.
So the subproblem's optimum is a lower bound for all the data, and is their optimum if none of
those rows changed sides. If too few rows are retained it has no optimum. A box around the centre
then stops the step, which is still of use, but bounds nothing.
"""

from typing import NamedTuple, Self

import numpy as np

from dqr.passes.panel.pairs import curvature_weights, kinks
from dqr.passes.panel.profile import Profile
from dqr.passes.panel.rows import PanelRows, Runs, symmetric
from dqr.passes.retained import Rows
from dqr.penalties.penalty import Penalty
from dqr.solvers.interior_point import levels
from dqr.solvers.interior_point.path import Program
from dqr.solvers.panel.summary import Panel
from dqr.solvers.problem import Problem
from dqr.solvers.quantiles import typical_size
from dqr.typing import Floats


class Step(NamedTuple):
    params: Floats
    gain: float  # in the subproblem's objective
    gap: float  # of the subproblem, and infinite if the box stopped the step


class Subproblem(NamedTuple):
    """Each level's pivot, and its near rows, in the coordinates of `Panel.step`."""

    rows: PanelRows
    residuals: Floats
    w: Floats
    dual: Floats
    leverage: Floats  # of each pair; a pivot has that of its level's first

    @classmethod
    def of(cls, panel: Panel, pairs: Rows, tau: float) -> Self:
        own, k, p = pairs.vectors, panel.n_factors, panel.n_slopes
        jumps = kinks(own["dual"] > 0, pairs.w, own["pivot_weight"], own["pivot_dual"], tau)
        # A level in which no row can trade with the pivot has nothing to solve for.
        runs = Runs.of(own["pivot"] * 2)
        if not (can_trade := runs.sums(jumps) > 0).all():
            pairs = pairs.take(runs.spread(can_trade))
            runs = Runs.of((own := pairs.vectors)["pivot"] * 2)
        is_profiled = own["pivot_weight"][runs.edges[:-1]] > 0
        firsts = runs.edges[:-1][is_profiled]

        def joined(of_rows: Floats, of_pivots: Floats | None = None) -> Floats:
            values = 0 if of_pivots is None else of_pivots[..., firsts]
            return np.ascontiguousarray(np.insert(of_rows, firsts, values, axis=-1))

        codes = panel.recoded(pairs.X[:, p:].T.astype(np.intp))
        rows = PanelRows(
            joined(panel.summary.basis.rows(pairs.X[:, :p])),
            joined(codes[:k], codes[k:]),
            int(panel.is_free.sum()),
            Runs(runs.edges + np.append(0, np.cumsum(is_profiled)), is_profiled),
        )
        w, dual = joined(pairs.w, own["pivot_weight"]), joined(own["dual"], own["pivot_dual"])
        return cls(rows, joined(pairs.y), w, dual, joined(own["leverage"], own["leverage"]))

    def hessian(self, tau: float, width: float, widest: float) -> Floats:
        """As in `dqr.passes.scan.Newton`, whose arguments these are."""
        runs, windows = self.rows.runs, np.minimum(self.leverage * width, widest)
        found = Profile(self.residuals, self.dual, runs.edges[:-1], np.empty(0))
        densities = 0.5 / np.maximum(windows, np.abs(self.residuals))
        return symmetric(self.rows.gram(curvature_weights(runs, found, self.w, densities, tau)))

    def solve(
        self,
        panel: Panel,
        problem: Problem,
        centre: Floats,
        descent: Floats,
        reach: float,
        scale: float,
        goal: float,
    ) -> Step:
        """`descent` is that of all rows, and `scale` their typical residual.

        In each coordinate, the box lets the step move a typical row's fit by `reach`.
        """
        units = np.append(panel.units, 1 + 2 * panel.rarity[panel.is_free])
        box = reach * units
        rows, tau, m, p = self.rows, problem.tau, len(self.w), len(self.rows.dense)
        penalty, origin = _in_coordinates(panel, problem, centre)
        gradient, usual = panel.gradient(descent), typical_size(self.w, 0.0) or 1.0
        tilts = gradient - rows.rmatvec(self.dual), np.append(-rows.runs.sums(self.dual), 0.0)

        # Two more rows for each coordinate, whose losses add up to a constant inside the box.
        steepness = 2 * np.abs(gradient) + usual
        walls, n = np.append(steepness, -steepness), 2 * len(box)
        codes = np.full((len(rows.codes), n), rows.n_coded, np.int32)
        codes[:1] = np.tile(np.append([rows.n_coded] * p, range(rows.n_coded)), 2)
        boxed = PanelRows(
            np.hstack([rows.dense, *[np.eye(p, len(box))] * 2]),
            np.hstack([rows.codes, codes]),
            rows.n_coded,
            Runs(np.append(rows.runs.edges, m + n), np.append(rows.runs.is_profiled, False)),
        )
        y = np.concatenate([self.w * self.residuals, steepness * box, steepness * box])
        Z = levels.LevelSystem(boxed, np.append(self.w, walls), *tilts)
        mu = 0.3 * (typical_size(y[:m], problem.summary.noise(centre) * usual) or usual * reach)
        (x, dual, gap, _), after = levels.minimise(Program(Z, y, tau, origin, penalty), mu, goal)

        params = centre + panel.step(x - origin)
        if problem.penalty is not None:
            params[:p] = x[:p] / penalty.scales[:p]  # with its exact zeros
        excess = after[:m] @ (tau - (after[:m] < 0) - self.dual / self.w)
        gain = gradient @ (x - origin) - excess + penalty.value(origin / penalty.scales)
        gain -= penalty.value(x / penalty.scales)
        # What the walls leave of the gradient could lower the loss beyond them.
        held_back = np.abs(np.subtract(*np.split(dual[m:], 2))) * steepness @ units
        is_inside = (after[m:] > 1e-4 * y[m:]).all()
        return Step(
            params, float(gain), gap + max(reach, scale) * held_back if is_inside else np.inf
        )


def _in_coordinates(panel: Panel, problem: Problem, centre: Floats) -> tuple[Penalty, Floats]:
    """The penalty, linearised at the centre, and the centre itself.

    Under a penalty, the basis only divides each column by the penalty's scale.
    """
    if problem.penalty is None:
        return Penalty.none(np.ones(panel.rank)), np.zeros(panel.rank)
    used = np.append(np.ones(panel.n_slopes, dtype=bool), panel.is_free)
    penalty = problem.penalty.linearised(centre).take(used)
    return penalty, (centre * problem.penalty.scales)[used]
