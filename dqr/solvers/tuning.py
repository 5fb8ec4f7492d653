"""Every size that a solver chooses: how many rows to sample, to retain and to make active.

These set the speed and the memory, never the optimum. Each says where its numbers come from: from
counting bytes, from theory, or from timing the named workloads of `benchmarks/`.

n and p count rows and columns, and `tail` is the smaller of tau and 1 - tau. A fit's error is
counted in *sign changes*: the rows expected to lie between it and the optimum.
"""

from collections.abc import Callable
from math import isqrt, sqrt
from typing import Any

import numpy as np

from dqr import config
from dqr.blocks.block import Block

# ---- Memory, from counting bytes ----------------------------------------------------------------

_COPIES = 3  # retained rows as they arrive, joined, and in the solver's coordinates
_FEWEST_ROWS_PER_COLUMN = 12  # the least sample in which each column is likely to be seen


def capacity(p: int) -> int:
    """The rows that the client may retain at once. Each has p entries and five more numbers."""
    return config.client_memory() // (8 * _COPIES * (p + 5))


def capacity_of(problem: Any) -> int:
    return shared_capacity(
        len(problem.summary.mean), problem.n_problems, problem.penalty is not None
    )


def shared_capacity(p: int, n_problems: int, is_penalised: bool) -> int:
    """A penalised solve makes twice the copies of its rows, so it counts as one more problem."""
    return max(capacity(p) // (n_problems + is_penalised), _FEWEST_ROWS_PER_COLUMN * p)


def max_columns() -> int:
    """The p at which the capacity is down to the fewest rows."""
    return max(isqrt(config.client_memory() // (8 * _COPIES * _FEWEST_ROWS_PER_COLUMN)) - 5, 0)


def max_working_set_columns() -> int:
    """With a working set, the client holds up to 64 vectors over all columns."""
    return config.client_memory() // (64 * 8)


def whole_column_bytes(n: int, stored_bytes: float) -> float:
    """Two copies of the columns, and the interior point's twelve vectors."""
    return 8 * 12 * n + 2 * stored_bytes


def fits_at_once(p: int) -> int:
    """Whole fits that can share the client. Each needs a budget in which p is within the limit."""
    return (max_columns() // p) ** 2


def hessians_at_once(p: int) -> int:
    """Smooth fits in one batch. Between passes each has about 16 matrices of p x p."""
    return config.client_memory() // (8 * 16 * p * p)


def replicates_at_once(summary: Any) -> float:
    """Bootstrap refits in one batch, with room for the rows of each to double twice."""
    n, p = summary.moments.n_rows, len(summary.mean)
    return capacity(p) / (4 * importance_rows(n, p, summary.passes_are_cheap, capacity(p)))


def too_large(need: str) -> ValueError:
    return ValueError(
        f"This fit needs {need} on the client, which is more than the Dask setting "
        "'dqr.memory.client' allows. Raise that, or raise alpha so that fewer columns are used."
    )


def problems_at_once(summary: Any) -> int:
    """Exact fits in one batch. Under about 30 p rows each, no set of active rows is wide enough.

    Where passes are cheap, more waves cost less than the Newton passes that so few rows need.
    """
    p = len(summary.mean)
    return capacity(p) // ((100 if summary.passes_are_cheap else 30) * p)


# ---- The choice of route ------------------------------------------------------------------------


def is_tall(n: int, p: int, selects: bool) -> bool:
    """Whether a penalised fit should retain some rows of all columns, and not the reverse.

    Under a penalty that `selects`, few columns are in use, and so all rows are cheap for longer.
    The two lines are where the routes took equally long, on the synthetic data of `sparse`.
    """
    if p > max_columns() or n < _FEWEST_ROWS_PER_COLUMN * p:
        return False
    return n > min(30_000 + 100 * p if selects else 4000 + 60 * p, capacity(p))


def is_sparse(n: int, p: int, count_nonzero: Callable[[], int]) -> bool:
    """Whether the interior point should take a sparse design. Timed on `levels` and `routes`."""
    is_large = p >= _SPARSE_COLUMNS or 8 * n * p > config.client_memory() / 8
    return is_large and count_nonzero() < _SPARSE_SHARE * n * p


def solves_sparse(n: int, p: int, stored_bytes: int) -> bool:
    """Whether the client should take all rows of a sparse design, as it is stored."""
    fits = whole_column_bytes(n, 3 * stored_bytes) <= config.client_memory()
    return fits and p >= max(_SPARSE_COLUMNS, n / 2000) and stored_bytes < 8 * _SPARSE_SHARE * n * p


_SPARSE_COLUMNS, _SPARSE_SHARE = 100, 0.1
BLAS_COLUMNS = 48  # narrower matrices are quicker by our own loops, since BLAS first packs them
COMPILED_COLUMNS = 160  # from here on, BLAS gains more than interpreting the driver costs
THREADED_COLUMNS = 700  # from here on, a factorisation repays waking BLAS's threads

# ---- Samples ------------------------------------------------------------------------------------

LEVERAGE_PILOT_ROWS = 2000  # gives each variance to within the factor of 2 that `suits` allows
WIDTH_PILOT_ROWS = 3000  # gives a median absolute residual to about 2%
ALPHA_PILOT_ROWS = 5000  # beyond this, the simulated gradient is as good as normal
KERNEL_PILOT_ROWS = 4096  # eight rows for each of the 500 landmarks that "auto" usually allows
KERNEL_OUTLYING_ROWS = 512  # adds at most an eighth to the pilot, and so to the cost of tuning
RESPONSE_PILOT_ROWS = 2**20  # gives the scale of y to about 0.1%


def direct_rows(p: int, tail: float) -> float:
    """Up to this many rows, passes cost more than they save the interior point: about 2.5 ms."""
    return max(2.5e6 / _solve_cost(p), 3 * _quick_sample(0, p, tail))


def sample_rows(n: float, p: int, tail: float, passes_are_cheap: bool, capacity: int) -> float:
    if n <= min(direct_rows(p, tail), capacity):
        return n
    size = _quick_sample(n, p, tail)
    if not passes_are_cheap:
        # Go straight to the active rows. Their number falls as the sample's square root, and this
        # is where the two are about equal (Portnoy and Koenker, 1997).
        direct = min((n * p) ** (2 / 3), n / 4)
        # If that is far out of reach, a Newton pass comes between, and less will do.
        size = max(size, direct if direct < 2 * capacity else capacity / 4)
    return min(size, 0.9 * capacity)


def _quick_sample(n: float, p: int, tail: float) -> float:
    """Timed on `tall` and `wide`. The floor leaves three rows a column beyond the quantile."""
    return max(25 * p + sqrt(n * p) * min(2.5, 50 / p), 3 * p / tail)


def share_of_sample(n_blocks: int, room: float, tail: float, capacity: int, block: Block) -> float:
    """A block's part of the sample, supposing that all blocks are like it."""
    n, p = block.n_rows * n_blocks, block.X.n_columns
    return sample_rows(n, p, tail, block.n_bytes * n_blocks < room, capacity) / n_blocks


def fitted_sample_rows(problem: Any, n_sampled: int) -> float:
    """Many problems have little room each and need Newton passes anyway, so a part will do."""
    summary, many = problem.summary, problem.n_problems > 8
    n, p = summary.moments.n_rows, summary.basis.rank
    size = sample_rows(n, p, problem.tail, summary.passes_are_cheap, n_sampled)
    return min(size, 4 * _quick_sample(n, p, problem.tail)) if many else size


def basis_rows(p: int) -> int:
    """Enough for coordinates that are orthonormal to within a tenth or so."""
    return 2000 + 30 * p


def kept_sample_rows(n: int, p: int) -> float:
    """After the first fit: as many as a round of importance sampling starts from."""
    return importance_rows(n, p, True, capacity(p) // 2)


# ---- Newton passes and active rows --------------------------------------------------------------

# Of many fits, those this far apart in logit tau or log alpha come first. Timed on `process`.
ANCHOR_SPACING, FEWEST_INTERPOLATED = 0.6, 8
TIED_ROWS = 4  # times the rows on the fit, which takes in the next value of y on each side


def newton_rows(n: int, p: int, tail: float, sign_changes: float) -> float:
    """Near rows for a Hessian: few enough to cost less than the pass and to stay local."""
    return min(max(60 * p, min(4 * sign_changes, n / (2.5 * p))), max(n * tail, 10 * p))


def sign_changes_after_newton(step: float, n_near: int, p: int, design_effect: float) -> float:
    """The error of the Hessian, plus the noise in the count of rows that the step crossed."""
    hessian_error = 0.04 + sqrt(p * design_effect / max(n_near, 1))
    return step * hessian_error + sqrt(0.8 * p * step * design_effect) + p / 2


def active_rows(sign_changes: float, p: int, margin: float = 4.5) -> float:
    """`margin` standard errors of a fitted value on each side. Few rows move further than 4.5."""
    return 2 * margin * sign_changes + 10 * p


def certifying_margin(summary: Any) -> float:
    """The margin at which the bound on a step proves that no other row changed sides."""
    # The bound for a typical step of unit length, and room for a step that is not typical.
    bound = np.sqrt(np.mean(summary.leverage.largest_move(summary.basis.matrix.T) ** 2))
    return float(max(bound * (1.1 + 2 / sqrt(summary.basis.rank)), 4.5))


def ties_can_be_active(n_tied: float, n: int, capacity: int) -> bool:
    return TIED_ROWS * n_tied <= min(n / 3, capacity / 1.5)


def affordable_rows(n: int, p: int, n_problems: int) -> float:
    """Active rows that cost about as much to solve as one more pass over rows in memory."""
    # Nanoseconds, fitted to timings. In a batch, problems share the reading of X.
    pass_cost = 3e5 + 4 * n + (1.8e6 + n * (0.6 * p + 3)) / n_problems
    rows = pass_cost / _solve_cost(p)
    return max(50 * p, rows / (1 + rows * p / 2e6))  # rows cost more once they outgrow the cache


def joint_rows(n: int, p: int, passes_are_cheap: bool) -> float:
    """For each of several coupled fits: active rows that cost about what a Newton step does."""
    return 150 * p + n / (500 if passes_are_cheap else 100)


def max_joint_columns() -> int:
    """Of all coupled fits together. Each has a variable beside it, in a dense system."""
    return isqrt(config.client_memory() // 24) // 2


def _solve_cost(p: int) -> float:
    """Nanoseconds a row in the interior point, fitted to timings."""
    return (p * p + 25 * p + 400) / 4


# ---- Importance sampling ------------------------------------------------------------------------


def importance_rows(n: int, p: int, passes_are_cheap: bool, capacity: int) -> float:
    """The rows of a first round. Timed on `fertility` and `military`."""
    size = 40 * p + (3 if passes_are_cheap else 6) * sqrt(n * p)
    return min(size, most_importance_rows(p, capacity))


def most_importance_rows(p: int, capacity: int) -> float:
    """A round makes more copies of its rows than a pass of active rows does."""
    return max(capacity / 3.5, min(capacity / 1.5, 300 * p))


# ---- On the client ------------------------------------------------------------------------------

FIRST_COLUMNS = 24  # of a working set; timed on `sparse` and seven workloads like it
NEARLY_ACTIVE = 0.8  # columns of this KKT ratio join a working set early, which saves a round


def pivots_suit_lasso(m: int, p: int) -> bool:
    """Whether vertex descent is likely to beat the interior point on m rows. Timed on `search`."""
    return p <= min(m / 2, 100)


def is_small_fit(n: Any, p: int) -> Any:
    """Whether pivots on all n rows beat the general solver, whose overhead is about 1 ms."""
    return n * (p + 2) ** 2 <= 1.5e6


def gram_rows(p: int) -> int:
    """Rows in a thread's share of a Gram matrix: a millisecond's work, and at least 2 p."""
    return max(2**25 // p**2, 2 * p)


def rough_sample(m: int, p: int, tail: float, is_compiled: bool) -> float:
    """The rows for a rough fit of m rows: Portnoy and Koenker's rule, if it saves a good part.

    Compiled steps on all rows are cheap for longer. Timed on `medium`, `tall` and `flights`.
    """
    size = 0.45 * (m * p) ** (2 / 3) + 3 * p / tail
    return size if size < 0.6 * m and m > (6 if is_compiled else 1) * direct_rows(p, tail) else m


def active_rows_in_memory(sign_changes: float, p: int) -> float:
    """Narrower than for a pass, since a row that changes sides costs only a second solve."""
    return 6 * sign_changes + 2.5 * p + 100


def active_rows_after_rough_fit(m: float, p: int) -> float:
    """The rows whose side the first steps leave in doubt. Timed on `small` and `process`."""
    return 12 * p + m / 12


def reduces_again(m: int, p: int) -> bool:
    """Whether m active rows are so many that a second rough fit pays. Timed on `tail`."""
    return m > 5 * active_rows_after_rough_fit(m, p) and m * _solve_cost(p) > 3e6


# ---- Smooth losses ------------------------------------------------------------------------------

FEWEST_ON_KINK = 10  # rows a column; with fewer, a Hessian is mostly noise
NEAR_KINK_ROWS = 300  # rows a column that the client retains under a narrow kink


def hessian_rows(n: int, p: int, passes_are_cheap: bool, n_problems: int) -> float:
    """As many as cost less than the pass. The floor gives a step that is right to a tenth."""
    return max(n / (2.5 * p) if passes_are_cheap else n / n_problems, 100 * p)


# ---- Panels -------------------------------------------------------------------------------------

PROFILED_LEVELS = 100  # a factor's dummies are profiled from here on; timed on `levels`


def pair_capacity(n_slopes: int, n_factors: int, n_problems: int) -> int:
    """A pair brings two codes for each factor, and the interior point's vectors for two rows."""
    return shared_capacity(n_slopes + 2 * n_factors + 8, n_problems, False)


def panel_is_direct(n: int, n_slopes: int, n_coded: int, tail: float) -> bool:
    """Whether to solve on all rows. With many coded columns, factorising costs more than rows."""
    return n <= max(3 * panel_sample_rows(n, n_slopes + n_coded, tail, True), 400 * n_coded)


def panel_sample_rows(n: int, p: int, tail: float, passes_are_cheap: bool) -> float:
    """Timed on `panel` and `long-panel`, in memory and out of core."""
    return 1000 + 10 * p / tail + (1 if passes_are_cheap else 8) * sqrt(n * p)


def panel_affordable_rows(n: int, p: int, passes_are_cheap: bool) -> float:
    """Pairs that cost about as much to solve as one more pass."""
    return 2000 + 100 * p + n / (200 if passes_are_cheap else 100)


def panels_at_once(n: int, n_slopes: int, n_coded: int) -> int:
    """Refits that can share the client, each with room for its matrices and its widest pass."""
    p = max(n_slopes + n_coded, 1)
    rows = (
        n if panel_is_direct(n, n_slopes, n_coded, 0.5) else 8 * panel_affordable_rows(n, p, False)
    )
    return int(min(pair_capacity(n_slopes, 2, 1) / rows, hessians_at_once(p)))


# ---- Censoring ----------------------------------------------------------------------------------


def censored_pilot_rows(n: int, p: int, tail: float) -> float:
    """Larger than a plain fit's sample, since only some of its rows are informative."""
    size = min(2 * _quick_sample(n, p, tail), capacity(p) / 4)
    return n if n <= min(max(2 * size, 5000), capacity(p) / 4) else size


def censored_restarts(n: int, p: int) -> int:
    """Local minima matter less as rows are added. Chosen on the benchmark `censored`."""
    return int(min(30, 1e8 / (n * _solve_cost(p))))
