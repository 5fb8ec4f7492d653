"""Quantiles of values that the client holds."""

from typing import Any

import numpy as np

from dqr.typing import Floats


def weighted_quantile(values: Floats, weights: Floats, levels: Any) -> Any:
    """The least values under which those shares of the weight lie, and infinite outside (0, 1]."""
    order = np.argsort(values)
    ends = np.cumsum(np.append(0.0, weights[order]))
    padded = np.concatenate([[-np.inf], values[order], [np.inf]])
    return padded[np.searchsorted(ends, np.multiply(levels, ends[-1]))]


def weighted_median(values: Floats, weights: Floats) -> float:
    """Midway between the two middle values, if half the weight lies on each side of a gap."""
    if weights.min() == weights.max():
        return float(np.median(values))
    return float(weighted_quantile(values, weights, [0.5 - 1e-12, 0.5 + 1e-12]).mean())


def rough_quantile(values: Floats, level: float) -> float:
    """From evenly spaced values, of which about 250 lie on the thinner side."""
    some = values[:: 1 + 2 * int(len(values) * min(level, 1 - level) / 500)]
    return _at_share(some.copy(), level)


def typical_size(values: Floats, noise: float, skip: int = 0) -> float:
    """The median size of the values that are more than rounding; 0 if only `skip` of them are."""
    for stride in (1 + 2 * (len(values) // 1000), 1):  # a few usually tell
        sizes = np.abs(values[::stride])
        if len(sizes := sizes[sizes > noise]) > skip + 200 * (stride > 1):
            return _at_share(sizes, 0.5)
    return 0.0


def _at_share(values: Floats, level: float) -> float:
    """It reorders the values."""
    values.partition(rank := int(level * len(values)))
    return float(values[rank])
