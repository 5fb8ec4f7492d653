"""The GPU's loop around a row rule.

A group of threads copies a panel of rows into shared memory, reading neighbouring addresses
together. Each thread then applies the rule to one row, and adds up part of one column. The groups'
sums are added afterwards, in a fixed order.
"""

import warnings
from functools import cache
from typing import Any

import cupy
import numpy as np
from cupyx import jit

from dqr.blocks.matrix import tile_entries
from dqr.passes.fused import rules
from dqr.passes.fused.layout import Job, Swept, Tile
from dqr.typing import Array

MOST_SLOTS = 64  # a panel has a thread for each slot, and must fit in shared memory
_SHARED_ENTRIES = 6144  # 48 KiB, which any card gives a group
_GROUPS_PER_PROCESSOR = 16
_FEWEST_PANELS = 16  # for a group, so that its sums are small beside its rows

with warnings.catch_warnings(action="ignore", category=FutureWarning):  # "jit is experimental"
    # In its other mode, CuPy takes a literal such as 0.0 for a float32.
    _as_kernel, _as_function = (jit.rawkernel(mode="numpy", device=d) for d in (False, True))
_by_side, _by_chance, _uniform = map(_as_function, (rules.by_side, rules.by_chance, rules.uniform))


def tile_rows(n_copied: int, n_problems: int, like: Array) -> int:
    """As many as leave room for the columns that must be copied, and for the chosen rows."""
    return max(4 * tile_entries(like) // max(4 * n_copied, n_problems), 256)


def sweep(tile: Tile, job: Job, room: int) -> Swept:
    dense, (k, n_slots) = tile.dense, job.linear.shape
    by_rows, has_squares = dense.strides[1] <= dense.strides[0], job.quadratic is not None
    kernel, panel = _kernel(dense.shape[1], n_slots, by_rows, has_squares)
    n_groups = min(1 + len(dense) // (_FEWEST_PANELS * panel), _most_groups(dense.device.id))
    quadratic = np.zeros_like(job.linear) if job.quadratic is None else job.quadratic[None]
    coefficients = cupy.asarray(np.column_stack([job.linear, quadratic, job.settings]))

    parts, counts = cupy.empty((n_groups, k, 4, panel)), cupy.zeros(k, dtype=np.uint64)
    rows, kept = cupy.empty((k, room), dtype=np.int64), cupy.empty((k, room))
    stream = np.int64(tile.first_row), np.int64(job.seed)
    kernel((k, n_groups), (panel,), (*tile[:5], *stream, coefficients, parts, counts, rows, kept))

    totals, n_chosen = parts.sum(axis=0).get(), counts.get().astype(np.intp)
    by_slot = totals[:, :2, : panel - panel % n_slots].reshape(k, 2, -1, n_slots).sum(axis=2)
    sums = np.column_stack([by_slot[:, 0], totals[:, 2:].sum(axis=2)])
    orders = [cupy.argsort(rows[j, :count]) for j, count in enumerate(n_chosen.tolist())]
    chosen = [(rows[j].take(order), kept[j].take(order)) for j, order in enumerate(orders)]
    return Swept(sums, by_slot[:, 1], n_chosen, chosen)


@cache
def _most_groups(card: int) -> int:
    return _GROUPS_PER_PROCESSOR * int(cupy.cuda.Device(card).attributes["MultiProcessorCount"])


@cache
def _kernel(d: int, n_slots: int, by_rows: bool, has_squares: bool) -> tuple[Any, int]:
    """For d dense columns, with the rows of its panel. Fixed sizes let the loads be unrolled."""
    pitch = (n_slots + 1) | 1  # with the multiplier; odd, so that rows lie in different banks
    panel = next(size for size in (256, 128, 64) if size * pitch <= _SHARED_ENTRIES)
    n_teams, n_shared, divisor = panel // n_slots, panel * pitch, np.uint32(max(d, 1))

    def kernel(  # type: ignore[no-untyped-def]
        dense, codes, y, w, leverage, first_row, seed, coefficients, parts, counts, rows, kept
    ):
        shared = jit.shared_memory(np.float64, n_shared)
        t, k, group = jit.threadIdx.x, jit.blockIdx.x, np.int64(jit.blockIdx.y)
        n, own, team, slot = np.int64(y.size), t * pitch, t // n_slots, t % n_slots
        total, squares, first, second = 0.0, 0.0, 0.0, 0.0
        for start in range(group * panel, n, np.int64(jit.gridDim.y) * panel):
            m, i = np.uint32(min(n - start, panel)), start + t
            for j in jit.range(d, unroll=True):
                row, column = t, np.uint32(j)
                if by_rows:
                    entry = np.uint32(t + column * panel)
                    row, column = entry // divisor, entry % divisor
                shared[row * pitch + column] = np.float64(dense[min(start + row, n - 1), column])
            for j in range(d, n_slots):
                shared[own + j] = 1.0 if j == n_slots - 1 else 0.0
            for f in range(codes.shape[0]):
                shared[own + codes[f, min(i, n - 1)]] = 1.0
            jit.syncthreads()

            if t < m:
                value = 0.0
                for j in range(n_slots):
                    x, a = shared[own + j], coefficients[k, j]
                    if has_squares:
                        a += coefficients[k, n_slots + j] * x
                    value += a * x
                weight, setting = w[i] if w.size > 0 else 1.0, coefficients[k, 2 * n_slots]
                if has_squares:
                    leverage[i] = value
                    draw = _uniform(first_row + i, seed)
                    verdict = _by_chance(value, y[i], weight, draw, setting)
                else:
                    verdict = _by_side(value, y[i], weight, leverage[i], setting)
                shared[own + n_slots] = verdict[0]
                first, second = first + verdict[1], second + verdict[2]
                if verdict[3]:
                    place = np.int64(jit.atomic_add(counts, k, np.uint64(1)))
                    if place < rows.shape[1]:
                        rows[k, place] = i
                        kept[k, place] = verdict[4]
            jit.syncthreads()

            if team < n_teams:
                for other in range(team * pitch, m * pitch, n_teams * pitch):
                    x = shared[other + slot]
                    term = shared[other + n_slots] * x
                    total += term
                    if has_squares:
                        squares += term * x
            jit.syncthreads()
        parts[group, k, 0, t] = total
        parts[group, k, 1, t] = squares
        parts[group, k, 2, t] = first
        parts[group, k, 3, t] = second

    return _as_kernel(kernel), panel
