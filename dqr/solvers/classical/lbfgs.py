"""Limited-memory BFGS on the rounded-off loss. It forms no matrix, and needs a smooth penalty."""

from collections import deque

from dqr.solvers.batch import Steps
from dqr.solvers.classical.monitor import Monitor
from dqr.typing import Floats

_MEMORY = 20


def steps(monitor: Monitor) -> Steps:
    u, ridge = monitor.u_of(monitor.start), monitor.penalty.ridge
    first = 1 / (monitor.summary.moments.weight / monitor.scale * monitor.spread**2 + ridge)
    history: deque[tuple[Floats, Floats]] = deque(maxlen=_MEMORY)
    descent = monitor.descent((yield monitor.ask(monitor.start))) - ridge * u
    while True:
        move = _direction(descent, first, history)
        for _ in range(20):
            new_descent = monitor.descent(
                (yield monitor.ask(monitor.params_of(u + move)))
            ) - ridge * (u + move)
            # On a convex function, the slopes at both ends show whether a step overshot.
            before, after = float(descent @ move), float(new_descent @ move)
            if after >= -0.5 * before or before <= 0:
                break
            move *= max(before / (before - after), 0.1)
        if after < before:
            history.append((move, descent - new_descent))
        u, descent = u + move, new_descent


def _direction(descent: Floats, first: Floats, history: deque[tuple[Floats, Floats]]) -> Floats:
    """The two-loop recursion, from the diagonal guess `first` at the inverse Hessian."""
    direction, shares = descent.copy(), []
    for move, change in reversed(history):
        shares.append(move @ direction / (move @ change))
        direction -= shares[-1] * change
    direction *= first
    if history:
        move, change = history[-1]
        direction *= move @ change / (change**2 @ first)
    for move, change in history:
        direction += (shares.pop() - change @ direction / (move @ change)) * move
    return direction
