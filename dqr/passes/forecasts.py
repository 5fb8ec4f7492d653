"""How forecasts of several quantiles fare. They are the block's columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dqr.arrays import as_float, asarray_like, namespace, to_host
from dqr.blocks.block import Block
from dqr.blocks.checks import raise_for_values
from dqr.losses import check_loss
from dqr.typing import Floats


class ForecastSums(NamedTuple):
    """Weighted sums, by quantile."""

    loss: Floats
    forecast: Floats
    below: Floats  # rows whose y is under the forecast
    not_above: Floats
    weight: float
    n_rows: int


@np.errstate(all="ignore")
def forecast_sums(block: Block, taus: Floats, names: Sequence[str]) -> ForecastSums:
    xp, sums = namespace(block.y), asarray_like(np.zeros((4, len(taus))), block.y)
    for _, tile in block.tiles(len(taus)):
        residuals = tile.y - (forecasts := tile.X.dense(tile.y).T)
        losses = check_loss(residuals, asarray_like(taus[:, None], tile.y))
        parts = losses, forecasts, as_float(residuals < 0), as_float(residuals <= 0)
        sums += xp.stack([tile.total(part) for part in parts])
    totals, weight = to_host(sums, xp.sum(block.weights()))
    if not np.isfinite(totals).all():
        raise_for_values(block, names)
    return ForecastSums._make([*totals, float(weight), block.n_rows])
