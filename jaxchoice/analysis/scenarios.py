"""Checks that two scenarios are comparable."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.analysis.groups import assign_groups
from jaxchoice.data.dataset import Dataset
from jaxchoice.errors import ChoiceError, format_list, suggest_nearest, warn
from jaxchoice.io.columns import to_key
from jaxchoice.models.mixtures.shared_tasks import get_task_ids
from jaxchoice.models.model import Model


def warn_of_unused_columns(model: Model, scenario: Any, base: Any) -> None:
    """Warn if `scenario` only assigns new columns that `model` does not read: a likely typo."""
    if not (isinstance(scenario, Dataset) and isinstance(base, Dataset)):
        return
    base_changes = base.layout.get("changes", ())
    assigned = [
        name
        for change in scenario.layout.get("changes", ())
        if change[0] == "assign" and change not in base_changes
        for name in change[1]
    ]
    used = model.list_used_columns(scenario)
    if assigned and {*assigned}.isdisjoint([*used, *base.columns]):
        warn(
            f"The scenario adds {format_list(assigned)}, which the model does not read. "
            f"{suggest_nearest(assigned[0], used)}"
        )


def require_same_tasks(
    scenario: Dataset, base: Dataset, by: str | Sequence[str] | None, *, same_weights: bool
) -> None:
    """Raise unless two scenarios have the same tasks, people and groups, in any order."""
    first = _describe_tasks(scenario, by)
    second = _describe_tasks(base, by)
    if len(first) == len(second) == 1:  # Each is one market, whatever its id.
        second.index = first.index
    if len(first) != len(second) or not first.index.isin(second.index).all():
        unmatched_count = len(first.index.symmetric_difference(second.index, sort=False))
        raise ChoiceError(
            f"`data` has {len(first):,} tasks and `against` has {len(second):,}, and "
            f"{unmatched_count:,} are in only one, so the change would compare different people. "
            "Build the scenario from the same tasks, with data.assign(...) or, instead of "
            "`without`, data.withdraw(label). To compare groups of tasks, use `by`."
        )
    second = second.reindex(first.index)
    if "person" in first and "person" in second and not first["person"].equals(second["person"]):
        raise ChoiceError(
            "The same task ids belong to different people in `data` and `against`. Build the "
            "scenario from the same tasks, with data.assign(...) or data.withdraw(label)."
        )
    if not first["group"].equals(second["group"]):
        raise ChoiceError(
            "The two scenarios have different groups. Group `by` an unchanged column."
        )
    if same_weights and not np.allclose(first["weight"], second["weight"], rtol=1e-9, atol=0):
        raise ChoiceError(
            "The tasks have different weights in `data` and `against`, so the change would "
            "compare different populations. Give both the same `weight` and `frequency`."
        )


def _describe_tasks(data: Dataset, by: str | Sequence[str] | None) -> pd.DataFrame:
    """Return each task's `weight`, `group` and any `person`, indexed by a unique task id."""
    codes, groups = assign_groups(data, by)
    columns = {
        "weight": data.sample.total_weights / data.sample.total_weights.sum(),
        "group": groups.to_numpy(object)[np.zeros(len(data), int) if codes is None else codes],
    }
    if (person := data.sample.person) is not None:
        columns["person"] = np.array([to_key(x) for x in person.levels], object)[person.codes]
    return pd.DataFrame(columns, get_task_ids(data).to_flat_index())
