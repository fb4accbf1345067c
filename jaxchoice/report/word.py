"""Tables as a Word document, ruled as in a journal."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from docx import Document
from docx.enum.section import WD_ORIENT
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Inches, Pt

from jaxchoice.errors import ChoiceError
from jaxchoice.report.cells import TextTable, format_cell, measure_width
from jaxchoice.report.writing import FilePath, open_atomic, require_suffix

MAX_CELLS = 50_000
MAX_COLUMNS = 63
"""Word's limit."""
CHARACTER_WIDTH = Pt(5.6)
CELL_PADDING = Pt(14)
MARGIN = Inches(1)


def write_document(
    path: FilePath,
    heading: str,
    facts: Mapping[str, object],
    tables: Mapping[str, pd.DataFrame],
    notes: Sequence[str],
) -> None:
    """Write the heading, the facts, each table and the notes."""
    require_suffix(path, "Word")
    if sum(x.size for x in tables.values()) > MAX_CELLS or any(
        x.shape[1] + x.index.nlevels > MAX_COLUMNS for x in tables.values()
    ):
        raise ChoiceError(
            f"A Word document is limited to {MAX_CELLS:,} cells and {MAX_COLUMNS} columns. "
            "Select one `table`, or use to_excel."
        )
    document = Document()
    document.core_properties.author = document.core_properties.comments = ""
    document.styles["Normal"].font.size = Pt(10)
    document.styles["Normal"].paragraph_format.space_after = Pt(2)
    section = document.sections[0]
    section.left_margin = section.right_margin = MARGIN
    if heading:
        document.add_heading(format_cell(heading), level=1)
    if facts:
        rows = [[format_cell(name), format_cell(value)] for name, value in facts.items()]
        _add_table(document, TextTable(["", ""], rows, label_column_count=2))
    for name, frame in tables.items():
        if name:
            document.add_heading(format_cell(name), level=2)
        _add_table(document, TextTable.from_frame(frame))
    for note in notes:
        document.add_paragraph().add_run(format_cell(note)).font.size = Pt(9)
    with open_atomic(path) as file:
        document.save(file)


def _add_table(document: Any, table: TextTable) -> None:
    """Append `table`. A blank row becomes a rule, and a blank header is omitted."""
    lines = [table.header, *table.rows]
    widths = _fit_widths(document.sections[0], lines)
    word_table = document.add_table(0, len(widths))
    word_table.autofit = False
    for column, width in zip(word_table.columns, widths, strict=True):
        column.width = width
    last_index = max((k for k, line in enumerate(lines) if any(line)), default=0)
    for line_index, line in enumerate(lines):
        if not any(line):
            continue
        row = word_table.add_row()
        if line_index == 0:  # Repeats the header on each page.
            row._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))
        edges = ["top"] * (line_index <= 1 or not any(lines[line_index - 1]))
        edges += ["bottom"] * (line_index == last_index)
        for column_index, (cell, text) in enumerate(zip(row.cells, line, strict=True)):
            paragraph = cell.paragraphs[0]
            paragraph.add_run(text).bold = line_index == 0 or None
            if column_index >= table.label_column_count:
                paragraph.alignment = WD_ALIGN_PARAGRAPH.RIGHT
            if edges:
                _add_borders(cell, edges)
    document.add_paragraph()


def _fit_widths(section: Any, lines: Sequence[Sequence[str]]) -> list[int]:
    """Return column widths within the margins, after turning the page if they need it."""
    lengths = (max(map(measure_width, column)) for column in zip(*lines, strict=True))
    widths = [CELL_PADDING + CHARACTER_WIDTH * min(length, 45) for length in lengths]
    if sum(widths) > section.page_width - 2 * MARGIN and section.orientation == WD_ORIENT.PORTRAIT:
        section.orientation = WD_ORIENT.LANDSCAPE
        section.page_width, section.page_height = section.page_height, section.page_width
    ratio = min(1.0, (section.page_width - 2 * MARGIN) / max(sum(widths), 1))
    return [int(width * ratio) for width in widths]


def _add_borders(cell: Any, edges: Sequence[str]) -> None:
    """Draw a thin line along `edges` of `cell`, for which python-docx has no method."""
    borders = OxmlElement("w:tcBorders")
    for edge in edges:
        borders.append(OxmlElement(f"w:{edge}", {qn("w:val"): "single", qn("w:sz"): "6"}))
    cell._tc.get_or_add_tcPr().append(borders)
