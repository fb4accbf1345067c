"""The mapping of a table's rows to the cells of the (slots, tasks) grid, and its size limits."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.arrays import Bools, Ints
from jaxchoice.data.table import Table
from jaxchoice.data.validation import Fault, make_missing_fault
from jaxchoice.errors import ChoiceError, format_count
from jaxchoice.io.columns import NA_SPELLINGS, Labels, combine_codes, read_ids, sort_labels, to_key
from jaxchoice.io.spelling import warn_similar_labels

MAX_CELLS = 500_000_000
"""The most cells in the grid: tasks times the alternatives of the largest task."""

MAX_CELLS_PER_ROW = 50
"""The most cells for each row of the table, once the grid exceeds a tenth of `MAX_CELLS`."""


@dataclass(frozen=True, eq=False)
class Grid:
    """The arrangement of a long table."""

    tasks: pd.Index
    alternatives: tuple[Hashable, ...]
    codes: Ints
    """(slots, tasks): the index in `alternatives` of each cell's label."""
    rows: Ints
    """(slots, tasks): the table row of each cell, or −1 if it has none."""
    faults: list[Fault]


def require_grid_size(slot_count: int, task_count: int, row_count: int | None = None) -> None:
    """Refuse a grid that exceeds `MAX_CELLS` or, given the table's `row_count`, its padding."""
    cell_count = slot_count * task_count
    if row_count is not None and cell_count > max(MAX_CELLS // 10, MAX_CELLS_PER_ROW * row_count):
        raise ChoiceError(
            f"One task has {format_count(slot_count, 'alternative')}, and padding "
            f"{format_count(task_count, 'task')} to its size is over the limit of "
            f"{MAX_CELLS_PER_ROW} cells for each row of the table. Check that `task` identifies "
            "one choice set, and that no id is a placeholder for 'unknown'."
        )
    if cell_count > MAX_CELLS:
        raise ChoiceError(
            f"{format_count(task_count, 'task')} padded to "
            f"{format_count(slot_count, 'alternative')} each is over the limit of {MAX_CELLS:,} "
            "cells. Check that `task` identifies one choice set and `alternative` is not a row id; "
            "with a catalogue, use generic terms only ('x | 0')."
        )


def make_aligned_codes(slot_count: int, task_count: int) -> Ints:
    """Return (slots, tasks) codes with label j in slot j, as a broadcast view."""
    codes = np.arange(slot_count, dtype=np.int32)[:, None]
    return np.broadcast_to(codes, (slot_count, task_count))


def are_codes_aligned(codes: Ints) -> bool:
    """Return whether `codes` come from `make_aligned_codes`."""
    return codes.strides[1] == 0


def name_label_column(table: Table) -> str:
    """Return the default name of the column of labels, or "" if the table already uses it."""
    return "" if "alternative" in table.names else "alternative"


def build_wide_grid(
    labels: Sequence[Hashable], task_count: int
) -> tuple[tuple[Hashable, ...], Ints]:
    """Return the distinct labels, sorted, and their aligned codes."""
    distinct = tuple(sort_labels(list({to_key(label): label for label in labels}.values())))
    require_grid_size(len(distinct), task_count)
    return distinct, make_aligned_codes(len(distinct), task_count)


def build_long_grid(
    table: Table,
    task: str | Sequence[str] | None,
    alternative: str | None,
    opt_out: Hashable | None,
) -> Grid:
    """Assign each row to a cell: aligned if tasks offer most of the labels, and else packed."""
    task_columns: list[Any] = list(task) if isinstance(task, list | tuple | pd.Index) else [task]
    if task is None:
        task_columns = []
    elif not task_columns or not all(isinstance(name, str) for name in task_columns):
        raise ChoiceError("`task` must name the column, or columns, that identify a choice set.")
    table.load_columns(task_columns if alternative is None else [*task_columns, alternative])
    task_indices, task_ids = _read_task_ids(table, task_columns)
    if alternative is None:
        labels = _number_rows(task_indices, opt_out)
        alternative = "alternative"
    else:
        labels = read_ids(alternative, table.get_column(alternative), keep=NA_SPELLINGS)
    alternatives = _list_alternatives(labels, alternative, opt_out)
    label_indices = labels.match_cells(alternatives)
    is_unlabelled = _make_mask(task_indices[label_indices < 0], len(task_ids))
    row_indices: Ints = np.arange(table.row_count)
    if is_unlabelled.any():
        row_indices = np.flatnonzero(label_indices >= 0)
        task_indices = task_indices[row_indices]
        label_indices = label_indices[row_indices]
    sizes = np.bincount(task_indices, minlength=len(task_ids))
    placement = (row_indices, task_indices, label_indices, sizes, len(alternatives))
    if len(alternatives) <= 1.5 * sizes.max() + 2:
        codes, rows, has_repeats = _assign_aligned_slots(*placement)
    else:
        keys = [to_key(label) for label in alternatives]
        opt_out_index = None if opt_out is None else keys.index(to_key(opt_out))
        codes, rows, has_repeats = _assign_packed_slots(*placement, opt_out_index)
    remedy = "Remove the repeated rows; if task numbers restart, give `task` several columns"
    faults = [
        make_missing_fault(is_unlabelled, alternative),
        Fault(has_repeats, f"An alternative in {alternative!r} is repeated", remedy),
    ]
    return Grid(task_ids, tuple(alternatives), codes, rows, faults)


def _list_alternatives(labels: Labels, column: str, opt_out: Hashable | None) -> list[Hashable]:
    """Return the labels that occur and the opt-out, sorted."""
    alternatives = sort_labels(labels.list_present_levels())
    if opt_out is not None and to_key(opt_out) not in map(to_key, alternatives):
        aliases = labels.levels[labels.match_levels([opt_out]) == 0]  # If it is a value code.
        alternatives = sort_labels([*(x for x in alternatives if x not in aliases), opt_out])
    if not alternatives:
        raise ChoiceError(f"{column!r} is empty. Give each row its alternative's label.")
    warn_similar_labels(column, alternatives)
    return alternatives


def _number_rows(task_indices: Ints, opt_out: Hashable | None) -> Labels:
    """Return the labels 1, 2, ... for the rows of each task, in the table's order."""
    codes = pd.Series(task_indices).groupby(task_indices).cumcount().to_numpy()
    labels = Labels(codes, pd.RangeIndex(1, codes.max() + 2))
    if opt_out is not None and to_key(opt_out) in labels.keys:
        raise ChoiceError(
            f"opt_out={opt_out!r} is the number of a row, and without `alternative` no row has a "
            "label. Give `alternative`, or name an opt-out that has no row, such as 'none'."
        )
    return labels


def _read_task_ids(table: Table, names: list[str]) -> tuple[Ints, pd.Index]:
    """Return each row's task index, and the task ids in order of first appearance."""
    if not names:
        return np.zeros(table.row_count, np.intp), pd.RangeIndex(1)
    columns = [read_ids(name, table.get_column(name)) for name in names]
    for name, column in zip(names, columns, strict=True):
        if (missing_rows := np.flatnonzero(column.codes < 0)).size:
            raise ChoiceError(
                f"The task id {name!r} is missing in {format_count(missing_rows.size, 'row')}, "
                f"first in {table.describe_row(int(missing_rows[0]))}. Fill it in on every row. If "
                f"a word such as NA is an id, pass categorical=[{name!r}]."
            )
    task_indices = combine_codes([column.codes for column in columns])
    if any(column.declared or column.value_codes is not None for column in columns):
        task_indices = pd.factorize(task_indices)[0]
    row_by_task = np.empty(task_indices.max() + 1, dtype=np.intp)
    row_by_task[task_indices] = np.arange(table.row_count)
    ids = [column.levels[column.codes[row_by_task]] for column in columns]
    if len(ids) == 1:
        return task_indices, ids[0].rename(names[0])
    return task_indices, pd.MultiIndex.from_arrays(ids, names=names)


def _make_mask(indices: Ints, size: int) -> Bools:
    """Return a mask of length `size` that is true at `indices`."""
    mask = np.zeros(size, dtype=bool)
    mask[indices] = True
    return mask


def _assign_aligned_slots(
    row_indices: Ints, task_indices: Ints, label_indices: Ints, sizes: Ints, label_count: int
) -> tuple[Ints, Ints, Bools]:
    """Put label j in slot j. Return the codes, the rows and a mask of tasks that repeat a label."""
    require_grid_size(label_count, len(sizes), len(row_indices))
    rows = np.full((label_count, len(sizes)), -1, dtype=np.intp)
    rows[label_indices, task_indices] = row_indices
    return make_aligned_codes(*rows.shape), rows, (rows >= 0).sum(axis=0) < sizes


def _assign_packed_slots(
    row_indices: Ints,
    task_indices: Ints,
    label_indices: Ints,
    sizes: Ints,
    label_count: int,
    opt_out_index: int | None,
) -> tuple[Ints, Ints, Bools]:
    """Fill each task's slots in label order, with the opt-out last. Returns as the aligned form."""
    slot_count = int(sizes.max()) + (opt_out_index is not None)
    require_grid_size(slot_count, len(sizes), len(row_indices))
    sort_keys = task_indices * label_count + label_indices
    order = np.argsort(sort_keys, kind="stable")
    sort_keys = sort_keys[order]
    task_indices = task_indices[order]
    label_indices = label_indices[order]
    slots = np.arange(len(order)) - (np.cumsum(sizes) - sizes)[task_indices]
    rows = np.full((slot_count, len(sizes)), -1, dtype=np.intp)
    # Padding never has the opt-out's code.
    codes = np.full(rows.shape, int(opt_out_index == 0), dtype=np.int32)
    if opt_out_index is not None:
        slots[label_indices == opt_out_index] = slot_count - 1
        codes[-1] = opt_out_index
    rows[slots, task_indices] = row_indices[order]
    codes[slots, task_indices] = label_indices
    return codes, rows, _make_mask(task_indices[1:][sort_keys[1:] == sort_keys[:-1]], len(sizes))
