"""The ratio of two sums of coefficients, such as an effect over its baseline."""

import numpy as np

from dqr.inference.estimates import Estimates
from dqr.typing import Floats


@np.errstate(divide="ignore", invalid="ignore")
def ratio(top: Estimates, bottom: Estimates, products: Floats, tail: float) -> list[Floats]:
    """The estimates, errors, lower ends and upper ends. `products` are the covariances of the two.

    If the denominator may be zero, so may the ratio be anything, and its interval is unbounded.
    """
    values, size = top.values / bottom.values, np.abs(bottom.values)
    variances = top.stderr**2 - 2 * values * products + (values * bottom.stderr) ** 2
    found = Estimates(
        values,
        np.sqrt(np.maximum(variances, 0.0)) / size,
        np.minimum(top.df, bottom.df),
        None,
        (top.rounding + np.abs(values) * bottom.rounding) / size,
        np.maximum(top.resolution, np.abs(values) * bottom.resolution) / size,
        (top.values + top.shift) / (bottom.values + bottom.shift) - values,
    )
    t = found.multiples(tail)
    if top.deviations is not None and bottom.deviations is not None:
        replicates = (top.values + top.deviations) / (bottom.values + bottom.deviations)
        ends = found._replace(deviations=replicates - values).intervals(t).T
    else:
        # Fieller (1954): all r for which top - r bottom is within t standard errors of zero.
        a = bottom.values**2 - (t * bottom.stderr) ** 2
        b = top.values * bottom.values - t**2 * products
        c = top.values**2 - (t * top.stderr) ** 2
        ends = (b + np.outer([-1, 1], np.sqrt(np.maximum(b * b - a * c, 0.0)))) / a
        ends += found.extensions
    may_be_zero = bottom.intervals(t).prod(axis=1) <= 0
    return [values, found.stderr, *np.where(may_be_zero, [[-np.inf], [np.inf]], ends)]
