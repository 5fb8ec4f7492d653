"""The two matrices of a sandwich: the density-weighted X'X, and the variance of the gradient."""

from collections.abc import Callable
from math import pi, sqrt
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from dqr.arrays import (
    as_float,
    asarray_like,
    namespace,
    product,
    take_rows,
    to_host,
    weighted_gram,
    where_true,
)
from dqr.blocks.block import Block
from dqr.losses import Smooth, select
from dqr.typing import Array, Floats


class ByRow(Protocol):
    """A number for each fit and row, such as a density or the slope of a loss."""

    @property
    def params(self) -> Floats: ...

    def of(self, tile: Block) -> Array: ...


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

    def windows(self, tile: Block) -> tuple[Array, Array]:
        """Which rows are rare, and by fit the kernel's standard deviation for each row."""
        along = tile.X.matvec(asarray_like(self.factor, tile.y))
        inverse_size = namespace(along).sum(along**2, axis=0)
        widths = asarray_like(self.widths[:, None], along) * (inverse_size + 1e-300) ** (1 / 3)
        return inverse_size * self.largest > 1, widths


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

    def of_fit(self, k: int, share: float) -> Self:
        """The kernel's density at one fit, under this share of the window and for ordinary rows."""
        return type(self)(
            self.params[[k]], self.noise[[k]], self.kernel, share * self.widths[[k]], None
        )

    def of(self, tile: Block) -> Array:
        xp, kernel = namespace(tile.y), KERNELS[self.kernel]

        def column(values: Any) -> Array:
            return asarray_like(values[:, None], tile.y)

        sizes, widths = (
            xp.abs(tile.residuals(asarray_like(self.params, tile.y))),
            column(self.widths),
        )
        if self.spans is None:
            density = kernel.of(xp, sizes / widths) / widths
        else:
            distance = tile.X.matvec(asarray_like(self.spans, tile.y)) - column(self.floors)
            density = widths / xp.where(distance > 0, distance, xp.inf)
        if self.rare is None:
            return density

        is_rare, wide = self.rare.windows(tile)
        wide /= kernel.sd
        if self.spans is None:
            wide = xp.maximum(wide, widths)
        # The fit passes through one row of each level, which would inflate a small level's density.
        share = 1 - 0.5 * as_float(sizes <= column(self.noise))
        return xp.where(is_rare, share * kernel.of(xp, sizes / wide) / wide, density)


class SmoothDensity(NamedTuple):
    """A smooth loss's curvature, stretched where its kink is too narrow to measure a density."""

    params: Floats
    loss: Smooth
    widths: Floats  # the least standard deviation that a kink may have
    rare: RareRows | None

    def of_fit(self, k: int, share: float) -> Self:
        """As for `Density`."""
        return type(self)(self.params[[k]], select(self.loss, [k]), share * self.widths[[k]], None)

    def of(self, tile: Block) -> Array:
        xp, widths = namespace(tile.y), asarray_like(self.widths[:, None], tile.y)
        if self.rare is not None:
            is_rare, wide = self.rare.windows(tile)
            widths = xp.where(is_rare, xp.maximum(wide, widths), widths)
        stretch = xp.maximum(
            widths / asarray_like(np.reshape(self.loss.kink, (-1, 1)), tile.y), 1.0
        )
        return (
            self.loss.curvature(tile.residuals(asarray_like(self.params, tile.y)) / stretch)
            / stretch
        )


def hessians(block: Block, density: ByRow, basis: Floats) -> Floats:
    """The sum of w f x x' for each fit, in the coordinates of `basis`."""
    xp, matrix = namespace(block.y), asarray_like(basis, block.y)
    n_fits, rank = len(density.params), basis.shape[1]
    total = asarray_like(np.zeros((n_fits, rank, rank)), block.y)
    for _, tile in block.tiles(max(n_fits, rank // 4)):
        weights = tile.weigh(density.of(tile))
        near = where_true(xp.any(weights != 0, axis=0))
        Z = product(tile.X.take(near).dense(tile.y), matrix)
        for k in range(n_fits):
            rows = where_true((chosen := xp.take(weights[k, :], near)) != 0)
            total[k, ...] += weighted_gram(take_rows(Z, rows), xp.take(chosen, rows), signed=True)
    return to_host(total)[0]


def grams(block: Block, basis: Floats) -> Floats:
    """The sums of w x x' and of w^2 x x', in the coordinates of `basis`."""
    xp, matrix = namespace(block.y), asarray_like(basis, block.y)
    total = asarray_like(np.zeros((2, basis.shape[1], basis.shape[1])), block.y)
    for _, tile in block.tiles(basis.shape[1]):
        Z = product(tile.X.dense(tile.y), matrix)
        if tile.w is None:
            total += product(Z.T, Z)
        else:
            total += xp.stack([weighted_gram(Z, tile.w), weighted_gram(Z, tile.w**2)])
    return to_host(total)[0]
