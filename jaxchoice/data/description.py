"""Descriptive statistics of a data set. Tasks of weight 0 are excluded, as in a fit."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxchoice.arrays import AnyArray, Floats
from jaxchoice.data.choice_sets import ChoiceSets
from jaxchoice.data.dataset import Dataset
from jaxchoice.errors import ChoiceError
from jaxchoice.io.columns import Labels, as_labels, is_missing

MIN_CELL_COUNT = 5
"""The conventional minimum count in a cell of a contingency table."""


def flag_sparse_cells(
    counts: AnyArray, offered: AnyArray, thin: float = MIN_CELL_COUNT
) -> AnyArray:
    """Return "empty" for a count of 0, "thin" below `thin`, and "" otherwise or if not offered."""
    return np.select([offered == 0, counts == 0, counts < thin], ["", "empty", "thin"], "")


def describe_alternatives(data: ChoiceSets, columns: Sequence[str]) -> pd.DataFrame:
    """Return the table of `ChoiceData.describe`."""
    data = data.filter_tasks(data.sample.is_included)
    frequencies = data.sample.frequencies
    weights = data.sample.total_weights
    table = {"offered": data.sum_by_alternative(data.available * frequencies).astype(int)}
    if (chosen := data.outcome.get("chosen")) is not None:
        counts = data.sum_by_alternative(chosen * frequencies)
        table["chosen"] = counts.astype(int) if chosen.dtype == bool else counts
        table["share"] = data.sum_by_alternative(chosen * weights) / weights.sum()
        table["flag"] = flag_sparse_cells(counts, table["offered"])
    if (amounts := data.outcome.get("quantity")) is not None:
        table["consumed"] = data.sum_by_alternative((amounts > 0) * frequencies).astype(int)
        table["mean quantity"] = data.sum_by_alternative(amounts * weights) / weights.sum()
        table["flag"] = flag_sparse_cells(table["consumed"], table["offered"])
    for column in columns:
        values = data.evaluate_numbers(data.parse_expression(column))
        cell_weights = weights * (data.cell_mask & ~np.isnan(values))
        totals = data.sum_by_alternative(np.where(cell_weights > 0, values, 0) * cell_weights)
        table[f"mean {column}"] = _divide_or_nan(totals, data.sum_by_alternative(cell_weights))
    return pd.DataFrame(table, index=pd.Index(data.alternatives, name="alternative"))


def describe_columns(data: Dataset, columns: Sequence[str]) -> pd.DataFrame:
    """Return the table of `Observations.describe`."""
    data = data.filter_tasks(data.sample.is_included)
    data.load_columns(columns)
    rows = {}
    for column in columns:
        try:
            values = data.get_values(column)
        except ChoiceError:  # A numeric column with invalid cells is described as labels.
            values = data.get_labels(column)
        is_present = ~is_missing(values)
        distinct_count = (as_labels(values).count_levels() > 0).sum()
        row = {"missing": (~is_present).sum(), "distinct": distinct_count}
        if not isinstance(values, Labels) and is_present.any():
            numbers = values[is_present].astype(float)
            mean = np.average(numbers, weights=data.sample.total_weights[is_present])
            row |= {"mean": mean, "min": numbers.min(), "max": numbers.max()}
        rows[column] = row
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("column")


def _divide_or_nan(numerator: Floats, denominator: Floats) -> Floats:
    """Divide, giving NaN where `denominator` is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.nan)
