"""Stacking of several columns, numeric or not, into one two-dimensional column."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from jaxchoice.arrays import AnyArray
from jaxchoice.io.columns import Labels, Values, as_labels, get_array, to_key
from jaxchoice.io.precision import exceeds_exact_range


def stack_columns(columns: Sequence[Values | None], task_count: int) -> Values:
    """Return (columns, tasks) labels if any column is text, and numbers otherwise.

    A column that is None contributes zeros to numbers, and missing values to a category.
    """
    if any(isinstance(x, Labels) or _has_large_integers(x) for x in columns):
        return _stack_labels(columns, task_count)
    dtypes = {get_array(column).dtype for column in columns if column is not None}
    dtype = np.float32 if dtypes == {np.dtype(np.float32)} else float
    numbers = np.empty((len(columns), task_count), dtype=dtype)
    for row, column in zip(numbers, columns, strict=True):
        row[:] = 0.0 if column is None else get_array(column)
    return numbers


def _stack_labels(columns: Sequence[Values | None], task_count: int) -> Labels:
    """Stack columns as labels over the union of their levels."""
    text_columns = [column for column in columns if isinstance(column, Labels)]
    is_quantity = all(x.value_codes is not None and not x.declared for x in text_columns)
    default = as_labels(np.zeros(1)) if is_quantity else None
    converted = [default if column is None else as_labels(column) for column in columns]
    present = [column for column in converted if column is not None]
    code_by_label = _merge_value_codes(present)
    levels = list(code_by_label or {to_key(x): x for c in present for x in c.levels}.values())
    codes_or_levels = list(code_by_label.values()) or levels
    rows = [
        -1 if x is None else x.match_cells(codes_or_levels if _has_plain_numbers(x) else levels)
        for x in converted
    ]
    are_declared = (x.declared for x in present if x.value_codes is not None or not code_by_label)
    return Labels(
        np.stack([np.broadcast_to(row, task_count) for row in rows]),
        pd.Index(levels),
        declared=not is_quantity and all(are_declared),
        value_codes=tuple(code_by_label.values()) or None,
        na_is_label=all(column.declared or column.na_is_label for column in text_columns),
    )


def _has_large_integers(column: AnyArray | None) -> bool:
    """Return whether `column` has an integer that float64 may round."""
    return column is not None and column.dtype.kind in "iu" and exceeds_exact_range(column)


def _has_plain_numbers(labels: Labels) -> bool:
    """Return whether the levels are numbers without value labels."""
    return labels.value_codes is None and labels.levels.dtype.kind in "iuf"


def _merge_value_codes(columns: Sequence[Labels]) -> dict[Hashable, Hashable]:
    """Return `{label: code}` in code order; empty unless each label has exactly one code."""
    pairs = {
        pair
        for column in columns
        if column.value_codes is not None
        for pair in zip(column.levels, column.value_codes, strict=True)
    }
    if not pairs:
        return {}
    labelled_codes = {code for _, code in pairs}
    numbers = {x for column in columns if _has_plain_numbers(column) for x in column.levels}
    pairs |= {(number, number) for number in numbers - labelled_codes}
    code_by_label = dict(
        sorted(pairs, key=lambda pair: (isinstance(pair[1], str), pair[1], to_key(pair[0])))
    )
    texts = {x for column in columns if not _has_plain_numbers(column) for x in column.levels}
    return code_by_label if len(code_by_label) == len(pairs) and texts <= {*code_by_label} else {}
