"""The groups of tasks that a `by` argument defines."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxchoice.arrays import Ints
from jaxchoice.data.dataset import Dataset
from jaxchoice.errors import ChoiceError
from jaxchoice.io.columns import as_labels


def assign_groups(data: Dataset, by: str | Sequence[str] | None) -> tuple[Ints | None, pd.Index]:
    """Return each task's group code and the sorted groups, which are tuples for several columns."""
    if not by:
        return None, pd.Index(["all"])
    columns = []
    for name in [by] if isinstance(by, str) else by:
        values, is_varying = data.reduce_to_tasks(data.evaluate_values(data.parse_expression(name)))
        labels = as_labels(values)
        if is_varying.any() or np.any(labels.codes < 0):
            raise ChoiceError(f"To group by {name!r}, it needs one value in every task.")
        levels = labels.list_present_levels()
        columns.append(pd.Categorical.from_codes(labels.match_cells(levels), levels))
    if len(columns) == 1:
        return columns[0].codes.astype(np.intp), columns[0].categories.rename(name)
    codes, groups = pd.MultiIndex.from_arrays(columns).factorize(sort=True)
    return codes, groups.to_flat_index()


def build_group_index(groups: pd.Index, by: str | Sequence[str] | None) -> pd.Index:
    """Return the index of a result, with one level per `by` column."""
    if not by or isinstance(by, str) or len(by) == 1:
        return groups
    return pd.MultiIndex.from_tuples(groups, names=list(by))
