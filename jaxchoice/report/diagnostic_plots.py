"""Plots of a fit's diagnostics. They draw bins and curves, so their cost is bounded."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm

from jaxchoice.report.figures import (
    BLUE,
    GRAY,
    ORANGE,
    Figure,
    create_panels,
    escape_label,
    set_log_ticks,
)

MAX_ALTERNATIVE_COUNT = 6
"""The most alternatives that a figure shows."""


def _select_most_chosen(bins: pd.DataFrame) -> list[Any]:
    """Return the labels of the most chosen alternatives in a calibration table."""
    choice_counts = (bins["tasks"] * bins["observed"]).groupby(level=0, sort=False).sum()
    return list(choice_counts.nlargest(MAX_ALTERNATIVE_COUNT).index)


def _create_panel_grid(panel_count: int) -> tuple[Figure, list[Any]]:
    """Return a grid with `panel_count` visible axes, at most three in a row."""
    column_count = 2 if panel_count == 4 else min(panel_count, 3)
    figure, axes = create_panels(-(-panel_count // column_count), column_count)
    for panel in axes[panel_count:]:
        panel.set_visible(False)
    return figure, axes


def draw_diagnostics(table: pd.DataFrame, bins: pd.DataFrame, residual: str) -> Figure:
    """Plot binned residuals, leverage and influence.

    `bins` is a calibration table, and `residual` labels its observed minus predicted shares.
    """
    labels = _select_most_chosen(bins)
    figure, axes = _create_panel_grid(len(labels) + 2)
    for panel, label in zip(axes, labels, strict=False):
        rows = bins.loc[label]
        x = rows["predicted"]
        margin = 2 * rows["std_error"]
        panel.fill_between(x, -margin, margin, color=GRAY, alpha=0.2, linewidth=0)
        panel.plot(x, rows["observed"] - x, "o", color=BLUE, markersize=4)
        title = f"{escape_label(label)}: binned residuals, ± 2 errors"
        panel.set(title=title, xlabel="Predicted", ylabel=residual)
        panel.locator_params(axis="x", nbins=5)
    _draw_residual_density(figure, axes[len(labels)], table)
    _draw_influence(axes[len(labels) + 1], table["cooks_distance"])
    return figure


def _draw_residual_density(figure: Figure, panel: Any, table: pd.DataFrame) -> None:
    """Draw a two-dimensional histogram of residual against log leverage."""
    name = "deviance" if table["deviance_residual"].notna().any() else "pearson"
    x = table["leverage"].to_numpy()
    y = table[f"{name}_residual"].to_numpy()
    is_plotted = (x > 1e-6 * np.nanmedian(x)) & np.isfinite(x + y)
    bin_count = 60 if len(x) > 5000 else 25
    counts, x_edges, y_edges = np.histogram2d(np.log10(x[is_plotted]), y[is_plotted], bin_count)
    norm = LogNorm(1, max(counts.max(), 10))
    mesh = panel.pcolormesh(10**x_edges, y_edges, np.ma.masked_equal(counts.T, 0), norm=norm)
    figure.colorbar(mesh, ax=panel, label="Tasks")
    ylabel = f"{name.title()} residual"
    panel.set(title="Residual against leverage", xscale="log", xlabel="Leverage", ylabel=ylabel)
    set_log_ticks(panel, 10 ** x_edges[0], 10 ** x_edges[-1])


def _draw_influence(panel: Any, distances: pd.Series) -> None:
    """Draw the ten largest Cook's distances."""
    largest = distances[np.isfinite(distances)].nlargest(10)[::-1]
    panel.barh(
        range(len(largest)),
        largest,
        color=ORANGE,
        tick_label=[escape_label(x) for x in largest.index],
    )
    panel.set(title="The most influential tasks", xlabel="Cook's distance")
    panel.locator_params(axis="x", nbins=4)


def plot_roc(table: pd.DataFrame, areas: pd.Series) -> Figure:
    """Plot each alternative's ROC curve, with its area in the legend."""
    figure, (panel,) = create_panels()
    panel.plot([0, 1], [0, 1], color=GRAY, linewidth=0.8)
    for label, area in areas.dropna().iloc[:MAX_ALTERNATIVE_COUNT].items():
        rates = table.loc[label, "false_positive_rate"], table.loc[label, "true_positive_rate"]
        panel.plot(*rates, label=f"{escape_label(label)} ({area:.3f})")
    panel.set(title="ROC, with areas", xlabel="False positive rate", ylabel="True positive rate")
    panel.legend(frameon=False, loc="lower right")
    return figure


def plot_calibration(bins: pd.DataFrame) -> Figure:
    """Plot observed against predicted shares, with separate axes for each alternative."""
    labels = _select_most_chosen(bins)
    figure, axes = _create_panel_grid(len(labels))
    for panel, label in zip(axes, labels, strict=False):
        rows = bins.loc[label]
        x = rows["predicted"]
        panel.plot(x, x, color=GRAY, linewidth=0.8)
        panel.errorbar(
            x, rows["observed"], 2 * rows["std_error"], fmt="o", color=BLUE, markersize=4
        )
        panel.set(title=escape_label(label), xlabel="Predicted", ylabel="Observed, ± 2 errors")
        panel.locator_params(axis="x", nbins=5)
    return figure


def plot_linearity(table: pd.DataFrame, column: str, p_value: float) -> Figure:
    """Plot a spline's departure from the model's form along `column`, by alternative."""
    labels = table.index.unique(0)[:MAX_ALTERNATIVE_COUNT]
    figure, axes = _create_panel_grid(len(labels))
    for panel, label in zip(axes, labels, strict=False):
        rows = table.loc[label]
        y = rows["departure"]
        margin = 2 * rows["std_error"]
        panel.axhline(0, color=GRAY, linewidth=0.8)
        panel.fill_between(rows.index, y - margin, y + margin, color=BLUE, alpha=0.2, linewidth=0)
        panel.plot(rows.index, y, color=BLUE)
        panel.set(
            title=escape_label(label), xlabel=escape_label(column), ylabel="Departure, ± 2 errors"
        )
    figure.suptitle(f"A spline against the model's form (p = {p_value:.2g})")
    return figure


def plot_crosstab(shares: pd.DataFrame, flags: pd.DataFrame) -> Figure:
    """Plot the shares by group as bars, annotated with the significance `flags`."""
    figure, (panel,) = create_panels()
    centers = np.arange(len(shares))
    width = 0.8 / shares.shape[1]
    for column_index, (label, rows) in enumerate(shares.items()):
        positions = centers - 0.4 + width * (column_index + 0.5)
        bars = panel.bar(positions, rows.fillna(0), width, label=escape_label(label))
        panel.bar_label(bars, flags.iloc[:, column_index], rotation=90, fontsize=7, padding=2)
    panel.set_xticks(centers, [escape_label(x) for x in shares.index], rotation=30, ha="right")
    panel.set(xlabel=escape_label(shares.index.name), ylabel="Weighted share chosen")
    figure.legend(loc="outside right upper", frameon=False)
    return figure
