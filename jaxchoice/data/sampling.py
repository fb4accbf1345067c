"""Reading and validation of a `Sample` from the columns that the sample keywords name."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from jaxchoice.arrays import Bools, Floats
from jaxchoice.data.chronology import read_order
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.options import DataOptions
from jaxchoice.data.sample import Sample
from jaxchoice.data.validation import Fault, make_missing_fault, make_varying_fault
from jaxchoice.errors import ChoiceError, require_option, warn
from jaxchoice.io.columns import Labels, combine_codes, read_ids

Data = TypeVar("Data", bound=Dataset)

_GROUP_KEYWORDS = {"person", "cluster", "strata"}


def finalize_dataset(data: Data, faults: Iterable[Fault], options: DataOptions) -> Data:
    """Attach the sample, apply `where`, and drop or refuse the invalid tasks that remain."""
    all_faults = list(faults)
    columns = options.sample_columns
    sample = _read_sample(data, columns, options.lonely, all_faults)
    data = data.replace_fields(sample=sample, missing=options.missing, sample_options=columns)
    if options.order is not None:
        data = data.replace_fields(order=read_order(data, options.order, all_faults))
    keep_mask = np.ones(len(data), dtype=bool)
    if options.where is not None:
        keep_mask, condition_faults = data.evaluate_condition(options.where)
        all_faults += condition_faults
    drop_mask = data.screen_faults(fault.restrict_to(keep_mask) for fault in all_faults)
    return data.filter_tasks(keep_mask).drop_tasks(drop_mask[keep_mask])


def reread_sample(data: Data, keywords: Collection[str]) -> Data:
    """Return `data` with these sample keywords evaluated again, after their columns changed."""
    sample = data.sample
    columns = data.sample_options
    if "frequency" in keywords and (sample.design or "count" in data.layout):
        raise ChoiceError(
            f"The assignment changes frequency={columns['frequency']!r}, which is fixed in data "
            "with `strata` or `count`. Change the table, and build the data again."
        )
    field_names = set(keywords)
    if "person" in keywords and "cluster" not in columns:
        field_names.add("cluster")
    if sample.design and (groupings := sorted(_GROUP_KEYWORDS.intersection(keywords))):
        warn(
            f"{groupings[0]}={columns[groupings[0]]!r} keeps the values with which the stratified "
            "sample was drawn. For another design, change the table and build the data again."
        )
        field_names -= _GROUP_KEYWORDS
    faults: list[Fault] = []
    if "order" in field_names:
        data = data.replace_fields(order=read_order(data, columns["order"], faults))
        field_names.remove("order")
    changed_columns = {keyword: columns[keyword] for keyword in field_names & columns.keys()}
    unweighted = data.replace_fields(sample=Sample(len(data)))
    updated = _read_sample(unweighted, changed_columns, None, faults)
    data.replace_fields(missing="refuse").screen_faults(faults)
    changes = {name: getattr(updated, name) for name in field_names}
    return data.replace_fields(sample=replace(sample, **changes))


def _read_sample(
    data: Dataset, columns: Mapping[str, Any], lonely: str | None, faults: list[Fault]
) -> Sample:
    """Evaluate `{sample keyword: column}`, appending to `faults`."""
    person = _read_group_ids(data, columns.get("person"), faults)
    cluster = _read_group_ids(data, columns.get("cluster"), faults) or person
    strata = _read_group_ids(data, columns.get("strata"), faults)
    frequency = _read_weights(data, columns.get("frequency"), faults, is_frequency=True)
    if data.sample.frequency is not None:  # From `count`.
        frequency = data.sample.frequency * (1.0 if frequency is None else frequency)
    sample = Sample(
        len(data),
        weight=_read_weights(data, columns.get("weight"), faults, is_frequency=False),
        frequency=frequency,
        person=person,
        cluster=None if cluster is None else cluster.codes,
        strata=strata,
        lonely="refuse" if lonely is None else lonely,
    )
    if strata is None:
        if lonely is not None:
            raise ChoiceError("`lonely` is a rule for strata of one cluster. Give `strata` too.")
        return sample
    require_option("lonely", sample.lonely, ("refuse", "centre", "certainty"))
    has_ids = strata.codes >= 0
    if cluster is not None:
        sample = replace(sample, cluster=combine_codes([strata.codes, cluster.codes]))
        has_ids &= cluster.codes >= 0
    return _attach_design(sample, has_ids)


def _attach_design(sample: Sample, has_ids: Bools) -> Sample:
    """Record the clusters before any task is filtered out. Tasks without ids never reach a fit."""
    design = sample.take_tasks(np.flatnonzero(has_ids)).clusters
    of_task = np.zeros(sample.size, dtype=np.intp)
    of_task[has_ids] = design.of_task
    within = np.zeros(sample.size)
    within[has_ids] = design.within
    return replace(sample, design=replace(design, of_task=of_task, within=within))


def _read_group_ids(
    data: Dataset, column: str | Sequence[str] | None, faults: list[Fault]
) -> Labels | None:
    """Return each task's person, cluster or stratum, appending to `faults`."""
    if column is None:
        return None
    if not isinstance(column, str):
        return _combine_ids([x for name in column if (x := _read_group_ids(data, name, faults))])
    values, varies = data.reduce_to_tasks(data.get_raw_column(column))
    # Ids are numbered by task, not by cell: their codes enter the identity of a checkpoint.
    ids = read_ids(column, values)
    remedy = f"If task numbers restart for each {column!r}, give both: task=[{column!r}, ...]"
    faults += [
        Fault(varies, f"{column!r} varies", remedy),
        make_missing_fault(ids.codes < 0, column),
    ]
    return ids


def _combine_ids(columns: list[Labels]) -> Labels:
    """Return one id for each combination, written as a tuple such as "(12, 'a')"."""
    if len(columns) == 1:
        return columns[0]
    codes = combine_codes([x.codes.astype(np.intp) + 1 for x in columns])
    task_indices = np.unique(codes, return_index=True)[1]
    parts = [np.append(x.levels.to_numpy(object), "")[x.codes[task_indices]] for x in columns]
    is_missing = np.any([x.codes < 0 for x in columns], axis=0)
    return Labels(np.where(is_missing, -1, codes), pd.Index([*map(str, zip(*parts, strict=True))]))


def _read_weights(
    data: Dataset, expression: str | None, faults: list[Fault], *, is_frequency: bool
) -> Floats | None:
    """Return each task's sampling weight or frequency, appending to `faults`."""
    if expression is None:
        return None
    values, varies = data.reduce_to_tasks(data.evaluate_numbers(data.parse_expression(expression)))
    weights = np.asarray(values)
    subject = f"The {'frequency' if is_frequency else 'weight'} {expression!r}"
    is_invalid = (weights < 0) | np.isinf(weights)
    faults += [
        make_varying_fault(varies, subject),
        Fault(is_invalid, f"{subject} is negative or infinite", "Correct it"),
        make_missing_fault(np.isnan(weights), expression),
    ]
    if is_frequency:
        is_fraction = abs(weights - np.round(weights)) > 0
        faults.append(Fault(is_fraction, f"{subject} is not a whole number", "Pass it as `weight`"))
    return np.asarray(np.nan_to_num(weights, posinf=0.0))
