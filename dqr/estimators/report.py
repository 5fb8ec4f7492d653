"""The report of a fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd

_HEADINGS = {"stderr": "std. error", "pvalue": "p", "lower": "95% lower", "upper": "95% upper"}
_OF_THE_SOLVER = ("Objective", "Optimum")  # facts that are printed after the estimates
_MOST_QUANTILES = 7
_WIDTH = 100


@dataclass(frozen=True, repr=False)
class Summary:
    """Prints in a terminal or a notebook. `to_frame()` gives the numbers."""

    title: str
    facts: dict[str, str]
    table: pd.DataFrame
    warnings: Sequence[str] = ()
    hidden: Sequence[str] = ()  # terms that are not printed
    overview: pd.DataFrame | None = None  # printed in place of the table of many fits
    rounding: Any = 0.0  # by row of the table, the size under which a number is printed as 0

    def to_frame(self) -> pd.DataFrame:
        """One row for each quantile and term."""
        return self.table.copy()

    def __repr__(self) -> str:
        (shown, before, after), width = self._parts(), max(map(len, self.facts)) + 2

        def lines(facts: dict[str, str]) -> str:
            texts = (f"{name:<{width}}{value}" for name, value in facts.items())
            return "\n".join(fill(text, _WIDTH, subsequent_indent=" " * width) for text in texts)

        table = "" if shown.empty else shown.to_string()
        warnings = (fill(f"Warning: {w}", _WIDTH, subsequent_indent="  ") for w in self.warnings)
        parts = [self.title, lines(before), table, lines(after), "\n".join(warnings)]
        return "\n\n".join(filter(None, parts))

    def _repr_html_(self) -> str:
        def lines(facts: dict[str, str]) -> str:
            return "<br>".join(f"{escape(name)}: {escape(value)}" for name, value in facts.items())

        shown, before, after = self._parts()
        warnings = "".join(f"<p>Warning: {escape(each)}</p>" for each in self.warnings)
        head = f"<p><b>{escape(self.title)}</b><br>{lines(before)}</p>"
        return f"{head}{shown.to_html()}<p>{lines(after)}</p>{warnings}"

    def _parts(self) -> tuple[pd.DataFrame, dict[str, str], dict[str, str]]:
        """The numbers as text, and the facts to print before and after them."""
        before = {name: text for name, text in self.facts.items() if name not in _OF_THE_SOLVER}
        after = {name: text for name, text in self.facts.items() if name not in before}
        table = self.overview
        if table is None:
            table = without_rounding(self.table, self.rounding)
        if "quantile" in table and len(taus := np.unique(table["quantile"])) > _MOST_QUANTILES:
            wanted = np.interp([0, 0.1, 0.25, 0.5, 0.75, 0.9, 1], [0, 1], [0, len(taus) - 1])
            chosen = np.unique(taus[np.round(wanted).astype(int)])
            table = table[table["quantile"].isin(chosen)]
            before["Quantiles"] = f"{len(chosen)} of {len(taus)} are shown; to_frame() has all"
        return _as_text(table[~table["term"].isin(self.hidden)]), before, after


def without_rounding(table: pd.DataFrame, rounding: Any) -> pd.DataFrame:
    """With 0 for what only the rounding of float64 sets apart from it."""
    names = table.columns.intersection(["estimate", "stderr", "lower", "upper"])
    return table.assign(**{k: table[k].mask(table[k].abs() <= rounding, 0.0) for k in names})


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    numbers, terms = table.loc[:, "term":].iloc[:, 1:], list(table["term"])
    if not terms:
        return pd.DataFrame()
    text = numbers.map("{:.6g}".format).rename(columns=_HEADINGS)
    if "pvalue" in numbers:
        text["p"] = ["<0.0001" if p < 1e-4 else f"{p:.4f}" for p in numbers["pvalue"]]
    if "quantile" not in table:
        return text.set_axis(terms)
    labels = table["quantile"].map(quantile_label)
    if numbers.shape[1] > 1:
        return text.set_axis(pd.MultiIndex.from_arrays([list(labels), terms]))
    # Estimates alone read best with the quantiles side by side.
    grid = text.to_numpy().reshape(labels.nunique(), -1).T
    return pd.DataFrame(grid, terms[: len(grid)], labels.unique())


def by_quantile(values: Any, spec: str) -> str:
    """A fact that has a number for each quantile. Of many, it gives the range."""
    if len(values := np.atleast_1d(values)) > 5:
        return " to ".join(dict.fromkeys(f"{end:{spec}}" for end in (values.min(), values.max())))
    return ", ".join(f"{value:{spec}}" for value in values)


def quantile_label(tau: float) -> str:
    return f"q{tau:.12g}"
