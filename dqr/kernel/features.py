"""Nystrom features: the columns in which a kernel model is linear, and its norm a ridge."""

from typing import Any, NamedTuple, Self

import numpy as np

from dqr.arrays import asarray_like, namespace, product
from dqr.blocks.block import Block
from dqr.blocks.forms import Dense
from dqr.blocks.matrix import Matrix
from dqr.kernel.lazy_forms import Factored, Mapped
from dqr.typing import Array, Floats


def gaussian_kernel(x: Array, z: Floats) -> Array:
    return namespace(x).exp(log_kernel(x, z))


def log_kernel(x: Array, z: Floats) -> Array:
    """-|x - z|^2 / 2 for each pair of rows, from one product."""
    xp = namespace(x)
    squares = xp.sum(x * x, axis=1, keepdims=True)
    left = xp.concat([x, squares, xp.ones_like(squares)], axis=1)
    right = np.vstack([z.T, np.full(len(z), -0.5), -0.5 * (z * z).sum(axis=1)])
    return product(left, asarray_like(right, x))


class Nystrom(NamedTuple):
    """A row's features are its kernel with each landmark, times `whitening`."""

    centre: Floats
    length_scales: Floats
    landmarks: Floats  # less the centre, in length scales
    whitening: Floats  # the inverse Cholesky factor of the landmarks' kernel

    @property
    def width(self) -> int:
        return len(self.landmarks)

    def scaled(self, X: Matrix, like: Array) -> Array:
        x = X.without_intercept().dense(like)
        return (x - asarray_like(self.centre, like)) / asarray_like(self.length_scales, like)

    def tile(self, X: Matrix, like: Array) -> Factored:
        kernel = gaussian_kernel(self.scaled(X, like), self.landmarks)
        return Factored(kernel, asarray_like(self.whitening, like))

    def matrix(self, X: Matrix, like: Array) -> Matrix:
        """The features of X, after its intercept. Each tile is made when it is asked for."""
        form: Any = Mapped(X, self, asarray_like(np.empty(0), like))
        return X._replace(forms=(form,))

    def on_demand(self, block: Block) -> Block:
        return block._replace(X=self.matrix(block.X, block.y))

    def written_out(self, block: Block) -> Block:
        xp, X = namespace(block.y), self.matrix(block.X, block.y)
        values = xp.empty((X.n_rows, self.width), dtype=xp.float64, device=block.y.device)
        for rows, tile in X.without_intercept().tiles(block.y):
            values[rows, :] = tile.dense(block.y)
        return block._replace(X=X._replace(forms=(Dense(values),)))


class ExtraVariance(NamedTuple):
    """By fit, the variances of what no coefficient stands for, and so no replicate shows."""

    prior: Floats  # of the curve far from all landmarks
    misfit: Floats  # of a curve that is left in the residuals

    def variances(self, features: Array) -> Array:
        """(fits, rows)."""
        xp, (prior, misfit) = namespace(features), (asarray_like(v, features) for v in self)
        unexplained = xp.maximum(1 - xp.sum(features * features, axis=1), 0.0)
        return prior[:, None] * unexplained + misfit[:, None]


class KernelCurves(NamedTuple):
    params: Floats  # (fits, the intercept if any and the features)
    nystrom: Nystrom
    error_ratios: Floats  # by column
    uncorrected: Floats | None = None  # the fits to the data as it is, if `params` extrapolates
    extra: ExtraVariance | None = None  # for a fit with bands

    def take(self, k: int) -> Self:
        return type(self)(self.params[k : k + 1], self.nystrom, self.error_ratios)

    def predict(self, X: Matrix, like: Array) -> Array:
        params, xp = asarray_like(self.params, like), namespace(like)
        tiles = self.nystrom.matrix(X, like).tiles(like)
        return xp.concat([tile.matvec(params) for _, tile in tiles], axis=1)

    def gradient(self, X: Matrix, like: Array) -> Array:
        """(fits x columns, rows)."""
        xp, nystrom, z = namespace(like), self.nystrom, self.nystrom.landmarks
        duals = self.params[:, -nystrom.width :] @ nystrom.whitening.T
        # The derivative of k(x, z) is k(x, z) (z - x), so sums of k and of k z give it.
        moments = asarray_like(duals[:, :, None] * np.column_stack([np.ones(len(z)), z]), like)
        per_unit, pieces = asarray_like(1 / nystrom.length_scales, like), []
        for _, tile in X.tiles(like, nystrom.width // 4):
            x = nystrom.scaled(tile, like)
            sums = gaussian_kernel(x, z) @ moments
            slopes = (sums[..., 1:] - sums[..., :1] * x) * per_unit
            pieces.append(xp.reshape(slopes.mT, (-1, tile.n_rows)))
        return xp.concat(pieces, axis=1)

    def orthogonally_weighted(self, block: Block) -> Block:
        """With each row's weight times 1 / sqrt(1 + sum of nu slope^2). For a single fit."""
        xp, ratios = namespace(block.y), asarray_like(self.error_ratios, block.y)
        weights = xp.empty_like(block.y)
        for rows, tile in block.tiles(len(self.error_ratios)):
            steepness = product(ratios, self.gradient(tile.X, tile.y) ** 2)
            weights[rows] = tile.weigh(1 / xp.sqrt(1 + steepness))
        return block.with_vectors(sample_weight=weights)
