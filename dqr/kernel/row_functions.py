"""What runs on a block for a kernel fit, besides the features and the linear solver's passes."""

from math import pi
from typing import NamedTuple

import numpy as np

from dqr.arrays import asarray_like, namespace
from dqr.blocks.block import Block
from dqr.blocks.draws import derive_seed, row_uniforms
from dqr.blocks.forms import Dense
from dqr.blocks.matrix import Matrix
from dqr.kernel.features import KernelCurves, Nystrom
from dqr.passes.leverage import SketchedLeverage
from dqr.typing import Array, Floats


def with_leverage(block: Block, leverage: SketchedLeverage, nystrom: Nystrom) -> Block:
    """A block of inputs, with the leverage that its features have."""
    return block.with_vectors(leverage=leverage.of_rows(nystrom.matrix(block.X, block.y), block.y))


def with_noise(block: Block, stds: Floats, seed: int) -> Block:
    """Normal noise on the columns after the intercept, keyed on the row. `stds` may be negative."""
    xp, forms = namespace(block.y), []
    for form, run in block.X.without_intercept().runs():
        if stds[run].any():
            if not isinstance(form, Dense):
                raise ValueError(
                    "x_error_std must be 0 for factors and sparse columns. Name the columns that "
                    "have errors, as in x_error_std={'dose': 0.1}, and pass those dense."
                )
            form = Dense(xp.asarray(form.dense(), copy=True))
            for j in np.flatnonzero(stds[run]).tolist():
                column = run.start + j
                form.values[:, j] += float(stds[column]) * _normals(block, (seed, column))
        forms.append(form)
    return block._replace(X=block.X._replace(forms=tuple(forms)))


def _normals(block: Block, stream: object) -> Array:
    """By Box and Muller's transform."""
    xp = namespace(block.y)
    size, turn = (row_uniforms(block, derive_seed(stream, part)) for part in range(2))
    return xp.sqrt(-2 * xp.log(size)) * xp.cos(2 * pi * turn)


class IrlsWeights(NamedTuple):
    """The paper's W for each fit: the check loss over the squared residual."""

    params: Floats
    taus: Floats
    floors: Floats  # of a residual's size

    def of(self, tile: Block) -> Array:
        xp, (params, taus, floors) = (
            namespace(tile.y),
            (asarray_like(each, tile.y) for each in self),
        )
        residuals = tile.residuals(params)
        slopes = xp.where(residuals > 0, taus[:, None], 1 - taus[:, None])
        return slopes / xp.maximum(xp.abs(residuals), floors[:, None])


def band_tile(
    X: Matrix, like: Array, curves: KernelCurves, roots: Floats, multiples: Floats
) -> Array:
    """Each fit's lower and upper end, at its multiple of the standard error."""
    xp, ends = namespace(like), []
    params, factors = asarray_like(curves.params, like), asarray_like(roots.mT, like)
    for _, tile in curves.nystrom.matrix(X, like).tiles(like, len(roots) * roots.shape[1] // 4):
        features, fitted = tile.dense(like), tile.matvec(params)
        variances = xp.sum((features @ factors) ** 2, axis=2)
        if curves.extra is not None:
            variances += curves.extra.variances(features[:, int(X.intercept) :])
        margins = xp.sqrt(variances) * asarray_like(multiples[:, None], like)
        both = xp.stack([fitted - margins, fitted + margins], axis=1)
        ends.append(xp.reshape(both, (-1, tile.n_rows)))
    return xp.concat(ends, axis=1)
