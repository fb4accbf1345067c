"""Conversion of a pandas series, with any value labels, to numbers or `Labels`."""

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.arrays import Floats
from jaxchoice.errors import ChoiceError
from jaxchoice.io.columns import Labels, Values, as_labels, sort_labels, to_json_value, to_key
from jaxchoice.io.precision import exceeds_exact_range, restore_decimals

VALUE_CODES = "jaxchoice.value_codes"
"""The key of `{column name: {label: code}}` in the `attrs` of a series or frame."""


def convert_series(name: str, series: pd.Series) -> Values:
    """Return numbers, without a copy where possible, for a numeric series, and else labels."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        codes = series.cat.codes.to_numpy().astype(np.intp)
        levels = series.cat.categories
        code_by_label = series.attrs.get(VALUE_CODES, {}).get(name, {})
        if code_by_label and all(level in code_by_label for level in levels):
            return _attach_value_codes(Labels(codes, levels), code_by_label)
        if levels.dtype.kind == "f":
            levels = pd.Index(restore_decimals(levels.to_numpy()))
        return _strip_levels(Labels(codes, levels, declared=True))
    if series.dtype.kind in "biuf":
        if isinstance(series.dtype, np.dtype) or not series.hasnans:
            return np.asarray(series.to_numpy())
        numbers: Floats = series.to_numpy(dtype=float, na_value=np.nan)
        if series.dtype.kind == "f" or not exceeds_exact_range(numbers):
            return numbers
    try:
        return _strip_levels(Labels(*pd.factorize(series)))
    except (TypeError, NotImplementedError):
        raise ChoiceError(
            f"{name!r} holds lists or records. Each cell must be a single value."
        ) from None


def attach_value_labels(codes: pd.Series, value_labels: Mapping[Any, str]) -> pd.Series:
    """Build the series by which a reader passes a value-labelled column to `convert_series`.

    Parameters
    ----------
    codes
        The stored values, numbers or text, named for the column. Every missing value is NaN or
        None, including Stata's `.a` and SPSS's user-defined ones.
    value_labels
        `{code: label}`. It may omit codes that occur and include codes that do not.

    Returns
    -------
    pandas.Series
        `codes` itself if it has no value labels. Otherwise a categorical of labels in code order,
        with the codes in `attrs[VALUE_CODES]`. An unlabelled code is its own label, and a label
        that several codes share becomes "label (code)".
    """
    is_numeric = pd.api.types.is_numeric_dtype(codes.infer_objects())
    label_by_code = {
        _convert_code(code): str(label).strip()
        for code, label in value_labels.items()
        if isinstance(code, str) != is_numeric and not pd.isna(code)
    }
    if not label_by_code:
        return codes
    stored = as_labels(convert_series(str(codes.name), codes.infer_objects()))
    sorted_codes = sort_labels(list({*map(_convert_code, stored.levels), *label_by_code}))
    labels = [label_by_code.get(code) or code for code in sorted_codes]
    label_counts = Counter(map(to_key, labels))
    code_by_label = {
        f"{label} ({code})" if label != code and label_counts[to_key(label)] > 1 else label: code
        for label, code in zip(labels, sorted_codes, strict=True)
    }
    levels = pd.Index(list(code_by_label), dtype=object)
    categorical = pd.Categorical.from_codes(stored.match_cells(sorted_codes), levels)
    series = pd.Series(categorical, index=codes.index, name=codes.name)
    series.attrs[VALUE_CODES] = {str(codes.name).strip(): code_by_label}
    return series


def _convert_code(code: Any) -> Hashable:
    """Return a value code as a Python scalar, an `int` if it is integral."""
    value = to_json_value(code)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _attach_value_codes(labels: Labels, code_by_label: Mapping[Any, Hashable]) -> Labels:
    """Add value codes, and declare the column categorical if most present codes have a label."""
    codes = tuple(code_by_label[level] for level in labels.levels)
    is_labelled = [
        key != to_key(code) or isinstance(code, str)
        for key, code in zip(labels.keys, codes, strict=True)
    ]
    is_present = labels.count_levels() > 0
    is_category = bool(2 * is_present.sum(where=is_labelled) > is_present.sum())
    return replace(labels, value_codes=codes, declared=is_category)


def _strip_levels(labels: Labels) -> Labels:
    """Strip whitespace from text levels, merge those that become equal, and mask blank ones."""
    if labels.levels.dtype == object:
        levels = [x.strip() if isinstance(x, str) else x for x in labels.levels]
        first_by_key = {to_key(level): level for level in reversed(levels)}
        stripped = pd.Index([first_by_key[to_key(level)] for level in levels], tupleize_cols=False)
    elif pd.api.types.is_string_dtype(labels.levels.dtype):
        stripped = labels.levels.str.strip()
    else:
        return labels
    is_blank = np.asarray(stripped == "")
    if not is_blank.any() and stripped.equals(labels.levels):
        return labels
    codes, unique_levels = pd.factorize(stripped.where(~is_blank))
    return replace(labels, codes=labels.map_levels(codes, np.intp(-1)), levels=unique_levels)
