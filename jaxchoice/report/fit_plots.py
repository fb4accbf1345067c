"""Plots of a single fit, its survival curves, and a path of penalties."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.report.figures import BLUE, GRAY, ORANGE, Figure, create_panels, escape_label

MAX_BAR_COUNT = 30
MAX_LEGEND_ENTRIES = 7
"""The number of colours in the palette."""


def plot_fit(
    values: pd.Series,
    critical_value: float | None,
    hit_rates: Mapping[str, float],
    baselines: Mapping[str, float],
    rates_title: str,
) -> Figure:
    """Plot estimates, or test statistics if there is a `critical_value`, and any hit rates."""
    values = values[np.isfinite(values)]
    plotted = values[values.index.isin(values.abs().nlargest(MAX_BAR_COUNT).index)]
    figure, axes = create_panels(1, 2 if hit_rates else 1)
    figure.set_figheight(max(2.8, 1.1 + 0.22 * len(plotted)))
    _draw_bars(
        axes[0],
        plotted,
        BLUE if critical_value is None else np.where(plotted.abs() > critical_value, BLUE, GRAY),
    )
    title = "Estimates" if critical_value is None else "Estimates in standard errors"
    axes[0].set_title(title + f" (the {MAX_BAR_COUNT} largest)" * (len(plotted) < len(values)))
    if critical_value is not None:
        axes[0].axvspan(
            -critical_value, critical_value, color=GRAY, alpha=0.15, linewidth=0, zorder=0
        )
        axes[0].set_xlabel("Within the band, the 95% interval includes 0")
    if hit_rates:
        colors = [BLUE] * len(hit_rates) + [GRAY] * len(baselines)
        axes[1].bar_label(
            _draw_bars(axes[1], pd.Series({**hit_rates, **baselines}), colors), fmt=" %.3f"
        )
        axes[1].set(title=rates_title, xlim=(0, 1.12), xticks=np.linspace(0, 1, 6))
    return figure


def _draw_bars(panel: Any, values: pd.Series, colors: Any) -> Any:
    """Draw `values` as horizontal bars from the top down, and return the bars."""
    positions = -np.arange(len(values))
    panel.set_yticks(positions, [escape_label(name) for name in values.index])
    panel.grid(visible=False, axis="y")
    return panel.barh(positions, values, height=0.6, color=colors)


def plot_penalty_path(
    coefficients: pd.DataFrame, test: pd.DataFrame, title: str, selected_strength: float
) -> Figure:
    """Plot standardized coefficients, and the test `mean` with its `error`, by strength."""
    figure, (path_panel, score_panel) = create_panels(1, 2)
    legend_names = coefficients.abs().max().nlargest(MAX_LEGEND_ENTRIES).index
    for name in legend_names:
        path_panel.plot(coefficients.index, coefficients[name], label=escape_label(name))
    if (unlabeled := coefficients.drop(columns=legend_names)).size:
        path_panel.plot(
            coefficients.index, unlabeled, color=GRAY, alpha=0.3, linewidth=0.8, zorder=1
        )
    figure.legend(frameon=False, fontsize=9, loc="outside lower left", ncols=4)
    mean = test["mean"]
    error = test["error"]
    score_panel.plot(test.index, mean, "o-", color=ORANGE, markersize=3)
    score_panel.fill_between(test.index, mean - error, mean + error, color=ORANGE, alpha=0.15, lw=0)
    for panel, text in (
        (path_panel, "Standardised coefficients"),
        (score_panel, f"{title}, held out"),
    ):
        panel.axvline(selected_strength, color=GRAY, linestyle="--", linewidth=1)
        panel.set(title=text, xscale="log", xlabel="Strength (the chosen one is dashed)")
    return figure


def plot_survival(survival: pd.DataFrame, hazard: pd.DataFrame) -> Figure:
    """Plot survival and hazard curves, each shaped (times, groups)."""
    figure, axes = create_panels(1, 2)
    for panel, name, curves in zip(axes, ("Survival", "Hazard"), (survival, hazard), strict=True):
        for group, curve in curves.items():
            panel.plot(curve.index, curve, label=escape_label(group))
        panel.set(xlabel="Time", ylabel=name, xlim=(0, None), ylim=(0, None))
    if survival.columns.name is not None:
        axes[0].legend(title=escape_label(survival.columns.name), frameon=False)
    return figure
