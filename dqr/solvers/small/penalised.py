"""The interior point with a convex penalty, on rows and columns that the client holds.

It minimises  sum rho(y - Z'(u - u0)) + penalty(u),  where the penalty's scales are in Z already.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dqr.penalties.penalty import Penalty
from dqr.solvers.small import hinges
from dqr.solvers.small.kernels import cholesky, cholesky_solve
from dqr.solvers.small.terms import Absolutes, DampedLoss, Loss, Norms
from dqr.typing import Floats

_MAX_STEPS = 80
_STEPS_PAST_THE_GOAL = 4
_TRIAL_STEPS = 6
_RUNGS = 300.0 ** np.arange(6)
_FEASIBLE = 1e-11  # of a column's summed sizes


class Optimum(NamedTuple):
    u: Floats
    slopes: Floats  # the dual: a slope of each row's loss
    gap: float


def approach(
    Z: Floats, y: Floats, tau: float, penalty: Penalty, u0: Floats, mu: float, mu_final: float
) -> Floats:
    """A point near the optimum, with no exact zeros and no certificate."""
    u = u0
    for u, _, reached in _follow_path(Z, y, tau, penalty, u0, mu, mu_final):  # noqa: B007
        if reached <= mu_final:
            break
    return u


def minimise(
    Z: Floats, y: Floats, tau: float, penalty: Penalty, u0: Floats, mu: float, goal: float
) -> Optimum:
    """Close the gap to `goal`, starting from the barrier weight `mu`."""
    if (rotated := _in_row_space(Z, y, penalty, u0)) is not None:
        back, Z, y, penalty, u0 = rotated
        optimum = minimise(Z, y, tau, penalty, u0, mu, goal)
        return optimum._replace(u=back @ optimum.u)

    enough = goal / (len(y) + len(Z))
    # Cones lose digits near their boundary. All else can go on until it is a vertex to rounding.
    crisp = enough / (20 if penalty.groups is not None else 2000)
    rounding = _FEASIBLE * np.abs(Z).sum(axis=1)
    best = Optimum(u0, np.zeros(len(y)), np.inf)
    free = np.flatnonzero((penalty.strengths == 0) & (penalty.ridge == 0))
    for first in (mu, 1e5 * mu):  # a path that is joined higher up is longer, and better centred
        n_crisp = 0
        for u, loss, reached in _follow_path(Z, y, tau, penalty, u0, max(first, enough), crisp):
            if reached > 100 * enough:
                continue
            gradient = np.dot(Z, loss.slopes)
            if (np.abs(gradient[free]) > rounding[free]).any():
                loss.balance(free)
                gradient = np.dot(Z, loss.slopes)
            for snapped in _with_zeros(penalty, u, gradient, goal):
                gap = hinges.gap(loss.state, y - (snapped - u0) @ Z)
                gap += _penalty_gap(penalty, snapped, gradient, rounding)
                if gap < best.gap or (gap <= goal and reached <= crisp):
                    best = Optimum(snapped, loss.slopes, gap)
                if gap <= goal:
                    break
            n_crisp += reached <= crisp
            if n_crisp > (0 if best.gap <= goal else _STEPS_PAST_THE_GOAL):
                break
        if best.gap <= 4 * goal:
            break
    return best


def _with_zeros(penalty: Penalty, u: Floats, gradient: Floats, goal: float) -> list[Floats]:
    """What a group pays, times its dual's slack, is about mu. The lesser of the two is a zero."""
    slack = np.maximum(1 - penalty.pressure(penalty.scales * gradient), 0.0)
    paid = np.where(penalty.strengths > 0, penalty.strengths * penalty.norms(u), np.inf)
    return [np.where(paid < goal * share, 0.0, u) for share in (100 * slack + 1e-4, slack / 100)]


@np.errstate(all="ignore")  # a breakdown shows in the gap
def _step(
    terms: list[Loss | Absolutes | Norms], ridge: Floats, u: Floats, mus: tuple[float, float, float]
) -> tuple[Floats, float, float]:
    """One predictor and corrector. Returns the new u, mu and infeasibility."""
    (mu, infeasibility, mu_final), (loss, *others) = mus, terms
    n_pairs, is_linear = 2 * sum(term.count for term in terms), not ridge.any()
    assert isinstance(loss, Loss)
    factor = loss.curvature()
    for term in others:
        assert not isinstance(term, Loss)
        term.add_curvature(factor)
        is_linear &= isinstance(term, Absolutes)
    factor.flat[: len(u) * (len(factor) + 1) : len(factor) + 1] += ridge
    cholesky(factor, len(u))

    def direction() -> tuple[Floats, float, float]:
        move = -ridge * u
        for term in terms:
            term.add_pull(move)
        cholesky_solve(factor, move)
        dual, primal = map(min, zip(*[term.direct(move) for term in terms], strict=True))
        return (move, dual, primal) if is_linear else (move, min(dual, primal), min(dual, primal))

    _, dual, primal = direction()
    dual, primal = min(dual, 1.0), min(primal, 1.0)
    predicted = sum(term.slack_after(dual, primal) for term in terms) / n_pairs
    target = hinges.next_target(mu, predicted, infeasibility * (1 - dual), mu_final)
    for term in terms:
        term.aim(target)
    move, dual, primal = direction()
    dual, primal = hinges.safe_steps(dual, primal)
    mu = sum(term.advance(dual, primal) for term in terms) / n_pairs
    return u + primal * move, mu, infeasibility * (1 - dual)


def _follow_path(
    Z: Floats, y: Floats, tau: float, penalty: Penalty, u: Floats, mu: float, mu_final: float
) -> Iterator[tuple[Floats, Loss, float]]:
    """The iterates, with the barrier weight that each has reached.

    Joining the path low down saves steps. If the optimum is far away, the weight rises instead of
    falling, and the path is joined again higher up.
    """
    for first in mu * _RUNGS:
        for k, iterate in enumerate(_iterates(Z, y, tau, penalty, u, first, mu_final)):
            if k == _TRIAL_STEPS and iterate[2] > first / 2 > mu_final and first < mu * _RUNGS[-1]:
                break
            yield iterate
        else:
            return


def _iterates(
    Z: Floats, y: Floats, tau: float, penalty: Penalty, u: Floats, mu: float, mu_final: float
) -> Iterator[tuple[Floats, Loss, float]]:
    loss, strengths = Loss(Z, y, tau, mu), penalty.strengths
    if len(Z) > len(y):
        loss = DampedLoss(Z, y, tau, mu, float(np.abs(y).mean() + np.abs(u[1:] @ Z[1:]).mean()))
    terms: list[Loss | Absolutes | Norms] = [loss]
    alone = penalty.totals(np.ones(len(u))) == 1
    if len(columns := np.flatnonzero(alone & (strengths > 0))):
        terms.append(Absolutes(columns, strengths[columns], u, mu))
    if penalty.groups is not None and len(columns := np.flatnonzero(~alone & (strengths > 0))):
        terms.append(Norms(columns, penalty.groups[columns], strengths[columns], u, mu))

    infeasibility, floor, reached = mu, mu_final, [mu]
    for _ in range(_MAX_STEPS):
        u, mu, infeasibility = _step(terms, penalty.ridge, u, (mu, infeasibility, floor))
        if not mu > 0:
            return
        reached.append(max(mu, infeasibility))
        yield u, loss, reached[-1]
        if reached[-_TRIAL_STEPS:][0] / 2 < reached[-1] < 1e-5 * reached[0]:
            return  # rounding lets it get no further
        if mu <= mu_final:  # from here on, steps stay at this weight and only mend the dual
            floor = 100 * mu


def _penalty_gap(penalty: Penalty, u: Floats, gradient: Floats, rounding: Floats) -> float:
    """P(u) + P*(g) - g'u. It is infinite unless the gradient is feasible, to within rounding."""
    strengths, ridge, share = penalty.strengths, penalty.ridge, 1 / penalty.totals(np.ones(len(u)))
    size, pull = penalty.norms(u), penalty.norms(gradient)
    excess = np.maximum(pull - strengths, 0.0)
    feasible = excess <= penalty.norms(rounding)
    if not (feasible | (ridge > 0)).all():
        return np.inf
    # The norm holds the gradient up to its strength, and the ridge holds the excess.
    held = np.minimum(pull, strengths) / (pull + 1e-300)
    by_norm = np.maximum(strengths * size - held * penalty.totals(gradient * u), 0.0)
    missed = np.maximum(np.abs((1 - held) * gradient - ridge * u) - rounding, 0.0)
    return float(by_norm @ share + np.sum(missed[ridge > 0] ** 2 / (2 * ridge[ridge > 0])))


def _in_row_space(
    Z: Floats, y: Floats, penalty: Penalty, u0: Floats
) -> tuple[Floats, Floats, Floats, Penalty, Floats] | None:
    """Under a ridge alone, more columns than rows can be traded for as many as there are rows.

    Returns the matrix that leads back, and the smaller problem.
    """
    ridged = (penalty.strengths == 0) & (penalty.ridge > 0)
    if ridged.sum() <= len(y):
        return None
    roots, m, others = np.sqrt(penalty.ridge[ridged]), len(y), np.flatnonzero(~ridged)
    Q, R = np.linalg.qr(Z[ridged] / roots[:, None])
    back = np.zeros((len(Z), len(others) + m))
    back[others, np.arange(len(others))], back[ridged, len(others) :] = 1.0, Q / roots[:, None]
    u = np.concatenate([u0[others], (roots * u0[ridged]) @ Q])
    rest = penalty.take(others)
    smaller = Penalty(
        np.ones(len(u)), np.append(rest.strengths, np.zeros(m)), np.append(rest.ridge, np.ones(m))
    )
    return back, np.vstack([Z[others], R]), y - (back @ u - u0) @ Z, smaller, u
