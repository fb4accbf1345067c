"""Groups of people with panels of similar length, so that cost follows the number of tasks.

A panel's arrays are padded to the longest. If most of that is padding, each group gets its own
chunks, whose task axis ends at the group's longest panel.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxchoice.arrays import AnyArray, Ints
from jaxchoice.core.array_keys import (
    COVARIATES,
    GIVEN_PREFIX,
    NODE_CENTER,
    NODE_DRIFT,
    NODE_ROOT,
)
from jaxchoice.core.problem import Problem

MIN_PANEL_LENGTH = 64
MIN_PADDING_RATIO = 3
"""A group compiles its own programs, so it must divide the padded tasks by at least this."""


class LengthGroup(NamedTuple):
    """The people whose panels are cut to one `length`."""

    positions: Ints
    """Their positions among the selected units."""
    length: int


def group_by_length(problem: Problem, units: Ints | None) -> list[LengthGroup]:
    """Return groups of the `units`, by default all, longest first; none if one would do."""
    if problem.panel_lengths is None or problem.panel_lengths.max() < MIN_PANEL_LENGTH:
        return []
    lengths = problem.panel_lengths[slice(None) if units is None else units]
    order = np.argsort(-lengths, kind="stable")
    limits = [0, *_find_splits(lengths[order], 0), len(order)]
    if len(limits) == 2:
        return []
    return [LengthGroup(x, int(lengths[x[0]])) for x in np.split(order, limits[1:-1])]


def _find_splits(lengths: Ints, offset: int) -> list[int]:
    """Split decreasing `lengths` where it saves most, and again in each part while it pays."""
    indices = np.arange(len(lengths))
    sizes = indices * lengths[0] + (len(lengths) - indices) * lengths
    split = int(sizes.argmin())
    if sizes[0] < MIN_PADDING_RATIO * lengths.sum() or sizes[0] < 1.5 * sizes[split]:
        return []
    first = _find_splits(lengths[:split], offset)
    return [*first, offset + split, *_find_splits(lengths[split:], offset + split)]


def cut_task_axis(
    name: str, values: AnyArray | Sequence[AnyArray], padded_length: int, length: int
) -> Any:
    """Return the first `length` tasks of `values` (..., tasks, people), if it has a task axis."""
    if name in (COVARIATES, NODE_CENTER, NODE_DRIFT, NODE_ROOT) or name.startswith(GIVEN_PREFIX):
        return values
    if not isinstance(values, np.ndarray):
        return [cut_task_axis(name, column, padded_length, length) for column in values]
    return values[..., :length, :] if values.shape[-2:-1] == (padded_length,) else values


def merge_groups(parts: Sequence[AnyArray], positions: Ints) -> AnyArray:
    """Concatenate results (..., people) into the order of `positions`, restoring any task axis."""
    first = parts[0]  # The longest panels come first.
    merged = np.zeros((*first.shape[:-1], len(positions)), first.dtype)
    start = 0
    for part in parts:
        indices = positions[start : start + part.shape[-1]]
        padding = [
            (0, full - size) for full, size in zip(first.shape[:-1], part.shape, strict=False)
        ]
        merged[..., indices] = np.pad(part, [*padding, (0, 0)], mode="edge")
        start += part.shape[-1]
    return merged
