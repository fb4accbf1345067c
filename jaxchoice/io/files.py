"""Selection of a reader by a file's suffix.

The bytes are read once, so columns that are converted later come from the same version of the file.
"""

import bz2
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeAlias

import pyarrow as pa

from jaxchoice.errors import (
    ChoiceError,
    format_list,
    require_count,
    require_option,
    suggest_nearest,
)
from jaxchoice.io import delimited, statistical, workbooks
from jaxchoice.io.encoding import convert_to_utf8
from jaxchoice.io.file_options import FileOptions, reject_unused_options
from jaxchoice.io.header import HeaderOptions
from jaxchoice.io.sources import ArrowSource, ParquetSource, Source, copy_to_arrow_buffer


def read_file(path: Path, options: FileOptions) -> Source:
    """Read a file in the format that its suffix names, or as delimited text if that is unknown."""
    if options.decimal is not None:
        require_option("decimal", options.decimal, (".", ","))
    content = _read_bytes(path)
    suffix = path.suffix.lower()
    try:
        if suffix == ".zip":
            content, suffix = _extract_zip(content)
        elif suffix in _DECOMPRESSORS:
            content = _DECOMPRESSORS[suffix](content)
            suffix = Path(path.stem).suffix.lower()
        reader, keywords = _FORMATS.get(suffix, _TEXT_FORMAT)
        reject_unused_options(options, keywords, path.name)
        return reader(content, path, options)
    except (ChoiceError, MemoryError):
        raise
    except Exception as error:  # Each library raises its own exception types for a corrupt file.
        raise ChoiceError(
            f"Cannot read {path.name} as a {suffix or 'text'} file ({str(error).strip()[:200]}). "
            "Check that it is not truncated and that its suffix matches its format."
        ) from error


def _read_bytes(path: Path) -> bytes:
    """Return the content of a local file, or refuse with the closest file name in its directory."""
    try:
        return path.expanduser().read_bytes()
    except FileNotFoundError:
        names = [sibling.name for sibling in path.parent.glob("*")]
        hint = suggest_nearest(path.name, names) if names else "Give the path of a local file."
        raise ChoiceError(f"There is no file {str(path)[:200]!r}. {hint}") from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise ChoiceError(f"Cannot open {str(path)[:200]!r}: {reason}.") from None


def _extract_zip(content: bytes) -> tuple[bytes, str]:
    """Return the content and suffix of the only file in a ZIP archive."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        names = [x for x in archive.namelist() if not x.endswith("/") and "__MACOSX" not in x]
        if len(names) != 1:
            raise ChoiceError(f"The archive holds {format_list(names)}. Extract the file to read.")
        return archive.read(names[0]), Path(names[0]).suffix.lower()


def _parse_header_options(options: FileOptions) -> HeaderOptions:
    """Validate `column_names` and `skip_rows`."""
    names = options.column_names
    if names is not None:
        names = [names] if isinstance(names, str) else list(names)
        if not names or not all(isinstance(name, str) and name for name in names):
            raise ChoiceError(f"`column_names` must be a list of names, not {names!r}.")
    skip_rows = options.skip_rows
    if isinstance(skip_rows, Sequence) and not isinstance(skip_rows, str):
        for line_number in skip_rows:
            require_count("Each line number in skip_rows", line_number)
        return HeaderOptions(names, skip_lines=frozenset(skip_rows))
    if skip_rows is not None:
        require_count("skip_rows", skip_rows, minimum=0)
    return HeaderOptions(names, skip_count=skip_rows)


def _read_text(content: bytes, path: Path, options: FileOptions) -> Source:
    """Read delimited text."""
    delimiter = options.delimiter
    if delimiter is not None and not (isinstance(delimiter, str) and len(delimiter.encode()) == 1):
        raise ChoiceError(f"`delimiter` must be one character, not {delimiter!r}.")
    header_options = _parse_header_options(options)
    content = convert_to_utf8(content, path.name, options.encoding)
    return delimited.parse_text(content, path.name, delimiter, options.decimal, header_options)


def _read_workbook(merge_cells: bool, content: bytes, path: Path, options: FileOptions) -> Source:
    """Read one sheet of an Excel or OpenDocument workbook."""
    header_options = _parse_header_options(options)
    sheet_name, rows = workbooks.read_sheet(content, options.sheet, merge_cells=merge_cells)
    source_name = f"{path.name}, sheet {sheet_name!r}"
    return delimited.parse_rows(rows, source_name, options.decimal, header_options)


def _read_stata(content: bytes, path: Path, options: FileOptions) -> Source:
    """Read a Stata file."""
    return statistical.read_stata(content)


def _read_r(content: bytes, path: Path, options: FileOptions) -> Source:
    """Read an R data frame."""
    return statistical.read_r(content, path.name, options.sheet, options.encoding)


def _read_spss_or_sas(file_format: str, content: bytes, path: Path, options: FileOptions) -> Source:
    """Read a file in one of pyreadstat's formats."""
    return statistical.read_spss_or_sas(content, path, file_format, options.encoding)


def _read_parquet(content: bytes, path: Path, options: FileOptions) -> Source:
    """Open a Parquet file, whose columns are decoded on first use."""
    source = ParquetSource(copy_to_arrow_buffer(content))
    len(source)  # Raises here, inside `read_file`, if the footer is corrupt.
    return source


def _read_feather(content: bytes, path: Path, options: FileOptions) -> Source:
    """Read an Arrow IPC file."""
    import pyarrow.ipc

    reader = pyarrow.ipc.open_file(pa.BufferReader(copy_to_arrow_buffer(content)))
    return ArrowSource(reader.read_all())


_DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
    ".zst": lambda content: pa.input_stream(pa.py_buffer(content), compression="zstd").read(),
}

_Format: TypeAlias = tuple[Callable[[bytes, Path, FileOptions], Source], tuple[str, ...]]
"""A reader, and the fields of `FileOptions` that it uses."""

_GRID_KEYWORDS = ("decimal", "column_names", "skip_rows")
_SHEET_KEYWORDS = ("sheet", *_GRID_KEYWORDS)
_TEXT_FORMAT: _Format = (_read_text, ("encoding", "delimiter", *_GRID_KEYWORDS))
_FORMATS: dict[str, _Format] = {
    **dict.fromkeys((".parquet", ".pq"), (_read_parquet, ())),
    **dict.fromkeys((".feather", ".arrow", ".ipc"), (_read_feather, ())),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls"), (partial(_read_workbook, True), _SHEET_KEYWORDS)),
    **dict.fromkeys((".xlsb", ".ods"), (partial(_read_workbook, False), _SHEET_KEYWORDS)),
    **dict.fromkeys((".rds", ".rda", ".rdata"), (_read_r, ("sheet", "encoding"))),
    **dict.fromkeys((".sav", ".zsav"), (partial(_read_spss_or_sas, "sav"), ("encoding",))),
    ".por": (partial(_read_spss_or_sas, "por"), ()),
    ".sas7bdat": (partial(_read_spss_or_sas, "sas7bdat"), ("encoding",)),
    ".xpt": (partial(_read_spss_or_sas, "xport"), ("encoding",)),
    ".dta": (_read_stata, ()),
}
