"""Validation of availability flags and outcome arrays, shared by long and wide data.

Functions that take `faults` append to it.
"""

from collections.abc import Mapping

import numpy as np

from jaxchoice.arrays import AnyArray, Bools, Floats, Ints, find_tasks_with_any
from jaxchoice.data.choice_sets import ChoiceSets
from jaxchoice.data.ranks import renumber_ranks, share_equally
from jaxchoice.data.validation import Fault, make_missing_fault
from jaxchoice.errors import format_list
from jaxchoice.io.columns import Labels

_FLAG_REMEDY = "Use 0/1, true/false or yes/no"
_COUNT_REMEDY = "for numbers of choosers, use from_long with count= instead of choice="
CHOICE_FLAG_REMEDY = f"{_FLAG_REMEDY}; {_COUNT_REMEDY}"


def find_empty_choice_sets(available: Bools) -> Fault:
    """Return the fault of tasks with no available alternative."""
    is_empty = ~find_tasks_with_any(available)
    return Fault(is_empty, "No alternative is available", "Exclude those tasks")


def parse_flags(
    values: Floats, column: str, faults: list[Fault], remedy: str = _FLAG_REMEDY
) -> Bools:
    """Convert (slots, tasks) zeros and ones to booleans. Any other value is a fault."""
    is_one: Bools = values == 1
    if not np.all(is_one | (values == 0)):
        is_nan = np.isnan(values)
        is_invalid = find_tasks_with_any(~is_one & (values != 0) & ~is_nan)
        faults.append(make_missing_fault(find_tasks_with_any(is_nan), column))
        faults.append(Fault(is_invalid, f"{column!r} is neither 0 nor 1", remedy))
    return is_one


def find_named_alternatives(
    data: ChoiceSets,
    labels: Labels,
    index_by_key: Mapping[str, int],
    column: str,
    faults: list[Fault],
) -> Ints:
    """Return the index of each task's label, or −1. A blank is missing, never the opt-out."""
    candidates = np.array([*index_by_key.values(), -1], dtype=np.int32)
    indices = candidates[labels.match_cells(list(index_by_key))]
    is_unknown = (indices < 0) & (labels.codes >= 0)
    faults.append(make_missing_fault(labels.codes < 0, column))
    if is_unknown.any():
        unknown_labels = labels.with_codes(labels.codes[is_unknown]).list_present_levels()
        problem = f"{column!r} names no alternative ({format_list(unknown_labels)})"
        remedy = f"The alternatives are {format_list(data.alternatives, 12)}"
        faults.append(Fault(is_unknown, problem, f"{remedy}; exclude other tasks with `where`"))
    return indices


def validate_single_mark(
    marks: Bools,
    available: Bools,
    is_opt_out: Bools,
    outcome_name: str,
    faults: list[Fault],
    *,
    multiple: bool = False,
) -> Bools:
    """Mark the opt-out in unmarked tasks, and require one available mark, or more if `multiple`."""
    has_fault = np.zeros(marks.shape[1], dtype=bool)
    for fault in faults:
        has_fault |= fault.tasks
    mark_counts = marks.sum(axis=0, dtype=np.int32)
    if is_opt_out.any():
        marks = marks | (is_opt_out & (mark_counts == 0))
        mark_counts = marks.sum(axis=0, dtype=np.int32)
    mark_faults = [
        Fault(
            (mark_counts > 1) & (not multiple),
            f"More than one alternative is {outcome_name}",
            f"Check the outcome and `task`; {_COUNT_REMEDY}; if a task can have several choices, "
            "use from_long with multiple=True",
        ),
        Fault(
            mark_counts == 0,
            f"No alternative is {outcome_name}",
            "Mark one, exclude those tasks with `where`, or name an `opt_out`",
        ),
        Fault(
            find_tasks_with_any(marks & ~available),
            f"The {outcome_name} alternative is not available",
            "Correct the outcome or the availability",
        ),
    ]
    faults += [fault.restrict_to(~has_fault) for fault in mark_faults]
    return marks


def restrict_outcome(
    outcome: Mapping[str, AnyArray], available: Bools
) -> tuple[dict[str, AnyArray], Bools]:
    """Return the outcome over the `available` cells, and a mask of the tasks that still have one.

    Ranks are renumbered from 1, and shares are rescaled to sum to 1.
    """
    restricted = {name: cells * available for name, cells in outcome.items()}
    has_outcome = np.ones(available.shape[1], dtype=bool)
    if (ranks := restricted.get("rank")) is not None:
        restricted["rank"] = renumber_ranks(ranks)
        restricted["chosen"] = share_equally(restricted["rank"] == 1)
    if "quantity" in outcome:
        has_outcome &= ~find_tasks_with_any(outcome["quantity"] != restricted["quantity"])
    for name in restricted.keys() & {"chosen", "worst"}:
        totals = restricted[name].sum(axis=0)
        has_outcome &= totals > 0
        if restricted[name].dtype != bool:
            restricted[name] = restricted[name] / np.where(totals > 0, totals, 1)
    return restricted, has_outcome
