"""Many fits as one tidy table, and as a summary that stays short."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control

from dqr.many.fits import ERRORS, Fits
from dqr.typing import Floats


def tidy(fits: Fits, labels: pd.DataFrame, taus: Floats, terms: Sequence[str]) -> pd.DataFrame:
    """A row for each fit, quantile and term. `labels` has one for each fit."""
    m, k, p = fits.params.shape
    columns = {
        "quantile": np.tile(np.repeat(taus, p), m),
        "term": pd.array(terms, "str").take(np.tile(np.arange(p), m * k)),
        "estimate": fits.params.ravel(),
    }
    columns |= dict(
        zip(ERRORS, np.moveaxis(fits.errors, -1, 0).reshape(-1, m * k * p), strict=False)
    )
    return beside(labels, np.repeat(np.arange(m), k * p), pd.DataFrame(columns))


def beside(labels: pd.DataFrame, places: Floats, table: pd.DataFrame) -> pd.DataFrame:
    """The table, after the labels at these places. One named as a column of it gets a suffix."""
    labels = labels.iloc[places].reset_index(drop=True)
    clashing = labels.columns.intersection([*table.columns, "pvalue_fdr"])
    return labels.rename(columns={name: f"{name}_label" for name in clashing}).join(
        table.reset_index(drop=True)
    )


def adjusted(pvalues: Floats) -> Floats:
    """By Benjamini and Hochberg's rule, over those that are known."""
    result, is_known = np.full(len(pvalues), np.nan), ~np.isnan(pvalues)
    if is_known.any():
        result[is_known] = false_discovery_control(np.asarray(pvalues)[is_known])
    return result


def with_adjusted(table: pd.DataFrame) -> pd.DataFrame:
    """The tests of one term at one quantile, over all fits, are a family."""
    if "pvalue" not in table:
        return table
    return table.assign(pvalue_fdr=_by_term(table)["pvalue"].transform(adjusted))


def overview(table: pd.DataFrame) -> pd.DataFrame:
    """For each quantile and term, how the estimates spread over the fits."""
    shares = {"least": 0.0, "25%": 0.25, "median": 0.5, "75%": 0.75, "largest": 1.0}
    by_term = _by_term(table)
    spread = pd.DataFrame({name: by_term["estimate"].quantile(q) for name, q in shares.items()})
    if "pvalue_fdr" in table:
        found = _by_term(table.assign(found=table["pvalue_fdr"] < 0.05))["found"].sum()
        spread["found at 5% FDR"] = found
    return spread.reset_index()


def _by_term(table: pd.DataFrame) -> pd.api.typing.DataFrameGroupBy:
    return table.groupby([name for name in ("quantile", "term") if name in table], sort=False)
