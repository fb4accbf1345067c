"""Aliases of the alternatives of a value-labelled column, which have a code and a label."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress

from jaxchoice.data.expression import list_columns, parse_expression
from jaxchoice.data.table import Table
from jaxchoice.errors import ChoiceError
from jaxchoice.io.columns import Labels, Values, to_key


def find_aliases(column: Values, name_by_code: Mapping[Hashable, Hashable]) -> dict[str, Hashable]:
    """Return each alternative's value code, or its value label if it is named by that code.

    `name_by_code` maps the codes or labels in `column` to the names of the alternatives. The result
    is empty if `column` has no value labels.
    """
    if not isinstance(column, Labels) or column.value_codes is None:
        return {}
    names = [to_key(name) for name in name_by_code.values()]
    entries = zip(
        column.keys, column.value_codes, column.match_levels(list(name_by_code)), strict=True
    )
    aliases = {
        names[index]: label if names[index] == to_key(code) else code
        for label, code, index in entries
        if index >= 0
    }
    return {name: alias for name, alias in aliases.items() if to_key(alias) not in names}


def read_aliases(
    table: Table, column: object, name_by_code: Mapping[Hashable, Hashable]
) -> dict[str, Hashable]:
    """Return the aliases in a column of `table`; empty unless `column` is one column name."""
    return find_aliases(table.get_column(column), name_by_code) if isinstance(column, str) else {}


def select_pattern_keys(
    column: Labels,
    name_by_code: Mapping[Hashable, Hashable],
    patterns: Sequence[str],
    columns: Collection[str],
) -> dict[Hashable, Hashable]:
    """Key `name_by_code` by value code, or by value label where `patterns` need the label."""
    if column.value_codes is None or any(
        to_key(code) != label and to_key(code) in column.keys
        for label, code in column.get_code_by_label().items()
    ):  # Without value labels, or with labels that could be mistaken for codes.
        return dict(name_by_code)
    indices = column.match_levels(list(name_by_code))
    selected = {}
    for index, (code_or_label, name) in enumerate(name_by_code.items()):
        (level_indices,) = (indices == index).nonzero()
        if len(level_indices) != 1:
            selected[code_or_label] = name
            continue
        label = column.levels[level_indices[0]]
        needs_label = to_key(label) != to_key(name) and any(
            has_columns(pattern.replace("{}", to_key(label)), columns) for pattern in patterns
        )
        selected[label if needs_label else column.value_codes[level_indices[0]]] = name
    return selected


def has_columns(text: str, columns: Collection[str]) -> bool:
    """Return whether `text` is one of `columns`, or an expression that reads only those."""
    with suppress(ChoiceError):
        return text in columns or all(
            name in columns for name in list_columns(parse_expression(text))
        )
    return False
