"""Access to the columns of a data set, by name or by expression, arranged by task."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxchoice.arrays import AnyArray, Bools, Floats, Ints, find_tasks_with_any
from jaxchoice.data.dependencies import Origins, is_snapshot
from jaxchoice.data.expression import (
    Constant,
    Name,
    Node,
    evaluate_expression,
    list_columns,
    parse_expression,
)
from jaxchoice.data.table import ColumnNames, Table
from jaxchoice.errors import ChoiceError, suggest_nearest
from jaxchoice.io.columns import Labels, Values, as_labels, get_array, is_missing, rearrange_cells
from jaxchoice.io.spelling import warn_similar_labels
from jaxchoice.io.value_labels import read_quantities


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ColumnStore(ABC):
    """A table's columns and those derived from them, each shaped (tasks,) or (slots, tasks)."""

    table: Table
    rows: Ints | None
    """The table row of each task or cell, −1 for padding; None if task i is row i."""
    tasks: pd.Index
    """The task ids."""
    derived: Mapping[str, Values] = field(default_factory=dict)
    """Computed columns, which take precedence over the table's."""
    origins: Origins = field(default_factory=Origins)
    """The expressions from which `derived` and the availability were computed."""

    @property
    @abstractmethod
    def cell_mask(self) -> Bools:
        """The (slots, tasks) mask of the cells whose values a model reads."""

    def replace_fields(self, **changes: Any) -> Self:
        """Return a copy with some fields replaced, without calling the subclass's constructor."""
        copy = object.__new__(type(self))
        vars(copy).update({x.name: getattr(self, x.name) for x in fields(self)}, **changes)
        return copy

    def __len__(self) -> int:
        """Return the number of tasks."""
        return len(self.tasks)

    @property
    def columns(self) -> ColumnNames:
        """The names that an expression may use."""
        derived = (name for name in self.derived if not is_snapshot(name))
        return ColumnNames(dict.fromkeys([*self.table.names, *derived]), self.table.names.header)

    def load_columns(self, names: Iterable[str]) -> None:
        """Check that these columns exist, and read them from the table in one scan."""
        underived = [name for name in names if name not in self.derived]
        columns = self.columns
        for name in underived:
            if name not in columns:
                raise ChoiceError(f"There is no column {name!r}. {suggest_nearest(name, columns)}")
        self.table.load_columns(name for name in underived if name in self.table.names)

    def get_raw_column(self, name: str) -> Values:
        """Return a column by task or by cell, without parsing its text as numbers."""
        if self.derived and (stored_name := self.columns.resolve_name(name)) in self.derived:
            return self.derived[stored_name]
        self.load_columns([name])
        column = self.table.get_column(name)
        if self._is_complete_and_sorted:
            return rearrange_cells(column, lambda x: x.reshape(len(self), -1).T)
        rows = self.rows
        return column if rows is None else rearrange_cells(column, lambda x: x.take(rows))

    @cached_property
    def _is_complete_and_sorted(self) -> bool:
        """Whether the table has every cell in task-major order, so a column needs no copy."""
        rows = self.rows
        if rows is None or rows.ndim < 2 or rows.size != self.table.row_count:
            return False
        first_rows = np.arange(0, rows.size, len(rows))
        return all(np.array_equal(row, first_rows + slot) for slot, row in enumerate(rows))

    def get_labels(self, name: str, keep: Collection[object] = ()) -> Labels:
        """Return a column as labels. A word such as NA is missing unless declared or in `keep`."""
        labels = as_labels(self.get_raw_column(name)).mask_na(keep)
        if labels.codes.ndim == 1:
            return labels
        return labels.with_codes(np.where(self.cell_mask, labels.codes, -1))

    def get_values(self, name: str) -> Values:
        """Return a column as labels if it is a category, and as numbers otherwise."""
        column = self.get_raw_column(name)
        if not isinstance(column, Labels):
            return column
        labels = self.get_labels(name)
        if not labels.is_category():
            return self.get_numbers(name)
        warn_similar_labels(name, labels.levels[labels.count_levels() > 0])
        return labels

    def get_numbers(self, name: str) -> AnyArray:
        """Return a column as numbers, with yes and no as 1 and 0. Any other word is refused."""
        column = self.get_raw_column(name)
        if not isinstance(column, Labels):
            return column
        labels = self.get_labels(name)
        if labels.value_codes is not None:
            return read_quantities(name, labels)
        numbers, is_word = labels.parse_levels(allow_booleans=True)
        if np.any((labels.count_levels() > 0) & ~np.isin(numbers, (0, 1)) & ~np.isnan(numbers)):
            numbers, is_word = labels.parse_levels(allow_booleans=False)
        is_invalid = labels.map_levels(is_word, False)
        if is_invalid.any():
            task, *slot = np.argwhere(is_invalid.T)[0]
            cell = (*slot, task)
            raise ChoiceError(
                f"{name!r} should hold numbers but has {labels.keys[labels.codes[cell]]!r} in "
                f"{self._describe_cell(cell)} (cells with text: {is_invalid.sum():,}). Correct or "
                f"clear those cells; if it is a category, write C({name}) in a formula or compare "
                "it, as in == 'level'."
            )
        return labels.map_levels(numbers, np.nan)

    def _describe_cell(self, cell: tuple[int, ...]) -> str:
        """Return the location in the table of a (task,) or (slot, task) index, for messages."""
        row = cell[-1] if self.rows is None else self.rows[cell[-self.rows.ndim :]]
        return self.table.describe_row(int(row))

    def get_parameter(self, name: str) -> Any:
        """Refuse a model parameter, which has no value in an expression on the data."""
        raise ChoiceError(
            f"The parameter b.{name} is not allowed in an expression on the data. "
            f"If it is a column, write it in backticks: `b.{name}`."
        )

    def parse_expression(self, text: object) -> Node:
        """Parse `text`, unless it is exactly the name of a column."""
        is_column = isinstance(text, str) and text in self.columns
        return Name(str(text)) if is_column else parse_expression(text)

    def evaluate_values(self, node: Node) -> Values:
        """Evaluate a bare column as `get_values` does, a string as a label, else as numbers."""
        if isinstance(node, Constant) and isinstance(node.value, str):
            codes = np.zeros(len(self), dtype=np.intp)
            return Labels(codes, pd.Index([node.value]), na_is_label=True)
        return self.get_values(node.name) if isinstance(node, Name) else self.evaluate_numbers(node)

    def evaluate_labels(self, node: Node, keep: Collection[object] = ()) -> Values:
        """Evaluate a bare column as labels, even if it is numeric, and anything else as numbers."""
        if isinstance(node, Name):
            return self.get_labels(node.name, keep)
        return self.evaluate_numbers(node)

    def evaluate_raw(self, node: Node) -> Values:
        """Evaluate without parsing a bare column, whose unused cells may hold invalid text."""
        if isinstance(node, Name):
            return self.get_raw_column(node.name)
        return self.evaluate_values(node)

    def evaluate_numbers(self, node: Node) -> Floats:
        """Evaluate as floats, with a scalar result repeated for each task."""
        self.load_columns(list_columns(node))
        result: Floats = evaluate_expression(node, self)
        return result if result.ndim else np.full(len(self), result)

    def find_valid_cells(self, values: AnyArray) -> Bools:
        """Return a mask of the values that are finite and, if by cell, inside `cell_mask`."""
        return np.asarray(np.isfinite(values) & (self.cell_mask if values.ndim == 2 else True))

    def reduce_to_tasks(self, values: Values) -> tuple[Values, Bools]:
        """Return each task's value, missing if any cell is, and a mask of tasks where it varies."""
        cells = get_array(values)
        if cells.ndim == 1:
            return values, np.zeros(len(self), dtype=bool)
        missing_mask = is_missing(values) & self.cell_mask
        valid_mask = self.cell_mask & ~missing_mask
        first = _select_first_cells(cells, valid_mask)
        varies = find_tasks_with_any((cells != first) & valid_mask)
        if missing_mask.any():
            missing_value = -1 if isinstance(values, Labels) else np.nan
            first = np.where(find_tasks_with_any(missing_mask), missing_value, first)
        return rearrange_cells(values, lambda _: first), varies

    def with_columns(self, columns: Mapping[str, Values]) -> Self:
        """Return a copy with derived columns added or replaced, and nothing recomputed."""
        return self.replace_fields(derived={**self.derived, **columns})

    def replace_column(self, name: str, values: Values) -> Self:
        """Return a copy with one column replaced, and the columns that depend on it recomputed."""
        dependents = self.origins.find_dependents(name)
        return self.with_columns({name: values}).recompute_columns(dependents, {name, *dependents})

    def recompute_columns(self, names: Iterable[str], changed: Collection[str]) -> Self:
        """Return a copy with `names` recomputed, in order, where they read a `changed` column."""
        data = self
        for name in names:
            data = data.with_columns({name: data._evaluate_definition(name, changed)})
        return data

    def _evaluate_definition(self, name: str, changed: Collection[str]) -> Values:
        """Return the new values of the derived column `name`."""
        node = self.origins.definitions[name].default
        return self.get_raw_column(name) if node is None else self.evaluate_values(node)


def _select_first_cells(cells: AnyArray, mask: Bools) -> AnyArray:
    """Return, for each task, the value in the first slot that `mask` selects."""
    first: AnyArray = cells[0]
    if not mask[0].all():
        first = np.take_along_axis(cells, mask.argmax(axis=0)[None], axis=0)[0]
    return first
