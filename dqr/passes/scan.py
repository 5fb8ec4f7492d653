"""Passes around a fit: sum the rows by side, and find those that are near it.

Every request in a batch shares one sweep of the block. `Newton` reduces the near rows to X'WX
where they lie, and `ActiveRows` brings them to the client.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dqr.arrays import as_float, asarray_like, namespace, take_rows, to_host, where_true
from dqr.blocks.block import Block
from dqr.passes import fused
from dqr.passes.retained import Retained, Rows, cut_off, gather
from dqr.typing import Array, Floats


class Sides(NamedTuple):
    """Weighted sums over the rows below a fit, and over those above it."""

    x_below: Floats  # the sum above follows from the summary's total
    residual_below: float
    residual_above: float

    def loss(self, tau: float) -> float:
        return (tau - 1) * self.residual_below + tau * self.residual_above


class Curvature(NamedTuple):
    sides: Sides
    hessian: Floats  # in the coordinates of the request's basis
    n_near: int


class ActiveSample(NamedTuple):
    sides: Sides
    retained: Retained  # by distance from the fit, with a "residual" whose sign is the side


class Newton(NamedTuple):
    """One step of IRLS with the weights of a narrowly smoothed loss.

    A row's window is `width` times its leverage. Its weight is zero outside, and one over the
    window's length inside. A window past `widest` would let a rare level overshoot, so such a
    row takes the classical weight, one over twice its residual, which cannot.
    """

    centre: Floats
    width: float
    widest: float
    basis: Floats

    @staticmethod
    def answer(block: Block, requests: Sequence[Newton]) -> tuple[Curvature, ...]:
        xp = namespace(block.y)
        sides, near = scan(block, requests)
        basis = asarray_like(requests[0].basis, block.y)
        hessians = []
        for request, (rows, residuals) in zip(requests, near, strict=True):
            window = xp.minimum(take_rows(block.leverage, rows) * request.width, request.widest)
            weights = 0.5 / xp.maximum(window, xp.abs(residuals))
            if block.w is not None:
                weights *= take_rows(block.w, rows)
            hessians.append(block.X.take(rows).gram(weights, basis))
        counts = (rows.shape[0] for rows, _ in near)
        return tuple(map(Curvature, sides, to_host(*hessians), counts, strict=True))


class ActiveRows(NamedTuple):
    centre: Floats
    width: float
    capacity: int

    @staticmethod
    def answer(block: Block, requests: Sequence[ActiveRows]) -> tuple[ActiveSample, ...]:
        sides, near = scan(block, requests)
        limits, columns = [], []
        for request, (rows, residuals) in zip(requests, near, strict=True):
            leverage, limit = take_rows(block.leverage, rows), request.width
            if rows.shape[0] > request.capacity:
                limit = cut_off(keys := abs(residuals) / leverage, limit, request.capacity)
                rows, leverage, residuals = (v[keys < limit] for v in (rows, leverage, residuals))
            limits.append(limit)
            columns += [*gather(block, rows), leverage, residuals]
        columns = list(to_host(*columns))
        retained = [
            Retained([Rows(X, y, w, abs(r) / leverage, {"residual": r})], limit, request.capacity)
            for request, limit, X, y, w, leverage, r in zip(
                requests, limits, *(columns[k::5] for k in range(5)), strict=True
            )
        ]
        return tuple(map(ActiveSample, sides, retained, strict=True))


def scan(
    block: Block, requests: Sequence[Newton] | Sequence[ActiveRows]
) -> tuple[list[Sides], list[fused.Chosen]]:
    """Each request's sums, and its near rows with their residuals."""
    centres = np.array([request.centre for request in requests])
    widths = np.array([request.width for request in requests], dtype=float)
    # Timed on a CPU: from these sizes on, BLAS gains more than a second read of a tile costs.
    is_product = len(requests) >= 8 and block.X.cost >= 80
    sweep = fused.scan if fused.serves(block.X, block.y) and not is_product else _scan_by_arrays
    x_below, by_side, near = sweep(block, centres, widths)
    return list(map(Sides, x_below, *by_side.T, strict=True)), near


def _scan_by_arrays(
    block: Block, centres: Array, widths: Array
) -> tuple[Floats, Floats, list[fused.Chosen]]:
    """As `fused.scan`, for any block."""
    xp, n_problems = namespace(block.y), len(centres)
    centres, widths = asarray_like(centres, block.y), asarray_like(widths[:, None], block.y)
    x_below = xp.zeros_like(centres)
    below, above = xp.zeros_like(widths[:, 0]), xp.zeros_like(widths[:, 0])
    places, values = [], []
    for rows, tile in block.tiles(n_problems):
        residuals = tile.residuals(centres)
        x_below += tile.X.rmatvec(tile.weigh(as_float(residuals < 0)))
        under = xp.minimum(residuals, 0.0)
        below += tile.total(under)
        distances = residuals - under
        above += tile.total(distances)
        distances -= under
        distances /= tile.leverage
        near = where_true(distances < widths)
        values.append(xp.take(xp.reshape(residuals, (-1,)), near))
        if n_problems > 1:
            near += (near // tile.n_rows) * (block.n_rows - tile.n_rows)
        places.append(near + rows.start)

    # These are flat places in a table of (problems, rows).
    found, kept, by_side = xp.concat(places), xp.concat(values), xp.stack([below, above], axis=1)
    if n_problems == 1:
        x_below, by_side = to_host(x_below, by_side)
        return x_below, by_side, [(found, kept)]
    order = xp.argsort(found, stable=True)
    found, kept = xp.take(found, order), xp.take(kept, order)
    starts = asarray_like(np.arange(n_problems + 1) * block.n_rows, found)
    x_below, by_side, edges = to_host(x_below, by_side, as_float(xp.searchsorted(found, starts)))
    chosen = [
        (found[start:stop] - k * block.n_rows, kept[start:stop])
        for k, (start, stop) in enumerate(pairwise(map(int, edges)))
    ]
    return x_below, by_side, chosen
