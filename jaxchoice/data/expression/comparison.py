"""Non-numeric comparisons: of a column with a string, a date, or another column's labels."""

import re
from contextlib import suppress
from typing import Any, Protocol

import numpy as np
import pandas as pd

from jaxchoice.arrays import Floats
from jaxchoice.data.expression.functions import COMPARATORS
from jaxchoice.data.expression.tree import Call, Constant, Name
from jaxchoice.errors import ChoiceError
from jaxchoice.io.columns import NA_SPELLINGS, Labels, Values, is_missing, to_key
from jaxchoice.io.spelling import require_no_near_match

_MISSING_TEXTS = ("", *NA_SPELLINGS)


class Scope(Protocol):
    """The columns and parameters that the names in an expression refer to."""

    def get_raw_column(self, name: str) -> Values:
        """Return a column as it is stored."""

    def get_numbers(self, name: str) -> Any:
        """Return a column as numbers."""

    def get_labels(self, name: str, keep: Any = ()) -> Labels:
        """Return a column as labels. A word such as NA is missing unless it is in `keep`."""

    def get_parameter(self, name: str) -> Any:
        """Return the value of `b.name`."""


def compare_labels(call: Call, scope: Scope) -> Floats | None:
    """Return a comparison of dates or labels, or None if `call` compares numbers."""
    if (result := _compare_dates(call, scope)) is not None or call.function not in ("==", "!="):
        return result
    match call.arguments:
        case (Name(name), Constant(str(text))) | (Constant(str(text)), Name(name)):
            result = _match_text(name, text, scope)
        case (Name(first), Name(second)):
            result = _match_columns(first, second, scope)
    return result if result is None or call.function == "==" else 1 - result


def _compare_dates(call: Call, scope: Scope) -> Floats | None:
    """Compare a column of dates with one such as '2020-01-31'; None for any other operands."""
    compare = COMPARATORS[call.function]
    for step in (1, -1):  # The column may be either operand.
        match call.arguments[::step]:
            case Name(name), Constant(str(text)) if re.match(r"\d{4}-\d\d-\d\d", text):
                labels = scope.get_labels(name)
                literal = _parse_dates(pd.Index([text]))
                dates = _parse_dates(labels.levels.where(~labels.levels.isin(NA_SPELLINGS)))
                if literal is not None and dates is not None:
                    by_level = np.where(dates.isna(), np.nan, compare(*(dates, literal[0])[::step]))
                    return labels.map_levels(by_level, np.nan)
    return None


def _parse_dates(levels: pd.Index) -> pd.DatetimeIndex | None:
    """Return naive local times, or None unless all levels are timestamps or ISO 8601 strings."""
    if levels.dtype.kind in "biufm":
        return None
    if pd.api.types.is_string_dtype(levels):  # Daylight saving gives one column several offsets.
        levels = levels.str.replace(r"(:\d\d(?:\.\d+)?) ?(?:Z|[-+]\d\d:?\d\d)$", r"\1", regex=True)
    try:
        return pd.DatetimeIndex(pd.to_datetime(levels, format="ISO8601")).tz_localize(None)
    except (TypeError, ValueError):
        return None


def _match_text(name: str, text: str, scope: Scope) -> Floats:
    """Evaluate `name == text`, refusing a string that is misspelled or can never match."""
    labels = scope.get_labels(name, keep=[text])
    is_numeric = labels.levels.dtype.kind in "biuf" and labels.value_codes is None
    if is_numeric and text not in _MISSING_TEXTS:
        with suppress(ValueError):  # '01' and '1.0' name the number 1.
            text = to_key(pd.to_numeric(text))
    matches = labels.match_levels([text]) == 0
    if not matches.any():
        require_no_near_match(name, text, labels.keys)
        is_word = pd.isna(pd.to_numeric(text, errors="coerce"))
        is_reserved = text in ("True", "False", *_MISSING_TEXTS)
        if is_numeric and is_word and len(matches) and not is_reserved:
            raise ChoiceError(
                f"{name!r} holds numbers without labels, so no cell can equal {text!r}. "
                "Compare it with a number."
            )
        if text == "" or (is_numeric and text in _MISSING_TEXTS):
            raise ChoiceError(
                f"{text!r} is read as a missing value in {name!r}, which equals nothing. "
                f"Write is_missing({name}) or not is_missing({name})."
            )
    return labels.map_levels(matches, np.nan)


def _match_columns(first: str, second: str, scope: Scope) -> Floats | None:
    """Evaluate `first == second` by label, or by value code if they have no label in common.

    Returns None if neither column is a category.
    """
    text_names = [x for x in (first, second) if isinstance(scope.get_raw_column(x), Labels)]
    if not any(scope.get_labels(name).is_category() for name in text_names):
        return None
    columns = [scope.get_labels(first), scope.get_labels(second)]
    left, right = columns[::-1] if columns[0].value_codes is None else columns
    indices = left.match_levels(right.keys)
    if right.value_codes is not None and {*left.keys}.isdisjoint(right.keys):
        indices = left.match_levels(right.value_codes)
    is_equal = left.map_levels(indices, np.int32(-1)) == right.codes
    return np.where(is_missing(left) | is_missing(right), np.nan, is_equal)
