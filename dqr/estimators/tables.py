"""Fitted models side by side, as text, LaTeX, Markdown or HTML."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted
from tabulate import tabulate

from dqr import options
from dqr.data.designs import spellings_of_term
from dqr.estimators.base import LinearEstimator
from dqr.estimators.report import without_rounding
from dqr.exceptions import listed

_STARS = (0.1, 0.05, 0.01)


@dataclass(frozen=True, repr=False)
class Table:
    """It prints as text, and shows as HTML in a notebook. Names stay text in every format."""

    names: list[str]  # of the columns' models
    estimates: list[list[str]]  # each row starts with its label
    facts: list[list[str]]

    def to_frame(self) -> pd.DataFrame:
        """The cells, as text."""
        rows = [*self.estimates, *self.facts]
        return pd.DataFrame([row[1:] for row in rows], [row[0] for row in rows], self.names)

    def to_latex(self) -> str:
        """A `tabular`, which needs the package booktabs."""
        lines = self._render("latex_booktabs").replace("|", r"\textbar{}").splitlines()
        lines.insert(-2 - len(self.facts), r"\midrule")
        # After a line break, LaTeX would take a bracket or a star for an argument.
        return "\n".join(re.sub(r"^\s*(?=[\[*])", " {}", line) for line in lines)

    def to_markdown(self) -> str:
        return self._render("pipe", escaped=r"[\\`*_\[\]<>|$~&]")

    def to_html(self) -> str:
        return self._render("html")

    def __repr__(self) -> str:
        lines = self._render("simple").splitlines()
        lines.insert(-len(self.facts), lines[1])
        return "\n".join(map(str.rstrip, lines))

    _repr_html_ = to_html

    def _render(self, style: str, escaped: str = "(?!)") -> str:
        header, *rows = (
            [re.sub(escaped, r"\\\g<0>", " ".join(cell.split())) for cell in row]
            for row in [["", *self.names], *self.estimates, *self.facts]
        )
        alignments = ["left", *["right"] * len(self.names)]
        return str(tabulate(rows, header, style, disable_numparse=True, colalign=alignments))


def table(
    models: Any,
    *,
    hide: str | Sequence[str] = (),
    labels: Mapping[str, str] | None = None,
    errors: str = "stderr",
    stars: bool = False,
    digits: int = 3,
) -> Table:
    """Linear models side by side, with a column for each model and quantile.

    Parameters
    ----------
    models : a fitted model, a list of them, or a dict by name
    hide : str or list of str
        Terms to leave out. The name of a factor or a spline stands for all its columns.
    labels : dict, optional
        What to print for a term, a response or an absorbed factor.
    errors : {"stderr", "interval"}
        What stands under an estimate: its standard error, or its 95% interval.
    stars : bool
        Mark p-values under 0.1, 0.05 and 0.01 with one, two and three stars.
    digits : int
        Decimals. A small number gets more, so that two of its digits show.

    Returns
    -------
    Table
        With `to_frame`, `to_latex`, `to_markdown` and `to_html`.

    Examples
    --------
    >>> model = dqr.QuantileRegression([0.25, 0.75], formula="foodexp ~ income").fit(engel)
    >>> dqr.table({"Engel": model}, hide="Intercept")
                Engel    Engel
    --------  -------  -------
    income      0.474    0.644
    --------  -------  -------
    Response  foodexp  foodexp
    Quantile     0.25     0.75
    Rows          235      235
    """
    options.check_choice("errors", errors, ("stderr", "interval"))
    if not isinstance(models, Mapping):
        each = models if isinstance(models, list | tuple) else [models]
        models = {f"({i})": model for i, model in enumerate(each, 1)}
    columns = [(str(name), *column) for name in models for column in _columns(models[name])]
    if not columns:
        raise ValueError("There are no models to show.")
    names, estimates, facts = zip(*columns, strict=True)
    labels, rows = labels or {}, []
    for term in _shown(estimates, [hide] if isinstance(hide, str) else hide):
        cells = [_cells(each, term, errors, stars, digits) for each in estimates]
        upper, lower = zip(*cells, strict=True)
        rows += [[labels.get(term, term), *upper], *[["", *lower]] * any(lower)]
    by_fact = pd.DataFrame(facts).T.dropna(how="all").fillna("")
    by_fact = by_fact.loc[sorted(by_fact.index, key=lambda name: name[0])]
    footer = [
        [text.format(labels.get(factor, factor)), *(labels.get(cell, cell) for cell in row)]
        for (_, text, factor), row in by_fact.iterrows()
    ]
    return Table(list(names), rows, footer)


def _columns(model: Any) -> Iterator[tuple[pd.DataFrame, dict[tuple[int, str, str], Any]]]:
    """For each quantile, the estimates by term, and the facts by their place, label and factor."""
    model = getattr(model, "best_estimator_", model)
    if not isinstance(model, LinearEstimator):
        raise ValueError(f"A table takes dqr's linear models, not a {type(model).__name__}.")
    check_is_fitted(model)
    model._check_one_fit()
    estimates = without_rounding(model._table(), model._rounding).set_index("term")
    clusters, width = model._covariance and model._covariance.n_clusters, len(model.term_names_)
    kind = "Blocks" if "Blocks" in model._facts() else "Clusters"  # blocks of neighbouring rows
    factors = [each.combination.name for each in model._design.absorbed]
    factors += [str(each.column) for each in model._long_factors]
    pseudo_r2 = np.broadcast_to(getattr(model, "pseudo_r2_", np.nan), len(model._taus))
    for k, tau in enumerate(model._taus):
        facts = {
            (0, "Response", ""): model._response,
            (1, "Quantile", ""): f"{tau:g}" if hasattr(model, "quantile") else None,
            **{(2, "Effects of {}", factor): "yes" for factor in factors},
            (3, "Rows", ""): f"{model.n_samples_:,}",
            (4, kind, ""): f"{clusters:,}" if clusters else None,
            (5, "Pseudo-R2", ""): None if np.isnan(pseudo_r2[k]) else f"{pseudo_r2[k]:.3f}",
        }
        yield estimates[k * width : (k + 1) * width].drop(model._hidden), facts


def _shown(estimates: Sequence[pd.DataFrame], hide: Sequence[str]) -> list[str]:
    spellings = {
        term: {term, *spellings_of_term(term)} for each in estimates for term in each.index
    }
    if unknown := set(hide).difference(*spellings.values()):
        raise ValueError(
            f"hide names {min(unknown)!r}, but the terms are {listed([*spellings], 30)}."
        )
    return [term for term, names in spellings.items() if names.isdisjoint(hide)]


def _cells(
    estimates: pd.DataFrame, term: str, errors: str, stars: bool, digits: int
) -> tuple[str, str]:
    """A term's estimate, and what stands under it."""

    def number(value: float) -> str:
        if not np.isfinite(value):
            return "n/a" if np.isnan(value) else str(value)
        decimals = max(digits, 1 - int(np.floor(np.log10(abs(value) or 1.0))))
        return f"{value:.1e}" if decimals > digits + 4 else f"{value:.{decimals}f}"

    if term not in estimates.index:
        return "", ""
    if "stderr" not in (row := estimates.loc[term]):
        return number(row.estimate), ""
    estimate = number(row.estimate) + "*" * stars * sum(int(row.pvalue < p) for p in _STARS)
    if errors == "interval":
        return estimate, f"[{number(row.lower)}, {number(row.upper)}]"
    return estimate, f"({number(row.stderr)})"
