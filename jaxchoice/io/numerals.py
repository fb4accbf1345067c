"""Conversion of a string column to numbers, with either decimal mark and any digit grouping."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxchoice.arrays import Bools
from jaxchoice.errors import ChoiceError
from jaxchoice.io.columns import NA_SPELLINGS, NA_WORDS
from jaxchoice.io.header import Record

_GROUP_SEPARATORS = " '’\u00a0\u2009\u202f"
_MISSING_CELLS = ["", *NA_SPELLINGS]
_IDENTIFIER = r"^(?:0[0-9xX][0-9a-fA-F]*|[0-9]{19,})$"
"""A string that would lose digits as a number: it has a leading zero, or 19 digits or more."""
_MEASUREMENT = re.compile(r"-|[0-9]*[.](?:0[0-9]|[0-9]{4})")
"""The start of a decimal that cannot be a two-part id, as 12.3 is for household 12, person 3."""
_PROBE_ROW_COUNT = 100


def _build_number_pattern(decimal: str) -> str:
    """Return a regex for a number with this decimal mark, in Western or Indian digit groups."""
    separator = f"[{',' if decimal == '.' else '.'}{_GROUP_SEPARATORS}]"
    integer = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{2,3}})*{separator}[0-9]{{3}})"
    return f"^[-+−]?(?:{integer}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?$"


def _match_pattern(texts: pa.Array, pattern: str) -> Bools:
    """Return a mask of the strings that contain a match of the regex `pattern`."""
    return np.asarray(pc.match_substring_regex(texts, pattern))


def find_decimal_marks(rows: Sequence[Record]) -> set[str]:
    """Return the decimal marks that at least one cell of `rows` uses unambiguously."""
    patterns = {mark: re.compile(_build_number_pattern(mark)) for mark in ".,"}
    return {
        mark
        for mark, other_mark in (".,", ",.")
        if any(
            patterns[mark].match(cell.strip()) and not patterns[other_mark].match(cell.strip())
            for _, cells in rows
            for cell in cells
            if mark in cell
        )
    }


@dataclass(frozen=True)
class Notation:
    """The evidence on a file's decimal mark, for columns whose own cells are ambiguous."""

    decimal: str | None
    """The `decimal` keyword."""
    file_marks: set[str]
    """The marks used unambiguously in the leading rows of any column."""
    prefer_point: bool
    """Whether the format implies a decimal point, as comma-separated text does."""

    def resolve_mark(self, column_marks: set[str], *, has_comma: bool) -> str | None:
        """Return the decimal mark of ambiguous cells such as 1.234, or None if it is unknown.

        `column_marks` are the column's unambiguous marks, and `has_comma` is true if one of its
        ambiguous cells contains a comma.
        """
        marks = column_marks or self.file_marks
        if not column_marks and self.prefer_point and not has_comma:
            return None if marks == {","} else "."
        return next(iter(marks)) if len(marks) == 1 else None


def convert_column(
    name: str, cells: pa.ChunkedArray, notation: Notation, describe_row: Callable[[int], str]
) -> pd.Series:
    """Cast plain numbers with Arrow; interpret any other column once for each distinct cell."""
    numbers = _cast_finite(cells)
    if numbers is None and _cast_numbers(_nullify_missing(cells[:_PROBE_ROW_COUNT])) is not None:
        numbers = _cast_finite(_nullify_missing(cells))
    if numbers is not None and _is_lossless_cast(cells, numbers, notation):
        return _to_series(numbers)
    encoded = pc.dictionary_encode(cells).combine_chunks()
    return _convert_dictionary(name, encoded, notation, describe_row)


def _nullify_missing(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Replace blank cells and words such as NA with nulls."""
    return pc.if_else(pc.is_in(cells, pa.array(_MISSING_CELLS)), None, cells)


def _is_lossless_cast(cells: pa.ChunkedArray, numbers: pa.ChunkedArray, notation: Notation) -> bool:
    """Return whether `cells` are not ids, and any point in them is a decimal point."""
    if numbers.type == pa.int64():
        is_padded = pc.and_(pc.starts_with(cells, "0"), pc.greater(pc.binary_length(cells), 1))
        return not pc.any(is_padded).as_py() and pc.max(numbers).as_py() < 10**18
    if (notation.decimal or notation.resolve_mark(set(), has_comma=False)) != ".":
        return False
    has_measurements = any(map(_MEASUREMENT.match, cells[:_PROBE_ROW_COUNT].to_pylist()))
    return has_measurements or not _are_ids(cells.combine_chunks())


def _convert_dictionary(
    name: str, cells: pa.DictionaryArray, notation: Notation, describe_row: Callable[[int], str]
) -> pd.Series:
    """Return numbers if every cell is numeric or missing; else text, with numbers normalized."""
    texts = pc.utf8_trim_whitespace(cells.dictionary)
    codes = np.asarray(cells.indices)
    matches_point = _match_pattern(texts, _build_number_pattern("."))
    matches_comma = _match_pattern(texts, _build_number_pattern(","))
    is_numeric = matches_point | matches_comma
    # "None" among 1, 2 and 3 may be the opt-out, so the use of the column decides its meaning.
    is_missing = np.asarray(pc.is_in(pc.utf8_lower(texts), pa.array(["", *NA_WORDS])))
    counts = np.bincount(codes, minlength=len(texts))
    if not is_numeric.any() or counts[~is_numeric & ~is_missing].sum() > counts[is_numeric].sum():
        return pd.Series(texts.take(codes), dtype="str")

    def describe_first_cell(mask: Bools) -> str:
        """Return the text and location of the first cell whose dictionary entry is in `mask`."""
        row_index = int(mask[codes].argmax())
        return f"{name!r} has {texts[codes[row_index]].as_py()!r} in {describe_row(row_index)}"

    needs_comma = matches_comma & ~matches_point
    needs_point = matches_point & ~matches_comma
    mark = notation.decimal
    if mark is not None:
        if (is_invalid := needs_point if mark == "," else needs_comma).any():
            raise ChoiceError(
                f"{describe_first_cell(is_invalid)}, which is not a number with decimal={mark!r}. "
                "Correct the cell, or the keyword."
            )
    elif (is_ambiguous := matches_point & matches_comma & _match_pattern(texts, "[.,]")).any():
        column_marks = {x for x, mask in ((".", needs_point), (",", needs_comma)) if mask.any()}
        has_comma = bool(_match_pattern(texts.filter(is_ambiguous), ",").any())
        if (mark := notation.resolve_mark(column_marks, has_comma=has_comma)) is None:
            raise ChoiceError(
                f"{describe_first_cell(is_ambiguous)}, where the mark may separate decimals or "
                'thousands. Specify decimal="." or decimal=",".'
            )
    uses_comma = matches_comma if mark == "," else needs_comma
    normalized = pc.if_else(is_missing, None, _normalize_numbers(texts, is_numeric, uses_comma))
    if not (is_numeric | is_missing).all() or _are_ids(texts):
        return pd.Series(normalized.take(codes), dtype="str")
    numbers = _cast_numbers(normalized)
    assert numbers is not None
    return _to_series(numbers.take(codes))


def _are_ids(texts: pa.Array) -> bool:
    """Return whether conversion would lose digits or merge values: 007, or 1.1 and 1.10."""
    integers = texts.filter(pc.invert(pc.match_substring(texts, ".")))
    is_candidate = pc.or_(pc.starts_with(integers, "0"), pc.greater(pc.binary_length(integers), 18))
    if _match_pattern(integers.filter(is_candidate), _IDENTIFIER).any():
        return True
    padded = texts.filter(pc.ends_with(texts, "0"))
    unpadded = pc.utf8_rtrim(padded.filter(_match_pattern(padded, r"[.][0-9]*[1-9]0+$")), "0")
    return bool(len(unpadded) and pc.any(pc.is_in(texts, unpadded)).as_py())


def _normalize_numbers(texts: pa.Array, is_numeric: Bools, uses_comma: Bools) -> pa.Array:
    """Rewrite the numeric strings with a decimal point, an ASCII minus and no digit groups."""
    if not (is_numeric & _match_pattern(texts, "[^-0-9.]")).any() and not uses_comma.any():
        return texts
    with_points = pc.replace_substring(pc.replace_substring(texts, ".", ""), ",", ".")
    ungrouped = pc.replace_substring_regex(
        pc.if_else(uses_comma, with_points, texts), f"^[+]|[,{_GROUP_SEPARATORS}]", ""
    )
    return pc.if_else(is_numeric, pc.replace_substring(ungrouped, "−", "-"), texts)


def _cast_numbers(texts: pa.Array) -> pa.Array | None:
    """Cast to int64, or else to float64; return None if both fail."""
    for arrow_type in (pa.int64(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            # A failing cast still scans the entire column, so a short one is tried first.
            pc.cast(texts[:_PROBE_ROW_COUNT], arrow_type)
            return pc.cast(texts, arrow_type)
    return None


def _cast_finite(texts: pa.Array) -> pa.Array | None:
    """Cast as `_cast_numbers` does, but return None if Arrow parsed a word such as NaN or inf."""
    numbers = _cast_numbers(texts)
    return numbers if numbers is not None and pc.all(pc.is_finite(numbers)).as_py() else None


def _to_series(numbers: pa.Array) -> pd.Series:
    """Convert to pandas, as nullable integers if an int64 column has nulls."""
    if numbers.null_count and numbers.type == pa.int64():
        return pd.Series(numbers.to_pandas(types_mapper=lambda _: pd.Int64Dtype()))
    return pd.Series(np.asarray(numbers), copy=False)
