"""The record of how data was built, which a fit saves so that it can read other files alike."""

from typing import Any, Final, TypedDict, cast

from jaxchoice.io.columns import to_json_value

OUTCOME_KEYWORDS: Final = ("choice", "count", "rank", "worst", "share", "quantity")
"""The keys of `SavedLayout` that name an outcome column."""


class SavedLayout(TypedDict, total=False):
    """The constructor keywords that were not None, and the later changes, as JSON values.

    The keys are part of the file format. Keywords that describe one sample, such as `weight` and
    `where`, are not recorded.
    """

    task: str | list[str]
    """Long data: the columns that identify a choice set."""
    alternative: str
    """Long data: the column of labels."""
    alternatives: dict[str, Any]
    """Wide data: each label, by the key of the code that represents it in the table."""
    attributes: dict[str, Any]
    """Wide data: each attribute's pattern or `{label: expression}`."""
    available: str | dict[str, Any]
    """An expression; in wide data, a pattern or `{label: expression}`."""
    opt_out: str | int | float
    """The label of the alternative without attributes."""
    choice: str | list[str]
    """The outcome column or, in wide data, one indicator column for each alternative."""
    multiple: bool
    """Long data: a task may have several chosen alternatives."""
    count: str
    """Long data: the number of choosers."""
    rank: str
    """Long data: the ranks."""
    worst: str
    """Long data: the worst alternative."""
    share: str
    """Long data: the allocations."""
    quantity: str | dict[str, Any]
    """The amounts consumed: an expression; in wide data, a pattern or `{label: expression}`."""
    price: str | dict[str, Any]
    """Their unit prices, in the same forms."""
    budget: str | float
    """The expression of each task's budget."""
    person: str | list[str]
    """The column, or columns, of person ids."""
    order: str
    """The time order of a person's tasks."""
    categorical: str | list[str]
    """The columns that were declared categorical."""
    changes: list[list[Any]]
    """`[method, argument]` for each `assign`, `without` or `add_alternative`, in order. Migrations
    rename the `assign` of older files to `assign_alone` or `assign_once`, with their semantics."""


def build_layout(**keywords: object) -> SavedLayout:
    """Return the keywords that are not None, as JSON values."""
    layout = {name: to_json_value(value) for name, value in keywords.items() if value is not None}
    return cast(SavedLayout, layout)


def append_change(layout: SavedLayout, method: str, argument: object) -> SavedLayout:
    """Return a copy of `layout` that also records a call of `method`."""
    updated = layout.copy()
    updated["changes"] = [*layout.get("changes", ()), [method, to_json_value(argument)]]
    return updated
