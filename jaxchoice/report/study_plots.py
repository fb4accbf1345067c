"""Plots of the fit-or-hit frontier and of resampling studies."""

from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.errors import ChoiceError, format_list
from jaxchoice.report.figures import (
    BLUE,
    GREEN,
    ORANGE,
    Figure,
    create_panels,
    escape_label,
    set_log_ticks,
)

MAX_TICK_COUNT = 24
_CURVES = {
    "hit_rate": ("Expected hit rate", BLUE),
    "aldaz_bound": ("Aldaz lower bound", GREEN),
    "geometric_mean": ("Geometric mean", ORANGE),
}


def plot_frontier(path: pd.DataFrame, means: pd.DataFrame | None = None) -> Figure:
    """Plot Figures 2 and 3 of "Fit or Hit in Choice Models", and any train and test hit rates.

    `means` has one row per blend, and the columns `train_x`, `test_x` and `error_x` for x in
    `hit_rate` and `accuracy`.
    """
    figure, axes = create_panels(1 if means is None else 2, 2)
    near_optimum = path[path["blend"] <= max(0.95, path["blend"].iloc[:2].max())]
    _draw_curves(
        axes[0], near_optimum, ["hit_rate", "geometric_mean"], "Near the likelihood's optimum"
    )
    _draw_curves(axes[1], path, list(_CURVES), "All the way to the hit rate's optimum")
    _set_log_scale(axes[1], -path["loglik"])
    if means is not None:
        axes[3].sharey(axes[2])
        _draw_train_and_test(axes[2], means, "hit_rate", "Expected hit rate")
        _draw_train_and_test(axes[3], means, "accuracy", "First-choice hit rate")
    return figure


def _set_log_scale(panel: Any, values: pd.Series) -> None:
    """Give a wide range of `values` a logarithmic x-axis."""
    values = values[np.isfinite(values) & (values > 0)]
    if values.max() > 2 * values.min():
        panel.set_xscale("log")
        set_log_ticks(panel, values.min(), values.max())


def _draw_curves(panel: Any, path: pd.DataFrame, columns: list[str], title: str) -> None:
    """Draw `columns` of `path` against the negative log-likelihood."""
    for column in columns:
        label, color = _CURVES[column]
        panel.plot(-path["loglik"], path[column], "o-", color=color, label=label, markersize=4)
    panel.set(title=title, xlabel="Minus log-likelihood")
    panel.locator_params(axis="x", nbins=5)
    panel.legend(frameon=False)


def _draw_train_and_test(panel: Any, means: pd.DataFrame, measure: str, title: str) -> None:
    """Draw the train and test means of `measure` by blend."""
    positions = np.arange(len(means))
    test = means[f"test_{measure}"]
    error = means[f"error_{measure}"]
    panel.plot(positions, means[f"train_{measure}"], "o-", color=BLUE, label="Train", markersize=4)
    panel.plot(positions, test, "o-", color=ORANGE, label="Test, ± 1 standard error", markersize=4)
    panel.fill_between(positions, test - error, test + error, color=ORANGE, alpha=0.15, linewidth=0)
    ticks = positions[:: -(-len(positions) // MAX_TICK_COUNT)]
    panel.set_xticks(ticks, [f"{means.index[k]:.6g}" for k in ticks], fontsize=9, rotation=90)
    panel.set(title=title, xlabel="Blend (0 is the likelihood)")
    panel.legend(frameon=False, loc="lower right")


def plot_holdout(means: pd.DataFrame, measures: dict[str, str]) -> Figure:
    """Plot each model's train and test means, with the standard error of the latter."""
    figure, axes = create_panels(1, len(measures))
    positions = np.arange(len(means))[::-1]
    for panel, (measure, title) in zip(axes, measures.items(), strict=True):
        test = means[f"test_{measure}"]
        error = means[f"error_{measure}"].fillna(0.0)
        panel.plot(means[f"train_{measure}"], positions, "o", color=BLUE, label="Train")
        panel.errorbar(test, positions, xerr=error, fmt="o", color=ORANGE, label="Test, ± 1 error")
        panel.set_yticks(
            positions, [escape_label(", ".join(map(str, name))) for name in means.index]
        )
        panel.set(title=title, ylim=(-0.7, len(means) - 0.3))
    axes[0].legend(frameon=False)
    return figure


def plot_replications(
    params: pd.DataFrame, names: Any, reference_values: pd.Series, reference_label: str
) -> Figure:
    """Plot a histogram of each parameter in `names`, with a line at its reference value."""
    names = [names] if isinstance(names, str) else names
    if unknown := [name for name in names if name not in params.columns]:
        raise ChoiceError(f"There is no parameter {format_list(unknown)}. See `params.columns`.")
    params = params[names]
    column_count = min(3, params.shape[1])
    row_count = -(-params.shape[1] // column_count)
    figure, axes = create_panels(row_count, column_count)
    figure.set_size_inches(3.4 * column_count, 2.2 * row_count + 0.3)
    figure.supxlabel(f"The line marks the {reference_label}.", fontsize=9)
    for panel, (name, values) in zip(axes, params.items(), strict=False):
        panel.hist(values[np.isfinite(values)], bins=25, color=BLUE)
        if np.isfinite(reference_values.get(name, np.nan)):
            panel.axvline(reference_values[name], color=ORANGE)
        panel.locator_params(axis="x", nbins=4)
        infinite_count = int(np.isinf(values).sum())
        panel.set_title(
            escape_label(name) + (f" ({infinite_count} infinite)" if infinite_count else ""),
            fontsize=10,
        )
    for panel in axes[params.shape[1] :]:
        panel.set_visible(False)
    return figure
