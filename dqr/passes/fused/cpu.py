"""The CPU's loop around a row rule.

It takes the rows in panels that stay in the nearest cache: first their values, then the rule, then
their sums. A panel is a set of *lines* that are contiguous in memory, which are its rows or its
columns. `_along` and `_across` serve both orders, and swap jobs between them.
"""

from typing import Any

import numpy as np
from numpy import uint64  # unsigned places spare Numba's test for negative ones
from numpy.lib.stride_tricks import as_strided

from dqr.compiling import compiled, prefetch
from dqr.passes.fused import rules
from dqr.passes.fused.layout import Job, Swept, Tile
from dqr.typing import Array, Floats

MOST_SLOTS = np.inf
_PANEL_ENTRIES = 2048
_COLUMN_PANEL = 256  # rows, when the lines are columns
_TURN_FROM = 4  # problems, from which the longer lines of column order repay a copy

_by_side, _by_chance, _uniform = map(compiled, (rules.by_side, rules.by_chance, rules.uniform))


def tile_rows(n_copied: int, n_problems: int, like: Array) -> int:
    """Few enough that the columns which must be copied stay in cache."""
    return max(2**18 // max(n_copied, 1, n_problems // 4), 4096)


def sweep(tile: Tile, job: Job, room: int) -> Swept:
    dense, (k, n_slots) = tile.dense, job.linear.shape
    (n, d), size = dense.shape, dense.itemsize
    has_lines = size in dense.strides and min(dense.strides) > 0 and dense.flags.aligned
    if not has_lines or (k >= _TURN_FROM and dense.strides[0] != size):
        dense = np.array(dense, order="F")
    row_step, column_step = (stride // size for stride in dense.strides)
    span = (n - 1) * row_step + (d - 1) * column_step + 1 if d else 0
    flat = as_strided(dense, (span,), (size,), writeable=False)
    by_rows = row_step != 1
    panel = min(max(_PANEL_ENTRIES // max(d, 1), 16), 128) if by_rows else _COLUMN_PANEL
    layout = by_rows, row_step if by_rows else column_step, d, panel

    sums, squares = np.zeros((k, n_slots + 2)), np.zeros((k, n_slots))
    n_chosen = np.zeros(k, dtype=np.intp)
    rows, kept = np.empty((k, room + panel), dtype=np.intp), np.empty((k, room + panel))
    leverage = tile.leverage if job.quadratic is not None else _frozen(tile.leverage)
    data = flat, layout, tile.codes, _frozen(tile.y), _frozen(tile.w), leverage, tile.first_row
    _sweep(*data, *job, sums, squares, n_chosen, rows, kept)
    chosen = [(rows[j, :m].copy(), kept[j, :m].copy()) for j, m in enumerate(n_chosen.tolist())]
    return Swept(sums, squares, n_chosen, chosen)


def _frozen(vector: Array) -> Array:
    """Contiguous and read-only, since Numba would compile again for each other kind."""
    vector = np.ascontiguousarray(vector).view()
    vector.flags.writeable = False
    return vector


@compiled
def _sweep(
    flat: Array,
    layout: tuple[bool, int, int, int],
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
) -> None:
    by_rows, step, d, panel = layout
    constant, room = linear.shape[1] - 1, rows.shape[1] - panel
    values, more, multipliers = np.empty(panel), np.empty(panel), np.empty(panel)
    numbers, is_chosen = np.empty(panel), np.empty(panel, dtype=np.bool_)
    for start in range(0, len(y), panel):
        m, at = uint64(min(panel, len(y) - start)), uint64(start)
        for k in range(len(linear)):
            a, own, setting = linear[k], sums[k], settings[k]
            ahead = panel * (k == 0)
            if by_rows:
                lines = start * step, step, int(m), d, ahead * step
            else:
                lines = start, step, d, int(m), ahead
            for i in range(m):
                values[i], more[i] = a[constant], 0.0
            if by_rows:
                _along(flat, lines, a, values, quadratic, more)
            else:
                _across(flat, lines, a, values, quadratic, more)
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
                    draw = _uniform(uint64(first_row) + at + i, seed)
                    verdict = _by_chance(value, y[at + i], weight, draw, setting)
                multipliers[i], is_chosen[i], numbers[i] = verdict[0], verdict[3], verdict[4]
                total, first, second = total + verdict[0], first + verdict[1], second + verdict[2]
                count += verdict[3]
            own[constant] += total
            own[constant + 1] += first
            own[constant + 2] += second
            if count and n_chosen[k] <= room:
                place = uint64(n_chosen[k])
                for i in range(m):
                    if is_chosen[i]:
                        rows[k, place], kept[k, place] = at + i, numbers[i]
                        place += uint64(1)
            n_chosen[k] += count

            again = None if quadratic is None else multipliers
            if by_rows:
                _across(flat, lines, multipliers, own, again, squares[k])
            else:
                _along(flat, lines, multipliers, own, again, squares[k])
            for i in range(m if len(codes) else uint64(0)):
                for f in range(len(codes)):
                    own[codes[f, at + i]] += multipliers[i]


@compiled
def _along(flat: Array, lines: Any, a: Floats, out: Floats, b: Any, out_squares: Floats) -> None:
    """For each line x, add x'a to its entry of `out`, and (x * x)'b to that of `out_squares`."""
    first, step, n_lines, length, ahead = lines
    for line in range(0, n_lines, 4):
        p0, p1, p2, p3 = _four_places(first, step, line, n_lines)
        _look_ahead(flat, (p0, p1, p2, p3), ahead, length // 2)
        s0 = s1 = s2 = s3 = t0 = t1 = t2 = t3 = 0.0
        for j in range(uint64(length)):
            x0, x1, x2, x3 = flat[p0 + j], flat[p1 + j], flat[p2 + j], flat[p3 + j]
            s0, s1, s2, s3 = s0 + a[j] * x0, s1 + a[j] * x1, s2 + a[j] * x2, s3 + a[j] * x3
            if b is not None:
                t0, t1 = t0 + b[j] * x0 * x0, t1 + b[j] * x1 * x1
                t2, t3 = t2 + b[j] * x2 * x2, t3 + b[j] * x3 * x3
        _add_four(out, line, n_lines, s0, s1, s2, s3)
        if b is not None:
            _add_four(out_squares, line, n_lines, t0, t1, t2, t3)


@compiled
def _across(flat: Array, lines: Any, a: Floats, out: Floats, b: Any, out_squares: Floats) -> None:
    """For each line x, add x times its entry of `a` to `out`, and x * x times that of `b`."""
    first, step, n_lines, length, ahead = lines
    for line in range(0, n_lines, 4):
        p0, p1, p2, p3 = _four_places(first, step, line, n_lines)
        _look_ahead(flat, (p0, p1, p2, p3), ahead and ahead + length // 2, length // 2)
        a0, a1, a2, a3 = _four_values(a, line, n_lines)
        if b is not None:
            b0, b1, b2, b3 = _four_values(b, line, n_lines)
        for j in range(uint64(length)):
            x0, x1, x2, x3 = flat[p0 + j], flat[p1 + j], flat[p2 + j], flat[p3 + j]
            out[j] += a0 * x0 + a1 * x1 + a2 * x2 + a3 * x3
            if b is not None:
                out_squares[j] += b0 * x0 * x0 + b1 * x1 * x1 + b2 * x2 * x2 + b3 * x3 * x3


@compiled
def _look_ahead(flat: Array, places: Any, ahead: int, length: int) -> None:
    """Each of the two loops fetches half of the next panel, so that memory is never idle."""
    if ahead and length >= 8:
        for j in range(ahead, ahead + length, 8):
            for place in places:
                prefetch(flat, place + uint64(j))


@compiled
def _four_places(first: int, step: int, line: int, n_lines: int) -> tuple[Any, Any, Any, Any]:
    """Past the last line, it is repeated, and counts for nothing."""
    place, last = first + line * step, first + (n_lines - 1) * step
    second, third = min(place + step, last), min(place + 2 * step, last)
    return uint64(place), uint64(second), uint64(third), uint64(min(place + 3 * step, last))


@compiled
def _four_values(a: Floats, line: int, n_lines: int) -> tuple[float, float, float, float]:
    left, at = n_lines - line, uint64(line)
    second = a[at + uint64(1)] if left > 1 else 0.0
    third = a[at + uint64(2)] if left > 2 else 0.0
    return a[at], second, third, a[at + uint64(3)] if left > 3 else 0.0


@compiled
def _add_four(out: Floats, line: int, n_lines: int, a: float, b: float, c: float, d: float) -> None:
    left, at = n_lines - line, uint64(line)
    out[at] += a
    if left > 1:
        out[at + uint64(1)] += b
    if left > 2:
        out[at + uint64(2)] += c
    if left > 3:
        out[at + uint64(3)] += d
