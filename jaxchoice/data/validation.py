"""Validation faults by task, which are reported together in one error."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from jaxchoice.arrays import Bools
from jaxchoice.errors import ChoiceError, format_count, format_list

_MAX_EXAMPLES = 5


@dataclass(frozen=True, eq=False)
class Fault:
    """One failed check. `problem` and `remedy` are sentences without their final period."""

    tasks: Bools
    """A mask of the tasks that fail it, which may be all false."""
    problem: str
    remedy: str
    missing: bool = False
    """Whether the cause is a missing value, so that `missing="drop"` removes these tasks."""
    source: str = ""
    """For a missing value, its column or expression."""

    def restrict_to(self, task_mask: Bools) -> "Fault":
        """Return the fault for the tasks in `task_mask` only."""
        return replace(self, tasks=self.tasks & task_mask)


def make_missing_fault(task_mask: Bools, column: str) -> Fault:
    """Return the fault of tasks in which `column` is missing."""
    remedy = 'Fill it in, or pass missing="drop" to exclude those tasks'
    return Fault(task_mask, f"{column!r} is missing", remedy, missing=True, source=column)


def make_varying_fault(task_mask: Bools, subject: str) -> Fault:
    """Return the fault of tasks whose rows disagree on a value that belongs to the task."""
    return Fault(task_mask, f"{subject} varies", "Give every row of a task the same value")


def screen_faults(
    faults: Iterable[Fault],
    task_ids: pd.Index,
    missing: str,
    describe_task: Callable[[int], str] | None = None,
) -> Bools:
    """Return a mask of the tasks that `missing="drop"` removes, and refuse any other fault."""
    failures = [fault for fault in faults if fault.tasks.any()]
    drop_mask = np.zeros(len(task_ids), dtype=bool)
    if missing == "drop":
        for fault in failures:
            if fault.missing:
                drop_mask |= fault.tasks
    lines = dict.fromkeys(
        f"{fault.problem} in {format_count(task_mask.sum(), 'task')} "
        f"({_format_examples(task_ids, task_mask, describe_task)}). {fault.remedy}."
        for fault in failures
        if (task_mask := fault.tasks & ~drop_mask).any()
    )
    if lines:
        heading = [f"The data has {len(lines)} problems:"] if len(lines) > 1 else []
        raise ChoiceError("\n- ".join([*heading, *lines]))
    return drop_mask


def _format_examples(
    task_ids: pd.Index, task_mask: Bools, describe_task: Callable[[int], str] | None
) -> str:
    """Return the first ids of the selected tasks, and the location of the first in the table."""
    examples = format_list(task_ids[np.flatnonzero(task_mask)[:_MAX_EXAMPLES]].tolist())
    examples += ", ..." if task_mask.sum() > _MAX_EXAMPLES else ""
    location = describe_task and describe_task(int(task_mask.argmax()))
    return f"{examples}; see {location}" if location else examples
