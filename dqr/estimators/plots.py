"""Figures. matplotlib is an extra, so this module is imported only when one is drawn."""

from collections import Counter
from collections.abc import Sequence
from math import ceil
from numbers import Real
from textwrap import fill
from typing import Any

import numpy as np

from dqr.data.designs import is_named, spellings_of_term
from dqr.exceptions import listed
from dqr.typing import Floats

try:
    from matplotlib import pyplot
except ImportError as error:
    raise ImportError("Plots need matplotlib: install dqr with its 'plot' extra.") from error


_NAMED_PATHS = 10
_MOST_DUMMIES = 3
_MOST_PANELS = 120
_TITLE_WIDTH = 32  # characters
_BESIDE = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False, "fontsize": "small"}


def plotted_columns(names: list[str], terms: Sequence[str] | None) -> dict[str, int]:
    """The columns of these terms, or by default of the short ones."""
    if terms is None:
        widths = Counter(spellings_of_term(name)[0] for name in names)
        terms = [term for term, width in widths.items() if width <= _MOST_DUMMIES]
        terms = terms if set(terms) - {"Intercept"} else list(widths)
    columns = {name: j for term in terms for j, name in enumerate(names) if is_named(name, term)}
    if unknown := [term for term in terms if not any(is_named(name, term) for name in columns)]:
        raise ValueError(f"{unknown} are not among the terms, which are {listed(names, 30)}.")
    if len(columns) > _MOST_PANELS:
        raise ValueError(
            f"{len(columns)} panels are too many. Name at most {_MOST_PANELS} in terms."
        )
    return columns


def coefficient_plot(
    taus: Floats, params: Floats, columns: dict[str, int], bands: dict[str, Floats]
) -> Any:
    figure = _figure(len(columns))
    order = np.argsort(taus)
    x = taus[order]
    for axes, (name, j) in zip(figure.axes, columns.items(), strict=True):
        for label, band in bands.items():
            draw = axes.fill_between if len(x) > 1 else axes.vlines
            alpha = 0.15 if "uniform" in label else 0.35
            draw(x, *band[order, j].T, color="C0", alpha=alpha, lw=8 * (len(x) == 1), label=label)
        axes.plot(x, params[order, j], color="C0", marker="o", markersize=3 * (len(x) < 30))
        if np.isnan(params[:, j]).all():
            axes.text(0.5, 0.5, "Not identified", ha="center", transform=axes.transAxes)
        elif name != "Intercept":
            axes.axhline(0, color="0.4", linewidth=0.8)
        axes.set_title(fill(name, _TITLE_WIDTH, max_lines=3), fontsize="medium", parse_math=False)
        axes.set_xlabel("Quantile")
        if 1 < len(x) < 6 and np.diff(x).min() > np.ptp(x) / 8:  # their labels have room
            axes.set_xticks(x)
    figure.supylabel("Coefficient", fontsize="medium")
    if bands:
        handles = figure.axes[0].get_legend_handles_labels()
        figure.legend(*handles, loc="outside lower center", ncols=2, frameon=False)
    return figure


def path_plot(alphas: Floats, taus: Floats, coefs: Floats, names: list[str]) -> Any:
    figure, order = _figure(len(taus), most_across=2, width=5.5), np.argsort(-alphas)
    for axes, tau, paths in zip(figure.axes, taus, coefs[order].swapaxes(0, 1), strict=True):
        used = np.flatnonzero(paths.any(axis=0))
        by_entry = used[np.argsort((paths[:, used] != 0).argmax(axis=0), kind="stable")]
        if len(others := by_entry[_NAMED_PATHS:]):
            axes.plot(alphas[order], paths[:, others], color="0.75", linewidth=0.6)
        lines = [axes.plot(alphas[order], paths[:, j])[0] for j in by_entry[:_NAMED_PATHS]]
        if lines:
            labels = [fill(names[j], _TITLE_WIDTH, max_lines=2) for j in by_entry[: len(lines)]]
            legend = axes.legend(lines, labels, **_BESIDE)
            for text in legend.get_texts():
                text.set_parse_math(False)
        axes.axhline(0, color="0.4", linewidth=0.8)
        axes.set(xscale="log", xlabel="alpha", ylabel="Coefficient", title=f"Quantile {tau:g}")
    return figure


def validation_plot(
    name: str, values: list[Any], measure: str, labels: list[str], means: Floats, errors: Floats
) -> Any:
    figure, is_numeric = _figure(len(labels)), all(isinstance(v, Real) for v in values)
    order = np.argsort(values) if is_numeric else np.arange(len(values))
    x = [values[i] if is_numeric else str(values[i]) for i in order]
    for axes, label, mean, error in zip(figure.axes, labels, means, errors, strict=True):
        axes.errorbar(x, mean[order], error[order], fmt="o-" if is_numeric else "o", ms=3, lw=1)
        axes.axvline(x[int(mean[order].argmin())], color="C1", linewidth=1)
        is_wide = is_numeric and 0 < 10 * min(values) < max(values)
        axes.set(xlabel=name, ylabel=measure, title=label, **{"xscale": "log"} if is_wide else {})
    return figure


def curve_plot(
    points: tuple[Floats, Floats],
    grid: Floats,
    curves: dict[str, Floats],
    bands: Floats | None,
    names: tuple[str, str],
    note: str,
) -> Any:
    """`bands` is (curves, 2, grid), and `names` are those of the axes."""
    figure = _figure(1)
    figure.set_size_inches(6.4, 4.2)
    (axes,) = figure.axes
    axes.scatter(*points, s=6, color="0.7", linewidths=0)
    for k, (label, values) in enumerate(curves.items()):
        axes.plot(grid, values, color=f"C{k}", label=label)
        if bands is not None:
            axes.fill_between(grid, *bands[k], color=f"C{k}", alpha=0.25, linewidth=0)
    axes.set_xlabel(names[0], parse_math=False)
    axes.set_ylabel(names[1], parse_math=False)
    axes.set_title(fill(note, 80, max_lines=3), fontsize="small", loc="left", parse_math=False)
    axes.legend(reverse=True, **_BESIDE)
    return figure


def _figure(n_panels: int, most_across: int = 3, width: float = 3.3) -> Any:
    across = min(n_panels, most_across)
    down = ceil(n_panels / across)
    figure = pyplot.figure(figsize=(1.5 + width * across, 0.5 + 2.8 * down), layout="constrained")
    for place in range(1, n_panels + 1):
        figure.add_subplot(down, across, place).spines[["top", "right"]].set_visible(False)
    return figure
