"""Sums for every column, however many there are."""

from collections.abc import Sequence
from math import log
from typing import Any, NamedTuple, Self

import numpy as np

from dqr.arrays import as_float, asarray_like, namespace, product, to_host
from dqr.blocks.block import Block
from dqr.blocks.draws import row_bits
from dqr.blocks.resampling import Resampler
from dqr.engine.numbering import take_numbered
from dqr.passes.moments import Moments, column_moments
from dqr.typing import Array, Floats, Indices


class PackedDual(NamedTuple):
    """A subgradient of the check loss for each numbered row. Most take one bit: their side."""

    tau: float
    below: Array
    between: Indices  # rows with neither side's slope
    values: Floats

    @classmethod
    def of(cls, slopes: Floats, tau: float) -> Self:
        below = slopes < tau - 0.5
        between = np.flatnonzero(np.abs(slopes - (tau - below)) > 1e-13)
        return cls(tau, np.packbits(below), between, slopes[between])

    def unpack(self, start: int, stop: int) -> Floats:
        bits = np.unpackbits(self.below[start // 8 : stop // 8 + 1])
        slopes = self.tau - bits[start % 8 :][: stop - start].astype(float)
        inside = slice(*np.searchsorted(self.between, [start, stop]))
        slopes[self.between[inside] - start] = self.values[inside]
        return slopes


class OnColumns(NamedTuple):
    """Any solver's request, for some columns of the data."""

    request: Any
    columns: Indices

    @staticmethod
    def answer(block: Block, requests: Sequence[OnColumns]) -> tuple[Any, ...]:
        return tuple(each.answer(block.select(columns), [each])[0] for each, columns in requests)


def column_gradients(block: Block, duals: Sequence[PackedDual]) -> tuple[Floats, Floats]:
    """The sums of w dual x and of w dual y, for each of the duals."""
    gradients = asarray_like(np.zeros((len(duals), block.X.n_columns)), block.y)
    y_sums = asarray_like(np.zeros(len(duals)), block.y)
    for _, tile in block.tiles(len(duals)):
        rows = tile.first_row, tile.first_row + tile.n_rows
        values = tile.weigh(asarray_like(np.array([each.unpack(*rows) for each in duals]), block.y))
        gradients += tile.X.rmatvec(values)
        y_sums += product(values, tile.y)
    x_sums, y_sums = to_host(gradients, y_sums)
    return x_sums, y_sums


def centred_squares(block: Block, columns: Indices, mean: Floats) -> tuple[Floats, Floats]:
    """The sums of w (x - mean) and of its square, for some columns that are not the intercept."""
    totals = asarray_like(np.zeros((2, len(columns))), block.y)
    for _, tile in block.tiles(len(columns)):
        centred = (tile.X.select(columns).dense(tile.y) - asarray_like(mean, tile.y)).T
        totals += namespace(totals).stack([tile.total(centred), tile.total(centred * centred)])
    shifts, squares = to_host(totals)[0]
    return shifts, squares


def null_gradients(
    block: Block, rows: Indices, taus: Floats, resampler: Resampler, keys: Array
) -> tuple[Floats, Moments] | None:
    """Sums of w slope x over the numbered `rows`, when each lies below with chance tau.

    They are (quantiles, draws, columns), and come with those rows' moments under squared weights.
    """
    chosen = take_numbered(block.with_vectors(bits=row_bits(block, resampler.seed)), rows)
    if not chosen.n_rows:
        return None
    gradients = asarray_like(np.zeros((len(taus), len(keys), block.X.n_columns)), block.y)
    for _, tile in chosen.tiles(len(keys) // 4):
        exponentials = resampler.weights(tile.vectors["bits"], keys)
        for k, tau in enumerate(taus.tolist()):
            gradients[k, ...] += tile.X.rmatvec(
                tile.weigh(tau - as_float(exponentials > -log(tau)))
            )
    return to_host(gradients)[0], column_moments(
        chosen.with_vectors(sample_weight=chosen.weights() ** 2)
    )
