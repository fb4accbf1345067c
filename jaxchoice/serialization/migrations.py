"""Migrations from each version of the file format to the next."""

from collections.abc import Callable
from functools import partial
from typing import Any


def _rename_assign(value: Any, method: str, is_change: bool = False) -> Any:
    """Return `value` with each `assign` in a data layout's `changes` renamed to `method`."""
    match value:
        case ["assign", columns] if is_change:
            return [method, columns]
        case ["changes", list(changes)]:
            return ["changes", [_rename_assign(x, method, is_change=True) for x in changes]]
        case list():
            return [_rename_assign(item, method) for item in value]
        case dict():
            return {key: _rename_assign(item, method) for key, item in value.items()}
    return value


MIGRATIONS: dict[int, Callable[[Any], Any]] = {
    1: partial(_rename_assign, method="assign_alone"),  # `assign` updated no dependent column.
    2: partial(_rename_assign, method="assign_once"),  # `assign` updated no assigned column.
}
"""By source version, the function that converts a document's `content` to the next version."""
