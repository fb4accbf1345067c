"""Plots of coefficients, taste distributions, MCMC traces, effects and shares."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from jaxchoice.arrays import Floats
from jaxchoice.report.figures import (
    BLUE,
    COLORS,
    GRAY,
    ORANGE,
    Figure,
    create_panels,
    escape_label,
)

MAX_PANELS = 30
LINE_STYLES = ("-", "--", ":")


def _create_grid(names: Any, panel_height: float) -> tuple[Figure, dict[Any, Any]]:
    """Return a figure with a titled panel for each of the first `MAX_PANELS` of `names`."""
    shown = list(names)[:MAX_PANELS]
    column_count = min(3, len(shown))
    row_count = -(-len(shown) // column_count)
    figure, axes = create_panels(row_count, column_count)
    figure.set_size_inches(3.2 * column_count + 1.2, panel_height * row_count + 0.5)
    figure.set_layout_engine("constrained", hspace=0.08, wspace=0.06)
    if len(shown) < len(names):
        figure.suptitle(f"The first {len(shown)} of {len(names)} parameters", fontsize=10)
    for panel, name in zip(axes, shown, strict=False):
        panel.set_title(escape_label(name), fontsize=10, wrap=True)
        panel.xaxis.set_major_locator(MaxNLocator(4))
        panel.ticklabel_format(scilimits=(-3, 5))
    for panel in axes[len(shown) :]:
        panel.set_visible(False)
    return figure, dict(zip(shown, axes, strict=False))


def draw_coefficients(intervals: Mapping[str, pd.DataFrame], names: Any, level: float) -> Figure:
    """Plot each fit's `estimate`, `lower` and `upper`, with an axis for each of `names`."""
    figure, panels = _create_grid(names, 0.85 + 0.24 * len(intervals))
    for panel_index, (name, panel) in enumerate(panels.items()):
        for index, table in enumerate(intervals.values()):
            if name in table.index:
                row = table.loc[name]
                color = COLORS[index % len(COLORS)]
                panel.plot([row["lower"], row["upper"]], [index] * 2, color=color, linewidth=2)
                panel.plot(row["estimate"], index, "o", color=color)
                panel.axvline(row["null_value"], color=GRAY, linewidth=0.8, zorder=1)
        panel.set_yticks(range(len(intervals)), list(map(escape_label, intervals)))
        panel.tick_params(axis="y", length=0, labelleft=panel_index % 3 == 0)
        panel.set_ylim(len(intervals) - 0.4, -0.6)
        panel.grid(visible=False)
        panel.spines["left"].set_visible(False)
    caption = f"Estimates with {100 * level:g}% intervals. The vertical line marks no effect."
    figure.supxlabel(caption, fontsize=9)
    return figure


def draw_tastes(people: pd.DataFrame, populations: Mapping[str, Floats]) -> Figure:
    """Plot histograms of people's coefficients, and of any equally likely population values."""
    figure, panels = _create_grid(people.columns, 2.3)
    for name, panel in panels.items():
        values = people[name][np.isfinite(people[name])]
        population = populations.get(name, values)
        limits = [*np.quantile(population, [0.003, 0.997]), values.min(), values.max()]
        value_range = (min(limits), max(limits))
        if name in populations:
            counts, edges = np.histogram(population, 120, value_range)
            density = counts / len(population) / np.diff(edges)
            panel.plot((edges[1:] + edges[:-1]) / 2, density, color=ORANGE, label="Population")
        label = "People's conditional means"
        panel.hist(values, 30, value_range, density=True, color=BLUE, alpha=0.6, label=label)
        if value_range[0] < 0 < value_range[1]:
            panel.axvline(0, color=GRAY, linewidth=0.8)
        panel.set_yticks([])
        panel.spines["left"].set_visible(False)
    _add_legend(figure)
    return figure


def draw_traces(samples: pd.DataFrame, r_hat: pd.Series) -> Figure:
    """Plot `samples`, indexed by chain and sample, with a line for each chain."""
    figure, panels = _create_grid(samples.columns, 1.9)
    for name, panel in panels.items():
        for chain, values in samples[name].groupby(level="chain"):
            panel.plot(values.to_numpy(), linewidth=0.6, alpha=0.8, label=f"Chain {chain + 1}")
        panel.set_title(f"{escape_label(name)} (R-hat {r_hat[name]:.2f})", fontsize=10)
        panel.set_xlabel("Draw", fontsize=9)
    _add_legend(figure)
    return figure


def _add_legend(figure: Figure) -> None:
    """Add one legend below all panels, with each label once."""
    entries: dict[str, Any] = {}
    for panel in figure.axes:
        handles, labels = panel.get_legend_handles_labels()
        entries |= zip(labels, handles, strict=True)
    figure.legend(entries.values(), entries, frameon=False, loc="outside lower center", ncols=4)


def draw_effects(intervals: pd.DataFrame, x_label: str, y_label: str, level: float) -> Figure:
    """Plot `estimate`, `lower` and `upper`, indexed by the column's value and the outcome."""
    figure, (panel,) = create_panels()
    figure.set_figwidth(6.8)
    for index, (label, table) in enumerate(intervals.groupby(level=1, sort=False)):
        values = table.index.get_level_values(0)
        color = COLORS[index % len(COLORS)]
        style = LINE_STYLES[index // len(COLORS) % len(LINE_STYLES)]
        panel.plot(values, table["estimate"], style, color=color, label=escape_label(label))
        panel.fill_between(values, table["lower"], table["upper"], color=color, alpha=0.15, lw=0)
    panel.set(xlabel=escape_label(x_label), ylabel=f"{y_label}, with {100 * level:g}% interval")
    if len(panel.lines) > 1:
        figure.legend(frameon=False, loc="outside right upper")
    return figure


def draw_shares(intervals: pd.DataFrame, level: float) -> Figure:
    """Plot `estimate`, `lower` and `upper`, indexed by the scenario and the alternative."""
    scenarios, labels = (intervals.index.unique(k) for k in (0, 1))
    figure, (panel,) = create_panels()
    figure.set_size_inches(7.2, max(2.6, 1 + len(labels) * (0.12 + 0.2 * len(scenarios))))
    height = 0.8 / len(scenarios)
    for index, scenario in enumerate(scenarios):
        table = intervals.loc[scenario]
        positions = labels.get_indexer(table.index) + (index + 0.5) * height - 0.4
        color = COLORS[index % len(COLORS)]
        panel.barh(positions, table["estimate"], height, color=color, label=escape_label(scenario))
        panel.hlines(positions, table["lower"], table["upper"], color="black", linewidth=1)
    panel.set_yticks(range(len(labels)), list(map(escape_label, labels)))
    panel.invert_yaxis()
    panel.grid(visible=False, axis="y")
    panel.set_xlabel(f"Predicted share, with {100 * level:g}% interval")
    figure.legend(frameon=False, loc="outside right upper")
    return figure
