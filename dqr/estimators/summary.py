"""The report of a fit."""

from dataclasses import dataclass
from html import escape

import pandas as pd


@dataclass(frozen=True, repr=False)
class Summary:
    """Prints in a terminal or a notebook. `to_frame()` gives the numbers."""

    title: str
    facts: dict[str, str]
    table: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        """One row for each quantile and term."""
        return self.table.copy()

    def __repr__(self) -> str:
        width = max(map(len, self.facts))
        facts = [f"{name:<{width}}  {value}" for name, value in self.facts.items()]
        table = self._shown().to_string(float_format=_number)
        return "\n".join([self.title, "", *facts, "", table])

    def _repr_html_(self) -> str:
        facts = "<br>".join(
            f"{escape(name)}: {escape(value)}" for name, value in self.facts.items()
        )
        table = self._shown().to_html(float_format=_number)
        return f"<p><b>{escape(self.title)}</b><br>{facts}</p>{table}"

    def _shown(self) -> pd.DataFrame:
        """Estimates alone read best with the quantiles side by side."""
        by_quantile = self.table.groupby("quantile", sort=False)
        columns = {quantile_label(tau): rows["estimate"].to_numpy() for tau, rows in by_quantile}
        return pd.DataFrame(
            columns, index=self.table["term"][: len(self.table) // len(columns)].to_numpy()
        )


def quantile_label(tau: float) -> str:
    return f"q{tau:.12g}"


def _number(value: float) -> str:
    return f"{value:.6g}"
