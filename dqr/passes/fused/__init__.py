"""Sweeps that read each entry of a block once, compiled from one rule for a row.

They serve dense columns and factors, in NumPy and in CuPy. For any other block, the caller makes
the same sums from array operations, and `tests/test_fused.py` holds the two to each other.
"""

from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import is_cupy_array

from dqr.arrays import namespace
from dqr.blocks.block import Block
from dqr.blocks.draws import row_stream
from dqr.blocks.forms import Codes, Dense
from dqr.blocks.matrix import Matrix
from dqr.exceptions import warn
from dqr.passes.fused import cpu
from dqr.passes.fused.layout import Chosen, Job, Slots, Tile
from dqr.typing import Array, Floats


class Survey(NamedTuple):
    sums: Floats  # weighted, like `squares`
    squares: Floats
    totals: Floats  # of the weights, of their squares, and of the weighted sizes of y
    leverage: Array
    drawn: Chosen  # with their uniform numbers


def serves(X: Matrix, y: Array) -> bool:
    if y.ndim != 1 or not X.n_rows or not all(type(form) in (Dense, Codes) for form in X.forms):
        return False
    if is_cupy_array(y):
        return X.n_columns + len(X.forms) < _loop(y).MOST_SLOTS and _works_on(y.device.id)
    return isinstance(y, np.ndarray)


def scan(block: Block, centres: Floats, widths: Floats) -> tuple[Floats, Floats, list[Chosen]]:
    """By fit: the sum of w x below it, of w r on each side, and the near rows with their r."""
    slots = Slots.of(block.X)
    job = Job(slots.by_slot(centres), None, widths)
    sums, _, near = _sweep(block, block.leverage, job, 0)
    return slots.by_column(sums[:, :-2]), sums[:, -2:], near


def survey(
    block: Block, coefficients: Floats, constant: float = 0.0, rate: float = 0.0, seed: int = 0
) -> Survey:
    """The moments, each row's leverage, and a draw with chances of `rate` w leverage.

    The leverage is the constant, plus x and x * x times the two rows of `coefficients`.
    """
    slots, leverage = Slots.of(block.X), namespace(block.y).empty(block.n_rows)
    a, b = slots.by_slot(coefficients)
    n_dense = sum(form.width for form in block.X.forms if isinstance(form, Dense))
    # A dummy is its own square.
    a[n_dense:] += b[n_dense:]
    b[n_dense:] = 0.0
    a[-1] += constant
    first_row, stream = row_stream(block, seed)
    job = Job(a[None], b, np.array([float(rate)]), stream)
    (sums,), (squares,), (drawn,) = _sweep(block, leverage, job, first_row)
    squares[n_dense:] = sums[n_dense:-2]
    by_column = slots.by_column(np.array([sums[:-2], squares]))
    return Survey(by_column[0], by_column[1], sums[-3:], leverage, drawn)


@cache
def _works_on(card: int) -> bool:
    """Whether the GPU's loop gives what array operations give, on a small tile."""
    xp, rng = import_module("cupy"), np.random.default_rng(0)
    X, y, b = rng.normal(size=(5000, 3)), rng.normal(size=5000), rng.normal(size=(1, 3))
    block = Block(Matrix.of(xp.asarray(X), False), xp.asarray(y))
    residuals, leverage = y - X @ b[0], (X * X).sum(axis=1)
    found = survey(block, np.array([np.zeros(3), np.ones(3)]))
    x_below, _, [(near, _)] = scan(block.with_vectors(leverage=found.leverage), b, np.full(1, 0.1))
    agrees = (
        np.allclose(found.squares, (X * X).sum(axis=0), rtol=1e-10)
        and np.allclose(x_below, (residuals < 0) @ X, rtol=1e-10)
        and np.array_equal(near.get(), np.flatnonzero(np.abs(residuals) < 0.1 * leverage))
    )
    if not agrees:
        message = f"dqr's fused kernel gives wrong sums on GPU {card}, so slower passes are used."
        warn(message, RuntimeWarning)
    return agrees


def _loop(like: Array) -> ModuleType:
    return cpu if isinstance(like, np.ndarray) else import_module("dqr.passes.fused.gpu")


def _sweep(
    block: Block, leverage: Array, job: Job, first_row: int
) -> tuple[Floats, Floats, list[Chosen]]:
    xp, loop, X = namespace(block.y), _loop(block.y), block.X
    dense = [form.values for form in X.forms if isinstance(form, Dense)]
    in_place = len(dense) == 1 and dense[0].dtype.kind == "f"
    n_copied = sum(form.cost for form in X.forms if not (in_place and isinstance(form, Dense)))
    step = loop.tile_rows(n_copied, len(job.linear), block.y)
    sums: Any = 0.0
    squares: Any = 0.0
    chosen = []
    for start in range(0, X.n_rows, step):
        rows = slice(start, min(start + step, X.n_rows))
        tile = Tile.of(X, rows, (block.y, block.w, leverage), first_row)
        room = min(len(tile.y) // 8 + 1024, len(tile.y))
        if (swept := loop.sweep(tile, job, room)).n_chosen.max() > room:
            swept = loop.sweep(tile, job, int(swept.n_chosen.max()))
        sums, squares = sums + swept.sums, squares + swept.squares
        chosen.append([(rows + start if start else rows, kept) for rows, kept in swept.chosen])
    if len(chosen) == 1:
        return sums, squares, chosen[0]
    by_problem = (zip(*pieces, strict=True) for pieces in zip(*chosen, strict=True))
    return sums, squares, [(xp.concat(rows), xp.concat(kept)) for rows, kept in by_problem]
