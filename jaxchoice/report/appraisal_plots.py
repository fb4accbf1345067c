"""Plots of values in money and of profit."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from jaxchoice.report.figures import BLUE, GRAY, ORANGE, Figure, create_panels, escape_label

MAX_COLUMN_COUNT = 3


def _create_panel_list(panel_count: int) -> tuple[Figure, list[Any]]:
    """Return a figure with exactly `panel_count` panels."""
    column_count = min(panel_count, MAX_COLUMN_COUNT)
    figure, axes = create_panels(-(-panel_count // column_count), column_count)
    for panel in axes[panel_count:]:
        panel.remove()
    return figure, axes[:panel_count]


def plot_distributions(quantiles: pd.DataFrame, cost: str) -> Figure:
    """Plot the distribution function of each column of `quantiles`, indexed by probability."""
    figure, axes = _create_panel_list(quantiles.shape[1])
    for panel, (label, values) in zip(axes, quantiles.items(), strict=True):
        panel.plot(values, quantiles.index, color=BLUE)
        panel.axhline(0.5, color=GRAY, linewidth=0.8)
        panel.set(
            title=escape_label(label),
            xlabel=f"Willingness to pay, in units of {escape_label(cost)}",
            ylabel="Share of people below",
            ylim=(0, 1),
        )
    return figure


def plot_profits(curves: pd.DataFrame, prices: Mapping[object, float]) -> Figure:
    """Plot the profit along each product's price, and mark the optimal `prices`."""
    figure, axes = _create_panel_list(len(prices))
    for panel, (label, price) in zip(axes, prices.items(), strict=True):
        curve = curves[curves["product"] == label]
        panel.plot(curve["price"], curve["profit"], color=BLUE)
        panel.axvline(price, color=ORANGE, linewidth=1)
        panel.set(title=escape_label(label), xlabel="Price", ylabel="Profit per task")
    return figure
