"""Choices by the levels of a variable, to find empty and sparse cells before fitting."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.analysis.dummy_sets import read_dummy_set
from jaxchoice.arrays import AnyArray, Floats
from jaxchoice.data.choices import ChoiceData
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.description import MIN_CELL_COUNT, flag_sparse_cells
from jaxchoice.data.expression import Name
from jaxchoice.data.observations import Observations
from jaxchoice.errors import ChoiceError, format_count, format_list, require_count
from jaxchoice.io.columns import Labels, Values, as_labels
from jaxchoice.report.summary import Summary
from jaxchoice.results.result import Result

MAX_CELLS = 10_000
MAX_DISTINCT_VALUES = 12
"""A numeric variable with more distinct values is binned."""

_FLAG_EXPLANATIONS = {
    "empty": "A coefficient for such a cell has no finite estimate; merge levels.",
    "thin": "A coefficient for such a cell is imprecise, and may diverge in a bootstrap.",
}


@dataclass(frozen=True, eq=False, repr=False)
class Crosstab(Result):
    """The result of `crosstab`. Each frame is levels by alternatives.

    Attributes
    ----------
    counts : DataFrame
        The tasks that chose the alternative, with frequencies and without sampling weights.
    shares : DataFrame
        The weighted share that chose it, among the tasks that offer it at that level.
    flags : DataFrame
        "empty", "thin" or the empty string.
    """

    counts: pd.DataFrame
    shares: pd.DataFrame
    flags: pd.DataFrame

    def summary(self) -> Summary:
        """Return the shares and the counts, with a note on the flagged cells."""
        flags = self.flags.stack()
        notes = [
            f"{format_count(len(cells), f'{flag} cell')}: {format_list(cells)}. {explanation}"
            for flag, explanation in _FLAG_EXPLANATIONS.items()
            if (cells := [f"{level}: {label}" for level, label in flags.index[flags == flag]])
        ]
        tables = {"Weighted shares, where offered": self.shares, "Counts": self.counts}
        return Summary(f"Choices by {self.counts.index.name}", {}, tables, notes)

    def plot(self) -> Any:
        """Return a matplotlib bar chart of the shares by level, with flagged cells labeled."""
        from jaxchoice.report.diagnostic_plots import plot_crosstab

        return plot_crosstab(self.shares, self.flags)


def crosstab(
    data: Any,
    by: str | Sequence[str],
    *,
    outcome: str | None = None,
    bins: int = 5,
    thin: int = MIN_CELL_COUNT,
) -> Crosstab:
    """Tabulate choices by the levels of a variable, and flag empty and sparse cells.

    Parameters
    ----------
    data : ChoiceData, Observations or DataFrame
        The tasks, with their outcomes.
    by : str or sequence of str
        A column or an expression, which may describe the task or each alternative. Several
        columns are 0/1 indicators of one variable's levels, with "(none)" where all are 0.
    outcome : str, optional
        The outcome's column, for data with one row per observation.
    bins : int, default 5
        The number of quantile bins for a numeric variable with more than 12 distinct values.
    thin : int, optional
        A cell with fewer cases than this is flagged as "thin".

    Returns
    -------
    Crosstab

    Raises
    ------
    ChoiceError
        If the data has no outcome, or the table would exceed 10,000 cells.

    Examples
    --------
    >>> jc.crosstab(jc.datasets.travel_mode(), "psize").counts.iloc[0].to_dict()
    {'air': 34, 'bus': 23, 'car': 22, 'train': 35}
    """
    require_count("bins", bins, minimum=2)
    require_count("thin", thin)
    data = data if isinstance(data, Dataset) else Observations(data)
    data = data.filter_tasks(data.sample.is_included)
    names = [by] if isinstance(by, str) else list(by)
    if len(names) == 1:
        node = data.parse_expression(names[0])
        values = data.evaluate_values(node)
        raw_values = data.get_labels(node.name) if isinstance(node, Name) else values
    else:
        raw_values = values = read_dummy_set(data, names)
    levels = _assign_levels(raw_values, values, data, bins)
    alternatives, available, chosen = _encode_outcomes(data, outcome, len(levels.levels))
    shape = (len(levels.levels), len(alternatives.levels))
    cell_codes = (levels.codes * shape[1] + alternatives.codes).ravel()

    def sum_by_cell(indicators: AnyArray, weights: Floats) -> AnyArray:
        """Return the weighted sums (levels, alternatives)."""
        sums = np.bincount(cell_codes, (indicators * weights).ravel(), np.prod(shape))
        return sums.reshape(shape)

    def to_frame(table: AnyArray) -> pd.DataFrame:
        """Label a (levels, alternatives) array."""
        return pd.DataFrame(table, levels.levels.rename(", ".join(names)), alternatives.levels)

    counts = sum_by_cell(chosen, data.sample.frequencies)
    exposure = sum_by_cell(available, data.sample.total_weights)
    chosen_weights = sum_by_cell(chosen, data.sample.total_weights)
    return Crosstab(
        to_frame(counts.astype(int) if chosen.dtype == bool else counts),
        to_frame(chosen_weights / np.where(exposure > 0, exposure, np.nan)),
        to_frame(flag_sparse_cells(counts, exposure, thin)),
    )


def _assign_levels(raw_values: Values, values: Values, data: Dataset, bin_count: int) -> Labels:
    """Return a level for every cell. Missing values and an opt-out's cells get "(missing)"."""
    labels = as_labels(raw_values)
    distinct_count = np.count_nonzero(labels.count_levels())
    if not isinstance(values, Labels) and distinct_count > MAX_DISTINCT_VALUES:
        probabilities = np.linspace(0, 1, bin_count + 1)
        edges = np.unique(np.quantile(data.repeat_by_frequency(values), probabilities))
        valid_values = np.where(data.find_valid_cells(values), values, np.nan)
        binned = pd.cut(valid_values.ravel(), edges, include_lowest=True)
        codes = binned.codes.astype(np.intp).reshape(values.shape)
        labels = Labels(codes, binned.categories.astype(str), declared=True)
    names = labels.list_present_levels()
    codes = labels.match_cells(names).astype(np.intp)
    if np.any((codes < 0) & (data.available if isinstance(data, ChoiceData) else True)):
        names = [*names, "(missing)"]
    return Labels(np.where(codes < 0, len(names) - 1, codes), pd.Index(names))


def _encode_outcomes(
    data: Dataset, outcome: str | None, level_count: int
) -> tuple[Labels, AnyArray, AnyArray]:
    """Return each (slot, task) cell's alternative, availability and choice."""
    if isinstance(data, ChoiceData) and outcome is None and "chosen" in data.outcome:
        _require_table_size(level_count, len(data.alternatives))
        alternatives = Labels(data.codes, pd.Index(data.alternatives))
        return alternatives, data.available, data.outcome["chosen"]
    if isinstance(data, ChoiceData) or outcome is None:
        raise ChoiceError(
            "A cross-tabulation needs ChoiceData with its choices, or else one row per observation "
            "with `outcome` naming a column."
        )
    labels = data.get_labels(outcome)
    names = labels.list_present_levels()
    _require_table_size(level_count, len(names))
    slots = np.broadcast_to(np.arange(len(names))[:, None], (len(names), len(data)))
    has_outcome = np.broadcast_to(labels.codes >= 0, slots.shape)
    return Labels(slots, pd.Index(names)), has_outcome, slots == labels.match_cells(names)


def _require_table_size(level_count: int, alternative_count: int) -> None:
    """Raise if the table would exceed `MAX_CELLS`."""
    if level_count * alternative_count > MAX_CELLS:
        raise ChoiceError(
            f"{format_count(level_count, 'level')} by "
            f"{format_count(alternative_count, 'alternative')} is over the limit of "
            f"{MAX_CELLS:,} cells. Group the levels with an expression."
        )
