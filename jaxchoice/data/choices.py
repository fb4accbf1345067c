"""`ChoiceData`: its constructors, and the methods that make scenarios."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, final

import numpy as np
import pandas as pd

from jaxchoice.arrays import find_tasks_with_any
from jaxchoice.data.assignment import assign_column
from jaxchoice.data.attributes import (
    evaluate_by_label,
    overlay_alternatives,
    recompute_availability,
)
from jaxchoice.data.choice_sets import ChoiceSets
from jaxchoice.data.dependencies import Definition
from jaxchoice.data.description import describe_alternatives
from jaxchoice.data.long_format import LongColumns, read_long_table
from jaxchoice.data.new_alternative import copy_alternative
from jaxchoice.data.options import collect_options
from jaxchoice.data.outcomes import find_empty_choice_sets, restrict_outcome
from jaxchoice.data.quantities import Consumption
from jaxchoice.data.sampling import reread_sample
from jaxchoice.data.saved_layout import OUTCOME_KEYWORDS
from jaxchoice.data.wide_format import read_wide_table
from jaxchoice.errors import ChoiceError, format_count, format_list, refuse_unknown_keywords
from jaxchoice.io.columns import Values


@final
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ChoiceData(ChoiceSets):
    """Tasks, the alternatives that each offers, and what was chosen.

    Build it with `from_long` or `from_wide`. It is immutable: `where`, `assign`, `without`,
    `withdraw` and `add_alternative` return new data.

    Attributes
    ----------
    tasks : pandas.Index
        The task ids, in order of first appearance.
    alternatives : tuple
        The labels, sorted.
    frame : pandas.DataFrame
        The rows of the original table that belong to these tasks.

    Examples
    --------
    >>> jc.datasets.travel_mode()
    <ChoiceData: 210 tasks among 'air', 'bus', 'car', 'train'>
    """

    @classmethod
    @refuse_unknown_keywords
    def from_long(
        cls,
        table: Any,
        *,
        task: str | Sequence[str] | None,
        alternative: str | None = None,
        choice: str | None = None,
        multiple: bool = False,
        count: str | None = None,
        available: str | None = None,
        rank: str | None = None,
        worst: str | None = None,
        share: str | None = None,
        quantity: str | None = None,
        price: str | None = None,
        budget: str | float | None = None,
        sampling_correction: str | None = None,
        opt_out: Hashable | None = None,
        person: str | Sequence[str] | None = None,
        order: str | None = None,
        cluster: str | Sequence[str] | None = None,
        strata: str | None = None,
        lonely: str | None = None,
        weight: str | None = None,
        frequency: str | None = None,
        where: str | None = None,
        missing: str = "refuse",
        categorical: Sequence[str] | None = None,
        encoding: str | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        sheet: str | None = None,
        column_names: Sequence[str] | None = None,
        skip_rows: int | Sequence[int] | None = None,
    ) -> "ChoiceData":
        """Build data from a table with one row for each alternative of each task.

        Parameters
        ----------
        table
            A pandas, polars or Arrow frame, or the path of a file.
        task
            The column, or columns, that identify a choice set. With None, all rows are one task.
        alternative
            The column of labels. Without it, the rows of each task are numbered from 1, and a
            model has no constants.
        choice
            A column of 0/1, true/false or yes/no, or the chosen label on every row of the task.
            Omit it in data that is only for prediction.
        multiple
            Allow several chosen alternatives in a task, which `Logit` fits as the exact
            conditional logit.
        count
            Instead of `choice`, the number of choosers on each row, equal to that many tasks.
        available
            An expression that is 1 for an available alternative. An absent row is unavailable.
        rank
            Instead of `choice`, ranks from 1 for the best, equal in a tie, and blank if unranked.
        worst
            The worst alternative, coded as `choice` is.
        share
            Instead of `choice`, non-negative allocations, scaled to sum to 1 in each task.
        quantity, price, budget
            Instead of `choice`, the amounts consumed, for `MDCEV`; their unit prices, by default
            1; and each task's budget, whose rest is the outside good. Each is an expression.
        sampling_correction
            An expression that is added to each utility, for sampled choice sets.
        opt_out
            The label of an alternative without attributes. It is added to tasks that have no row
            for it, and is the choice of tasks in which no row is marked.
        person, order, cluster, strata, lonely, weight, frequency
            The sampling design, as for `Observations`. None of them may vary within a task.
        where, missing, categorical
            The selection of tasks and the treatment of missing values, as for `Observations`.
        encoding, delimiter, decimal, sheet, column_names, skip_rows
            The format of a file, as for `Observations`.

        Returns
        -------
        ChoiceData

        Raises
        ------
        ChoiceError
            If a column does not exist, or a task is invalid: for example, it repeats an
            alternative, or does not have exactly one chosen, available alternative.

        Examples
        --------
        >>> table = pd.DataFrame({"trip": [1, 1, 2, 2], "mode": ["bus", "car"] * 2})
        >>> table["chosen"] = [1, 0, 0, 1]
        >>> jc.ChoiceData.from_long(table, task="trip", alternative="mode", choice="chosen")
        <ChoiceData: 2 tasks among 'bus', 'car'>
        """
        options = collect_options(locals())
        columns = LongColumns(
            task,
            alternative,
            available,
            count,
            choice,
            rank,
            worst,
            share,
            sampling_correction,
            multiple=multiple,
        )
        consumption = Consumption(quantity, price, budget)
        return read_long_table(cls, table, columns, consumption, opt_out, options)

    @classmethod
    @refuse_unknown_keywords
    def from_wide(
        cls,
        table: Any,
        *,
        choice: str | Sequence[str] | None = None,
        alternatives: Sequence[Hashable] | Mapping[Hashable, Hashable] | None = None,
        attributes: Mapping[str, str | Mapping[Hashable, Any]] | None = None,
        available: str | Mapping[Hashable, Any] | None = None,
        quantity: str | Mapping[Hashable, Any] | None = None,
        price: str | Mapping[Hashable, Any] | None = None,
        budget: str | float | None = None,
        opt_out: Hashable | None = None,
        person: str | Sequence[str] | None = None,
        order: str | None = None,
        cluster: str | Sequence[str] | None = None,
        strata: str | None = None,
        lonely: str | None = None,
        weight: str | None = None,
        frequency: str | None = None,
        where: str | None = None,
        missing: str = "refuse",
        categorical: Sequence[str] | None = None,
        encoding: str | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        sheet: str | None = None,
        column_names: Sequence[str] | None = None,
        skip_rows: int | Sequence[int] | None = None,
    ) -> "ChoiceData":
        """Build data from a table with one row for each task.

        Parameters
        ----------
        table
            A pandas, polars or Arrow frame, or the path of a file.
        choice
            The column of chosen labels, or a list of 0/1 columns named for the alternatives.
        alternatives
            A list of labels, or `{code: label}`. By default, the labels that were chosen and, with
            a warning, any other label that has the columns of every pattern.
        attributes
            For each attribute, a pattern such as `"price.{}"`, or `{label: expression}`, in which
            an omitted alternative has the value 0.
        available
            A pattern, or `{label: expression}`, in which an omitted alternative is available.
        quantity, price
            Instead of `choice`, the amounts consumed, for `MDCEV`, and their unit prices. Each is
            a pattern or `{label: expression}`. The prices become the attribute `price`, and an
            omitted one is 1.
        budget
            An expression for each task's budget, whose rest is the outside good.
        opt_out
            The label of an alternative without attributes.
        person, order, cluster, strata, lonely, weight, frequency
            The sampling design, as for `Observations`. None of them may vary within a task.
        where, missing, categorical
            The selection of tasks and the treatment of missing values, as for `Observations`.
        encoding, delimiter, decimal, sheet, column_names, skip_rows
            The format of a file, as for `Observations`.

        Returns
        -------
        ChoiceData
            Its task ids are the row indices, from 0.

        Raises
        ------
        ChoiceError
            If a column does not exist, or a choice is missing, unknown or unavailable.

        Examples
        --------
        >>> table = pd.DataFrame({"mode": ["bus", "car"], "cost.bus": [3, 2], "cost.car": [9, 7]})
        >>> jc.ChoiceData.from_wide(table, choice="mode", attributes={"cost": "cost.{}"})
        <ChoiceData: 2 tasks among 'bus', 'car'>
        """
        options = collect_options(locals())
        consumption = Consumption(quantity, price, budget)
        return read_wide_table(
            cls, table, choice, alternatives, attributes, available, consumption, opt_out, options
        )

    def __repr__(self) -> str:
        """Return the number of tasks and the first labels."""
        tasks = format_count(len(self), "simulated task" if self.simulated else "task")
        return f"<ChoiceData: {tasks} among {format_list(self.alternatives, 8)}>"

    def describe(self, *columns: str) -> pd.DataFrame:
        """Summarize each alternative.

        Parameters
        ----------
        *columns
            Columns or expressions whose weighted means are added.

        Returns
        -------
        pandas.DataFrame
            One row for each alternative: the numbers of tasks in which it is `offered` and
            `chosen`, its weighted `share`, and a `flag` that is "empty" if it is never chosen and
            "thin" if it is chosen fewer than 5 times.

        Examples
        --------
        >>> jc.datasets.travel_mode().describe()["chosen"].to_dict()
        {'air': 58, 'bus': 30, 'car': 59, 'train': 63}
        """
        return describe_alternatives(self, columns)

    def add_alternative(self, label: Hashable, /, *, like: Hashable, **columns: Any) -> Self:
        """Add a copy of an alternative to every task that offers it, for a forecast.

        Parameters
        ----------
        label
            The new alternative's label.
        like
            The alternative to copy.
        **columns
            The columns that differ in the copy, each as an expression in the copy's values.

        Returns
        -------
        ChoiceData
            New data, in which no task chose `label`.

        Raises
        ------
        ChoiceError
            If `label` exists, `like` is unknown or the opt-out, or a column does not exist.

        Examples
        --------
        >>> data = jc.datasets.travel_mode().add_alternative("coach", like="bus", gc="0.5*gc")
        >>> data.describe("gc").loc[["bus", "coach"], "mean gc"].round(1).tolist()
        [115.3, 57.6]
        """
        self.load_columns(columns)
        data = copy_alternative(self, label, like)
        data = data._record_change("add_alternative", {"label": label, "like": like})
        return data.assign(**{name: {label: expression} for name, expression in columns.items()})

    def withdraw(self, *labels: Any) -> Self:
        """Remove alternatives for a forecast, keeping the tasks that chose them.

        Parameters
        ----------
        *labels
            The labels to remove, or lists of them.

        Returns
        -------
        ChoiceData
            New data without outcomes. A task with no alternative left is removed.

        Raises
        ------
        ChoiceError
            If a label is unknown, or no task is left.

        Examples
        --------
        >>> jc.datasets.travel_mode().withdraw("air")
        <ChoiceData: 210 tasks among 'bus', 'car', 'train'>
        """
        return self._drop_outcome().without(*labels)

    def without(self, *labels: Any) -> Self:
        """Remove alternatives, and the tasks that chose them.

        Parameters
        ----------
        *labels
            The labels to remove, or lists of them.

        Returns
        -------
        ChoiceData
            New data, with ranks renumbered and shares rescaled over the remaining alternatives.

        Raises
        ------
        ChoiceError
            If a label is unknown, or no task is left.

        Examples
        --------
        >>> jc.datasets.travel_mode().without("air")
        <ChoiceData: 152 tasks among 'bus', 'car', 'train'>
        """
        removed = [
            label
            for item in labels
            for label in (item if isinstance(item, list | tuple | set) else [item])
        ]
        is_removed = np.isin(self.codes, [self.get_alternative_index(label) for label in removed])
        available = self.available & ~is_removed
        outcome, has_outcome = restrict_outcome(self.outcome, available)
        data = self.replace_fields(available=available, outcome=outcome)
        data = data._record_change("without", removed)
        data = data.filter_tasks(has_outcome & find_tasks_with_any(available))
        data = data.drop_unused_alternatives()
        # Removal is deliberate, so a later change of availability is not refused for these labels.
        dropped_labels = data.origins.dropped_labels - {*map(self.resolve_alias, removed)}
        return data.replace_fields(origins=replace(data.origins, dropped_labels=dropped_labels))

    def update_sample(self, keywords: Collection[str]) -> Self:
        """Return a copy with these sample keywords, such as `weight`, evaluated again."""
        return reread_sample(self, keywords)

    def _drop_outcome(self) -> Self:
        """Return a copy without outcomes, keeping any sampling correction."""
        outcome = {name: cells for name, cells in self.outcome.items() if name == "correction"}
        return self.replace_fields(outcome=outcome)

    def _assign_column(self, name: str, expression: Any) -> Self:
        """Assign an expression or `{label: expression}`, and update the availability."""
        self._require_no_outcome(name)
        nodes = None
        if isinstance(expression, Mapping):
            nodes = {self.resolve_alias(k): self.parse_expression(x) for k, x in expression.items()}
            previous = self.get_values(name) if name in self.columns else np.zeros(len(self))
            updates = {label: self.evaluate_values(node) for label, node in nodes.items()}
            values = overlay_alternatives(self, previous, updates)
            data = assign_column(self, name, Definition(by_label=nodes), values)
        else:
            data = super()._assign_column(name, expression)
        available = recompute_availability(self, data, name, nodes)
        if available is self.available:
            return data
        data = data.replace_fields(available=available)
        data.screen_faults([find_empty_choice_sets(available)])
        if (available & ~self.available).any():  # Text in an unavailable cell was read as missing.
            names = data.origins.evaluation_order
            data = data.recompute_columns(names, data.origins.find_inputs(names))
        outcomes = (cells for kind, cells in self.outcome.items() if kind != "correction")
        return data._drop_outcome() if any(cells[~available].any() for cells in outcomes) else data

    def _require_no_outcome(self, name: str) -> None:
        """Refuse an assignment to an outcome column."""
        for keyword in OUTCOME_KEYWORDS:
            if self.layout.get(keyword) == name and name not in self.origins.attributes:
                raise ChoiceError(
                    f"{name!r} is the data's `{keyword}`, and `assign` cannot change an outcome. "
                    "Change the table, and build the data again."
                )

    def _evaluate_definition(self, name: str, changed: Collection[str]) -> Values:
        """Return the new values of a derived column, which may be defined by alternative."""
        return evaluate_by_label(self, name, changed)
