"""Formatting of numbers and labels as table cells, shared by every output format."""

import math
import re
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import pandas as pd

MIN_FIXED_POINT = 1e-4
MAX_FIXED_POINT = 1e9
"""A magnitude outside this range is written in scientific notation."""

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
"""Control characters, line separators, bidirectional overrides and lone surrogates."""


def escape_control_characters(label: object) -> str:
    """Return `str(label)` with control characters replaced by escape sequences."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match.group())[1:-1], str(label))


def format_cell(value: Any) -> str:
    """Format any value; a float gets at least four significant digits."""
    if isinstance(value, bool) or not isinstance(value, Real):
        return "" if value is None or value is pd.NA else escape_control_characters(value)
    if isinstance(value, Integral):
        return f"{value:,}"
    return format_number(float(value), count_decimal_places([float(value)], digits=4))


def count_decimal_places(values: list[float], digits: int = 3) -> int:
    """Return the decimal places that give the smallest of `values` `digits` significant digits."""
    magnitudes = [abs(x) for x in values if MIN_FIXED_POINT <= abs(x) < MAX_FIXED_POINT]
    if not magnitudes:
        return 0
    return max(
        digits - 1 - math.floor(math.log10(min(magnitudes))), 4 if max(magnitudes) < 100 else 3
    )


def format_number(value: float, decimal_places: int) -> str:
    """Format a float: NaN as "", and only an exact zero as "0"."""
    if math.isnan(value):
        return ""
    if value == 0:
        return "0"
    return (
        f"{value:.{decimal_places}f}"
        if MIN_FIXED_POINT <= abs(value) < MAX_FIXED_POINT
        else f"{value:.3e}"
    )


def format_p_value(value: float) -> str:
    """Format a p-value to four decimal places."""
    return "<0.0001" if value < MIN_FIXED_POINT else format_number(value, 4)


def _format_column(name: object, values: pd.Series) -> list[str]:
    """Format a column's values with a common number of decimal places."""
    if not pd.api.types.is_float_dtype(values):
        return [format_cell(x) for x in values.tolist()]
    numbers = values.to_numpy(float, na_value=math.nan).tolist()
    if name == "p_value":
        return [format_p_value(x) for x in numbers]
    decimal_places = 2 if name in ("z", "t") else count_decimal_places(numbers)
    is_integral = all(x.is_integer() for x in numbers if math.isfinite(x))
    return [format_number(x, 0 if is_integral else decimal_places) for x in numbers]


def _format_label(label: object) -> str:
    """Format a row or column label, joining the levels of a tuple with spaces."""
    parts = label if isinstance(label, tuple) else (label,)
    return " ".join(f"{x:.10g}" if isinstance(x, float) else format_cell(str(x)) for x in parts)


@dataclass(frozen=True)
class TextTable:
    """A table of strings, whose first `label_column_count` columns are row labels."""

    header: list[str]
    rows: list[list[str]]
    label_column_count: int

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> "TextTable":
        """Format the labels and values of `frame`."""
        levels = range(frame.index.nlevels if has_row_labels(frame) else 0)
        labels = [list(map(_format_label, frame.index.get_level_values(k))) for k in levels]
        header = [escape_control_characters(frame.index.names[k] or "") for k in levels]
        if labels and not header[-1] and frame.columns.name:
            header[-1] = escape_control_characters(frame.columns.name)
        columns = [*labels, *(_format_column(name, values) for name, values in frame.items())]
        rows = [list(row) for row in zip(*columns, strict=True)]
        return cls([*header, *map(_format_label, frame.columns)], rows, len(labels))

    def pad_cells(self) -> list[list[str]]:
        """Return the header and the rows, with labels left-aligned and numbers right-aligned."""
        lines = [self.header, *self.rows]
        widths = [max(map(measure_width, column)) for column in zip(*lines, strict=True)]

        def pad_cell(column_index: int, text: str) -> str:
            padding = " " * (widths[column_index] - measure_width(text))
            return text + padding if column_index < self.label_column_count else padding + text

        return [[pad_cell(*entry) for entry in enumerate(line)] for line in lines]


def has_row_labels(frame: pd.DataFrame) -> bool:
    """Return whether the index of `frame` is more than unnamed row numbers."""
    return not isinstance(frame.index, pd.RangeIndex) or frame.index.name is not None


def measure_width(text: str) -> int:
    """Return the width in terminal columns: 2 for a CJK character, 0 for a combining one."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
