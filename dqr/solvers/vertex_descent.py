"""Quantile regression on rows in memory, by walking from vertex to vertex.

The loss of y - x @ Z is piecewise linear, and least at a *vertex*, where the fit passes through p
rows. An *edge* is the direction that frees one of those rows and keeps the others. Along any
direction the loss has a kink wherever a row changes sides, so the best step is a weighted quantile
of the kinks (Barrodale and Roberts, 1973). At a vertex from which no edge descends, the slopes
along the edges are the duals of its rows, and they certify it.

Edges are slow to cover a distance, so a few Newton steps come first. The pivots then look only at
the rows nearest to the fit. If others changed sides meanwhile, they go on with more rows.

Ties would let the pivots circle, so y is jittered by far less than the tolerance. The answer is the
vertex of the same rows without the jitter. As in the interior point, Z is stored transposed.
"""

import numpy as np

from dqr.compiling import bare, compiled, signed, unsigned
from dqr.solvers.interior_point.linalg import (
    add_scaled,
    cholesky,
    cholesky_solve,
    combine_rows,
    dot,
    weighted_gram,
)
from dqr.typing import Floats, Indices

FREE = -1  # in place of a row, for a direction that no row holds yet
_MOST_NEWTON_STEPS, _MOST_ROUNDS = 14, 40
_FEASIBLE = 1e-12  # of the sum of a column's sizes
_WIDEST_STEP = 4  # later steps all stay within so many times the rows that the last one crossed
_HEAVY = 8  # times the mean length of a row
_GOLDEN = (5**0.5 - 1) / 2
_PARALLEL = 1e-11  # the cosine between a row and a direction
_FLAT = 1e-11  # a slope under this is rounding, beside a row's own, which is 1


def descend(
    Z: Floats, y: Floats, tau: float, jitter: float
) -> tuple[Floats, Floats, Floats, Indices]:
    """x, each row's residual and dual, and the rows of the vertex.

    If it finds no duals that meet their constraints, there are no such rows.
    """
    (p, m), (lengths, sizes, jittered) = Z.shape, _sizes_and_jitter(Z, y, jitter)
    x, fitted, edges, residuals = np.zeros(p), np.full(p, FREE), np.eye(p), jittered.copy()
    duals, slopes, n_near = np.empty(m), np.empty(p), 5 * p + 40
    if m > 2 * n_near:
        n_near += 4 * _newton_steps(Z, residuals, lengths, tau, x)
    for _ in range(_MOST_ROUNDS):
        set_residuals(Z, jittered, edges, fitted, x, residuals)
        residuals[fitted[fitted != FREE]] = 0.0  # but not in the answer, whose gap must be true
        set_duals(Z, residuals, tau, fitted, duals, slopes)
        if _steepest_edge(edges, fitted, slopes, tau)[0] < 0:
            set_residuals(Z, y, edges, fitted, x, residuals)
            complete_duals(Z, tau, edges, fitted, slopes, duals)
            is_feasible = (np.abs(slopes) <= _FEASIBLE * sizes).all()
            return x, residuals, duals, fitted[: p * is_feasible]
        near = _nearest(residuals, lengths, n_near)
        if not _pivot(Z, near, residuals, tau, slopes, edges, fitted, x) and len(near) == m:
            break
        n_near = min(2 * n_near, m)
    return x, residuals, duals, fitted[:0]


@compiled
def _sizes_and_jitter(Z: Floats, y: Floats, jitter: float) -> tuple[Floats, Floats, Floats]:
    """Each row's length, each column's summed sizes, and y with its jitter."""
    lengths, sizes, jittered = np.zeros(len(y)), np.empty(len(Z)), np.empty(len(y))
    for j in range(len(Z)):
        z, size = Z[j], 0.0
        for i in range(len(y)):
            lengths[i] += z[i] * z[i]
            size += abs(z[i])
        sizes[j] = size
    for i in range(len(y)):
        lengths[i] = np.sqrt(lengths[i]) + 1e-300
        jittered[i] = y[i] + jitter * unit_jitter(i)
    return lengths, sizes, jittered


@bare
def unit_jitter(row: int) -> float:
    spin = row * _GOLDEN * (1.0 + row * 1e-3)  # quadratic, so that no linear trend explains it
    return spin - np.floor(spin) - 0.49


@compiled
def _newton_steps(Z: Floats, residuals: Floats, lengths: Floats, tau: float, x: Floats) -> int:
    """Improve x, and spoil the residuals. Returns the number of rows that the last step crossed."""
    p, m = Z.shape
    duals, slopes, moves, none = np.empty(m), np.empty(p), np.empty(m), np.empty(0, np.intp)
    kinks, weights, rows = np.empty(m), np.empty(m), np.empty(m, np.intp)
    direction, factor, n_crossed = np.empty(p), np.empty((0, 0)), m
    others = np.zeros(p)  # the slopes of rows that are taken to stay on their sides
    width, heavy, is_blocked = 0.0, 0.0, False
    for length in lengths:
        heavy += _HEAVY * length / m
    for step in range(_MOST_NEWTON_STEPS):
        if step % 3 == 0 or is_blocked:
            near = _nearest(residuals, lengths, min(10 * p + 100 + n_crossed, 25 * p + 100))
            width = 0.0
            for k in range(len(near)):
                weights[k] = 1.0 / lengths[near[k]]
                width = max(width, abs(residuals[near[k]]) * weights[k])
            factor = weighted_gram(_columns(Z, near), weights[: len(near)])
            # A little of the average curvature tames directions that few near rows see.
            ridge = 0.0
            for j in range(p):
                ridge += factor[j, j] / len(near)
            for j in range(p):
                factor[j, j] += ridge
            cholesky(factor, p)
        set_duals(Z, residuals, tau, none, duals[:m], slopes)
        add_scaled(slopes, 1.0, others)
        if 4 * (_WIDEST_STEP * n_crossed + 20 * p) < m:
            near = _nearest(residuals, lengths, _WIDEST_STEP * n_crossed + 20 * p)
            Z, m = _columns(Z, near), len(near)
            lengths, all_lengths = np.empty(m), lengths
            for k in range(m):
                residuals[k], lengths[k] = residuals[near[k]], all_lengths[near[k]]
            residuals = residuals[:m]
            set_duals(Z, residuals, tau, none, duals[:m], others)
            for j in range(p):
                others[j] = slopes[j] - others[j]
        for j in range(p):
            direction[j] = slopes[j]
        # The steps would zigzag across a heavy row's kink, so it takes its smoothed slope.
        for i in range(m):
            if lengths[i] > heavy and abs(residuals[i]) < width * lengths[i]:
                change = tau - 0.5 + residuals[i] / (2 * width * lengths[i]) - duals[i]
                for j in range(p):
                    direction[j] += change * Z[j, i]
        cholesky_solve(factor, direction)
        combine_rows(Z, direction, moves[:m])
        n_kinks = _find_kinks(residuals, duals, moves[:m], kinks, weights, rows)
        last = _select(kinks, weights, rows, n_kinks, dot(slopes, direction))
        if last < 0:
            return 0
        # A step that a heavy row cuts short says little about the distance left.
        is_blocked = lengths[rows[last]] > heavy
        n_crossed = max(last, n_crossed // 2) if is_blocked else last
        length = kinks[last] * (1.0 - 1e-6)  # just short, so that its row keeps a side
        add_scaled(x, length, direction)
        add_scaled(residuals, -length, moves)
        if n_crossed < p // 2 + 4 and step:
            break
    return n_crossed


@compiled
def _pivot(
    all_Z: Floats,
    near: Indices,
    all_residuals: Floats,
    tau: float,
    slopes: Floats,
    edges: Floats,
    fitted: Indices,
    x: Floats,
) -> bool:
    """Descend as if only the `near` rows could change sides. Returns whether it ended."""
    Z, p, m = _columns(all_Z, near), len(x), len(near)
    residuals, duals = np.empty(m), np.empty(m)
    places, rows = np.empty(p, np.intp), np.empty(m, np.intp)
    for i in range(m):
        residuals[i] = all_residuals[near[i]]
        duals[i] = tau - (residuals[i] < 0)
    for j in range(p):
        places[j] = FREE
        for i in range(m if fitted[j] != FREE else 0):
            if near[i] == fitted[j]:
                places[j], duals[i] = i, 0.0

    has_ended = walk(Z, residuals, duals, tau, slopes, edges, places, x, np.empty((3, m + p)), rows)
    for j in range(p):
        if places[j] != FREE:
            fitted[j] = near[places[j]]
    return has_ended


@bare
def walk(
    Z: Floats,
    residuals: Floats,
    duals: Floats,
    tau: float,
    slopes: Floats,
    edges: Floats,
    places: Indices,
    x: Floats,
    work: Floats,
    rows: Indices,
) -> bool:
    """Pivot until no edge descends, and return whether that happened.

    `places` holds the rows of the vertex. `rows` is scratch space for m numbers, and `work` for
    three times m + p.
    """
    p, m = Z.shape
    moves, kinks, weights = work[0][:m], work[1][:m], work[2][:m]
    direction, entering = work[0][m : m + p], work[1][m : m + p]
    for _ in range(30 * p + 100):
        j, sign, gain = _steepest_edge(edges, places, slopes, tau)
        if j < 0:
            return True
        for k in range(p):
            direction[k] = sign * edges[j, k]
        combine_rows(Z, direction, moves)
        n_kinks = _find_kinks(residuals, duals, moves, kinks, weights, rows)
        n_crossed = _select(kinks, weights, rows, n_kinks, gain)
        if n_crossed < 0:
            return False
        length, row = kinks[n_crossed], rows[n_crossed]
        for k in range(p):
            entering[k] = Z[k, row]
        # A row that moves only by rounding cannot hold the direction, so a farther one must.
        if moves[row] ** 2 < _PARALLEL**2 * dot(entering, entering) * dot(direction, direction):
            return False
        add_scaled(x, length, direction)
        add_scaled(residuals, -length, moves)

        for k in range(n_crossed + 1):
            i = rows[k]
            dual = 0.0 if i == row else (tau - 1.0 if duals[i] > 0 else tau)
            _change_dual(Z, i, dual, duals, slopes)
        if places[j] != FREE:
            _change_dual(Z, places[j], tau - (sign > 0), duals, slopes)
        places[j], residuals[row] = row, 0.0
        for k in range(p):
            edges[j, k] = direction[k] / moves[row]
        for k in range(p):
            if k != j:
                add_scaled(edges[k], -dot(edges[k], entering), edges[j])
    return False


@bare
def _steepest_edge(
    edges: Floats, held: Indices, slopes: Floats, tau: float
) -> tuple[int, float, float]:
    """Its number or -1, its sign, and how fast the loss falls. Free directions go first."""
    best, sign, gain, steepest, is_free = -1, 0.0, 0.0, -1.0, False
    for j in range(len(held)):
        is_free |= held[j] == FREE
    for j in range(len(held)):
        if is_free and held[j] != FREE:
            continue
        slope = dot(edges[j], slopes)
        # Leaving a row costs 1 - tau on one side and tau on the other.
        rate = abs(slope) if is_free else max(slope - (1.0 - tau), -slope - tau)
        if is_free or rate > _FLAT:
            steepness = rate * rate / dot(edges[j], edges[j])
            if steepness > steepest:
                best, sign, gain, steepest = j, 1.0 if slope > 0 else -1.0, rate, steepness
    return best, sign, gain


@bare
def _find_kinks(
    residuals: Floats, duals: Floats, moves: Floats, kinks: Floats, weights: Floats, rows: Indices
) -> int:
    """List the rows that the fit moves towards: the step to each, and what it adds to the slope."""
    n = unsigned(0)
    for i in range(len(moves)):
        kinks[n], weights[n], rows[n] = residuals[i], moves[i], i
        n += unsigned(duals[i] * moves[i] > 0)
    for k in range(n):
        kinks[k], weights[k] = kinks[k] / weights[k], abs(weights[k])
    return signed(n)


@bare
def _select(values: Floats, weights: Floats, rows: Indices, n: int, need: float) -> int:
    """Reorder the first n, and return the place at which the weights of the least reach `need`.

    All before that place are no greater. It is -1 if the weights fall short.
    """
    low, high, one = unsigned(0), unsigned(n), unsigned(1)
    is_bracketed = False
    while low < high:
        # The answer is usually among the very least, so a low pivot discards the most.
        pivot, step = values[low], (high - low) // unsigned(2 if is_bracketed else 12) + one
        for k in range(low, high, step):
            pivot = min(pivot, values[k])
        end, total = low, 0.0
        for k in range(low, high):
            if values[k] <= pivot:
                total += weights[k]
                _swap(values, weights, rows, k, end)
                end += one
        if end == low:
            return -1  # a value is NaN
        if total < need:
            low, need = end, need - total
            continue
        for k in range(low, end):
            if values[k] == pivot:
                _swap(values, weights, rows, k, end - one)
                break
        if total - weights[end - one] < need or end - one == low:
            return signed(end - one)
        high, is_bracketed = end - one, True
    return signed(high) if is_bracketed else -1


@bare
def _swap(values: Floats, weights: Floats, rows: Indices, a: int, b: int) -> None:
    values[a], values[b] = values[b], values[a]
    weights[a], weights[b] = weights[b], weights[a]
    rows[a], rows[b] = rows[b], rows[a]


@compiled
def _nearest(residuals: Floats, lengths: Floats, count: int) -> Indices:
    """About so many rows, by their distance from the fit. All, if that is most of them."""
    m, limit = len(residuals), np.inf
    rows = np.empty(m + 1, np.intp)
    if 3 * count < 2 * m:
        stride = 1 + count // 64
        distances, weights = np.empty(m // stride), np.empty(m // stride)
        for k in range(len(weights)):
            distances[k], weights[k] = abs(residuals[k * stride]) / lengths[k * stride], stride
        limit = distances[_select(distances, weights, rows, len(weights), float(count))]
    n = unsigned(0)
    for i in range(m):
        rows[n] = i
        n += unsigned(not abs(residuals[i]) > limit * lengths[i])
    return rows[:n]


@compiled
def _columns(Z: Floats, rows: Indices) -> Floats:
    chosen = np.empty((len(Z), len(rows)))
    for j in range(len(Z)):
        for k in range(len(rows)):
            chosen[j, k] = Z[j, unsigned(rows[k])]
    return chosen


@bare
def set_duals(
    Z: Floats, residuals: Floats, tau: float, fitted: Indices, duals: Floats, slopes: Floats
) -> None:
    """Each row's dual by its side, with zero for the fitted ones, and the slopes Z @ duals."""
    for i in range(len(duals)):
        duals[i] = tau - (residuals[i] < 0)
    for i in fitted:
        if i != FREE:
            duals[i] = 0.0
    for j in range(len(Z)):
        slopes[j] = dot(Z[j], duals)


@bare
def _change_dual(Z: Floats, row: int, dual: float, duals: Floats, slopes: Floats) -> None:
    for j in range(len(Z)):
        slopes[j] += (dual - duals[row]) * Z[j, row]
    duals[row] = dual


@bare
def set_residuals(
    Z: Floats, y: Floats, edges: Floats, fitted: Indices, x: Floats, residuals: Floats
) -> None:
    """Afresh, once x has been moved exactly onto the fitted rows."""
    for _ in range(2):
        for j in range(len(x)):
            row = fitted[j]
            if row != FREE:
                miss = y[row]
                for k in range(len(x)):
                    miss -= x[k] * Z[k, row]
                add_scaled(x, miss, edges[j])
    combine_rows(Z, x, residuals)
    for i in range(len(y)):
        residuals[i] = y[i] - residuals[i]


@bare
def complete_duals(
    Z: Floats, tau: float, edges: Floats, fitted: Indices, slopes: Floats, duals: Floats
) -> None:
    """Give the fitted rows the duals that cancel the slopes, as far as their bounds allow."""
    for _ in range(2):
        for j in range(len(fitted)):
            dual = min(max(duals[fitted[j]] - dot(edges[j], slopes), tau - 1.0), tau)
            _change_dual(Z, fitted[j], dual, duals, slopes)
