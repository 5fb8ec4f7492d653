"""Fitted models side by side, as text, LaTeX, Markdown or HTML."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted
from tabulate import tabulate

from dqr import options
from dqr.data.designs import is_named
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
        text = self._render("latex_booktabs").replace("|", r"\textbar{}")
        lines = re.sub(r"(?<=[ \[])-(?=\d)", "$-$", text).splitlines()  # minus signs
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
        names = [name * (name != before) for before, name in pairwise(["", *self.names])]
        header, *rows = (
            [re.sub(escaped, r"\\\g<0>", " ".join(cell.split())) for cell in row]
            for row in [["", *names], *self.estimates, *self.facts]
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
                Engel
    --------  -------  -------
    Quantile     0.25     0.75
    income      0.474    0.644
    --------  -------  -------
    Response  foodexp  foodexp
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
    terms = list(dict.fromkeys(term for each in estimates for term in each.index))
    hide, labels = [hide] if isinstance(hide, str) else hide, labels or {}
    hidden = [term for term in terms if any(is_named(term, name) for name in hide)]
    for each, own in zip(estimates, facts, strict=True):  # hidden dummies are effects too
        own |= {(1, "Effects of {}", name): "yes" for name in hide if _has_dummies(each, name)}
    by_fact = pd.DataFrame(facts).T.dropna(how="all").fillna("")
    by_fact = by_fact.loc[sorted(by_fact.index, key=lambda key: key[0])]
    others = [*(factor for *_, factor in by_fact.index), *by_fact.iloc[0]]
    _check_names("hide", hide, terms)
    _check_names("labels", labels, [*terms, *filter(None, dict.fromkeys(others))])

    quantiles = [
        f"{each['quantile'].iloc[0]:g}" if "quantile" in each and len(each) else ""
        for each in estimates
    ]
    rows = [["Quantile", *quantiles]] * any(quantiles)
    for term in (term for term in terms if term not in hidden):
        cells = [_cells(each, term, errors, stars, digits) for each in estimates]
        upper, lower = zip(*cells, strict=True)
        rows += [[_label(term, terms, labels), *upper], *[["", *lower]] * any(lower)]
    footer = [
        [text.format(labels.get(factor, factor)), *(labels.get(cell, cell) for cell in row)]
        for (_, text, factor), row in by_fact.iterrows()
    ]
    return Table(list(names), rows, footer)


def _columns(model: Any) -> Iterator[tuple[pd.DataFrame, dict[tuple[int, str, str], Any]]]:
    """For each quantile, the estimates by term, and the facts by their place, label and factor."""
    model = getattr(model, "best_estimator_", model)
    if not isinstance(model, LinearEstimator):
        raise ValueError(
            f"A table takes dqr's linear models, not a {type(model).__name__}. A frame, as from "
            "contrast, has to_markdown and to_latex of its own."
        )
    check_is_fitted(model)
    model._check_one_fit()
    estimates = without_rounding(model._table(), model._rounding).set_index("term")
    estimates["is_omitted"] = estimates.index.isin(model._omitted)
    clusters, width = model._covariance and model._covariance.n_clusters, len(model.term_names_)
    kind = "Blocks" if "Blocks" in model._facts() else "Clusters"  # blocks of neighbouring rows
    factors = [each.combination.name for each in model._design.absorbed]
    factors += [str(each.column) for each in model._long_factors]
    for k, r2 in enumerate(np.broadcast_to(getattr(model, "pseudo_r2_", np.nan), len(model._taus))):
        facts = {
            (0, "Response", ""): model._response,
            **{(1, "Effects of {}", factor): "yes" for factor in factors},
            (2, "Rows", ""): f"{model.n_samples_:,}",
            (3, kind, ""): f"{clusters:,}" if clusters else None,
            (4, "Pseudo-R2", ""): None if np.isnan(r2) else f"{r2:.3f}",
        }
        yield estimates[k * width : (k + 1) * width].drop(model._hidden), facts


def _has_dummies(estimates: pd.DataFrame, name: str) -> bool:
    return any("[T." in term and term != name and is_named(term, name) for term in estimates.index)


def _check_names(option: str, names: Iterable[str], terms: list[str]) -> None:
    for name in names:
        if not any(is_named(term, name) for term in terms):
            raise ValueError(f"{option} names {name!r}, but the terms are {listed(terms, 30)}.")


def _label(term: str, terms: list[str], labels: Mapping[str, str]) -> str:
    """A label for several columns, such as a factor's, is followed by the level."""
    name = term if term in labels else next((k for k in labels if is_named(term, k)), None)
    if name is None:
        return term
    if sum(is_named(each, name) for each in terms) == 1:
        return labels[name]
    return f"{labels[name]}: " + ", ".join(re.findall(r"\[(?:T\.)?(.*?)\](?=:|$)", term))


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
    if (row := estimates.loc[term]).is_omitted:
        return "omitted", ""
    if "stderr" not in row:
        return number(row.estimate), ""
    estimate = number(row.estimate) + "*" * stars * sum(int(row.pvalue < p) for p in _STARS)
    if errors == "interval":
        return estimate, f"[{number(row.lower)}, {number(row.upper)}]"
    return estimate, f"({number(row.stderr)})"
