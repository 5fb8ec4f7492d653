"""Random numbers keyed on a seed and a row, so that a task that runs twice draws the same."""

import hashlib

from dqr.arrays import as_float, namespace
from dqr.blocks.block import Block
from dqr.typing import Array


def derive_seed(*parts: object) -> int:
    """A 32-bit seed for the stream that `parts` names."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=4).digest())


def scramble(bits: Array) -> Array:
    """The finaliser of MurmurHash3 (public domain), in place. 32-bit lanes keep it vectorised."""
    bits ^= bits >> 16
    bits *= 0x85EBCA6B
    bits ^= bits >> 13
    bits *= 0xC2B2AE35
    bits ^= bits >> 16
    return bits


def row_stream(block: Block, seed: int) -> tuple[int, int]:
    """The block's first row and the seed, each in 32 bits."""
    epoch, first = divmod(block.first_row, 2**32)
    return first, derive_seed(seed, epoch)


def row_bits(block: Block, seed: int) -> Array:
    xp, (first, stream) = namespace(block.y), row_stream(block, seed)
    bits = xp.arange(block.n_rows, dtype=xp.uint32, device=block.y.device)
    bits += first
    bits *= 0x9E3779B1
    bits ^= stream
    return scramble(bits)


def row_uniforms(block: Block, seed: int) -> Array:
    """One number in (0, 1) for each row of the block."""
    uniforms = as_float(row_bits(block, seed))
    uniforms += 0.5
    uniforms *= 2.0**-32
    return uniforms
