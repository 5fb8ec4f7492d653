"""Limited-memory BFGS on the rounded-off loss. It forms no matrix, and needs a smooth penalty."""

from collections import deque

from dqr.solvers.batch import Steps
from dqr.solvers.named.run import Run
from dqr.typing import Floats

_MEMORY = 20


def steps(run: Run) -> Steps:
    u, ridge = run.u_of(run.start), run.penalty.ridge
    first = 1 / (run.census.moments.weight / run.scale * run.spread**2 + ridge)
    history: deque[tuple[Floats, Floats]] = deque(maxlen=_MEMORY)
    pull = run.pull((yield run.ask(run.start))) - ridge * u
    while True:
        move = _direction(pull, first, history)
        for _ in range(20):
            new_pull = run.pull((yield run.ask(run.params_of(u + move)))) - ridge * (u + move)
            # On a convex function, the slopes at both ends show whether a step overshot.
            before, after = float(pull @ move), float(new_pull @ move)
            if after >= -0.5 * before or before <= 0:
                break
            move *= max(before / (before - after), 0.1)
        if after < before:
            history.append((move, pull - new_pull))
        u, pull = u + move, new_pull


def _direction(pull: Floats, first: Floats, history: deque[tuple[Floats, Floats]]) -> Floats:
    """The two-loop recursion, from the diagonal guess `first` at the inverse Hessian."""
    direction, shares = pull.copy(), []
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
