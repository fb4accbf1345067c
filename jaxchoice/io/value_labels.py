"""Conversion of value-labelled columns to numbers, with checks that their codes are quantities."""

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd

from jaxchoice.arrays import Bools, Floats
from jaxchoice.errors import ChoiceError
from jaxchoice.io.columns import BOOLEAN_WORDS, Labels, Values, to_key

_NONRESPONSE = re.compile(
    r"\b(?:refus\w*|declined|missing|unknown|inapplicable|skipped|prefer not|non-?response"
    r"|do(?:n.?t|es not| not) (?:know|apply)|no (?:answer|response|data)"
    r"|not (?:applicable|answered|asked|ascertained|stated|reported|known|in universe)"
    r"|keine angabe|weiß nicht|ne sait pas|no sabe|no contesta)\b|^(?:n/?a|dk|dk/na|nap|niu)$",
    re.IGNORECASE,
)


def has_value_labels(values: Values) -> bool:
    """Return whether the column has both codes and labels."""
    return isinstance(values, Labels) and values.value_codes is not None


def read_codes(name: str, labels: Labels) -> Floats:
    """Return each cell's code as a number, regardless of its label."""
    codes = _convert_codes(labels)
    if (is_text := np.isnan(codes) & (labels.count_levels() > 0)).any():
        label, code = _get_first_entry(labels, is_text)
        raise ChoiceError(
            f"{name!r} should hold numbers but has the code {code!r}, labelled {label!r}. "
            f"Write C({name}) in a formula, or compare it, as in == {code!r}."
        )
    return labels.map_levels(codes, np.nan)


def read_quantities(name: str, labels: Labels) -> Floats:
    """Return the column as numbers: 1 and 0 for the labels yes and no, and otherwise its codes."""
    require_no_nonresponse(name, labels)
    if (booleans := _convert_booleans(labels)) is not None:
        return labels.map_levels(booleans, np.nan)
    require_consistent_codes(name, labels, check_booleans=False)
    return read_codes(name, labels)


def require_consistent_codes(name: str, labels: Labels, *, check_booleans: bool) -> None:
    """Refuse a label that reads as another number than its code, such as '20' for 2.

    With `check_booleans`, yes and no read as 1 and 0.
    """
    numbers = _convert_booleans(labels) if check_booleans else None
    if numbers is None:
        numbers = labels.parse_levels(allow_booleans=False)[0]
    differs = abs(numbers - _convert_codes(labels)) > 0
    if (differs := differs & (labels.count_levels() > 0)).any():
        label, code = _get_first_entry(labels, differs)
        raise ChoiceError(
            f"{name!r} has the code {code!r} with the label {label!r}, so its value as a number is "
            f"ambiguous. Write value_code({name}) or value_label({name}), or compare it with a "
            f"label, as in == {label!r}."
        )


def require_no_nonresponse(name: str, labels: Labels) -> None:
    """Refuse a code such as 99 for 'Refused', which is neither a quantity nor a rank."""
    if (is_nonresponse := _find_nonresponse(labels) & (labels.count_levels() > 0)).any():
        label, code = _get_first_entry(labels, is_nonresponse)
        raise ChoiceError(
            f"{name!r} has the code {code!r} with the label {label!r}, which appears to mark a "
            f'missing answer. Exclude those tasks with where="{name} != {code!r}", or write '
            f"value_code({name}) to use that code as a number."
        )


def _find_nonresponse(labels: Labels) -> Bools:
    """Mask the levels labelled as nonresponse, or coded like -1 or 99 outside the data range."""
    texts = pd.Series(labels.keys)
    is_labelled = (texts != [to_key(code) for code in labels.value_codes or ()]).to_numpy()
    is_nonresponse = np.zeros(len(texts), dtype=bool)
    codes = _convert_codes(labels)
    quantities = codes[~is_labelled]
    for index in np.flatnonzero(is_labelled):
        code = codes[index]
        is_outside = quantities.size > 0 and (
            code < 0 <= quantities.min()
            or (code > quantities.max() + 1 and re.fullmatch("9+[6-9]", to_key(code)) is not None)
        )
        is_top_code = to_key(code) in texts[index]  # Such as "99 or older".
        is_nonresponse[index] = bool(_NONRESPONSE.search(texts[index])) or (
            is_outside and not is_top_code
        )
    return is_nonresponse


def _convert_codes(labels: Labels) -> Floats:
    """Return each level's value code as a float, or NaN for a text code."""
    codes = pd.Series(labels.value_codes, dtype=object)
    return np.asarray(pd.to_numeric(codes, errors="coerce"), dtype=float)


def _convert_booleans(labels: Labels) -> Floats | None:
    """Return 1 or 0 for each level, or None unless every answer's label is a boolean word."""
    booleans = np.array([BOOLEAN_WORDS.get(text.lower(), np.nan) for text in labels.keys])
    answers = booleans[~_find_nonresponse(labels)]
    return booleans if answers.size and not np.isnan(answers).any() else None


def _get_first_entry(labels: Labels, is_selected: Bools) -> tuple[str, Hashable]:
    """Return the label and value code of the first selected level."""
    index = int(is_selected.argmax())
    return labels.keys[index], (labels.value_codes or ())[index]
