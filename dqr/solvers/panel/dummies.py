"""A design with a large factor among its dummy columns, as a panel in the client's memory."""

from typing import Any, NamedTuple, Self

import numpy as np

from dqr import config
from dqr.blocks.block import join_blocks
from dqr.blocks.forms import Codes
from dqr.blocks.matrix import Matrix
from dqr.data.grouping import group_in_memory
from dqr.engine.dataset import Dataset, MemoryDataset
from dqr.engine.numbering import collect
from dqr.passes.first_pass import FirstPass
from dqr.passes.moments import Moments
from dqr.passes.panel.pairs import Effects
from dqr.solvers import tuning
from dqr.solvers.summary import Columns
from dqr.typing import Array, Floats, Indices


class Dummies(NamedTuple):
    data: Dataset
    columns: Columns  # of the slopes
    widths: list[int]  # of the other large factors, which are coded
    places: Indices  # in the design: of the slopes, and then of the coded columns
    own: slice  # those of the profiled factor
    keys: Array  # by level
    moments: Moments  # of the design
    n_dropped: int

    @classmethod
    def of(cls, data: Dataset, columns: Columns) -> Self | None:
        """None if there is no such factor, or no room for a copy of the rows."""
        if max(columns.runs, default=0) < tuning.PROFILED_LEVELS or not data.device.is_cpu:
            return None
        totals = data.reduce(FirstPass([*columns.names, columns.response]).totals)
        if not totals.moments.n_rows or totals.n_bytes > config.client_memory() / 4:
            return None
        block = join_blocks(collect(data))
        runs: list[tuple[Any, slice]] = list(block.X.runs())
        large = [run for run in runs if _is_large(run[0])]
        if (
            not large
            or (own := max(large, key=lambda run: run[0].width))[0].has_baseline
            != columns.intercept
        ):
            return None
        slopes = [run for run in runs if not _is_large(run[0])]
        coded = [run for run in large if run is not own]
        places = np.array([j for _, run in slopes + coded for j in range(run.start, run.stop)], int)
        names = [columns.names[j] for j in places[: sum(form.width for form, _ in slopes)]]

        keys = np.arange(own[0].n_levels) * 0x2545F4914F6CDD1D << 1  # even, as hashes are
        X = Matrix(tuple(form for form, _ in slopes + coded), block.n_rows, intercept=False)
        panel = MemoryDataset([block._replace(X=X).with_vectors(level=keys[own[0].values])], data)
        group_in_memory(panel, len(names))
        columns = columns._replace(names=names, intercept=False)
        widths = [form.width for form, _ in coded]
        return cls(panel, columns, widths, places, own[1], keys, totals.moments, totals.n_dropped)

    def params(self, coefficients: Floats, effects: Effects) -> Floats:
        """Of the design. With an intercept, that is the first level's effect."""
        keys, values = map(np.concatenate, effects)
        params, values = np.zeros(len(self.moments.sums)), values[np.searchsorted(keys, self.keys)]
        params[self.places] = coefficients
        if self.own.stop - self.own.start < len(values):
            params[0], values = values[0], values[1:] - values[0]
        params[self.own] = values
        return params


def _is_large(form: Any) -> bool:
    return isinstance(form, Codes) and form.width >= tuning.PROFILED_LEVELS
