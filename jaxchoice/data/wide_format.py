"""Construction of choice data from a table with one row for each task."""

import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from jaxchoice.arrays import Bools, Floats
from jaxchoice.data.aliases import has_columns, read_aliases, select_pattern_keys
from jaxchoice.data.attributes import link_attributes, stack_by_alternative
from jaxchoice.data.choice_sets import ChoiceSets
from jaxchoice.data.dependencies import Origins
from jaxchoice.data.expression import Node, list_columns, parse_expression
from jaxchoice.data.layouts import build_wide_grid, name_label_column
from jaxchoice.data.observations import Observations
from jaxchoice.data.options import DataOptions, open_table
from jaxchoice.data.outcomes import (
    CHOICE_FLAG_REMEDY,
    find_empty_choice_sets,
    find_named_alternatives,
    parse_flags,
    validate_single_mark,
)
from jaxchoice.data.quantities import Consumption, add_quantities
from jaxchoice.data.sample import Sample
from jaxchoice.data.sampling import finalize_dataset
from jaxchoice.data.saved_layout import build_layout
from jaxchoice.data.table import Table
from jaxchoice.data.validation import Fault
from jaxchoice.errors import ChoiceError, format_list, warn
from jaxchoice.io.columns import Labels, to_key
from jaxchoice.io.spelling import warn_similar_labels

Data = TypeVar("Data", bound=ChoiceSets)

_PLACEHOLDER = "_any_label_"
"""Replaces the {} of a pattern, so that the pattern parses as an expression."""


def read_wide_table(
    data_class: type[Data],
    source: Any,
    choice: str | Sequence[str] | None,
    alternatives: Sequence[Hashable] | Mapping[Hashable, Hashable] | None,
    attributes: Mapping[str, Any] | None,
    available: str | Mapping[Hashable, Any] | None,
    consumption: Consumption,
    opt_out: Hashable | None,
    options: DataOptions,
) -> Data:
    """Stack the attributes by alternative, then read and validate availability and choices."""
    if not isinstance(attributes, Mapping | None):
        raise ChoiceError('`attributes` must be a dict, such as {"price": "price.{}"}.')
    consumption.validate_keywords([] if choice is None else ["choice"], opt_out)
    table = open_table(source, options, choice, attributes, available, vars(consumption))
    if alternatives is None and consumption.quantity is not None:
        alternatives = _list_goods(table, consumption.quantity)
    patterns = [x for x in (available, *(attributes or {}).values()) if isinstance(x, str)]
    label_by_code = _find_alternatives(table, choice, alternatives, opt_out, patterns, options)
    table.prefetch_columns(
        [_expand_pattern(x, label_by_code, opt_out, table.names) for x in patterns]
    )
    labels, codes = build_wide_grid(list(label_by_code.values()), table.row_count)
    data = data_class(
        table=table,
        rows=None,
        tasks=pd.RangeIndex(table.row_count),
        sample=Sample(table.row_count),
        alternatives=labels,
        codes=codes,
        available=np.ones(codes.shape, dtype=bool),
        layout=build_layout(
            choice=choice,
            alternatives=label_by_code,
            attributes=attributes,
            available=available,
            opt_out=opt_out,
            person=options.person,
            order=options.order,
            categorical=options.categorical,
            **vars(consumption),
        ),
        alternative=name_label_column(table),
        opt_out=opt_out,
        aliases=read_aliases(table, choice, label_by_code),
    )
    prices = consumption.build_price_attribute(attributes or {}, label_by_code)
    origins = _parse_origins(data, label_by_code, {**(attributes or {}), **prices}, available)
    amounts = None
    if consumption.quantity is not None:
        amounts = _read_quantities(data, label_by_code, consumption.quantity)
    faults: list[Fault] = []
    is_available = data.available
    if available is not None:
        flags = stack_by_alternative(data, origins.available, data.evaluate_numbers, 1.0)
        is_available = parse_flags(np.asarray(flags), "available", faults)
    faults.append(find_empty_choice_sets(is_available))
    derived = {
        name: stack_by_alternative(data, nodes, data.evaluate_raw)
        for name, nodes in origins.attributes.items()
    }
    outcome = {}
    if choice is not None:
        outcome["chosen"] = _read_choices(data, choice, label_by_code, is_available, faults)
    data = link_attributes(data.replace_fields(origins=origins)).with_columns(derived)
    data = data.replace_fields(available=is_available, outcome=outcome)
    if amounts is not None:
        data = add_quantities(data, amounts, faults)
    return finalize_dataset(data, faults, options).drop_unused_alternatives()


def _list_goods(table: Table, quantity: Any) -> list[Hashable]:
    """Return the labels that a `quantity` dict names, or that complete its pattern to a column."""
    if isinstance(quantity, Mapping):
        return list(quantity)
    key_sets = _match_patterns([quantity], list(table.names)) if isinstance(quantity, str) else []
    if not key_sets or not (keys := set.intersection(*key_sets)):
        raise ChoiceError(
            f"quantity={quantity!r:.80} identifies no goods. Give a pattern such as 'time_{{}}' "
            "that matches columns, and list the labels in `alternatives`."
        )
    return [*sorted(keys)]


def _read_quantities(
    data: ChoiceSets, label_by_code: Mapping[Hashable, Hashable], quantity: Any
) -> Floats:
    """Return the quantities (slots, tasks), which every inside good must have."""
    nodes = _parse_origins(data, label_by_code, {"quantity": quantity}, None).attributes["quantity"]
    if omitted := [x for x in data.alternatives if x != data.opt_out and to_key(x) not in nodes]:
        raise ChoiceError(f"`quantity` has no expression for {format_list(omitted)}. Add one.")
    return np.asarray(stack_by_alternative(data, nodes, data.evaluate_numbers, 0.0), dtype=float)


def _find_alternatives(
    table: Table,
    choice: str | Sequence[str] | None,
    alternatives: Sequence[Hashable] | Mapping[Hashable, Hashable] | None,
    opt_out: Hashable | None,
    patterns: Sequence[str],
    options: DataOptions,
) -> dict[Hashable, Hashable]:
    """Return each alternative's label, by the code that represents it in the table."""
    if isinstance(alternatives, str):
        raise ChoiceError("`alternatives` must be a list of labels, or {code: label}.")
    if alternatives is None:
        if choice is None:
            raise ChoiceError("Without `choice`, list the labels in `alternatives`.")
        alternatives = choice
        if isinstance(choice, str):
            alternatives = _infer_labels(table, choice, opt_out, patterns, options.where)
    label_by_code = dict(
        alternatives if isinstance(alternatives, Mapping) else {x: x for x in alternatives}
    )
    column = table.get_column(choice) if isinstance(choice, str) else None
    if opt_out is not None and to_key(opt_out) not in map(to_key, label_by_code.values()):
        if isinstance(column, Labels):  # The opt-out may be listed under its alias.
            indices = column.match_levels(list(label_by_code))[column.match_levels([opt_out]) == 0]
            items = enumerate(label_by_code.items())
            label_by_code = dict(item for index, item in items if index not in indices)
        label_by_code[opt_out] = opt_out
    if isinstance(column, Labels):
        label_by_code = select_pattern_keys(column, label_by_code, patterns, table.names)
    if not label_by_code:
        raise ChoiceError("There are no alternatives. Check `choice` and `alternatives`.")
    return label_by_code


def _infer_labels(
    table: Table, choice: str, opt_out: Hashable | None, patterns: Sequence[str], where: str | None
) -> list[Hashable]:
    """Return the labels chosen in the tasks that `where` keeps, and those the patterns imply."""
    rows = Observations(table)
    # A condition on attributes cannot be evaluated before the labels are known, so it is skipped.
    if where and all(name in table.names for name in list_columns(rows.parse_expression(where))):
        rows = rows.filter_tasks(rows.evaluate_condition(where)[0])
    column = rows.get_labels(choice, keep=[opt_out])
    labels = column.list_present_levels()
    labels += _find_unchosen_labels(column, patterns, table.names, opt_out)
    warn_similar_labels(choice, labels)
    return labels


def _find_unchosen_labels(
    column: Labels, patterns: Sequence[str], column_names: list[str], opt_out: Hashable
) -> list[Hashable]:
    """Return, with a warning, the unchosen labels that have the columns of every pattern."""
    # Columns may be named for an alternative's value code instead of its label.
    label_by_code = {to_key(code): label for label, code in column.get_code_by_label().items()}
    key_sets = [
        {key if key in column.keys else label_by_code.get(key, key) for key in keys}
        for keys in _match_patterns(patterns, column_names)
    ]
    chosen = column.list_present_levels()
    known_keys = {*map(to_key, [*chosen, opt_out]), label_by_code.get(to_key(opt_out))}
    new_keys = sorted(set.intersection(*key_sets) - known_keys) if key_sets else []
    labels: list[Hashable] = [*new_keys]
    if column.value_codes is not None:
        labels = [key for key in new_keys if key in column.keys or key.isdecimal()]
    elif all(isinstance(label, int) for label in chosen):
        labels = [int(key) for key in new_keys if key.isdecimal()]
    if labels:
        warn(
            f"No task chose {format_list(labels)}, which the table's columns imply is available. "
            "If it is not, list the labels in `alternatives`."
        )
    return labels


def _match_patterns(patterns: Sequence[str], column_names: list[str]) -> list[set[str]]:
    """Return, for each column template in `patterns`, the strings that complete it to a column."""
    templates = [pattern.replace("{}", _PLACEHOLDER) for pattern in patterns]
    with suppress(ChoiceError):  # If one does not parse, they are names with spaces or operators.
        templates = [name for x in templates for name in list_columns(parse_expression(x))]
    regexes = [re.escape(x).replace(_PLACEHOLDER, "(.+)") for x in templates if _PLACEHOLDER in x]
    key_sets = [
        {match[1] for name in column_names if (match := re.fullmatch(regex, name))}
        for regex in regexes
    ]
    # The bare pattern "{}" matches every column, so it identifies no label.
    return [keys for keys in key_sets if len(keys) < len(column_names)]


def _expand_pattern(
    pattern: str,
    label_by_code: Mapping[Hashable, Hashable],
    opt_out: Hashable | None,
    column_names: Collection[str],
) -> dict[Hashable, str]:
    """Fill in a pattern such as `"price.{}"` with each label, or its code if only that exists."""
    if "{}" not in pattern:
        raise ChoiceError(f"The pattern {pattern!r} needs {{}} where the alternative's label goes.")
    expressions = {}
    for code, label in label_by_code.items():
        if opt_out is None or to_key(label) != to_key(opt_out):
            with_label = pattern.replace("{}", to_key(label))
            with_code = pattern.replace("{}", to_key(code))
            lacks_label = not has_columns(with_label, column_names)
            use_code = lacks_label and has_columns(with_code, column_names)
            expressions[label] = with_code if use_code else with_label
    return expressions


def _parse_origins(
    data: ChoiceSets,
    label_by_code: Mapping[Hashable, Hashable],
    attributes: Mapping[str, Any],
    available: Any,
) -> Origins:
    """Parse each pattern or `{label: expression}`. The opt-out has no attributes."""
    label_by_key = {to_key(code): label for code, label in label_by_code.items()}
    label_by_key |= {to_key(label): label for label in data.alternatives}

    def parse_by_label(source: Any, excluded_index: int) -> dict[Any, Node]:
        """Return `{label key: node}`, without the alternative at `excluded_index`."""
        if isinstance(source, str):
            source = _expand_pattern(source, label_by_code, data.opt_out, data.columns)
        if not isinstance(source, Mapping):
            raise ChoiceError(f"Expected {{label: expression}} or a pattern, not {source!r}.")
        text_by_index = {
            data.get_alternative_index(label_by_key.get(to_key(label), label)): text
            for label, text in source.items()
        }
        return {
            to_key(data.alternatives[index]): data.parse_expression(text)
            for index, text in text_by_index.items()
            if index != excluded_index
        }

    return Origins(
        attributes={name: parse_by_label(x, data.opt_out_index) for name, x in attributes.items()},
        available={} if available is None else parse_by_label(available, -1),
    )


def _read_choices(
    data: ChoiceSets,
    choice: str | Sequence[str],
    label_by_code: Mapping[Hashable, Hashable],
    available: Bools,
    faults: list[Fault],
) -> Bools:
    """Return the (slots, tasks) choices from a label column or from indicator columns."""
    if isinstance(choice, str):
        index_by_key = data.index_by_key | {
            to_key(code): data.get_alternative_index(label) for code, label in label_by_code.items()
        }
        labels = data.get_labels(choice, keep=index_by_key)
        marks = data.codes == find_named_alternatives(data, labels, index_by_key, choice, faults)
    else:
        marks = np.zeros_like(available)
        for column in choice:
            slot = data.get_alternative_index(label_by_code.get(column, column))
            values = data.evaluate_numbers(data.parse_expression(column))
            values = np.where(available[slot], values, np.nan_to_num(values))
            marks[slot] |= parse_flags(values[None], column, faults, CHOICE_FLAG_REMEDY)[0]
    is_opt_out = data.codes == data.opt_out_index
    return validate_single_mark(marks, available, is_opt_out, "chosen", faults)
