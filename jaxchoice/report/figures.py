"""Empty figures in one style, created without pyplot and its global state."""

import io
from typing import Any

import numpy as np
from matplotlib.figure import Figure as BaseFigure

from jaxchoice.report.cells import escape_control_characters

BLUE = "#0072b2"
ORANGE = "#d55e00"
GREEN = "#009e73"
GRAY = "#666666"
COLORS = (BLUE, ORANGE, GREEN, "#cc79a7", "#e69f00", "#56b4e9", GRAY)
"""The Okabe-Ito palette, which is distinguishable with colour blindness."""


class Figure(BaseFigure):
    """A matplotlib figure that a notebook displays without pyplot."""

    def _repr_png_(self) -> bytes:
        """Return the image that IPython displays."""
        return render_png(self, dpi=110)


def render_png(figure: BaseFigure, dpi: int) -> bytes:
    """Return `figure` as PNG bytes."""
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=dpi)
    return image.getvalue()


def create_panels(row_count: int = 1, column_count: int = 1) -> tuple[Figure, list[Any]]:
    """Return a figure and its grid of axes, in row-major order."""
    figure = Figure(figsize=(5.2 * column_count, 3.8 * row_count), layout="constrained")
    axes = list(figure.subplots(row_count, column_count, squeeze=False).flat)
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
        panel.set_axisbelow(True)
        panel.set_prop_cycle(color=COLORS)
    return figure, axes


def set_log_ticks(panel: Any, low: float, high: float) -> None:
    """Label a logarithmic x-axis at five points; the default labels overlap on a short range."""
    ticks = sorted({float(f"{x:.2g}") for x in np.geomspace(low, high, 5)})
    panel.set_xticks(ticks, [f"{x:,g}" for x in ticks])
    panel.minorticks_off()


def escape_label(label: object) -> str:
    """Shorten a label, and stop matplotlib from parsing it as math or omitting it from a legend."""
    text = escape_control_characters(label)
    text = (text if len(text) <= 48 else f"{text[:23]}…{text[-24:]}").replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text
