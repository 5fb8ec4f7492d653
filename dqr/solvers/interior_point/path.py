"""One problem from start to certificate: join the central path, follow it, and check the answer.

It minimises  sum rho(y - Z'(x - origin)) + penalty(x),  with the penalty's scales already in Z.
The certificate is the duality gap, taken afresh from the point and the duals as a sum of terms
that are all positive. It is infinite unless the duals meet their constraints to within rounding.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from dqr.compiling import compiled
from dqr.penalties.penalty import Penalty
from dqr.solvers import tuning
from dqr.solvers.interior_point import hinges, systems
from dqr.solvers.interior_point.driver import follow, follow_compiled
from dqr.solvers.interior_point.linalg import cholesky_solve
from dqr.solvers.interior_point.terms import terms_of
from dqr.solvers.interior_point.vertex import nearest_vertex
from dqr.typing import Floats, Indices

_MAX_STEPS = 100
_MAX_SYSTEM_STEPS = 400  # its rows are not reduced first, and extreme quantiles take many steps
_POLISHING_STEPS = 4
# Joining the path low down saves steps, but stalls if the optimum is far. These are the retries.
_BOOSTS = (1.0, 30.0, 1e3, 1e5, 1e8, 1e12)
_FEASIBLE = 1e-11  # of the sum of a column's sizes
_NO_ROWS = np.empty(0, np.intp)


class Program(NamedTuple):
    """The rows, and the point `origin` at which `y` holds their residuals."""

    Z: Any
    y: Floats
    tau: float
    origin: Floats
    penalty: Penalty | None = None

    @property
    def is_compiled(self) -> bool:
        return self.penalty is None and len(self.origin) < tuning.COMPILED_COLUMNS

    def residuals(self, x: Floats) -> Floats:
        return self.y - (x - self.origin) @ self.Z

    def packed(self) -> Program:
        """With each column of the regression contiguous, as the compiled loops need."""
        is_dense = isinstance(self.Z, np.ndarray)
        return self._replace(Z=np.ascontiguousarray(self.Z)) if is_dense else self

    def at(self, x: Floats) -> Program:
        """The same program, posed about x."""
        return self._replace(y=self.residuals(x), origin=x)


class Optimum(NamedTuple):
    x: Floats
    dual: Floats  # a subgradient of each row's loss, between tau - 1 and tau
    gap: float  # how far the objective can be above the least
    fitted: Indices = _NO_ROWS  # without a penalty, the rows that define the vertex


class Path:
    def __init__(self, program: Program, mu: float, may_rejoin: bool) -> None:
        self.program, self.x = program, program.origin.copy()
        self.state = hinges.start(program.y, mu)
        self._terms = None if program.penalty is None else terms_of(program, self.state, mu)
        self._is_system = isinstance(program.Z, systems.System)
        n_steps = _MAX_SYSTEM_STEPS if self._is_system else _MAX_STEPS
        self._history, self._n_steps = np.full((n_steps + 1, 2), mu), 0
        self._may_rejoin = may_rejoin

    @property
    def reached(self) -> float:
        return float(self._history[self._n_steps].max())

    @property
    def dual(self) -> Floats:
        return self.state[hinges.A] - (1 - self.program.tau)

    def follow(self, target: float, floor: float, most_steps: int = _MAX_SYSTEM_STEPS) -> bool:
        """Returns whether it took any step."""
        Z, tau, before = self.program.Z, self.program.tau, self._n_steps
        history = self._history[: before + most_steps + 1]
        arguments = Z, tau, self.state, self._terms, self.x, history, before
        run = follow_compiled if self.program.is_compiled else np.errstate(all="ignore")(follow)
        # A system may join the path very high up, so only a stall near the floor is rounding's.
        low = min(1e-5 * history[0, 0], 1e8 * floor if self._is_system else np.inf)
        self._n_steps = run(*arguments, target, floor, low, self._may_rejoin)
        return self._n_steps > before


def paths(program: Program, mu: float, target: float, floor: float) -> Iterator[Path]:
    """Paths joined ever higher up, each followed down to `target` or as far as it goes."""
    program = program.packed()
    for boost in _BOOSTS:
        path = Path(program, boost * mu, may_rejoin=boost < _BOOSTS[-1])
        path.follow(target, floor)
        if path.reached <= max(target, boost * mu / 2) or boost == _BOOSTS[-1]:
            yield path


def approach(program: Program, mu: float, mu_final: float) -> Floats:
    """A point near the optimum, with no exact zeros and no certificate."""
    path = next(paths(program, mu, mu_final, mu_final / 100))
    return path.x if np.isfinite(path.x).all() else program.origin


def minimise(program: Program, mu: float, goal: float) -> Optimum:
    """Close the gap to `goal`, starting from the barrier weight `mu`."""
    if (rotated := _in_row_space(program)) is not None:
        optimum = minimise(rotated[1], mu, goal)
        return optimum._replace(x=rotated[0] @ optimum.x)
    (p, m), penalty = program.Z.shape, program.penalty
    enough = goal / (m + p)  # the gap is about this many times the barrier weight
    if penalty is None:
        first_check = final = enough / 10
    else:  # cones lose digits near their boundary, and all else can go on to rounding
        first_check, final = 100 * enough, enough / (2000 if penalty.groups is None else 20)

    best = Optimum(program.origin, np.zeros(m), np.inf)
    for attempt, path in enumerate(paths(program, max(mu, enough), first_check, final / 100)):
        found = _at_a_vertex(path, final) if penalty is None else _polished(path, final, goal)
        best = found if found.gap < best.gap else best
        rounding = 1e-14 * m * float(np.abs(best.x - program.origin).max()) * (penalty is None)
        if best.gap <= 4 * goal + rounding or attempt == 2:
            break
    return best


def minimise_system(
    program: Program,
    mu: float,
    goal: float,
    certify: Callable[[Path, float], tuple[Optimum, Floats]],
) -> tuple[Optimum, Floats]:
    """`minimise` for a `System`. `certify` gives a path's answer, with the residuals there."""
    enough = goal / (len(program.y) + len(program.origin))
    best = Optimum(program.origin, 0 * program.y, np.inf), program.y
    for attempt, path in enumerate(paths(program, max(mu, enough), enough / 2, enough / 200)):
        for _ in range(_POLISHING_STEPS):
            best = min(best, certify(path, goal), key=lambda each: each[0].gap)
            if best[0].gap <= goal or not path.follow(0.0, enough / 200, most_steps=1):
                break
        if best[0].gap <= 4 * goal or attempt == 2:
            break
    return best


def _at_a_vertex(path: Path, final: float) -> Optimum:
    Z, _, tau, *_ = path.program
    residuals = path.program.residuals(path.x)
    if not _is_feasible(Z, path.state[hinges.A], tau):
        return Optimum(path.x, path.dual, np.inf)
    inner_gap = hinges.gap(path.state, residuals)
    move, fitted = nearest_vertex(Z, residuals, 100 * final / min(tau, 1 - tau))
    if (gap := hinges.gap(path.state, residuals)) <= inner_gap + 2 * final * len(residuals):
        return Optimum(path.x + move, path.dual, gap, fitted)
    return Optimum(path.x, path.dual, inner_gap, fitted)


@compiled
def _is_feasible(Z: Floats, a: Floats, tau: float) -> bool:
    worst = size = 0.0
    for z in Z:
        violation = total = 0.0
        for i in range(len(z)):
            violation += z[i] * (a[i] - (1.0 - tau))
            total += abs(z[i])
        worst, size = max(worst, abs(violation)), max(size, total)
    return worst <= 10 * _FEASIBLE * size


@np.errstate(all="ignore")  # a breakdown shows in the gap
def _polished(path: Path, final: float, goal: float) -> Optimum:
    """The best of the last iterates, with exact zeros. The very last may have broken down."""
    Z, _, _, origin, penalty = path.program
    assert penalty is not None
    best, n_extra = Optimum(origin, np.zeros(Z.shape[1]), np.inf), 0
    rounding = _FEASIBLE * abs(Z).sum(axis=1)
    free = np.flatnonzero((penalty.strengths == 0) & (penalty.ridge == 0))
    while True:
        gradient, is_final = systems.rmatvec(Z, path.dual), path.reached <= final
        if (np.abs(gradient[free]) > rounding[free]).any():
            _restore_feasibility(Z[free], path.state, gradient[free])
            gradient = systems.rmatvec(Z, path.dual)
        for x in with_zeros(penalty, path.x, gradient, goal):
            x = x if penalty.groups is None else _through_ties(path, x)
            gap = hinges.gap(path.state, path.program.residuals(x))
            gap += penalty_gap(penalty, x, gradient, rounding)
            if gap < best.gap or (gap <= goal and is_final):
                best = Optimum(x, path.dual, gap)
            if gap <= goal:
                break
        n_extra += is_final
        if n_extra > (0 if best.gap <= goal else _POLISHING_STEPS):
            return best
        # From the final weight on, steps stay there and only mend the dual.
        if not path.follow(0.0, path.reached if is_final else final / 100, most_steps=1):
            return best


def _through_ties(path: Path, x: Floats) -> Floats:
    """Cones stop short of rounding, so move onto the tied rows, for later steps to see them so."""
    state, used = path.state, np.flatnonzero(x)
    weights = state[hinges.Q] * (np.minimum(state[hinges.A], state[hinges.S]) > 1e-5)
    if np.count_nonzero(weights) <= len(used):
        return x
    Z, residuals = path.program.Z[used], path.program.residuals(x)
    systems.factorise(factor := systems.gram(Z, weights), len(used))
    cholesky_solve(factor, step := systems.rmatvec(Z, weights * residuals))
    is_better = hinges.gap(state, residuals - step @ Z) < hinges.gap(state, residuals)
    return x + is_better * np.bincount(used, step, len(x))


def _restore_feasibility(Z: Any, state: Floats, gradient: Floats) -> None:
    """Take out the gradient that rounding has left in free columns, if the duals have room."""
    a, s = state[hinges.A], state[hinges.S]
    room = np.minimum(a, s)
    systems.factorise(factor := systems.gram(Z, room), len(gradient))
    cholesky_solve(factor, gradient)
    if np.abs(shares := gradient @ Z).max() < 0.5:
        a -= room * shares
        s += room * shares


def with_zeros(penalty: Penalty, x: Floats, gradient: Floats, goal: float) -> list[Floats]:
    """A group's penalty times its dual's slack is about mu, and the lesser of the two is a zero."""
    slack = np.maximum(1 - penalty.kkt_ratio(penalty.scales * gradient), 0.0)
    paid = np.where(penalty.strengths > 0, penalty.strengths * penalty.norms(x), np.inf)
    return [np.where(paid < goal * share, 0.0, x) for share in (100 * slack + 1e-4, slack / 100)]


def penalty_gap(penalty: Penalty, x: Floats, gradient: Floats, rounding: Floats) -> float:
    """Fenchel's gap P(x) + P*(g) - g'x. It is infinite unless g is feasible, to within rounding."""
    strengths, ridge, share = penalty.strengths, penalty.ridge, 1 / penalty.totals(np.ones(len(x)))
    size, slope = penalty.norms(x), penalty.norms(gradient)
    if not ((slope - strengths <= penalty.norms(rounding)) | (ridge > 0)).all():
        return np.inf
    # The norm balances the gradient up to its strength, and the ridge balances the excess.
    balanced = np.minimum(slope, strengths) / (slope + 1e-300)
    by_norm = np.maximum(strengths * size - balanced * penalty.totals(gradient * x), 0.0)
    missed = np.maximum(np.abs((1 - balanced) * gradient - ridge * x) - rounding, 0.0)
    return float(by_norm @ share + np.sum(missed[ridge > 0] ** 2 / (2 * ridge[ridge > 0])))


def _in_row_space(program: Program) -> tuple[Floats, Program] | None:
    """Under a ridge alone, more columns than rows can be traded for as many as there are rows.

    Returns the matrix that leads back, and the smaller program.
    """
    Z, y, tau, origin, penalty = program
    if penalty is None or (ridged := penalty.is_ridge_only).sum() <= len(y):
        return None
    Z = Z if isinstance(Z, np.ndarray) else Z.toarray()
    roots, m, others = np.sqrt(penalty.ridge[ridged]), len(y), np.flatnonzero(~ridged)
    Q, R = np.linalg.qr(Z[ridged] / roots[:, None])
    back = np.zeros((len(Z), len(others) + m))
    back[others, np.arange(len(others))], back[ridged, len(others) :] = 1.0, Q / roots[:, None]
    x = np.concatenate([origin[others], (roots * origin[ridged]) @ Q])
    rest = penalty.take(others)
    strengths, ridge = np.append(rest.strengths, np.zeros(m)), np.append(rest.ridge, np.ones(m))
    smaller = Penalty(np.ones(len(x)), strengths, ridge)
    return back, Program(np.vstack([Z[others], R]), program.residuals(back @ x), tau, x, smaller)
