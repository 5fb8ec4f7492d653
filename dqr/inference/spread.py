"""Statistics of all the residuals, in one pass. The sample says where to look."""

from functools import partial
from typing import NamedTuple

import numpy as np

from dqr.inference.bandwidth import RULES
from dqr.inference.context import Context
from dqr.passes.residuals import Tally, residual_spread
from dqr.solvers.quantiles import weighted_quantile
from dqr.typing import Floats


class Spread(NamedTuple):
    """By quantile."""

    scale: Floats  # the lesser of the standard deviation and IQR / 1.34
    nearest: list[Floats]  # the residuals that are smallest in size, by size, ties left out
    n_tied: Floats  # rows on the fit, if all had the mean weight


def measure(context: Context, with_nearest: bool) -> Spread:
    n_nearest = _n_nearest(context) if with_nearest else None
    moments, residuals = context.summary.moments, context.sample_residuals
    n, row = context.n_rows, moments.weight / context.n_rows
    weights = context.sample.w * context.sample.counts
    shares = weights / weights.sum()
    # Quartiles interpolate between two neighbours, as R's and NumPy's do.
    exact = (n - 1) * np.array([0.25, 0.75])
    neighbours = (np.minimum(np.floor(exact)[:, None] + [0, 1], n - 1) + 0.5) * row
    middles = np.array([weighted_quantile(each, shares, 0.5) for each in residuals])

    for margin in (5, 20, np.inf):  # standard errors of the sample's quantiles
        slack = margin * np.sqrt(shares @ shares) / 2
        levels = np.add.outer([0.25, 0.75], [-slack, slack])
        brackets = np.array([weighted_quantile(each, shares, levels) for each in residuals])
        if n_nearest is not None:
            radii = [
                _radius(np.abs(each), shares, noise, count / n, margin)
                for each, noise, count in zip(residuals, context.noise, n_nearest, strict=True)
            ]
            brackets = np.concatenate([brackets, np.outer(radii, [-1, 1])[:, None]], axis=1)
        found = context.data.reduce_rows(
            partial(
                residual_spread,
                params=context.params,
                middles=middles,
                noise=context.noise,
                brackets=brackets,
                n_rows=moments.n_rows,
            )
        )
        tallies = [[tally.merged() for tally in each] for each in found.tallies]
        pairs = np.array([[each[j].at(neighbours[j]) for j in (0, 1)] for each in tallies])
        nearest = [
            _nearest(each[2], found.tied[k], n_nearest[k], row)
            for k, each in enumerate(tallies)
            if n_nearest is not None
        ]
        enough = n_nearest is None or all(
            len(values) >= min(count, n - tied / row - 1)
            for values, count, tied in zip(nearest, n_nearest, found.tied, strict=True)
        )
        if enough and not np.isnan(pairs).any():
            break

    lower, upper = (pairs[..., 0] + exact % 1 * (pairs[..., 1] - pairs[..., 0])).T
    variance = (found.squares - found.sums**2 / moments.weight) / (row * max(n - 1, 1))
    sd, robust = np.sqrt(np.maximum(variance, 0)), (upper - lower) / 1.34
    scale = np.where(robust > context.noise, np.minimum(sd, robust), sd)
    return Spread(np.maximum(scale, context.noise), nearest, found.tied / row)


def _n_nearest(context: Context) -> Floats:
    """By quantile, how many of the smallest residuals the method "iid" needs."""
    widths = [RULES["hsheather"](tau, context.n_observations) for tau in context.taus]
    rows = np.ceil(context.n_rows * np.array(widths))
    return np.maximum(context.summary.basis.rank + 1, rows) + 1


def _radius(sizes: Floats, shares: Floats, noise: float, share: float, margin: float) -> float:
    """A size that at least `share` of all rows fall under, besides those on the fit."""
    level = shares @ (sizes <= noise) + share
    level += margin * (np.sqrt(share * (shares @ shares)) + shares.max())
    return float(weighted_quantile(sizes, shares, level))


def _nearest(tally: Tally, tied: float, count: float, row: float) -> Floats:
    order = np.argsort(np.abs(tally.values), kind="stable")
    by_size = Tally(-tied, tally.values[order], tally.weights[order])
    values = by_size.at((np.arange(count) + 0.5) * row)
    return values[~np.isnan(values)]
