"""Construction of choice data from a table with one row for each alternative of each task."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from jaxchoice.arrays import AnyArray, Bools, Floats, find_tasks_with_any
from jaxchoice.data.aliases import read_aliases
from jaxchoice.data.choice_sets import ChoiceSets
from jaxchoice.data.counts import expand_counts
from jaxchoice.data.dependencies import Origins
from jaxchoice.data.expression import Name
from jaxchoice.data.layouts import build_long_grid, name_label_column
from jaxchoice.data.options import DataOptions, open_table, require_text
from jaxchoice.data.outcomes import (
    CHOICE_FLAG_REMEDY,
    find_empty_choice_sets,
    find_named_alternatives,
    parse_flags,
    validate_single_mark,
)
from jaxchoice.data.quantities import Consumption, add_quantities
from jaxchoice.data.ranks import share_equally, validate_ranks
from jaxchoice.data.sample import Sample
from jaxchoice.data.sampling import finalize_dataset
from jaxchoice.data.saved_layout import build_layout
from jaxchoice.data.validation import Fault, make_missing_fault
from jaxchoice.errors import ChoiceError, format_list
from jaxchoice.io.columns import as_labels

Data = TypeVar("Data", bound=ChoiceSets)


@dataclass(frozen=True)
class LongColumns:
    """The keywords of `ChoiceData.from_long` that name columns or expressions."""

    task: str | Sequence[str] | None
    alternative: str | None
    available: str | None
    count: str | None
    choice: str | None
    rank: str | None
    worst: str | None
    share: str | None
    sampling_correction: str | None
    multiple: bool = False

    def select_keywords(self, *keywords: str) -> dict[str, str]:
        """Return the values of those of `keywords` that are not None."""
        return {k: value for k in keywords if (value := getattr(self, k)) is not None}


def read_long_table(
    data_class: type[Data],
    source: Any,
    columns: LongColumns,
    consumption: Consumption,
    opt_out: Hashable | None,
    options: DataOptions,
) -> Data:
    """Arrange the rows of `source` in a grid, then read and validate availability and outcomes."""
    outcomes = columns.select_keywords("count", "choice", "rank", "worst", "share")
    require_text(alternative=columns.alternative, available=columns.available, **outcomes)
    exclusive = outcomes if "count" in outcomes else [x for x in outcomes if x != "worst"]
    if len(exclusive) > 1:
        raise ChoiceError(f"Give only one of {format_list(exclusive)}.")
    require_text(quantity=consumption.quantity, price=consumption.price)
    consumption.validate_keywords(list(outcomes), opt_out)
    if columns.multiple and (outcomes.keys() - {"choice"} or columns.sampling_correction):
        raise ChoiceError(
            "`multiple` applies to `choice` in full choice sets. Omit it, or the other outcome "
            "and `sampling_correction`."
        )
    table = open_table(source, options, vars(columns), vars(consumption))
    grid = build_long_grid(table, columns.task, columns.alternative, opt_out)
    data = data_class(
        table=table,
        rows=grid.rows,
        tasks=grid.tasks,
        sample=Sample(len(grid.tasks)),
        alternatives=grid.alternatives,
        codes=grid.codes,
        available=grid.rows >= 0,
        alternative=columns.alternative or name_label_column(table),
        is_labelled=columns.alternative is not None,
        layout=build_layout(
            **columns.select_keywords("task", "alternative", "available"),
            opt_out=opt_out,
            multiple=columns.multiple or None,
            person=options.person,
            order=options.order,
            categorical=options.categorical,
            **outcomes,
            **vars(consumption),
        ),
        opt_out=opt_out,
        aliases=read_aliases(table, columns.alternative, {x: x for x in grid.alternatives}),
    )
    available, outcome, faults = _read_cells(data, columns)
    if columns.available is not None:
        origins = Origins(available={None: data.parse_expression(columns.available)})
        data = data.replace_fields(origins=origins)
    data = data.replace_fields(available=available, outcome=outcome)
    faults = [*grid.faults, *faults]
    if consumption.quantity is not None:
        amounts = data.replace_fields(opt_out=None, available=grid.rows >= 0)
        data = add_quantities(data, _read_numbers(amounts, consumption.quantity, True), faults)
    if columns.count is not None:
        data, faults = expand_counts(data, columns.count, faults)
    return finalize_dataset(data, faults, options).drop_unused_alternatives()


def _read_cells(
    data: ChoiceSets, columns: LongColumns
) -> tuple[Bools, dict[str, AnyArray], list[Fault]]:
    """Return the availability, outcome and faults. `data.available` marks the cells with a row."""
    is_opt_out = data.codes == data.opt_out_index
    data = data.replace_fields(opt_out=None)  # So that the opt-out's row is read too.
    faults: list[Fault] = []
    available = data.available
    if columns.available is not None:
        flags = _read_numbers(data, columns.available, available)
        flags = np.where(is_opt_out & np.isnan(flags), 1.0, flags)
        available = parse_flags(flags, columns.available, faults)
    is_required = available & ~is_opt_out
    available = available | (is_opt_out & ~data.available)
    outcome: dict[str, AnyArray] = {}
    if columns.choice is not None:
        marks = _read_marks(data, columns.choice, is_required, is_opt_out, faults)
        marks = validate_single_mark(
            marks, available, is_opt_out, "chosen", faults, multiple=columns.multiple
        )
        outcome["chosen"] = share_equally(marks) if columns.multiple else marks
        if outcome["chosen"].dtype != bool:
            outcome["chosen_set"] = marks
    if columns.rank is not None:
        ranks = _read_numbers(data, columns.rank, available)
        outcome["rank"] = validate_ranks(ranks, columns.rank, faults)
        outcome["chosen"] = share_equally(outcome["rank"] == 1)
    if columns.share is not None:
        outcome["chosen"] = _read_shares(data, columns.share, available, is_opt_out, faults)
    if columns.worst is not None:
        marks = _read_marks(data, columns.worst, is_required, is_opt_out, faults)
        no_default = np.zeros_like(is_opt_out)
        outcome["worst"] = validate_single_mark(marks, available, no_default, "worst", faults)
        is_both = find_tasks_with_any(np.logical_and(marks, outcome.get("chosen", False)))
        problem = "The best alternative is also the worst"
        faults.append(Fault(is_both, problem, "Correct one of them"))
    if columns.sampling_correction is not None:
        outcome["correction"] = _read_numbers(data, columns.sampling_correction, is_required)
        is_invalid = find_tasks_with_any(~np.isfinite(outcome["correction"]))
        faults.append(make_missing_fault(is_invalid, columns.sampling_correction))
    return available, outcome, [*faults, find_empty_choice_sets(available)]


def _read_numbers(data: ChoiceSets, expression: str, mask: Bools | bool) -> Floats:
    """Evaluate `expression` in the cells of `mask` that have a row, with 0 in the others."""
    values = data.evaluate_numbers(data.parse_expression(expression))
    return np.where(mask & data.available, values, 0.0)


def _read_marks(
    data: ChoiceSets, expression: str, is_required: Bools, is_opt_out: Bools, faults: list[Fault]
) -> Bools:
    """Return the cells that a column marks, by flags or by one label on every row of the task."""
    node = data.parse_expression(expression)
    if isinstance(node, Name) and data.is_labelled:
        index_by_key = data.index_by_key
        labels = data.get_labels(node.name, keep=index_by_key)
        task_labels, varies = data.reduce_to_tasks(labels)
        # Flags vary within every task of two or more rows, and a label within none.
        has_several_rows = data.available.sum(axis=0) > 1
        names_alternative = (labels.match_levels(list(index_by_key)) >= 0).any()
        if names_alternative and 2 * varies.sum() < has_several_rows.sum():
            remedy = "Give the chosen label on every row of a task, or use 0/1"
            faults.append(Fault(varies, f"{expression!r} names several alternatives", remedy))
            indices = find_named_alternatives(
                data, as_labels(task_labels), index_by_key, expression, faults
            )
            marks = (data.codes == indices) & (data.available | is_opt_out)
            has_no_row = (indices >= 0) & ~find_tasks_with_any(marks)
            problem = f"{expression!r} names an alternative with no row"
            faults.append(Fault(has_no_row, problem, "Add it"))
            return np.asarray(marks)
    values = _read_numbers(data, expression, data.available)
    values = np.where(is_required, values, np.nan_to_num(values))
    return parse_flags(values, expression, faults, CHOICE_FLAG_REMEDY)


def _read_shares(
    data: ChoiceSets, expression: str, available: Bools, is_opt_out: Bools, faults: list[Fault]
) -> Floats:
    """Return allocations scaled to sum to 1. A task that allocates nothing chose the opt-out."""
    values = _read_numbers(data, expression, data.available)
    shares = np.nan_to_num(values, posinf=-1.0)
    shares[is_opt_out & ~find_tasks_with_any(shares)] = 1.0
    totals = shares.sum(axis=0)
    has_missing = find_tasks_with_any(np.isnan(values) & available & ~is_opt_out)
    has_negative = find_tasks_with_any(shares < 0)
    has_unavailable = find_tasks_with_any((shares > 0) & ~available)
    is_empty = (totals == 0) & ~has_negative & ~has_missing
    faults += [
        make_missing_fault(has_missing, expression),
        Fault(has_negative, f"The share {expression!r} is negative or infinite", "Correct it"),
        Fault(is_empty, "Nothing is allocated", "Exclude those tasks"),
        Fault(has_unavailable, "An unavailable alternative has a share", "Correct one of the two"),
    ]
    normalized: Floats = shares / np.where(totals > 0, totals, 1.0)
    return normalized
