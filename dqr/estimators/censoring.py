"""The option `censored_at`: its limits as inputs, and which quantiles the data identifies."""

from collections.abc import Sequence
from functools import partial
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np

from dqr.blocks.limits import LIMITS
from dqr.data.estimable import Unidentified
from dqr.data.partitions import Constant
from dqr.engine.dataset import each_of
from dqr.estimators.outcome import Outcome
from dqr.exceptions import UnidentifiedWarning, listed
from dqr.inference.context import Context
from dqr.passes.censoring import support

_FEWEST = 3  # rows for each column, on the thinner side of the fit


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


def find_unidentified(context: Context) -> tuple[Unidentified, float]:
    """What the data leaves open, and the share of y that is censored.

    Only rows whose fit lies between the limits say where the quantile is.
    """
    summary, basis, n_rows = context.summary, context.summary.basis, context.n_rows
    visits = [
        partial(support, params=b, noise=10 * summary.noise(b), basis=basis.matrix)
        for b in context.params
    ]
    found, directions = context.data.reduce_rows(partial(each_of, visits)), []
    for tau, (n_inside, gram, _) in zip(context.taus.tolist(), found, strict=True):
        values, vectors = np.linalg.eigh(gram)
        is_thin = n_inside < n_rows / 2 and n_inside * min(tau, 1 - tau) < _FEWEST * basis.rank
        moves = basis.matrix @ vectors[:, is_thin | (values <= 1e-10 * values[-1])]
        is_open = np.linalg.norm(moves, axis=1) > 1e-5 * np.linalg.norm(basis.matrix, axis=1)
        directions.append(is_open * (moves @ np.random.default_rng(0).uniform(1, 2, len(moves.T))))
    return Unidentified(np.array(directions)), found[0].n_censored / n_rows


def with_findings(outcome: Outcome, context: Context, names: Sequence[str]) -> Outcome:
    unidentified, share = find_unidentified(context)
    warnings = [
        UnidentifiedWarning(
            f"At the quantile {tau:g}, too few rows have a fit between the limits of censoring to "
            f"identify these terms, which get NaN: {listed(list(compress(names, is_open)))}."
        )
        for tau, is_open in zip(outcome.taus, unidentified.terms, strict=True)
        if is_open.any()
    ]
    return outcome._replace(
        unidentified=unidentified if warnings else None,
        warnings=[*outcome.warnings, *warnings],
        facts={"Censored": f"{share:.1%} of y"},
    )
