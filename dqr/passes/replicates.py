"""Passes for bootstraps that refit."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dqr.arrays import as_float, namespace
from dqr.blocks.block import Block
from dqr.blocks.draws import derive_seed
from dqr.blocks.resampling import Resampler
from dqr.passes.residuals import residuals_of
from dqr.passes.retained import Retained
from dqr.passes.sampling import retain
from dqr.passes.scores import Slopes, replicate_sums
from dqr.typing import Array, Floats


class SharedActiveRows(NamedTuple):
    x_totals: Floats  # (replicates, columns)
    x_below: Floats  # (replicates, fits, columns)
    retained: tuple[Retained, ...]  # by fit, with each row's "residual" and resampling "unit"


def shared_active_rows(
    block: Block,
    params: Floats,
    noise: Floats,
    widths: Floats,
    capacity: int,
    resampler: Resampler,
    keys: Array,
) -> SharedActiveRows:
    """The rows near each fit, and for every replicate the sums that make its pseudo-rows."""
    xp, units = namespace(block.y), as_float(resampler.units(block))
    near = []
    for k, width in enumerate(widths):
        residuals = residuals_of(block, params[k])
        distances = xp.abs(residuals) / block.leverage
        near.append(
            retain(block, distances, float(width), capacity, residual=residuals, unit=units)
        )
    # With tau = 0 the slope is -1 below a fit, and with no row below it is tau everywhere.
    n_fits = len(params)
    sides = Slopes(params[[0, *range(n_fits)]], np.eye(n_fits + 1)[0], np.append(np.inf, noise))
    sums = replicate_sums(block, sides, resampler, keys)
    return SharedActiveRows(sums[:, 0], -sums[:, 1:], tuple(near))


def little_samples(
    block: Block, share: float, n_samples: int, capacity: int, resampler: Resampler
) -> tuple[Retained, ...]:
    """Independent samples of whole clusters, or of rows by leverage."""
    xp = namespace(block.y)
    chance = share * (block.leverage if block.groups is None else xp.ones_like(block.y))
    columns = {"chance": chance, "unit": as_float(resampler.units(block))}
    draws = (
        resampler._replace(seed=derive_seed(resampler.seed, "sample", i)).units(block)
        for i in range(n_samples)
    )
    return tuple(
        retain(block, as_float(bits) / 2**32 / chance, 1.0, capacity, **columns) for bits in draws
    )


class Reweighted(NamedTuple):
    """Any solver's request, for the data under one replicate's weights."""

    request: Any
    resampler: Resampler
    key: Array

    @staticmethod
    def answer(block: Block, requests: Sequence[Reweighted]) -> tuple[Any, ...]:
        units, answers = requests[0].resampler.units(block), []
        for request, resampler, key in requests:
            answers += request.answer(reweighted(block, resampler, key, units), [request])
        return tuple(answers)


def reweighted(block: Block, resampler: Resampler, key: Array, units: Array = None) -> Block:
    """Under one replicate's weights. Callers with many replicates make the `units` once."""
    units = resampler.units(block) if units is None else units
    weights = resampler.weights(units, key, block.w)[0, :]
    return block.with_vectors(
        sample_weight=block.weigh(namespace(weights).maximum(weights, 1e-100))
    )
