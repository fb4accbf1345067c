"""Inference of a text file's delimiter, and of a header that does not match its rows."""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from itertools import islice

from jaxchoice.io.header import Record, find_header_index, is_data_row

_DELIMITERS = "\t;|,"
"""In order of precedence: a comma is the likeliest to be part of a cell."""

_R_HEADER = re.compile(r'"[^"]*"(?: "[^"]*")+')
_DECIMAL_COMMA_CELL = re.compile(r"[^,]*|\s*[-+]?\d+,\d+\s*")


def infer_delimiter(head: str) -> str:
    """Return the delimiter that splits the most lines into equally many cells, or else a space.

    The sniffers of `csv` and DuckDB mistake decimal commas and title lines for structure.
    """

    def count_equal_rows(delimiter: str) -> int:
        """Return the number of lines with the most common width above 1."""
        widths: Counter[int] = Counter()
        with suppress(csv.Error):
            widths.update(map(len, csv.reader(io.StringIO(head), delimiter=delimiter)))
        return max((count for width, count in widths.items() if width > 1), default=0)

    if (delimiter := _match_header_width(head)) is not None:
        return delimiter
    row_counts = {x: count_equal_rows(x) for x in _DELIMITERS if x in head}
    best = max(row_counts, key=row_counts.__getitem__, default=" ")
    is_rare = 4 * row_counts.get(best, 0) < head.count("\n")
    return " " if is_rare and 2 * count_equal_rows(" ") > head.count("\n") else best


def _match_header_width(head: str) -> str | None:
    """Return the delimiter in two cases where commas inside cells would outnumber it, else None.

    One is the output of R's `write.table`, with quoted names and spaces. The other is a header with
    commas above rows that have decimal commas and another delimiter.
    """
    header, _, body = head.partition("\n")

    def split_lines(text: str, delimiter: str) -> list[list[str]]:
        """Return the cells of each line, or no lines if the quoting is invalid."""
        with suppress(csv.Error):
            return list(csv.reader(io.StringIO(text), delimiter=delimiter))
        return []

    if _R_HEADER.fullmatch(header):
        width = header.count('" "') + 1
        if {len(row) for row in split_lines(body, " ")} in ({width}, {width + 1}):
            return " "
    for delimiter in "\t;|" if "," in header else "":
        rows = split_lines(body, delimiter) if delimiter not in header else []
        has_header_width = {len(row) for row in rows} == {header.count(",") + 1}
        if has_header_width and all(_DECIMAL_COMMA_CELL.fullmatch(x) for row in rows for x in row):
            return delimiter
    return None


def resplit_header(head: list[Record], content: bytes) -> list[Record]:
    """Split a header that has another delimiter than its rows, such as spaces above tabs."""
    index = find_header_index(head)
    cells = [cell.strip() for cell in head[index][1]]
    row_width = len(head[-1][1])
    if index and is_data_row(cells, head[index + 1 :]):
        index -= 1
    elif len(cells) == row_width:
        return head
    line_number = head[index][0]
    line = next(islice(io.BytesIO(content), line_number - 1, None)).decode().strip()
    for delimiter in f"{_DELIMITERS} ":
        text = line.replace("\t", " ") if delimiter == " " else line
        names = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
        if len(names) == row_width > len(head[index][1]):
            return [(line_number, names), *head[index + 1 :]]
    return head


def has_row_names(names: list[str], rows: list[Record], delimiter: str, is_quoted: bool) -> bool:
    """Return whether each row starts with a unique name that has no header cell, as R writes.

    Between commas, an unquoted extra cell may instead come from a decimal comma.
    """
    return (
        (is_quoted or delimiter != ",")
        and all(len(cells) == len(names) + 1 for _, cells in rows)
        and any(cells[-1].strip() for _, cells in rows)
        and len({cells[0] for _, cells in rows}) == len(rows)
    )
