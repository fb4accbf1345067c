"""Parsing of delimited text and spreadsheet rows into string columns, converted on first use."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jaxchoice.arrays import Ints
from jaxchoice.errors import ChoiceError
from jaxchoice.io.dialect import has_row_names, infer_delimiter, resplit_header
from jaxchoice.io.header import HeaderOptions, Record, ends_with_sum, find_total_label, split_header
from jaxchoice.io.numerals import Notation, convert_column, find_decimal_marks
from jaxchoice.io.sources import copy_to_arrow_buffer
from jaxchoice.threads import map_in_threads

_HEAD_ROW_COUNT = 100
"""The number of leading rows from which the delimiter, header and decimal mark are inferred."""

_MAX_SERIAL_ROWS = 50_000
_SENTINEL = "\0"
"""Appended as a last line. It ends up inside a cell if a quotation mark is never closed."""


@dataclass(frozen=True, eq=False)
class TextSource:
    """A `Source` whose cells stay strings until their column is read."""

    names: list[str]
    cells: pa.Table
    line_numbers: range | Ints
    """The line number in the file of each row."""
    location_template: str
    """The description of a line in messages, with {} for its number."""
    notation: Notation
    reject_totals: bool
    """Whether a last row of totals is refused, as it is unless `skip_rows` is a count."""

    def __len__(self) -> int:
        """Return the number of rows."""
        return len(self.line_numbers)

    def describe_row(self, row_index: int) -> str:
        """Return the row's line number and file, for messages."""
        return _format_location(self.location_template, self.line_numbers[row_index])

    def read_columns(self, indices: Sequence[int]) -> list[pd.Series]:
        """Convert the columns at `indices` to numbers or text."""
        parallel = len(self) > _MAX_SERIAL_ROWS
        return list(map_in_threads(self._read_column, indices, parallel=parallel))

    def _read_column(self, index: int) -> pd.Series:
        """Convert one column, refusing it if its last cell is the sum of the others."""
        name = self.names[index]
        column = convert_column(name, self.cells.column(index), self.notation, self.describe_row)
        if self.reject_totals and ends_with_sum(column):
            raise _build_totals_error(self, f"has the sum of the other rows in {name!r}")
        return column


def parse_text(
    content: bytes,
    file_name: str,
    delimiter: str | None,
    decimal: str | None,
    options: HeaderOptions,
) -> TextSource:
    """Parse UTF-8 `content`: with Arrow if every line is one complete row, else with `csv`."""
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    content = _clear_skipped_lines(content, options)
    head_lines = list(islice(filter(bytes.strip, io.BytesIO(content)), _HEAD_ROW_COUNT))
    delimiter = delimiter or infer_delimiter(b"".join(head_lines).decode())
    if delimiter == " ":
        content = content.replace(b"\t", b" ")
    template = f"line {{}} of {file_name}"
    records = _iterate_records(content, delimiter, template)
    head = list(islice(records, _HEAD_ROW_COUNT))
    if options.column_names is None and len(head) > 2:
        head = resplit_header(head, content)
    names, rows = split_header(head, file_name, options)
    first_line = rows[0][0]
    offset = sum(map(len, islice(io.BytesIO(content), first_line - 1)))
    is_quoted = content.startswith(b'"', offset)
    if options.column_names is None and has_row_names(names, rows, delimiter, is_quoted):
        names = ["Unnamed: 0", *names]
    parsed = _parse_regular_lines(content, offset, first_line, len(names), delimiter)
    cells, line_numbers = parsed or _parse_records(chain(rows, records), names, delimiter, template)
    notation = Notation(decimal, find_decimal_marks(rows), prefer_point=delimiter == ",")
    return _validate_rows(
        TextSource(names, cells, line_numbers, template, notation, options.skip_count is None)
    )


def parse_rows(
    rows: Iterable[list[str]], source_name: str, decimal: str | None, options: HeaderOptions
) -> TextSource:
    """Parse the rows of a sheet, whose cells are already split and formatted as strings."""
    records = [
        (number, row)
        for number, row in enumerate(rows, 1)
        if "".join(row).strip() and not options.is_skipped(number)
    ]
    names, head = split_header(records[:_HEAD_ROW_COUNT], source_name, options)
    template = f"row {{}} of {source_name}"
    cells, line_numbers = _parse_records(head + records[_HEAD_ROW_COUNT:], names, ",", template)
    notation = Notation(decimal, find_decimal_marks(head), prefer_point=True)
    return _validate_rows(
        TextSource(names, cells, line_numbers, template, notation, options.skip_count is None)
    )


def _format_location(template: str, line_number: int) -> str:
    """Fill in a location template. `str.format` would fail on braces in the file name."""
    return template.replace("{}", str(line_number), 1)


def _clear_skipped_lines(content: bytes, options: HeaderOptions) -> bytes:
    """Empty the lines that `skip_rows` names, so that the others keep their numbers."""
    last_line = min(max([options.skip_count or 0, *options.skip_lines]), len(content))
    if not last_line:
        return content
    lines = enumerate(content.split(b"\n", last_line), 1)
    return b"\n".join(b"" if options.is_skipped(number) else line for number, line in lines)


def _iterate_records(content: bytes, delimiter: str, template: str) -> Iterator[Record]:
    """Yield the non-empty rows, and refuse an unclosed quotation mark."""
    lines = chain(map(bytes.decode, io.BytesIO(content)), [_SENTINEL])
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line_number = 1
    try:
        for cells in reader:
            if cells == [_SENTINEL]:
                return
            if cells and cells[-1].endswith(_SENTINEL):
                break
            if "".join(cells).strip():
                yield line_number, cells
            line_number = reader.line_num + 1
    except csv.Error:
        pass  # The quoted cell exceeds the field size limit of `csv`.
    raise ChoiceError(
        f"A quotation mark in {_format_location(template, line_number)} is never closed. "
        "Close it, or remove it."
    )


def _parse_with_arrow(body: bytes | memoryview, width: int, **parse_options: object) -> pa.Table:
    """Parse headerless CSV into `width` string columns."""
    names = [str(index) for index in range(width)]
    return pyarrow.csv.read_csv(
        pa.BufferReader(copy_to_arrow_buffer(body)),
        pyarrow.csv.ReadOptions(column_names=names, block_size=1 << 20),
        pyarrow.csv.ParseOptions(ignore_empty_lines=False, **parse_options),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()), check_utf8=False
        ),
    )


def _parse_regular_lines(
    content: bytes, offset: int, first_line: int, width: int, delimiter: str
) -> tuple[pa.Table, range | Ints] | None:
    """Return the cells and line numbers, or None unless each line is empty or one complete row."""
    has_quotes = content.find(b'"', offset) >= 0
    if has_quotes and f'{delimiter} "'.encode() in content:
        return None
    if delimiter == " " and any(x in content for x in (b"  ", b"\n ", b" \n")):
        return None
    try:
        cells = _parse_with_arrow(memoryview(content)[offset:], width, delimiter=delimiter)
    except pa.ArrowInvalid:
        return None
    if has_quotes and len(cells) != content.count(b"\n", offset) + (content[-1:] != b"\n"):
        return None
    is_blank = pa.scalar(True)
    for column in cells.columns:
        is_blank = pc.and_(is_blank, pc.equal(pc.ascii_trim_whitespace(column), ""))
        if not pc.any(is_blank).as_py():
            return cells, range(first_line, first_line + len(cells))
    return cells.filter(pc.invert(is_blank)), first_line + np.flatnonzero(~np.asarray(is_blank))


def _parse_records(
    records: Iterable[Record], names: list[str], delimiter: str, template: str
) -> tuple[pa.Table, Ints]:
    """Return the cells and line numbers, refusing a row whose width differs from the header's."""
    width = len(names)
    named_width = max(k for k, name in enumerate(names, 1) if name != f"Unnamed: {k - 1}")
    buffer = io.StringIO()
    line_numbers = []
    writer = csv.writer(buffer)
    for line_number, cells in records:
        if len(cells) < named_width or "".join(cells[width:]).strip():
            raise ChoiceError(
                f"The header has {named_width} cells and {_format_location(template, line_number)} "
                f"has {len(cells)}: {delimiter.join(cells)[:60]!r}. If it is a note, give "
                f"skip_rows=[{line_number}]; otherwise complete the row or the header, and quote "
                f"any cell that contains {delimiter!r}."
            )
        writer.writerow(cells[:width] + [""] * (width - len(cells)))
        line_numbers.append(line_number)
    body = buffer.getvalue().encode()
    return _parse_with_arrow(body, width, newlines_in_values=True), np.array(line_numbers)


def _validate_rows(source: TextSource) -> TextSource:
    """Return `source`, or refuse a row that is not data."""
    _reject_repeated_header(source)
    _reject_total_label(source)
    return source


def _reject_repeated_header(source: TextSource) -> None:
    """Refuse a row that equals the header, as concatenated files have."""
    named = [(k, name) for k, name in enumerate(source.names) if name != f"Unnamed: {k}"]
    if len(named) < 2 or all(name.isdecimal() for _, name in named):
        return
    is_header = pa.scalar(True)
    for index, name in named:
        cells = pc.utf8_trim(source.cells.column(index), " \t\ufeff")
        is_header = pc.and_(is_header, pc.equal(cells, name))
        if not pc.any(is_header).as_py():
            return
    row_indices = np.flatnonzero(np.asarray(is_header))
    line_numbers = [int(source.line_numbers[index]) for index in row_indices[:20]]
    raise ChoiceError(
        f"The header is repeated in {source.describe_row(int(row_indices[0]))}. Remove the "
        f"repeated rows, or give skip_rows={line_numbers}."
    )


def _reject_total_label(source: TextSource) -> None:
    """Refuse a last row that starts with a label such as "Total", which no other row has."""
    total = find_total_label([column[-1].as_py() for column in source.cells.columns])
    if total is None or not source.reject_totals:
        return
    index, label = total
    if pc.sum(pc.equal(pc.utf8_trim_whitespace(source.cells.column(index)), label)).as_py() > 1:
        return
    raise _build_totals_error(source, f"starts with {label!r}")


def _build_totals_error(source: TextSource, evidence: str) -> ChoiceError:
    """Return the error for a last row that appears to hold totals."""
    return ChoiceError(
        f"The last row, {source.describe_row(-1)}, {evidence}. If it is a summary, give "
        f"skip_rows=[{source.line_numbers[-1]}]; if it is data, give the number of lines above "
        "the header as skip_rows=."
    )
