"""Aggregate data as tasks: one for each chosen alternative, with its count as the frequency."""

from dataclasses import replace
from typing import TypeVar

import numpy as np
import pandas as pd

from jaxchoice.arrays import Floats, find_tasks_with_any
from jaxchoice.data.choice_sets import ChoiceSets
from jaxchoice.data.layouts import MAX_CELLS
from jaxchoice.data.validation import Fault, make_missing_fault
from jaxchoice.errors import ChoiceError

Data = TypeVar("Data", bound=ChoiceSets)


def expand_counts(data: Data, expression: str, faults: list[Fault]) -> tuple[Data, list[Fault]]:
    """Return data with a task for each positive count, and `faults` indexed by those tasks.

    A choice set with a fault becomes a single task, so that it is reported or dropped once.
    """
    counts, count_faults = _read_counts(data, expression)
    faults = [*faults, *count_faults]
    is_faulty = np.any([fault.tasks for fault in faults], axis=0)
    is_task = counts > 0
    is_task[:, is_faulty] = False
    is_task[data.available.argmax(axis=0)[is_faulty], is_faulty] = True
    set_indices, slots = np.nonzero(is_task.T)
    _require_task_count(expression, len(counts), len(set_indices))
    expanded = data.select_tasks(set_indices)
    ids = [expanded.tasks.get_level_values(level) for level in range(data.tasks.nlevels)]
    labels = pd.Index(data.alternatives)[data.codes[slots, set_indices]]
    name = "chosen alternative" if "chosen" in data.tasks.names else "chosen"
    expanded = expanded.replace_fields(
        tasks=pd.MultiIndex.from_arrays([*ids, labels.rename(name)]),
        outcome={**expanded.outcome, "chosen": np.arange(len(counts))[:, None] == slots},
        sample=replace(expanded.sample, frequency=counts[slots, set_indices]),
    )
    return expanded, [replace(fault, tasks=fault.tasks[set_indices]) for fault in faults]


def _read_counts(data: ChoiceSets, expression: str) -> tuple[Floats, list[Fault]]:
    """Return (slots, tasks) counts, with 0 in a cell without a row, and their faults."""
    assert data.rows is not None
    has_row = data.rows >= 0
    scope = data.replace_fields(available=has_row, opt_out=None)
    values = np.where(has_row, scope.evaluate_numbers(scope.parse_expression(expression)), 0.0)
    counts = np.nan_to_num(values, posinf=-1.0)
    subject = f"The count {expression!r}"
    faults = [
        make_missing_fault(find_tasks_with_any(np.isnan(values) & data.available), expression),
        Fault(find_tasks_with_any(counts < 0), f"{subject} is negative or infinite", "Correct it"),
        Fault(
            find_tasks_with_any(counts != np.round(counts)),
            f"{subject} is not a whole number",
            "Pass proportions or amounts as `share`",
        ),
        Fault(
            find_tasks_with_any((counts > 0) & ~data.available),
            f"{subject} is positive for an unavailable alternative",
            "Correct the count or `available`",
        ),
    ]
    return counts.clip(0), faults


def _require_task_count(expression: str, slot_count: int, task_count: int) -> None:
    """Refuse counts that expand to no task, or to more than `MAX_CELLS` cells."""
    if not task_count:
        raise ChoiceError(f"The count {expression!r} is 0 in every row, so there is no task.")
    if slot_count * task_count > MAX_CELLS:
        raise ChoiceError(
            f"The count {expression!r} is positive in {task_count:,} rows, each a task of "
            f"{slot_count:,} alternatives, which is over the limit of {MAX_CELLS:,} cells. Pass it "
            "as `share`, with each task's total as `frequency`."
        )
