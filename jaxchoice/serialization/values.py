"""The stored form of containers, labels and pandas objects: a type name and named parts."""

import datetime
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, TypeAlias
from uuid import UUID

import numpy as np
import pandas as pd

from jaxchoice.arrays import AnyArray

Decomposition: TypeAlias = tuple[str, dict[str, Any]]
"""A key of `BUILDERS`, and the keywords from which that builder restores the value."""

_TEXT_SCALARS: dict[str, tuple[Any, Callable[[str], Any]]] = {
    "float": (float, float),
    "timestamp": ((datetime.datetime, np.datetime64), pd.Timestamp),
    "date": (datetime.date, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.fromisoformat),
    "duration": ((datetime.timedelta, np.timedelta64), pd.Timedelta),
    "decimal": (Decimal, Decimal),
    "uuid": (UUID, UUID),
    "missing": (type(pd.NA), lambda _: pd.NA),
}
"""Scalars that JSON lacks: their classes, and the parser of `str(value)`."""


def decompose_value(value: Any) -> Decomposition | None:
    """Split `value` into parts, or return None if its type is not supported."""
    for kind, (classes, _) in _TEXT_SCALARS.items():
        if isinstance(value, classes):
            return "scalar", {"kind": kind, "text": str(value)}
    match value:
        case tuple():
            return "tuple", {"items": list(value)}
        case range() | set() | frozenset():
            return "tuple", {"items": sorted(value, key=None if type(value) is range else str)}
        case Mapping():
            return "dict", {"items": [list(item) for item in value.items()]}
        case np.ndarray():
            return "objects", {"items": value.ravel().tolist(), "shape": list(value.shape)}
    return _decompose_pandas_value(value)


def _decompose_pandas_value(value: Any) -> Decomposition | None:
    """Split a pandas object into parts, or return None for any other value."""
    match value:
        case pd.DataFrame():
            values = [_get_column_values(column) for _, column in value.items()]
            return "frame", {"index": value.index, "columns": value.columns, "values": values}
        case pd.Series():
            values = _get_column_values(value)
            return "series", {"index": value.index, "name": value.name, "values": values}
        case pd.RangeIndex():
            return "counter", {"range": [value.start, value.stop, value.step], "name": value.name}
        case pd.MultiIndex():
            return "levels", {"levels": [value.get_level_values(k) for k in range(value.nlevels)]}
        case pd.Index():
            return "index", {"values": _get_column_values(value), "name": value.name}
        case pd.Categorical():
            parts = {"codes": value.codes, "categories": value.categories, "ordered": value.ordered}
            return "category", parts
        case pd.api.extensions.ExtensionArray():
            return "column", {"items": value.tolist(), "dtype": str(value.dtype)}
        case pd.Interval():
            return "interval", {"left": value.left, "right": value.right, "closed": value.closed}
        case pd.Period():
            return "period", {"text": str(value), "frequency": value.freqstr}
    return None


def _get_column_values(column: pd.Series | pd.Index) -> Any:
    """Return the NumPy array or extension array that backs `column`."""
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _build_object_array(items: list[Any], shape: list[int]) -> AnyArray:
    """Build an object array in which a tuple stays one element."""
    return np.fromiter(items, dtype=object, count=len(items)).reshape(shape)


def _build_frame(index: pd.Index, columns: pd.Index, values: list[Any]) -> pd.DataFrame:
    """Build a frame by position, so that duplicate labels and each dtype are preserved."""
    series = {k: pd.Series(column, dtype=column.dtype) for k, column in enumerate(values)}
    frame = pd.DataFrame(series, index=pd.RangeIndex(len(index)))
    return frame.set_axis(index).set_axis(columns, axis=1)


BUILDERS: dict[str, Callable[..., Any]] = {
    "scalar": lambda kind, text: _TEXT_SCALARS[kind][1](text),
    "tuple": lambda items: tuple(items),
    "dict": lambda items: dict(items),
    "objects": _build_object_array,
    "interval": pd.Interval,
    "period": lambda text, frequency: pd.Period(text, frequency),
    "frame": _build_frame,
    "series": lambda index, name, values: pd.Series(values, index, values.dtype, name),
    "counter": lambda range, name: pd.RangeIndex(*range, name=name),
    "levels": lambda levels: pd.MultiIndex.from_arrays(levels),
    "index": lambda values, name: pd.Index(values, values.dtype, name=name, tupleize_cols=False),
    "category": pd.Categorical.from_codes,
    "column": lambda items, dtype: pd.array(items, dtype),
}
"""The inverse of `decompose_value`, by type name. Keys and keywords are part of the format."""
