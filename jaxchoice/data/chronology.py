"""The time order of a person's tasks: from `order`, or from the table where the ids agree."""

import warnings
from contextlib import suppress
from itertools import product

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from jaxchoice.arrays import Bools, Ints, find_tasks_with_any
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.expression import Name
from jaxchoice.data.validation import Fault, make_missing_fault, make_varying_fault
from jaxchoice.errors import ChoiceError, format_count, format_list
from jaxchoice.io.columns import Labels, as_labels

_UNGUESSED_FORMATS = (
    *(f"%{x}{separator}%{y}{separator}%y" for x, y in ("dm", "md", "db") for separator in "/-."),
    *("%d%b%Y", "%m/%Y", "%H:%M", "%H:%M:%S"),
)
"""Formats that `guess_datetime_format` does not propose."""


def read_order(data: Dataset, text: str, faults: list[Fault]) -> Ints:
    """Return each task's rank in time, equal for equal times, appending to `faults`."""
    node = data.parse_expression(text)
    values, varies = data.reduce_to_tasks(data.evaluate_raw(node))
    labels = as_labels(values)
    if labels.value_codes is not None or (
        isinstance(node, Name) and _is_ordered_category(data, node.name, labels)
    ):
        ranks = labels.codes
    else:
        ranks = _rank_unambiguously(labels, text)
    faults += [
        make_varying_fault(varies, f"The order {text!r}"),
        make_missing_fault(ranks < 0, text),
    ]
    return ranks


def find_previous_tasks(data: Dataset) -> Ints:
    """Return the index of the same person's preceding task, or −1 for a person's first."""
    sample = data.sample
    assert sample.person is not None
    previous = _link_tasks([sample.person.codes], data.chronology)
    if data.order is not None:
        is_tied = (previous >= 0) & (data.order == data.order[previous])
        if is_tied.any():
            raise ChoiceError(
                "`order` is tied with another task of the same person in "
                f"{_format_tasks(data, is_tied)}, so the earlier choice is unknown. Give order= a "
                "column that differs between a person's tasks."
            )
    elif (unsorted := _find_unsorted_tasks(data, sample.person.codes, previous)).any():
        raise ChoiceError(
            "last_choice() and loyalty() need the time order of each person's tasks, and the "
            f"table's row order disagrees with the task ids in {_format_tasks(data, unsorted)}. "
            "Build the data with order=, naming a column of numbers or dates."
        )
    return previous


def _format_tasks(data: Dataset, task_mask: Bools) -> str:
    """Return the number of selected tasks and their first ids, for messages."""
    examples = format_list(data.tasks[task_mask][:5].tolist())
    return f"{format_count(task_mask.sum(), 'task')} ({examples})"


def _link_tasks(groups: list[Ints], sequence: Ints) -> Ints:
    """Return each task's predecessor in `sequence` within its group, or −1."""
    previous = np.empty(len(sequence), dtype=np.intp)
    grouped = pd.Series(sequence).groupby([codes[sequence] for codes in groups])
    previous[sequence] = grouped.shift(fill_value=-1).to_numpy()
    return previous


def _find_unsorted_tasks(data: Dataset, person: Ints, previous: Ints) -> Bools:
    """Mask the tasks whose id sorts before that of the person's previous task in the table."""
    has_previous = previous >= 0
    rankings: list[list[Ints]] = []
    date_indices = []
    text_codes = []
    for level in range(data.tasks.nlevels):
        labels = Labels(*pd.factorize(data.tasks.get_level_values(level)))
        if not (has_previous & (labels.codes != labels.codes[previous])).any():
            continue
        if (ranks := _rank_numbers(labels)) is not None:
            rankings.append([ranks])
        elif dates := _rank_dates(labels):
            date_indices.append(len(rankings))
            rankings.append(dates)
        else:
            text_codes.append(labels.codes)
    if not rankings:
        return _find_interleaved_tasks(data, previous)
    # Numbers that repeat within a person restart with the text ids, such as survey waves.
    has_restarts = pd.MultiIndex.from_arrays([person, *(x[0] for x in rankings)]).has_duplicates
    previous_in_group = (
        _link_tasks([person, *text_codes], np.arange(len(data))) if has_restarts else previous
    )
    candidates = [
        np.any(
            [
                _is_earlier(keys, previous_in_group),
                *(_is_earlier((keys[k],), previous) for k in date_indices),
            ],
            axis=0,
        )
        for keys in product(*rankings)
    ]
    return np.asarray(min(candidates, key=np.count_nonzero))


def _is_earlier(keys: tuple[Ints, ...], previous: Ints) -> Bools:
    """Mask the tasks that sort before their `previous` task, lexicographically by `keys`."""
    earlier = np.zeros(len(previous), dtype=bool)
    for ranks in reversed(keys):
        earlier = np.where(ranks == ranks[previous], earlier, ranks < ranks[previous])
    return np.asarray(earlier & (previous >= 0))


def _find_interleaved_tasks(data: Dataset, previous: Ints) -> Bools:
    """Mask the tasks with a row above the previous task's row of the same slot."""
    if data.rows is None or data.rows.ndim == 1:
        return np.zeros(len(data), dtype=bool)
    is_above = (data.rows >= 0) & (data.rows < data.rows[:, previous])
    return np.asarray(find_tasks_with_any(is_above) & (previous >= 0))


def _is_ordered_category(data: Dataset, name: str, labels: Labels) -> bool:
    """Return whether the table's column `name` is an ordered categorical."""
    if not labels.declared or name in data.derived or name not in data.table.names:
        return False
    return bool(getattr(data.table.to_frame()[name].dtype, "ordered", False))


def _rank_unambiguously(labels: Labels, text: str) -> Ints:
    """Rank numbers or dates, refusing other text and dates whose order depends on the format."""
    if (ranks := _rank_numbers(labels)) is not None:
        return ranks
    rankings = _rank_dates(labels)
    if rankings and all(np.array_equal(x, rankings[0]) for x in rankings):
        return rankings[0]
    problem = "dates that may be day-first or month-first" if rankings else "text with no order"
    raise ChoiceError(
        f"order={text!r} holds {problem}: {format_list(labels.list_present_levels()[:3])}. "
        "Give numbers, dates such as 2020-01-31, or an ordered category."
    )


def _rank_levels(labels: Labels, sort_keys: pd.Index) -> Ints:
    """Return each cell's rank by its level's sort key, or −1 if it is missing."""
    return labels.map_levels(pd.factorize(sort_keys, sort=True)[0], np.intp(-1))


def _rank_numbers(labels: Labels) -> Ints | None:
    """Return each cell's rank, or −1 if it is missing; None if a level is not a number."""
    if labels.levels.dtype.kind in "biufm":
        return _rank_levels(labels, labels.levels)
    if labels.parse_levels(allow_booleans=False)[1].any():
        return None
    return _rank_levels(labels, pd.Index(pd.to_numeric(labels.keys, errors="coerce")))


def _rank_dates(labels: Labels) -> list[Ints]:
    """Return the cells' ranks under each date format that parses all levels."""
    if isinstance(labels.levels, pd.DatetimeIndex | pd.PeriodIndex):
        return [_rank_levels(labels, labels.levels)]
    is_word = labels.parse_levels(allow_booleans=False)[1]
    texts = labels.levels.astype(str).where(is_word)
    first = str(texts[is_word][0])
    formats: list[str | None] = ["ISO8601", *_UNGUESSED_FORMATS]
    with warnings.catch_warnings(action="ignore"):  # pandas warns if `dayfirst` cannot hold.
        formats += [guess_datetime_format(first, dayfirst=x) for x in (False, True)]
    rankings = []
    for date_format in dict.fromkeys(formats):
        if date_format is not None and not date_format.startswith(("%Y-%d", "%Y/%d", "%Y.%d")):
            with suppress(ValueError):
                dates = pd.to_datetime(texts, format=date_format, utc=True)
                rankings.append(_rank_levels(labels, dates))
    return rankings
