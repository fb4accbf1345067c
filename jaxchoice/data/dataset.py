"""The base class of `ChoiceData` and `Observations`: the sample, filters and assignments."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxchoice.arrays import AnyArray, Bools, Ints, find_tasks_with_any
from jaxchoice.data.assignment import assign_column, freeze_column
from jaxchoice.data.column_store import ColumnStore
from jaxchoice.data.dependencies import OVERWRITTEN_PREFIX, Definition, Origins, select_readers
from jaxchoice.data.expression import Call, Name, list_columns
from jaxchoice.data.sample import Sample
from jaxchoice.data.saved_layout import SavedLayout, append_change
from jaxchoice.data.validation import Fault, make_missing_fault, screen_faults
from jaxchoice.errors import ChoiceError, format_list
from jaxchoice.io.columns import NA_SPELLINGS, Labels, Values, rearrange_cells

_MAX_REPEATED_VALUES = 2e7


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Dataset(ColumnStore):
    """Tasks with their columns and sampling design. Tasks are the last axis of every array."""

    sample: Sample
    order: Ints | None = None
    """Each task's rank in time, if the data was built with `order`."""
    missing: str = "refuse"
    """The `missing` keyword: "refuse" or "drop"."""
    dropped: int = 0
    """The number of tasks dropped so far for missing values."""
    overwritten: frozenset[str] = frozenset()
    """The columns whose first values were replaced, which a control function restores."""
    simulated: bool = False
    layout: SavedLayout = field(default_factory=SavedLayout)
    sample_options: Mapping[str, Any] = field(default_factory=dict)
    """The columns and expressions passed as `weight`, `person` and the other sample keywords."""

    @property
    def index(self) -> pd.Index:
        """The index of a result that has one row for each task."""
        return self.tasks

    @property
    def chronology(self) -> Ints:
        """The task indices from earliest to latest: by `order`, or else as in the table."""
        return np.arange(len(self)) if self.order is None else self.order.argsort(kind="stable")

    @property
    def frame(self) -> pd.DataFrame:
        """The rows of the original table that belong to these tasks, without assigned columns."""
        frame = self.table.to_frame()
        return frame if self.rows is None else frame.iloc[np.unique(self.rows[self.rows >= 0])]

    def where(self, expression: str) -> Self:
        """Select the tasks for which a condition is true.

        Parameters
        ----------
        expression
            A condition on the columns, which must be the same for all alternatives of a task.

        Returns
        -------
        Self
            New data. A stratified sample keeps its full design, as a subpopulation needs.

        Raises
        ------
        ChoiceError
            If the condition varies within a task, selects no task, or is missing for a task and
            the data was not built with `missing="drop"`.

        Examples
        --------
        >>> len(jc.datasets.travel_mode().where("psize == 1"))
        114
        """
        keep_mask, faults = self.evaluate_condition(expression)
        return self.filter_tasks(keep_mask).drop_tasks(self.screen_faults(faults)[keep_mask])

    def assign(self, /, **columns: Any) -> Self:
        """Add or change columns.

        Everything computed from a changed column is recomputed: assigned columns, attributes,
        availability and weights.

        Parameters
        ----------
        **columns
            For each column, an expression, which may use the columns assigned before it. In
            choice data, `{label: expression}` changes only those alternatives. Assigning a column
            to itself, as in `x="x"`, stops it from following its inputs.

        Returns
        -------
        Self
            New data.

        Raises
        ------
        ChoiceError
            If an expression is invalid or circular, or the column is the outcome.

        Examples
        --------
        >>> data = jc.datasets.travel_mode().assign(gc={"air": "2*gc"})
        >>> data.describe("gc")["mean gc"].round(1).to_dict()
        {'air': 205.3, 'bus': 115.3, 'car': 95.4, 'train': 130.2}
        """
        data = self
        sample_nodes = {
            keyword: self.parse_expression(x) if isinstance(x, str) else Call("+", (*map(Name, x),))
            for keyword, x in self.sample_options.items()
        }
        frozen_names = [name for name, x in columns.items() if isinstance(x, str) and x == name]
        for name in frozen_names:
            data = freeze_column(data, name)
        for name, expression in columns.items():
            if name not in frozen_names:
                data = data._assign_column(name, expression)
                changed = {name, *data.origins.find_dependents(name)}
                if keywords := select_readers(changed, sample_nodes):
                    data = data.update_sample(keywords)
        return data._record_change("assign", columns) if columns else data

    @abstractmethod
    def describe(self, *columns: str) -> pd.DataFrame:
        """Return summary statistics of the data and of `columns`."""

    @abstractmethod
    def update_sample(self, keywords: Collection[str]) -> Self:
        """Return a copy with these sample keywords, such as `weight`, evaluated again."""

    def _assign_column(self, name: str, expression: Any) -> Self:
        """Return a copy with one column assigned."""
        node = self.parse_expression(expression)
        return assign_column(self, name, Definition(node), self.evaluate_values(node))

    def replace_column(self, name: str, values: Values) -> Self:
        """Replace a column and its dependents, keeping each first value that the table lacks."""
        names = {name, *self.origins.find_dependents(name)} - self.overwritten
        names = {x for x in names if x in self.columns}
        hidden = {OVERWRITTEN_PREFIX + x: self.derived[x] for x in names if x in self.derived}
        data = super().replace_column(name, values).with_columns(hidden)
        return data.replace_fields(overwritten=self.overwritten | names)

    def restore_columns(self) -> Self:
        """Return a copy with the first values of the overwritten columns, and no definitions."""
        derived = {name: x for name, x in self.derived.items() if name not in self.overwritten}
        for name in self.overwritten:
            if OVERWRITTEN_PREFIX + name in derived:
                derived[name] = derived.pop(OVERWRITTEN_PREFIX + name)
        return self.replace_fields(derived=derived, origins=Origins(), overwritten=frozenset())

    def _record_change(self, method: str, argument: object) -> Self:
        """Return a copy whose `layout` records a call of `method`."""
        return self.replace_fields(layout=append_change(self.layout, method, argument))

    def repeat_by_frequency(self, values: AnyArray) -> AnyArray:
        """Return the valid values, each repeated by its task's frequency, scaled to fit memory."""
        is_valid = self.find_valid_cells(values)
        repeats = np.broadcast_to(self.sample.frequencies, values.shape)[is_valid]
        divisor = max(1.0, repeats.sum() / max(_MAX_REPEATED_VALUES, len(repeats)))
        return np.repeat(values[is_valid], np.ceil(repeats / divisor).astype(np.intp))

    def filter_tasks(self, keep_mask: Bools) -> Self:
        """Return the tasks that `keep_mask` selects, refusing an empty selection."""
        if keep_mask.all():
            return self
        if not keep_mask.any():
            raise ChoiceError("No task is left. Check `where`, the weights and missing values.")
        return self.take_tasks(np.flatnonzero(keep_mask))

    def take_tasks(self, indices: Ints) -> Self:
        """Return the tasks at `indices`, which may repeat."""
        return self.replace_fields(
            rows=indices if self.rows is None else self.rows[..., indices],
            tasks=self.tasks[indices],
            sample=self.sample.take_tasks(indices),
            order=None if self.order is None else self.order[indices],
            derived={
                name: rearrange_cells(values, lambda x: x[..., indices])
                for name, values in self.derived.items()
            },
        )

    def drop_tasks(self, drop_mask: Bools) -> Self:
        """Remove tasks with missing values, and add their number to `dropped`."""
        if not drop_mask.any():
            return self
        dropped = self.dropped + int(drop_mask.sum())
        return self.filter_tasks(~drop_mask).replace_fields(dropped=dropped)

    def evaluate_condition(self, expression: str) -> tuple[Bools, list[Fault]]:
        """Return a mask of the tasks not excluded, and faults where it is mixed or missing."""
        values = self.evaluate_numbers(self.parse_expression(expression))
        is_true = abs(values) > 0
        is_false = values == 0
        if values.ndim == 2:
            is_true = find_tasks_with_any(is_true & self.cell_mask)
            is_false = find_tasks_with_any(is_false & self.cell_mask)
        mixed = Fault(
            is_true & is_false,
            f"{expression!r} is true for only some alternatives",
            "It selects entire tasks; to remove an alternative use `available` or data.without()",
        )
        return is_true | ~is_false, [mixed, make_missing_fault(~is_true & ~is_false, expression)]

    def screen_faults(self, faults: Iterable[Fault]) -> Bools:
        """Return a mask of the tasks that `missing="drop"` removes, and refuse any other fault."""
        explained = map(self._explain_na, faults)
        return screen_faults(explained, self.tasks, self.missing, self._describe_task)

    def _explain_na(self, fault: Fault) -> Fault:
        """Return `fault` with a remedy for any word such as NA that was read as missing."""
        if not fault.source or self.missing == "drop" or not fault.tasks.any():
            return fault
        with suppress(ChoiceError):  # `source` may describe a term instead of naming columns.
            for name in list_columns(self.parse_expression(fault.source)):
                if not isinstance(stored := self.get_raw_column(name), Labels):
                    continue
                is_na = (self.get_labels(name).codes < 0) & fault.tasks
                masked = stored.with_codes(stored.codes[is_na])
                is_word = masked.levels.isin(NA_SPELLINGS) & (masked.count_levels() > 0)
                if is_word.any():
                    hint = (
                        f"{format_list(masked.levels[is_word])} in {name!r} is read as missing; "
                        f"if it is a label, pass categorical=[{name!r}]"
                    )
                    return replace(fault, remedy=f"{fault.remedy}. {hint}")
        return fault

    def _describe_task(self, task_index: int) -> str:
        """Return the location of a task's first row in the table, or "" if it has no row."""
        if self.rows is None or self.rows.ndim == 1:
            return self._describe_cell((task_index,))
        rows = self.rows[:, task_index]
        return self.table.describe_row(int(rows[rows >= 0].min())) if rows.max() >= 0 else ""
