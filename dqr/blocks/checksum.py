"""A fingerprint of a block, cheap enough to take on every read."""

import numpy as np

from dqr.arrays import namespace
from dqr.blocks.block import Block
from dqr.blocks.forms import Codes, Sparse
from dqr.typing import Array


def with_checksum(block: Block) -> Block:
    """It senses every value and its pairing with the rest of its row, but not the rows' order."""
    return block._replace(checksum=sum(_fingerprint(tile) for _, tile in block.tiles(8)))


def _fingerprint(block: Block) -> int:
    xp = namespace(block.y)
    rows = _bits(block.y) + 1
    for name in sorted(block.vectors):
        rows = 3 * rows + _bits(block.vectors[name])
    for form in block.X.forms:
        rows *= 0x9E3779B97F4A7C15
        if isinstance(form, Codes):
            rows += _bits(form.values)
        elif isinstance(form, Sparse):
            rows += _sparse_rows(form.values)
        else:
            rows += xp.einsum("ij->i", _bits(form.values))  # `sum` is slow along short rows
    # Round numbers differ only in their high bits, which a product would push out.
    rows ^= rows >> 32
    return int((rows * rows * rows).sum())


def _sparse_rows(matrix: Array) -> Array:
    """In integers, since a sparse product on a GPU need not repeat to the last bit."""
    xp = namespace(matrix.data)
    entries = _bits(matrix.data) * (2 * matrix.indices.astype(np.uint64) + 1)
    running = xp.concat([xp.zeros(1, dtype=np.uint64), entries.cumsum()])
    return running[matrix.indptr[1:]] - running[matrix.indptr[:-1]]


def _bits(values: Array) -> Array:
    return values.view(np.uint64)
