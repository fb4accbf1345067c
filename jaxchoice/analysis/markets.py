"""The tasks of a forecast, for the population or for the people whose choices are given."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.arrays import Floats, Ints
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.sample import Sample
from jaxchoice.errors import ChoiceError
from jaxchoice.io.columns import get_array, rearrange_cells
from jaxchoice.results.fit import Fit
from jaxchoice.results.inputs import convert_input


def convert_given(fit: Fit, given: Any) -> Dataset | None:
    """Return the `given` argument as a data set, or None. Only a mixture takes one."""
    if given is None:
        return None
    if not fit.model.is_mixture:
        raise ChoiceError("`given` is for mixtures, such as jc.Mixed, whose people differ.")
    return convert_input(fit, given)


def build_forecast_tasks(fit: Fit, data: Any, given: Dataset | None) -> Dataset:
    """Return a scenario's tasks. With `given`, every person faces the tasks that have none."""
    tasks = convert_input(fit, data, with_outcome=False)
    if given is None or tasks.sample.person is not None:
        return tasks
    earlier = fit.model.validate_data(given)
    return _repeat_for_each_person(tasks, earlier, fit.model.list_used_columns(earlier))


def sum_expansion_weights(data: Dataset, group_codes: Ints | None) -> Floats:
    """Return each group's sum of frequencies times sampling weights, as the data gives them."""
    weights = _get_expansion_weights(data.sample)
    return np.atleast_1d(
        weights.sum() if group_codes is None else np.bincount(group_codes, weights)
    )


def _get_expansion_weights(sample: Sample) -> Floats:
    """Return each task's frequency times its sampling weight, which is not normalized."""
    return sample.frequencies * (1.0 if sample.weight is None else sample.weight)


def _repeat_for_each_person(data: Dataset, given: Dataset, used_columns: list[str]) -> Dataset:
    """Repeat every task for each person in `given`, with their weight and person-level columns."""
    if given.sample.person is None:
        raise ChoiceError("`given` conditions on each person's choices. Build it with `person`.")
    _, first_tasks, person_codes = np.unique(
        given.sample.person.codes, return_index=True, return_inverse=True
    )
    source_indices = np.repeat(first_tasks, len(data))
    people = given.sample.take_tasks(source_indices)
    crossed = data.take_tasks(np.tile(np.arange(len(data)), len(first_tasks)))
    for name in {name for name in used_columns if name not in data.columns}:
        values, is_varying = given.reduce_to_tasks(given.get_values(name))
        array = get_array(values)
        if not is_varying.any() and np.array_equal(array, array[first_tasks][person_codes]):
            repeated = rearrange_cells(values, lambda x: x[source_indices])
            crossed = crossed.with_columns({name: repeated})
    weight = _get_expansion_weights(crossed.sample)
    weight = weight if people.weight is None else weight * people.weight
    sample = replace(Sample(len(crossed)), weight=weight, person=people.person)
    return crossed.replace_fields(sample=sample, tasks=pd.RangeIndex(-len(crossed), 0))
