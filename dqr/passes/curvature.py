"""The two matrices of a sandwich: the density-weighted X'X, and the variance of the gradient."""

from collections.abc import Callable
from math import pi, sqrt
from typing import Any, NamedTuple

import numpy as np

from dqr.arrays import as_float, beside, namespace, product, take_rows, to_host, where_true
from dqr.blocks.block import Block
from dqr.typing import Array, Floats


class Kernel(NamedTuple):
    name: str
    sd: float
    of: Callable[[Any, Array], Array]  # of the array namespace and |u|


def _parzen(xp: Any, u: Array) -> Array:
    return xp.where(u < 0.5, 4 / 3 - 8 * u**2 + 8 * u**3, 8 / 3 * xp.maximum(1 - u, 0.0) ** 3)


KERNELS = {
    "epa": Kernel("Epanechnikov", sqrt(1 / 5), lambda xp, u: 0.75 * xp.maximum(1 - u * u, 0.0)),
    "gau": Kernel("Gaussian", 1.0, lambda xp, u: xp.exp(-0.5 * u * u) / sqrt(2 * pi)),
    "biw": Kernel("biweight", sqrt(1 / 7), lambda xp, u: 15 / 16 * xp.maximum(1 - u * u, 0.0) ** 2),
    "cos": Kernel(
        "cosine", sqrt(1 / 12 - 0.5 / pi**2), lambda xp, u: 1 + xp.cos(2 * pi * xp.minimum(u, 0.5))
    ),
    "par": Kernel("Parzen", sqrt(1 / 12), _parzen),
}


class RareRows(NamedTuple):
    """Rows of small levels, whose density needs a wider window than n alone would give."""

    factor: Floats  # the squared norm of factor @ x is one over the size of x's level
    largest: float  # levels of this size and more are ordinary
    widths: Floats  # by fit: the kernel's standard deviation for a level of one row


class Density(NamedTuple):
    """How each row's density at each fit is estimated.

    Without `spans` it is the kernel at the residual. With them, it is `widths` over the distance
    between two neighbouring fits, which is `spans @ x` less `floors`.
    """

    params: Floats
    noise: Floats
    kernel: str
    widths: Floats
    rare: RareRows | None
    spans: Floats | None = None
    floors: Floats | None = None

    def of(self, tile: Block) -> Array:
        xp, kernel = namespace(tile.y), KERNELS[self.kernel]

        def column(values: Any) -> Array:
            return beside(values[:, None], tile.y)

        sizes, widths = xp.abs(tile.residuals(beside(self.params, tile.y))), column(self.widths)
        if self.spans is None:
            density = kernel.of(xp, sizes / widths) / widths
        else:
            distance = tile.X.predict(beside(self.spans, tile.y)) - column(self.floors)
            density = widths / xp.where(distance > 0, distance, xp.inf)
        if self.rare is None:
            return density

        inverse_size = xp.sum(tile.X.predict(beside(self.rare.factor, tile.y)) ** 2, axis=0)
        is_rare = inverse_size * self.rare.largest > 1
        wide = column(self.rare.widths / kernel.sd) * (inverse_size + 1e-300) ** (1 / 3)
        if self.spans is None:
            wide = xp.maximum(wide, widths)
        # The fit passes through one row of each level, which would inflate a small level's density.
        share = 1 - 0.5 * as_float(sizes <= column(self.noise))
        return xp.where(is_rare, share * kernel.of(xp, sizes / wide) / wide, density)


def hessians(block: Block, density: Density, basis: Floats) -> Floats:
    """The sum of w f x x' for each fit, in the coordinates of `basis`."""
    xp, matrix = namespace(block.y), beside(basis, block.y)
    n_fits, rank = len(density.params), basis.shape[1]
    total = beside(np.zeros((n_fits, rank, rank)), block.y)
    for _, tile in block.tiles(max(n_fits, rank // 4)):
        weights = tile.weigh(density.of(tile))
        near = where_true(xp.any(weights > 0, axis=0))
        Z = product(tile.X.take(near).dense(tile.y), matrix)
        for k in range(n_fits):
            rows = where_true((chosen := xp.take(weights[k, :], near)) > 0)
            total[k, ...] += _gram(take_rows(Z, rows), xp.sqrt(xp.take(chosen, rows)))
    return to_host(total)[0]


def grams(block: Block, basis: Floats) -> Floats:
    """The sums of w x x' and of w^2 x x', in the coordinates of `basis`."""
    xp, matrix = namespace(block.y), beside(basis, block.y)
    total = beside(np.zeros((2, basis.shape[1], basis.shape[1])), block.y)
    for _, tile in block.tiles(basis.shape[1]):
        Z = product(tile.X.dense(tile.y), matrix)
        if tile.w is None:
            total += product(Z.T, Z)
        else:
            total += xp.stack([_gram(Z, xp.sqrt(tile.w)), _gram(Z, tile.w)])
    return to_host(total)[0]


def _gram(Z: Array, roots: Array) -> Array:
    scaled = Z * roots[:, None]
    return product(scaled.T, scaled)
