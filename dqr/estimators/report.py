"""The report of a fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from textwrap import fill

import pandas as pd

_HEADINGS = {"stderr": "std. error", "pvalue": "p", "lower": "95% lower", "upper": "95% upper"}


@dataclass(frozen=True, repr=False)
class Summary:
    """Prints in a terminal or a notebook. `to_frame()` gives the numbers."""

    title: str
    facts: dict[str, str]
    table: pd.DataFrame
    warnings: Sequence[str] = ()
    hidden: Sequence[str] = ()  # terms that are not printed
    overview: pd.DataFrame | None = None  # printed in place of the table of many fits

    def to_frame(self) -> pd.DataFrame:
        """One row for each quantile and term."""
        return self.table.copy()

    def __repr__(self) -> str:
        width = max(map(len, self.facts))
        facts = [f"{name:<{width}}  {value}" for name, value in self.facts.items()]
        warnings = [fill(f"Warning: {each}", 100, subsequent_indent="  ") for each in self.warnings]
        table = "" if (shown := self._shown()).empty else shown.to_string()
        parts = [self.title, "\n".join(facts), table, "\n".join(warnings)]
        return "\n\n".join(filter(None, parts))

    def _repr_html_(self) -> str:
        facts = "<br>".join(
            f"{escape(name)}: {escape(value)}" for name, value in self.facts.items()
        )
        warnings = "".join(f"<p>Warning: {escape(each)}</p>" for each in self.warnings)
        return f"<p><b>{escape(self.title)}</b><br>{facts}</p>{self._shown().to_html()}{warnings}"

    def _shown(self) -> pd.DataFrame:
        table = self.table if self.overview is None else self.overview
        table = table[~table["term"].isin(self.hidden)]
        numbers, terms = table.loc[:, "term":].iloc[:, 1:], list(table["term"])
        if not terms:
            return pd.DataFrame()
        text = numbers.map("{:.6g}".format).rename(columns=_HEADINGS)
        if "pvalue" in numbers:
            text["p"] = ["<0.0001" if p < 1e-4 else f"{p:.4f}" for p in numbers["pvalue"]]
        if "quantile" not in self.table:
            return text.set_axis(terms)
        labels = table["quantile"].map(quantile_label)
        if numbers.shape[1] > 1:
            return text.set_axis(pd.MultiIndex.from_arrays([list(labels), terms]))
        # Estimates alone read best with the quantiles side by side.
        grid = text.to_numpy().reshape(labels.nunique(), -1).T
        return pd.DataFrame(grid, terms[: len(grid)], labels.unique())


def quantile_label(tau: float) -> str:
    return f"q{tau:.12g}"
