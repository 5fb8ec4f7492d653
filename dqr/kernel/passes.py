"""What runs on a block for a kernel fit, besides the features and the linear solver's passes."""

from math import pi
from typing import NamedTuple

import numpy as np

from dqr.arrays import beside, namespace, to_host
from dqr.blocks.block import Block
from dqr.blocks.draws import derive_seed, row_uniforms
from dqr.blocks.forms import Dense
from dqr.blocks.matrix import Matrix
from dqr.kernel.features import Nystrom
from dqr.passes.evaluate import interval_tile
from dqr.passes.rows import Held
from dqr.passes.survey import draw
from dqr.typing import Array, Floats


class SketchedReach(NamedTuple):
    """Reach from a few random combinations of the features; see `dqr.passes.reach`.

    The exact reach needs every feature written out, which is m^2 operations a row. This one
    takes m, and in exchange bounds no step, so that a further pass certifies the fit.
    """

    sketch: Floats  # the squared norm of sketch @ x is about x's leverage over the mean leverage

    def of_rows(self, X: Matrix, like: Array) -> Array:
        xp, sketch = namespace(like), beside(self.sketch, like)
        reach = xp.empty(X.n_rows, dtype=xp.float64, device=like.device)
        for rows, tile in X.tiles(like, len(self.sketch)):
            reach[rows] = 0.5 + 0.5 * xp.sum(tile.predict(sketch) ** 2, axis=0)
        return reach

    def attach(self, block: Block) -> Block:
        if block.reach is not None:
            return block
        return block._replace(reach=self.of_rows(block.X, block.y))

    def attach_to_inputs(self, block: Block, nystrom: Nystrom) -> Block:
        return block._replace(reach=self.of_rows(nystrom.matrix(block.X, block.y), block.y))

    def largest_move(self, steps: Floats) -> Floats:
        return np.full(len(steps), np.inf)


def totals_and_sample(block: Block, rate: float, capacity: int, seed: int) -> tuple[Floats, Held]:
    """The sum of w x, and rows drawn by weight and reach."""
    total = beside(np.zeros((1, block.X.n_columns)), block.y)
    for _, tile in block.tiles():
        total += tile.X.project(tile.weights()[None, :])
    return to_host(total)[0][0], draw(block, rate, capacity, seed)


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
        xp, (params, taus, floors) = namespace(tile.y), (beside(each, tile.y) for each in self)
        residuals = tile.residuals(params)
        slopes = xp.where(residuals > 0, taus[:, None], 1 - taus[:, None])
        return slopes / xp.maximum(xp.abs(residuals), floors[:, None])


def band_tile(
    X: Matrix, like: Array, nystrom: Nystrom, params: Floats, roots: Floats, multiples: Floats
) -> Array:
    """Each fit's lower and upper end."""
    xp, known = namespace(like), np.zeros(params.shape, dtype=bool)
    tiles = nystrom.matrix(X, like).tiles(like)
    ends = [interval_tile(tile, like, params, roots, multiples, known) for _, tile in tiles]
    return xp.concat(ends, axis=1)
