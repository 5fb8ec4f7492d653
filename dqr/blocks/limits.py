"""The limits at which a row's y is censored."""

from dqr.arrays import namespace
from dqr.blocks.block import Block
from dqr.typing import Array

LIMITS = ("lower", "upper")  # the vectors that hold them; an infinite one is no limit


def clipped(block: Block, values: Array) -> Array:
    """As they would be seen."""
    xp, (lower, upper) = namespace(values), map(block.vectors.get, LIMITS)
    values = values if lower is None else xp.maximum(values, lower)
    return values if upper is None else xp.minimum(values, upper)


def censored(block: Block) -> Block:
    """With any y beyond a limit taken to lie on it."""
    lower, upper = map(block.vectors.get, LIMITS)
    if lower is not None and upper is not None and namespace(lower).any(lower >= upper):
        raise ValueError("In censored_at, each row's lower limit must be under its upper one.")
    return block._replace(y=clipped(block, block.y))
