"""A reader of Excel and OpenDocument sheets, which returns rows of strings."""

import datetime
import io
import unicodedata

import numpy as np

from jaxchoice.errors import ChoiceError, require_option


def read_sheet(
    content: bytes, name: str | None, *, merge_cells: bool
) -> tuple[str, list[list[str]]]:
    """Return the name and rows of sheet `name`, by default the first visible one with a table.

    `merge_cells` fills merged ranges, which calamine cannot read from .ods or .xlsb files.
    """
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with CalamineWorkbook.from_filelike(io.BytesIO(content)) as workbook:
        if name is None:
            visible = [
                workbook.get_sheet_by_name(sheet.name, load_merged_cells=merge_cells)
                for sheet in workbook.sheets_metadata
                if (sheet.typ, sheet.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
            ]
            if not (nonempty := [sheet for sheet in visible if sheet.height]):
                raise ChoiceError("No visible sheet has any rows. Name a hidden one with sheet=.")
            # A sheet of notes has one column.
            sheet = next((x for x in nonempty if min(x.height, x.width) > 1), nonempty[0])
        else:
            require_option("sheet", name, workbook.sheet_names)
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=merge_cells)
    rows = [list(map(_format_cell, row)) for row in sheet.to_python(skip_empty_area=False)]
    # Cells merged down a column, such as a task's id, store their value in the top row only.
    for (top, left), (bottom, right) in (merge_cells and sheet.merged_cell_ranges) or ():
        if left == right and left < len(rows[0]):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]
    return sheet.name, rows


def _format_cell(value: object) -> str:
    """Format a cell. A float gets at least four decimals, so its point is unambiguous."""
    if isinstance(value, float):
        if value.is_integer():
            return str(int(value))
        return np.format_float_positional(value, min_digits=4)
    if type(value) is datetime.date:  # The same form as a cell of its column that has a time.
        return f"{value} 00:00:00"
    return unicodedata.normalize("NFC", str(value))
