"""The predictions and the loss of given fits."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from dqr.arrays import asarray_like, namespace, to_host
from dqr.blocks.block import Block
from dqr.blocks.checks import raise_for_values
from dqr.blocks.limits import clipped
from dqr.blocks.matrix import Matrix
from dqr.typing import Array, Floats, Mask


class Curves(Protocol):
    """Fitted functions of the design's rows."""

    @property
    def params(self) -> Floats:
        """A row for each fit."""

    def predict(self, X: Matrix, like: Array) -> Array:
        """(fits, rows), on the device of `like`."""


class Linear(NamedTuple):
    params: Floats

    def predict(self, X: Matrix, like: Array) -> Array:
        return X.matvec(asarray_like(self.params, like))


class WithEffects(NamedTuple):
    """For a matrix whose last forms are the codes of the absorbed factors."""

    params: Floats
    effects: tuple[Floats, ...]  # by factor, with a row for each fit

    def predict(self, X: Matrix, like: Array) -> Array:
        first = len(X.forms) - len(self.effects)
        values = X._replace(forms=X.forms[:first]).matvec(asarray_like(self.params, like))
        for form, effects in zip(X.forms[first:], self.effects, strict=True):
            values += form.matvec(asarray_like(effects, like))
        return values


@np.errstate(all="ignore")
def total_loss(block: Block, curves: Curves, loss: Any, names: Sequence[str]) -> Sequence[Floats]:
    """Each fit's summed loss, and the sum of the weights."""
    xp, n_fits = namespace(block.y), len(curves.params)
    losses = asarray_like(np.zeros(n_fits), block.y)
    for _, tile in block.tiles(n_fits):
        losses += tile.total(loss.value(tile.y - clipped(tile, curves.predict(tile.X, tile.y))))
    losses, weight = to_host(losses, xp.sum(block.weights()))
    if not np.isfinite(losses).all():
        raise_for_values(block, names)
    return losses, weight


def predict_tile(X: Matrix, like: Array, curves: Curves, ranks: Array | None) -> Array:
    """With `ranks`, each row's values are sorted, and the fits take those places."""
    values = curves.predict(X, like)
    if ranks is None:
        return values
    xp = namespace(like)
    return xp.take(xp.sort(values, axis=0), asarray_like(ranks, like), axis=0)


def interval_tile(
    X: Matrix, like: Array, params: Floats, roots: Floats, multiples: Floats, unknown: Mask
) -> Array:
    """Each fit's lower and upper end, from its standard errors."""
    xp, ends = namespace(like), []
    for k, by_row in enumerate(row_multiples(X, like, multiples, unknown)):
        fitted = X.matvec(asarray_like(params[k : k + 1], like))[0, :]
        stderr = xp.sqrt(xp.sum(X.matvec(asarray_like(roots[k], like)) ** 2, axis=0))
        ends += [fitted - stderr * by_row, fitted + stderr * by_row]
    return xp.stack(ends)


def shifted_tile(X: Matrix, like: Array, tile: Any, shift: Floats) -> Array:
    """The intervals that `tile` gives, extended to span a shift of the coefficients."""
    xp, moves = namespace(like), X.matvec(asarray_like(shift, like))
    extensions = xp.stack([xp.minimum(moves, 0.0), xp.maximum(moves, 0.0)], axis=1)
    return tile(X, like) + xp.reshape(extensions, (-1, X.n_rows))


def row_multiples(X: Matrix, like: Array, multiples: Floats, unknown: Mask) -> Iterator[Array]:
    """By fit, each row's largest multiple among the columns it uses; NaN if one is `unknown`."""
    xp, used = namespace(like), X.dense(like) != 0
    for by_column in np.where(unknown, np.nan, multiples):
        yield xp.max(xp.where(used, asarray_like(by_column, like), 0.0), axis=1)
