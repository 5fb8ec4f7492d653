"""The option `censored_at`: its limits as inputs, and which quantiles the data identifies."""

from collections.abc import Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from dqr.blocks.limits import LIMITS
from dqr.data.partitions import Constant
from dqr.engine.dataset import Dataset, each_of
from dqr.exceptions import UnidentifiedWarning, listed
from dqr.passes.censoring import support
from dqr.solvers.summary import Columns, DataSummary
from dqr.typing import Floats

_FEWEST_BEYOND = 3  # rows for each column, on the thinner side of the fit


def check(censored_at: Any) -> None:
    is_pair = isinstance(censored_at, tuple | list) and len(censored_at) == 2
    if not (is_pair and all(isinstance(each, Real | str | None) for each in censored_at)):
        raise ValueError(
            "censored_at must be a pair (lower, upper), each a number, a column's name or None, as "
            f"in (None, 1000), not {censored_at!r}."
        )
    if all(isinstance(each, Real) for each in censored_at) and not censored_at[0] < censored_at[1]:
        raise ValueError(f"In censored_at, the lower limit must come first, not {censored_at!r}.")


def limits_of(censored_at: Any) -> dict[str, Any]:
    """As `Inputs.of` takes them."""
    pairs = zip(LIMITS, censored_at or (), strict=False)
    return {name: Constant(float(each)) if isinstance(each, Real) else each for name, each in pairs}


def identified(
    data: Dataset, summary: DataSummary, columns: Columns, taus: Floats, params: Floats
) -> tuple[Floats, float, Sequence[Warning]]:
    """The coefficients, with NaN for those that the data leaves open, and the share of y censored.

    Only rows whose fit lies between the limits say where the quantile is.
    """
    basis, params, warnings = summary.basis, params.copy(), []
    visits = [
        partial(support, params=b, noise=10 * summary.noise(b), basis=basis.matrix) for b in params
    ]
    found = data.reduce_rows(partial(each_of, visits))
    for tau, fit, (n_inside, gram, _) in zip(taus.tolist(), params, found, strict=True):
        values, vectors = np.linalg.eigh(gram)
        moves = basis.matrix @ vectors[:, values <= 1e-10 * values[-1]]
        is_open = np.linalg.norm(moves, axis=1) > 1e-5 * np.linalg.norm(basis.matrix, axis=1)
        n_all = summary.moments.n_rows
        if n_inside < n_all / 2 and n_inside * min(tau, 1 - tau) < _FEWEST_BEYOND * basis.rank:
            is_open[:] = True
        if is_open.any():
            fit[is_open] = np.nan
            terms = listed([columns.names[j] for j in np.flatnonzero(is_open)])
            message = (
                f"At the quantile {tau:g}, too few rows have a fit between the limits of censoring "
                f"to identify these terms, which get NaN: {terms}."
            )
            warnings.append(UnidentifiedWarning(message))
    return params, found[0].n_censored / summary.moments.n_rows, warnings
