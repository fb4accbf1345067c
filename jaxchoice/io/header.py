"""Separation of the header and data rows of a text file or sheet from titles and totals."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import TypeAlias

import numpy as np
import pandas as pd

from jaxchoice.errors import ChoiceError, format_list
from jaxchoice.io.columns import MISSING_WORDS

Record: TypeAlias = tuple[int, list[str]]
"""A non-empty row: its line number in the file, and its cells."""

_NUMBER = re.compile(r"[-+]?[.,]?\d[.,\d]*(?:[eE][-+]?\d+)?")
_TOTAL_LABEL = re.compile(r"(?:grand |sub)?totals?:?|sum:?|mean:?|average:?", re.IGNORECASE)
_QUALTRICS_DESCRIPTIONS = {
    ("responseid", "response id"),
    ("startdate", "start date"),
    ("recordeddate", "recorded date"),
    ("v1", "responseid"),
}
"""Column names, each with the text that a Qualtrics export has below it."""
_QUALTRICS_VALUES = {"responseid": "R_", "startdate": r"\d", "recordeddate": r"\d"}
"""Column names, each with a regex for the start of a response's value, in any language."""


@dataclass(frozen=True)
class HeaderOptions:
    """The validated `column_names` and `skip_rows` keywords."""

    column_names: Sequence[str] | None = None
    skip_count: int | None = None
    """Lines above the header. If given, the header is not inferred."""
    skip_lines: frozenset[int] = frozenset()
    """Line numbers, from 1."""

    def is_skipped(self, line_number: int) -> bool:
        """Return whether `skip_rows` excludes this line."""
        return line_number <= (self.skip_count or 0) or line_number in self.skip_lines


def split_header(
    records: list[Record], source_name: str, options: HeaderOptions
) -> tuple[list[str], list[Record]]:
    """Return the column names and the data rows among a table's first `records`."""
    if options.column_names is not None:
        names = list(options.column_names)
        rows = records
    elif len(records) < 2:
        names = []
        rows = []
    else:
        index = find_header_index(records) if options.skip_count is None else 0
        names = [cell.strip() for cell in records[index][1]]
        rows = _drop_qualtrics_rows(names, records[index + 1 :])
    if not rows:
        raise ChoiceError(f"{source_name} has no rows of data under a header.")
    if options.skip_count is None and is_data_row(names, rows):
        raise ChoiceError(
            f"{source_name} has no header: its first row, {format_list(names)}, holds data. "
            "Name the columns with column_names=[...], or give the number of lines above the "
            "header as skip_rows=."
        )
    first_line, first_cells = rows[0]
    if options.column_names is not None and any(
        name.casefold() == cell.strip().casefold()
        for name, cell in zip(names, first_cells, strict=False)
    ):
        raise ChoiceError(
            f"Line {first_line} of {source_name} is a header, and `column_names` would make it "
            f"data. Add skip_rows={first_line}."
        )
    if options.skip_count is None and _is_text_above_numbers(rows):
        skip_rows = [first_line] if options.column_names is None else first_line
        raise ChoiceError(
            f"Line {first_line} of {source_name} has text instead of numbers "
            f"({format_list(first_cells)}). If it holds units or a second header, give "
            f"skip_rows={skip_rows}; if it is data, give the number of lines above the header as "
            "skip_rows=."
        )
    # A column without a name gets the one that pandas gives it.
    return [name or f"Unnamed: {index}" for index, name in enumerate(names)], rows


def find_header_index(records: list[Record]) -> int:
    """Return the header's index, after any titles, which have too few cells or too many."""
    nonblank_cells = [list(filter(None, map(str.strip, cells))) for _, cells in records]
    median_width = median(map(len, nonblank_cells))
    index = next(k for k, cells in enumerate(nonblank_cells) if 2 * len(cells) > median_width)
    while index + 2 < len(nonblank_cells):
        next_cells = nonblank_cells[index + 1]
        has_header_width = (
            len(next_cells) <= len(nonblank_cells[index]) <= len(records[index + 1][1])
        )
        if has_header_width or any(map(_NUMBER.fullmatch, next_cells)):
            break
        index += 1
    return index


def is_data_row(cells: list[str], rows: list[Record]) -> bool:
    """Return whether `cells` has a number, and each other cell recurs in its column."""
    numbers = [cell for cell in cells if _NUMBER.fullmatch(cell)]
    if not numbers or numbers == [str(index) for index in range(max(len(numbers), 2))]:
        return False  # pandas names columns 0, 1, 2, ...
    return all(
        cell in numbers or any(cell in map(str.strip, row[k : k + 1]) for _, row in rows)
        for k, cell in enumerate(cells)
        if cell
    )


def _is_text_above_numbers(rows: list[Record]) -> bool:
    """Return whether the first row has no number, and has a word above a numeric column."""
    (_, first_cells), *other_rows = rows
    if len(other_rows) < 2 or any(_NUMBER.fullmatch(cell.strip()) for cell in first_cells):
        return False
    columns = zip(first_cells, *(cells for _, cells in other_rows), strict=False)
    return any(
        first.strip("-? ")
        and first.strip().lower() not in MISSING_WORDS
        and all(_NUMBER.fullmatch(cell.strip()) for cell in others)
        for first, *others in columns
    )


def _drop_qualtrics_rows(names: list[str], rows: list[Record]) -> list[Record]:
    """Remove the question texts and import ids that Qualtrics writes below the header."""
    for index, (_, cells) in enumerate(rows[:2]):
        if any(cell.startswith(('{"ImportId":', "{'ImportId':")) for cell in cells):
            return rows[index + 1 :]
    pairs = zip(names, rows[0][1] if rows else (), strict=False)
    has_questions = any((x.lower(), y.lower()) in _QUALTRICS_DESCRIPTIONS for x, y in pairs)
    return rows[1:] if has_questions or _has_translated_questions(names, rows) else rows


def _has_translated_questions(names: list[str], rows: list[Record]) -> bool:
    """Return whether the first row has no number, and text where the next has an id or a date."""
    if len(rows) < 2 or any(_NUMBER.fullmatch(cell.strip()) for cell in rows[0][1]):
        return False
    evidence = [
        first.strip().lower() not in {"", *MISSING_WORDS} and not re.match(pattern, first)
        for name, first, second in zip(names, rows[0][1], rows[1][1], strict=False)
        if (pattern := _QUALTRICS_VALUES.get(name.lower())) and re.match(pattern, second)
    ]
    return "responseid" in map(str.lower, names) and bool(evidence) and all(evidence)


def ends_with_sum(column: pd.Series) -> bool:
    """Return whether the last value is the sum of the others, at least 10 of them positive."""
    if column.dtype.kind not in "if":
        return False
    values = column.to_numpy(float, na_value=np.nan)
    others = values[:-1]
    if (others > values[-1]).any() or np.count_nonzero(others > 0) < 10:
        return False
    return bool(not (others < 0).any() and np.isclose(np.nansum(others), values[-1], 1e-9, 0))


def find_total_label(last_row: Sequence[str]) -> tuple[int, str] | None:
    """Return the column index and text of a cell such as "Total" that starts `last_row`."""
    index, label = next(((k, x.strip()) for k, x in enumerate(last_row) if x.strip()), (0, ""))
    return (index, label) if _TOTAL_LABEL.fullmatch(label) else None
