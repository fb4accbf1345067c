"""Rankings, in which the rank of an alternative is 1 plus the number of better ones."""

import numpy as np

from jaxchoice.arrays import AnyArray, Bools, Floats, Ints, find_tasks_with_any
from jaxchoice.data.validation import Fault, make_missing_fault


def _find_rank_ranges(values: AnyArray) -> tuple[Ints, Ints, Ints]:
    """Return each cell's first and last position in its tie, and the tie's position, from 1."""
    keys = np.where(values != 0, values, np.inf)
    order = keys.argsort(axis=0)
    sorted_keys = np.take_along_axis(keys, order, axis=0)
    is_first = np.ones(keys.shape, dtype=bool)
    is_first[1:] = sorted_keys[1:] != sorted_keys[:-1]
    is_last = np.roll(is_first, -1, axis=0)
    positions = np.arange(1, len(keys) + 1)[:, None]
    first = np.maximum.accumulate(positions * is_first, axis=0)
    last = np.minimum.accumulate(np.where(is_last, positions, len(keys))[::-1], axis=0)[::-1]
    inverse = order.argsort(axis=0)
    first, last, dense = (
        np.take_along_axis(x, inverse, axis=0) * (values != 0)
        for x in (first, last, is_first.cumsum(axis=0))
    )
    return first, last, dense


def renumber_ranks(values: AnyArray) -> Ints:
    """Return (slots, tasks) ranks such as 1, 2, 2, 4 in the order of `values`; 0 stays 0."""
    return _find_rank_ranges(values)[0].astype(np.int32)


def validate_ranks(values: Floats, column: str, faults: list[Fault]) -> Ints:
    """Return (slots, tasks) ranks from 1, with 0 for an unranked alternative."""
    ranks = np.nan_to_num(values)
    first, last, dense = _find_rank_ranges(ranks)
    codings = (first, last, dense, (first + last) / 2)
    is_invalid = np.all([find_tasks_with_any(ranks != coding) for coding in codings], axis=0)
    remedy = (
        "Rank the available alternatives 1, 2, 3, ..., give tied ones the same rank, and leave "
        "unranked ones blank; to remove one, keep its rows and use data.without()"
    )
    faults += [
        Fault(is_invalid, f"{column!r} does not count up from 1", remedy),
        make_missing_fault(~find_tasks_with_any(ranks != 0), column),
    ]
    return first.astype(np.int32)


def share_equally(marks: Bools) -> AnyArray:
    """Return `marks` (slots, tasks), as equal shares if any task has more than one."""
    counts = marks.sum(axis=0)
    return marks / counts.clip(1) if counts.max(initial=0) > 1 else marks


def count_ties(ranks: Ints) -> Ints:
    """Return (slots, tasks): the number of alternatives with each cell's rank; 0 if unranked."""
    first, last, _ = _find_rank_ranges(ranks)
    return np.asarray((last - first + 1) * (ranks > 0))
