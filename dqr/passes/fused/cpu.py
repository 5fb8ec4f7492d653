"""The CPU's loop around a row rule.

It takes the rows in panels that stay in the nearest cache: first their values, then the rule, then
their sums. A panel is a set of *lines* that are contiguous in memory, which are its rows or its
columns. `_along` and `_across` serve both orders, and swap jobs between them.
"""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from dqr.compiling import bare, prefetch, unsigned
from dqr.passes.fused import rules
from dqr.passes.fused.layout import Job, Swept, Tile
from dqr.typing import Array, Floats

_PANEL_ENTRIES = 2048
_COLUMN_PANEL = 256  # rows, when the lines are columns
# With shorter rows or more problems, the long lines of column order repay copying each panel.
_SHORT_LINE, _MANY_PROBLEMS = 12, 4
_ONE, _TWO, _THREE, _CACHE_LINE = map(unsigned, (1, 2, 3, 8))

_by_side = bare(rules.by_side)
_by_chance = bare(rules.by_chance)
_uniform = bare(rules.uniform)


def tile_rows(n_copied: int, n_problems: int, like: Array) -> int:
    """Few enough that the columns which must be copied stay in cache."""
    return max(2**19 // max(n_copied, 2, n_problems // 2), 4096)


def sweep(tile: Tile, job: Job, room: int) -> Swept:
    dense, (k, n_slots) = tile.dense, job.linear.shape
    (n, d), size = dense.shape, dense.itemsize
    has_lines = size in dense.strides and min(dense.strides) > 0 and dense.flags.aligned
    if not has_lines:
        dense = np.array(dense, order="F")
    row_step, column_step = (stride // size for stride in dense.strides)
    span = (n - 1) * row_step + (d - 1) * column_step + 1 if d else 0
    flat = as_strided(dense, (span,), (size,), writeable=False)
    by_rows = row_step != 1
    turns = by_rows and (d < _SHORT_LINE or k >= _MANY_PROBLEMS)
    panel = (
        8 * min(max(_PANEL_ENTRIES // (8 * d + 1), 2), 16)
        if by_rows and not turns
        else _COLUMN_PANEL
    )
    layout = by_rows, turns, row_step if by_rows else column_step, d, panel

    sums, squares = np.zeros((k, n_slots + 2)), np.zeros((k, n_slots))
    n_chosen = np.zeros(k, dtype=np.intp)
    rows, kept = np.empty((k, room + panel + 1), dtype=np.intp), np.empty((k, room + panel + 1))
    leverage = tile.leverage if job.quadratic is not None else _frozen(tile.leverage)
    data = flat, layout, tile.codes, _frozen(tile.y), _frozen(tile.w), leverage, tile.first_row
    is_chosen, turned = np.zeros(panel, np.uint8), np.empty((panel + 8) * d * turns, dense.dtype)
    scratch = *np.empty((4, panel)), is_chosen, is_chosen.view(np.uint64), turned
    _sweep(*data, *job, sums, squares, n_chosen, rows, kept, scratch)
    chosen = [(rows[j, :m].copy(), kept[j, :m].copy()) for j, m in enumerate(n_chosen.tolist())]
    return Swept(sums, squares, n_chosen, chosen)


def _frozen(vector: Array) -> Array:
    """Contiguous and read-only, since Numba would compile again for each other kind."""
    vector = np.ascontiguousarray(vector).view()
    vector.flags.writeable = False
    return vector


@bare
def _sweep(
    flat: Array,
    layout: tuple[bool, bool, int, int, int],
    codes: Array,
    y: Floats,
    w: Floats,
    leverage: Floats,
    first_row: int,
    linear: Floats,
    quadratic: Any,
    settings: Floats,
    seed: int,
    sums: Floats,
    squares: Floats,
    n_chosen: Array,
    rows: Array,
    kept: Floats,
    scratch: Any,
) -> None:
    by_rows, turns, step, d, panel = (
        layout[0],
        layout[1],
        unsigned(layout[2]),
        unsigned(layout[3]),
        unsigned(layout[4]),
    )
    constant, room, n = linear.shape[1] - 1, rows.shape[1] - layout[4] - 1, unsigned(len(y))
    values, more, multipliers, numbers, is_chosen, in_eights, turned = scratch
    pitch, none = panel + _CACHE_LINE, unsigned(0)
    b = linear[0] if quadratic is None else quadratic
    entries = turned if turns else flat
    for at in range(none, n, panel):
        m = min(panel, n - at)
        if turns:
            _turn(flat, at * step, step, m, d, turned, pitch)
        for k in range(len(linear)):
            a, own, setting = linear[k], sums[k], settings[k]
            ahead = none if k else panel
            if turns:
                lines = none, pitch, d, m, none
            elif by_rows:
                lines = at * step, step, m, d, ahead * step
            else:
                lines = at, step, d, m, ahead
            for i in range(m):
                values[i], more[i] = a[constant], 0.0
            if by_rows and not turns:
                _along(entries, lines, a, values, b, more, quadratic)
            else:
                _across(entries, lines, a, values, b, more, quadratic)
            for f in range(len(codes)):
                for i in range(m):
                    values[i] += a[codes[f, at + i]]

            total = first = second = 0.0
            count = 0
            for i in range(m):
                weight = w[at + i] if len(w) else 1.0
                if quadratic is None:
                    verdict = _by_side(values[i], y[at + i], weight, leverage[at + i], setting)
                else:
                    leverage[at + i] = value = values[i] + more[i]
                    draw = _uniform(unsigned(first_row) + at + i, seed)
                    verdict = _by_chance(value, y[at + i], weight, draw, setting)
                multipliers[i], is_chosen[i], numbers[i] = verdict[0], verdict[3], verdict[4]
                total, first, second = total + verdict[0], first + verdict[1], second + verdict[2]
                count += verdict[3]
            own[constant] += total
            own[constant + 1] += first
            own[constant + 2] += second
            if count and n_chosen[k] <= room:
                place = unsigned(n_chosen[k])
                for eight in range(len(in_eights)):
                    if in_eights[eight]:
                        for i in range(unsigned(8 * eight), min(unsigned(8 * eight + 8), m)):
                            rows[k, place], kept[k, place] = at + i, numbers[i]
                            place += is_chosen[i]
            n_chosen[k] += count

            if by_rows and not turns:
                _across(entries, lines, multipliers, own, multipliers, squares[k], quadratic)
            else:
                _along(entries, lines, multipliers, own, multipliers, squares[k], quadratic)
            for i in range(m if len(codes) else none):
                for f in range(len(codes)):
                    own[codes[f, at + i]] += multipliers[i]


@bare
def _along(
    flat: Array, lines: Any, a: Floats, out: Floats, b: Floats, out_squares: Floats, squares: Any
) -> None:
    """For each line x, add x'a to its entry of `out`, and (x * x)'b to that of `out_squares`.

    If `squares` is None, the code for the second is not even compiled.
    """
    first, step, n_lines, length, ahead = lines
    for quad in range(n_lines >> _TWO):
        i = quad << _TWO
        p0 = first + i * step
        p1, p2, p3 = p0 + step, p0 + _TWO * step, p0 + _THREE * step
        _look_ahead(flat, p0, step, ahead, length)
        s0 = s1 = s2 = s3 = t0 = t1 = t2 = t3 = 0.0
        for j in range(length):
            x0, x1, x2, x3 = flat[p0 + j], flat[p1 + j], flat[p2 + j], flat[p3 + j]
            s0, s1, s2, s3 = s0 + a[j] * x0, s1 + a[j] * x1, s2 + a[j] * x2, s3 + a[j] * x3
            if squares is not None:
                t0, t1 = t0 + b[j] * x0 * x0, t1 + b[j] * x1 * x1
                t2, t3 = t2 + b[j] * x2 * x2, t3 + b[j] * x3 * x3
        _add_four(out, i, s0, s1, s2, s3)
        if squares is not None:
            _add_four(out_squares, i, t0, t1, t2, t3)
    for i in range(n_lines & ~_THREE, n_lines):
        s0 = t0 = 0.0
        for j in range(length):
            x0 = flat[first + i * step + j]
            s0 += a[j] * x0
            if squares is not None:
                t0 += b[j] * x0 * x0
        out[i] += s0
        out_squares[i] += t0


@bare
def _across(
    flat: Array, lines: Any, a: Floats, out: Floats, b: Floats, out_squares: Floats, squares: Any
) -> None:
    """For each line x, add x times its entry of `a` to `out`, and x * x times that of `b`."""
    first, step, n_lines, length, ahead = lines
    for quad in range(n_lines >> _TWO):
        i = quad << _TWO
        p0 = first + i * step
        p1, p2, p3 = p0 + step, p0 + _TWO * step, p0 + _THREE * step
        _look_ahead(flat, p0 + _TWO * step, step, ahead, length)
        a0, a1, a2, a3 = a[i], a[i + _ONE], a[i + _TWO], a[i + _THREE]
        if squares is not None:
            b0, b1, b2, b3 = b[i], b[i + _ONE], b[i + _TWO], b[i + _THREE]
        for j in range(length):
            x0, x1, x2, x3 = flat[p0 + j], flat[p1 + j], flat[p2 + j], flat[p3 + j]
            out[j] += a0 * x0 + a1 * x1 + a2 * x2 + a3 * x3
            if squares is not None:
                out_squares[j] += b0 * x0 * x0 + b1 * x1 * x1 + b2 * x2 * x2 + b3 * x3 * x3
    for i in range(n_lines & ~_THREE, n_lines):
        for j in range(length):
            x0 = flat[first + i * step + j]
            out[j] += a[i] * x0
            if squares is not None:
                out_squares[j] += b[i] * x0 * x0


@bare
def _look_ahead(flat: Array, place: Any, step: Any, ahead: Any, length: Any) -> None:
    """Fetch two lines of the next panel. Each loop fetches half, so that memory is never idle."""
    if ahead:
        for j in range(ahead, ahead + length, _CACHE_LINE):
            prefetch(flat, place + j)
            prefetch(flat, place + step + j)


@bare
def _add_four(out: Floats, i: Any, a: float, b: float, c: float, d: float) -> None:
    out[i] += a
    out[i + _ONE] += b
    out[i + _TWO] += c
    out[i + _THREE] += d


@bare
def _turn(flat: Array, first: Any, step: Any, n_rows: Any, d: Any, out: Array, pitch: Any) -> None:
    """Copy a panel's rows into column order."""
    for j in range(d):
        for i in range(n_rows):
            out[j * pitch + i] = flat[first + i * step + j]
