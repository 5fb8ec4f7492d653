"""What a fused sweep does with one row. Numba compiles these for the CPU, and CuPy for the GPU.

The loop around a rule gives it the row's *value*, which is x'a + (x * x)'b + c. The rule returns

    a multiplier m, by which the loop adds m x, and perhaps m x * x, to its sums,
    two more numbers to add up,
    whether the row is chosen,
    and a number to keep with it if it is.

CuPy compiles no `abs`, so the rules take the greater of x and -x.
"""

import numpy as np

Verdict = tuple[float, float, float, bool, float]


def by_side(fitted: float, y: float, w: float, leverage: float, width: float) -> Verdict:
    """Sum the rows below a fit, and choose those near it, each with its residual."""
    residual = y - fitted
    below = w if residual < 0.0 else 0.0
    is_near = max(residual, -residual) < width * leverage
    # Each side has its own sum, or an outlier on one would drown the other in rounding.
    return below, below * residual, (w - below) * residual, is_near, residual


def by_chance(leverage: float, y: float, w: float, uniform: float, rate: float) -> Verdict:
    """Sum all rows for their moments, and draw some, each with its uniform number."""
    return w, w * w, w * max(y, -y), uniform < rate * leverage * w, uniform


def uniform(row: int, seed: int) -> float:
    """As `dqr.blocks.draws.row_uniforms`, for one row."""
    bits = np.uint32(np.uint32(np.uint32(row) * np.uint32(0x9E3779B1)) ^ np.uint32(seed))
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(16))) * np.uint32(0x85EBCA6B))
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(13))) * np.uint32(0xC2B2AE35))
    return (np.float64(np.uint32(bits ^ (bits >> np.uint32(16)))) + 0.5) / 4294967296.0
