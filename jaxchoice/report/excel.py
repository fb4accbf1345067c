"""Tables as an Excel workbook, in which numbers stay numbers and no text is a formula."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from openpyxl import Workbook
from openpyxl.styles import Alignment, Border, Font, Side
from openpyxl.utils import get_column_letter

from jaxchoice.errors import ChoiceError
from jaxchoice.report.cells import TextTable, format_cell, has_row_labels, measure_width
from jaxchoice.report.writing import FilePath, open_atomic, require_suffix

MAX_CELLS = 1_000_000
MAX_COLUMNS = 16_384
MAX_TITLE_LENGTH = 28
"""Excel allows 31 characters, and openpyxl appends a number to a repeated title."""
WIDTH_SAMPLE_ROWS = 200

_COUNT = re.compile(r"0|[1-9]\d{0,2}(,\d{3})*")


def write_workbook(
    path: FilePath,
    heading: str,
    facts: Mapping[str, object],
    tables: Mapping[str, pd.DataFrame],
    notes: Sequence[str],
) -> None:
    """Write a sheet for each table, and then one with the heading, the facts and the notes."""
    require_suffix(path, "Excel")
    if sum(x.size for x in tables.values()) > MAX_CELLS or any(
        x.shape[1] + x.index.nlevels > MAX_COLUMNS for x in tables.values()
    ):
        raise ChoiceError(
            f"A workbook is limited to {MAX_CELLS:,} cells and {MAX_COLUMNS:,} columns. "
            "Select one `table`, or export CSV."
        )
    workbook = Workbook()
    workbook.remove(workbook.active)
    for name, frame in tables.items():
        title = re.sub(r"[\\/*?:\[\]']", " ", format_cell(name))[:MAX_TITLE_LENGTH].strip()
        _write_frame(workbook.create_sheet(title or "Table"), frame)
    if heading or facts or notes or not tables:
        sheet = workbook.create_sheet("Summary")
        rows = [[name, _parse_count(value)] for name, value in facts.items()]
        _write_rows(sheet, [[heading or "Notes"], *rows, [], *([note] for note in notes)])
        sheet.column_dimensions["A"].width = 36
        sheet.column_dimensions["B"].width = 24
    with open_atomic(path) as file:
        workbook.save(file)


def _parse_count(value: object) -> object:
    """Convert a fact that was formatted as a count, such as "1,200", back to a number."""
    is_count = isinstance(value, str) and _COUNT.fullmatch(value)
    return int(str(value).replace(",", "")) if is_count else value


def _write_frame(sheet: Any, frame: pd.DataFrame) -> None:
    """Write the header, the row labels and the values of `frame`."""
    sample = TextTable.from_frame(frame.head(WIDTH_SAMPLE_ROWS))
    levels = range(frame.index.nlevels if has_row_labels(frame) else 0)
    columns = [*map(frame.index.get_level_values, levels), *(x for _, x in frame.items())]
    _write_rows(sheet, [sample.header, *zip(*columns, strict=True)])
    for number, texts in enumerate(zip(sample.header, *sample.rows, strict=True), start=1):
        width = min(max(10, *map(measure_width, texts)) + 3, 60)
        sheet.column_dimensions[get_column_letter(number)].width = width
        if number > len(levels):
            sheet.cell(1, number).alignment = Alignment(horizontal="right")
    sheet.freeze_panes = f"{get_column_letter(len(levels) + 1)}2"


def _write_rows(sheet: Any, rows: Iterable[Sequence[Any]]) -> None:
    """Write `rows` from the first cell, with the first row in bold."""
    for row_number, row in enumerate(rows, start=1):
        for column_number, value in enumerate(row, start=1):
            cell = sheet.cell(row_number, column_number, _to_cell_value(value))
            if isinstance(cell.value, str):
                cell.data_type = "s"  # openpyxl infers a formula from a leading "=".
            if row_number == 1:
                cell.font = Font(bold=True)
                cell.border = Border(bottom=Side(style="thin"))


def _to_cell_value(value: Any) -> Any:
    """Convert to a boolean, a finite number, text, or None for a missing value."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, Real) and math.isfinite(value):
        return int(value) if isinstance(value, Integral) else float(value)
    return format_cell(value) or None
