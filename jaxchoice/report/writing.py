"""Atomic file writes, and checks of output paths."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

from jaxchoice.errors import ChoiceError

FilePath: TypeAlias = str | os.PathLike[str]

FORMAT_SUFFIXES = {
    "CSV": (".csv",),
    "Markdown": (".md", ".markdown", ".qmd", ".rmd"),
    "LaTeX": (".tex", ".ltx"),
    "HTML": (".html", ".htm"),
    "Excel": (".xlsx",),
    "Word": (".docx",),
    "JSON": (".json",),
    "Parquet": (".parquet", ".pq"),
    "jaxchoice": (".jaxchoice", ".zip"),
}
"""The formats that the package writes, each with its usual suffix first."""
KNOWN_SUFFIXES = frozenset(
    (
        *(suffix for suffixes in FORMAT_SUFFIXES.values() for suffix in suffixes),
        *(".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".tsv", ".tab", ".xml", ".jsonl", ".ndjson"),
        *(".dta", ".sav", ".zsav", ".por", ".sas7bdat", ".xpt", ".rds", ".rda", ".rdata", ".mat"),
        *(".feather", ".arrow", ".orc", ".h5", ".hdf5", ".npy", ".npz", ".db", ".sqlite"),
        *(".pkl", ".pickle", ".joblib", ".yaml", ".yml", ".toml", ".ipynb"),
        *(".pdf", ".doc", ".docx", ".odt", ".rtf", ".pptx", ".png", ".jpg", ".jpeg", ".svg"),
        *(".gz", ".bz2", ".xz", ".zst", ".lz4", ".tar", ".tgz", ".7z"),
    )
)
"""Suffixes by which other programs choose a reader. Any other, such as .txt, suits any format."""


def to_path(path: FilePath) -> Path:
    """Convert a user's `path` to a Path, expanding `~`."""
    if not isinstance(path, str | os.PathLike):
        raise ChoiceError(f"The path must be text or a Path, not a {type(path).__name__}.")
    return Path(path).expanduser()


def require_suffix(path: FilePath, file_format: str) -> None:
    """Raise if the suffix of `path` denotes a format other than `file_format`."""
    target = to_path(path)
    allowed = FORMAT_SUFFIXES[file_format]
    if target.suffix.lower() in KNOWN_SUFFIXES.difference(allowed):
        stem = Path(target.stem)  # It has a suffix too in "a.csv.gz".
        base = stem if stem.suffix.lower() in KNOWN_SUFFIXES else target
        raise ChoiceError(
            f"Cannot write {str(path)!r}: the content is in {file_format} format, and the suffix "
            f"{target.suffix} names another. Use {base.with_suffix(allowed[0]).name!r}."
        )


@contextmanager
def open_atomic(path: FilePath) -> Iterator[BinaryIO]:
    """Yield a temporary binary file that replaces `path` once the block succeeds."""
    target = to_path(path)
    try:
        if target.exists() and not target.is_file():  # A pipe or a device must not be replaced.
            with target.open("wb") as stream:
                yield stream
            return
        target = target.resolve()
        temporary_path = target.with_name(f".{secrets.token_hex(8)}.part")
        try:
            with temporary_path.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, temporary_path)
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise ChoiceError(
            f"Cannot write {str(path)!r}: {error.strerror}. "
            "Name a file in a directory that exists and is writable."
        ) from None


def write_text(text: str, path: FilePath | None, file_format: str) -> str:
    """Write `text` to `path` in UTF-8, unless `path` is None, and return `text`."""
    if path is not None:
        require_suffix(path, file_format)
        with open_atomic(path) as file:
            file.write(text.encode())
    return text
