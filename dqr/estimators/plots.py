"""Figures. matplotlib is an extra, so this module is imported only when one is drawn."""

from math import ceil
from typing import Any

import numpy as np

from dqr.typing import Floats

try:
    from matplotlib import pyplot
except ImportError as error:
    raise ImportError("Plots need matplotlib: install dqr with its 'plot' extra.") from error


def coefficient_plot(
    taus: Floats, params: Floats, columns: dict[str, int], bands: dict[str, Floats]
) -> Any:
    across = min(len(columns), 3)
    down = ceil(len(columns) / across)
    figure = pyplot.figure(figsize=(1 + 3.3 * across, 0.5 + 2.8 * down), layout="constrained")
    order = np.argsort(taus)
    x = taus[order]
    for place, (name, j) in enumerate(columns.items(), start=1):
        axes = figure.add_subplot(down, across, place)
        for label, band in bands.items():
            draw = axes.fill_between if len(x) > 1 else axes.vlines
            alpha = 0.15 if "uniform" in label else 0.35
            draw(x, *band[order, j].T, color="C0", alpha=alpha, lw=8 * (len(x) == 1), label=label)
        axes.plot(x, params[order, j], color="C0", marker="o", markersize=3 * (len(x) < 30))
        low, high = axes.get_ylim()
        if low < 0 < high:
            axes.axhline(0, color="0.4", linewidth=0.8)
        axes.set_title(name, parse_math=False)
        axes.set_xlabel("Quantile")
        axes.spines[["top", "right"]].set_visible(False)
    if bands:
        handles = figure.axes[0].get_legend_handles_labels()
        figure.legend(*handles, loc="outside lower center", ncols=2, frameon=False)
    return figure
