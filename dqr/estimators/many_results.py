"""What the estimators of many responses and of many groups report alike."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from dqr.estimators.report import Summary
from dqr.exceptions import ManyFitsWarning, warn
from dqr.many import tables
from dqr.many.fits import Fits


def status_of(fits: Fits, index: pd.Index) -> pd.DataFrame:
    notes = pd.Series(fits.notes, dtype="str").reindex(range(len(index))).array
    columns = {"n_rows": fits.n_rows, "converged": fits.converged, "gap": fits.gap.max(axis=1)}
    return pd.DataFrame(columns | {"note": notes}, index)


def troubles(fits: Fits, label: Callable[[int], object], kind: str) -> list[str]:
    """A sentence on the fits that failed, and one on those in doubt, each with its first case.

    A fit with no rows at all, such as a cell of land in a grid of the sea, is no surprise.
    """
    has_failed, found = np.isnan(fits.gap).any(axis=1), []
    for failed, what in [(True, "could not be fitted, and got NaN"), (False, "gave a warning")]:
        if cases := [j for j in fits.notes if has_failed[j] == failed and fits.n_rows[j]]:
            count, j = f"{len(cases):,} of {len(has_failed):,} {kind}", min(cases)
            found.append(f"{count} {what}; see status_. For {label(j)!r}: {fits.notes[j]}")
    return found


def warn_of(messages: tuple[str, ...]) -> None:
    for message in messages:
        warn(message, ManyFitsWarning)


def summary_of(title: str, fits: Fits, table: pd.DataFrame, warnings: list[str]) -> Summary:
    n_failed, rows = int(np.isnan(fits.gap).any(axis=1).sum()), fits.n_rows
    n_short = len(rows) - n_failed - int(fits.converged.sum())
    n_empty, least = int((rows == 0).sum()), rows[rows > 0].min(initial=rows.max())
    others = {"with no rows": n_empty, "that failed": n_failed - n_empty}
    counts = [f"{len(rows) - n_failed:,}", *(f"{n:,} {kind}" for kind, n in others.items() if n)]
    sizes = dict.fromkeys(f"{each:,}" for each in (least, rows.max()))
    facts = {
        "Fits": ", and ".join(counts),
        "Rows": f"{' to '.join(sizes)} each",
        "Optimum": (f"{n_short:,} NOT converged" if n_short else "all converged")
        + f", largest gap {np.nanmax(fits.gap, initial=0.0):.0e}",
    }
    table = tables.with_adjusted(table)
    return Summary(title, facts, table, warnings, overview=tables.overview(table))
