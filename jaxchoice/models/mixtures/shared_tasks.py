"""Matching of the tasks to predict with those of the `given` data. Outcomes are never used."""

import numpy as np
import pandas as pd

from jaxchoice.arrays import AnyArray, Bools, Ints
from jaxchoice.core.array_keys import (
    CHOSEN,
    COUNT,
    EVENT,
    LOG_OUTCOME,
    OUTCOME,
    RANK,
    WEIGHT,
    WORST,
)
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.data.dataset import Dataset
from jaxchoice.errors import ChoiceError, format_count
from jaxchoice.io.columns import as_labels, to_key
from jaxchoice.models.model import Model
from jaxchoice.models.traits import get_base_state

NON_DESIGN_ARRAYS = frozenset({CHOSEN, RANK, WORST, OUTCOME, LOG_OUTCOME, EVENT, COUNT, WEIGHT})
"""A base model's other arrays describe its tasks."""


def make_keys(index: pd.Index) -> pd.Index:
    """Return ids as text, so that 1, 1.0 and "1" match, also as parts of a compound id."""
    if index.nlevels == 1:
        return pd.Index([to_key(label) for label in index])
    return pd.Index([str([to_key(part) for part in label]) for label in index])


def find_shared_tasks(model: Model, target: BoundModel, given: BoundModel) -> Ints:
    """Return (tasks, people): each task's index among the same person's given tasks, or −1."""
    assert target.panel is not None
    assert given.panel is not None
    indices = _match_tasks(target.data, given.data)
    is_shared = indices >= 0
    is_separate = target.data.table is not given.data.table
    if is_separate and (is_shared.any() or _may_be_renumbered(target.data, given.data)):
        target_base, given_base = (
            model.base_model.bind(x.data, get_base_state(x.state), padded=False, relative=False)
            for x in (target, given)
        )
        _require_unambiguous(target_base, given_base, indices)
    within_person = given.unit_map.to_task_order(np.indices(given.panel.shape)[0])[indices]
    return np.where(is_shared[target.panel] & (target.panel >= 0), within_person[target.panel], -1)


def _match_tasks(target: Dataset, given: Dataset) -> Ints:
    """Return the index in `given` of the task with each target task's id and person, or −1."""
    is_same_table = target.table is given.table
    target_ids, given_ids = (x.tasks if is_same_table else get_task_ids(x) for x in (target, given))
    if not is_same_table and _may_be_renumbered(target, given):
        target_times = _get_time_ids(target)
        given_times = _get_time_ids(given)
        is_comparable = target.sample_options.get("order") == given.sample_options.get("order")
        if is_comparable and target_times is not None and given_times is not None:
            return np.asarray(given_times.get_indexer(target_times))
    indices = make_keys(given_ids).get_indexer(make_keys(target_ids))
    is_same_person = _get_person_keys(given)[indices] == _get_person_keys(target)
    return np.where((indices >= 0) & is_same_person, indices, -1)


def _get_time_ids(data: Dataset) -> pd.Index | None:
    """Return each task's person and value of `order`, or None if these do not identify it."""
    if (expression := data.sample_options.get("order")) is None:
        return None
    values, _ = data.reduce_to_tasks(data.evaluate_raw(data.parse_expression(expression)))
    times = as_labels(values)
    time_keys = np.array(times.keys, dtype=object)[times.codes]
    ids = pd.MultiIndex.from_arrays([_get_person_keys(data), time_keys])
    return ids if ids.is_unique else None


def _require_unambiguous(target: BoundModel, given: BoundModel, indices: Ints) -> None:
    """Refuse the tasks of two separate tables whose ids and attributes disagree.

    `target` and `given` bind the base model with `relative=False`; `indices` is `_match_tasks`.
    """
    names = sorted((target.problem.arrays.keys() & given.problem.arrays) - NON_DESIGN_ARRAYS)
    target_hashes, given_hashes = (
        _hash_tasks(bound_model, names) for bound_model in (target, given)
    )
    _refuse_tasks(
        target.data,
        (indices >= 0) & (target_hashes != given_hashes[indices]),
        "the id of one of the same person's tasks in `given`, but other attributes",
    )
    if _may_be_renumbered(target.data, given.data):
        _refuse_tasks(
            target.data,
            (indices < 0) & np.isin(target_hashes, given_hashes),
            "the attributes of one of the same person's tasks in `given`, but another row number",
        )


def _may_be_renumbered(target: Dataset, given: Dataset) -> bool:
    """Return whether filtering rows may have changed ids, as it does without a frame's index."""
    if not (_has_row_ids(target) and _has_row_ids(given)):
        return False
    if target.table.index is None or given.table.index is None:
        return True
    return bool(make_keys(get_task_ids(target)).isin(make_keys(get_task_ids(given))).any())


def _has_row_ids(data: Dataset) -> bool:
    """Return whether the ids are row numbers. The negative ids that `shares` assigns are not."""
    is_numbered = data.layout.get("task") is None and data.tasks.dtype.kind == "i"
    return is_numbered and bool(data.tasks.min() >= 0)


def get_task_ids(data: Dataset) -> pd.Index:
    """Return the task ids, with a frame's unique index instead of row numbers."""
    labels = data.table.index
    if _has_row_ids(data) and labels is not None and labels.is_unique:
        return labels[data.tasks.to_numpy()]
    return data.tasks


def _get_person_keys(data: Dataset) -> AnyArray:
    """Return the person id of each task, as text."""
    person = data.sample.person
    assert person is not None
    return np.array(person.keys, dtype=object)[person.codes]


def _hash_tasks(bound_model: BoundModel, names: list[str]) -> AnyArray:
    """Return a hash of each task's person and its values in the arrays `names`."""
    hashes = pd.util.hash_array(_get_person_keys(bound_model.data))
    for name in names:
        for row in np.asarray(bound_model.problem.arrays[name], float).reshape(
            -1, len(bound_model.data)
        ):
            # Adding 0.0 turns −0.0 into 0.0.
            hashes = pd.util.hash_array(hashes) ^ pd.util.hash_array(row + 0.0)
    return np.asarray(hashes)


def _refuse_tasks(data: Dataset, is_ambiguous: Bools, reason: str) -> None:
    """Raise if any task is ambiguous, naming the first."""
    if is_ambiguous.any():
        raise ChoiceError(
            f"Task {to_key(data.tasks[is_ambiguous].tolist()[0])} has {reason} "
            f"({format_count(int(is_ambiguous.sum()), 'such task')}). It may be a new task or a "
            "scenario of that one, whose choice must not condition it. Give new tasks distinct ids "
            "(without `task`, distinct values of `order`), or split one data set with "
            "data.where(); build a scenario with data.assign()."
        )
