"""How many rows to sample and to hold. These choices set the speed, never the answer.

`tail` is the smaller of tau and 1 - tau. *Drift* is the error of a fit, counted in the rows that
lie between it and the optimum.
"""

from math import isqrt, sqrt

from dqr import config
from dqr.blocks.block import Block

_COPIES = 3  # held rows as they arrive, joined, and in the solver's coordinates
_FEWEST_ROWS_PER_COLUMN = 12
TIED_BAND = 4  # times the rows on the fit


def capacity(p: int) -> int:
    """Rows that the client may hold at once."""
    return config.client_memory() // (8 * _COPIES * (p + 5))


def max_columns() -> int:
    return max(isqrt(config.client_memory() // (8 * _COPIES * _FEWEST_ROWS_PER_COLUMN)) - 5, 0)


def max_working_set_columns() -> int:
    """With a working set, the client holds some dozens of vectors over all columns."""
    return config.client_memory() // 512


def dense_rows(p: int) -> int:
    """Rows that a penalised solve may write out in full. It can take all of the client's room."""
    return max(capacity(p), _FEWEST_ROWS_PER_COLUMN * min(p, max_columns()))


def is_tall(n: int, p: int, selects: bool) -> bool:
    """Whether a penalised fit should hold some rows of all columns, and not the reverse.

    Under a penalty that `selects`, few columns are in use, and so all rows are cheap for longer.
    """
    if p > max_columns() or n < _FEWEST_ROWS_PER_COLUMN * p:
        return False
    return n > min(30_000 + 100 * p if selects else 4000 + 60 * p, capacity(p))


def too_large(need: str) -> ValueError:
    return ValueError(
        f"This fit needs {need} on the client, which is more than the Dask setting "
        "'dqr.memory.client' allows. Raise that, or raise alpha so that fewer columns are used."
    )


def direct_rows(p: int, tail: float) -> float:
    """Up to this many rows, passes cost more than they save the small solver."""
    return max(2.5e6 / _solve_cost(p), 3 * _quick_sample(0, p, tail))


def sample_rows(n: float, p: int, tail: float, passes_are_cheap: bool, capacity: int) -> float:
    if n <= min(direct_rows(p, tail), capacity):
        return n
    size = _quick_sample(n, p, tail)
    if not passes_are_cheap:
        # Go straight to a band. Its size falls as the sample's square root, and this is where
        # the two are about equal (Portnoy and Koenker, 1997).
        size = max(size, min((n * p) ** (2 / 3), n / 4))
    return min(size, 0.9 * capacity)


def _quick_sample(n: float, p: int, tail: float) -> float:
    return max(25 * p + sqrt(n * p) * min(2.5, 50 / p), 3 * p / tail)


def newton_rows(n: int, p: int, tail: float, drift: float) -> float:
    """Near rows for a Hessian: few enough to cost less than the pass and to stay local."""
    return min(max(60 * p, min(4 * drift, n / (2.5 * p))), max(n * tail, 10 * p))


def drift_after_newton(step: float, n_near: int, p: int, design_effect: float) -> float:
    """The error of the Hessian, plus the noise in the count of rows that the step crossed."""
    hessian_error = 0.04 + sqrt(p * design_effect / max(n_near, 1))
    return step * hessian_error + sqrt(0.8 * p * step * design_effect) + p / 2


def band_rows(drift: float, p: int, margin: float = 4.5) -> float:
    """A band that reaches `margin` times the drift on each side."""
    return 2 * margin * drift + 10 * p


def band_can_hold(n_tied: float, n: int, capacity: int) -> bool:
    """Whether a band can take in the rows on the fit, and the next values on either side."""
    return TIED_BAND * n_tied <= min(n / 3, capacity / 1.5)


def affordable_band(n: int, p: int, n_problems: int) -> float:
    """A band that costs about as much to solve as one more pass over rows in memory."""
    # In a batch, problems share the reading of X and the fixed cost of a pass.
    pass_cost = 3e5 + 4 * n + (1.8e6 + n * (0.6 * p + 3)) / n_problems
    rows = pass_cost / _solve_cost(p)
    return max(50 * p, rows / (1 + rows * p / 2e6))  # rows cost more once they outgrow the cache


def _solve_cost(p: int) -> float:
    """Nanoseconds a row in the small solver. Only the ratio to the cost of a pass matters."""
    return (p * p + 25 * p + 400) / 4


def priority_rows(n: int, p: int, passes_are_cheap: bool, capacity: int) -> float:
    return min(
        40 * p + (3 if passes_are_cheap else 6) * sqrt(n * p), most_priority_rows(p, capacity)
    )


def most_priority_rows(p: int, capacity: int) -> float:
    """A round makes more copies of its rows than a band does."""
    return max(capacity / 3.5, min(capacity / 1.5, 300 * p))


def share_of_sample(block: Block, n_blocks: int, room: float, tail: float, capacity: int) -> float:
    """A block's part of the sample, supposing that all blocks are like it."""
    n, p = block.n_rows * n_blocks, block.X.n_columns
    return sample_rows(n, p, tail, block.n_bytes * n_blocks < room, capacity) / n_blocks
