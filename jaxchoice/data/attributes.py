"""Evaluation of columns and availability that have one expression for each alternative."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from jaxchoice.arrays import Bools
from jaxchoice.data.choice_sets import ChoiceSets
from jaxchoice.data.dependencies import (
    Definition,
    LabelKeys,
    Origins,
    name_snapshot,
    select_readers,
)
from jaxchoice.data.expression import Name, Node, list_columns, substitute_names
from jaxchoice.data.outcomes import parse_flags
from jaxchoice.data.validation import Fault
from jaxchoice.errors import ChoiceError, format_list
from jaxchoice.io.columns import Values, rearrange_cells, to_key
from jaxchoice.io.stacking import stack_columns

Data = TypeVar("Data", bound=ChoiceSets)


def link_attributes(data: Data) -> Data:
    """Add the definitions of the attributes to the dependency graph, before their values.

    An attribute may shadow a column of the same name. The expressions then read a snapshot of it.
    """
    origins = data.origins
    nodes = [node for by_label in origins.attributes.values() for node in by_label.values()]
    nodes += origins.available.values()
    shadowed = {name for node in nodes for name in list_columns(node)} & origins.attributes.keys()
    snapshots: dict[str, Node] = {name: Name(name_snapshot(name, 0)) for name in shadowed}
    attributes = {
        name: {label: substitute_names(node, snapshots) for label, node in by_label.items()}
        for name, by_label in origins.attributes.items()
    }
    origins = replace(
        origins,
        definitions=_define_attributes(attributes),
        attributes=attributes,
        available={k: substitute_names(node, snapshots) for k, node in origins.available.items()},
    )
    columns = {name_snapshot(name, 0): data.get_raw_column(name) for name in shadowed}
    return data.with_columns(columns).replace_fields(origins=origins)


def _define_attributes(attributes: Mapping[str, Mapping[str, Node]]) -> dict[str, Definition]:
    """Define each attribute, so that `cost.{} / income` reads an attribute that is `cost.{}`."""
    aliases: dict[str, dict[str, Node]] = {}
    for name, nodes in attributes.items():
        for label, node in nodes.items():
            if isinstance(node, Name):
                aliases.setdefault(label, {}).setdefault(node.name, Name(name))
    definitions: dict[str, Definition] = {}
    for name, nodes in attributes.items():
        dependents = {name, *Origins(definitions=definitions).find_dependents(name)}
        by_label = {}
        for label, node in nodes.items():
            acyclic = {
                column: alias
                for column, alias in aliases.get(label, {}).items()
                if dependents.isdisjoint(list_columns(alias))
            }
            by_label[label] = node if isinstance(node, Name) else substitute_names(node, acyclic)
        definitions[name] = Definition(by_label=by_label, is_attribute=True)
    return definitions


def stack_by_alternative(
    data: ChoiceSets,
    nodes: Mapping[Any, Node],
    evaluate: Callable[[Node], Values],
    default: float | None = None,
) -> Values:
    """Return (alternatives, tasks) values, with `default` for a label that is not in `nodes`."""
    fallback = None if default is None else np.array(default)
    keys = map(to_key, data.alternatives)
    return stack_columns([evaluate(nodes[k]) if k in nodes else fallback for k in keys], len(data))


def overlay_alternatives(data: ChoiceSets, base: Values, updates: Mapping[str, Values]) -> Values:
    """Return (slots, tasks) values: `updates[label]` in that label's cells, and else `base`."""
    layer_by_label = np.zeros(len(data.alternatives), dtype=np.intp)
    updated_indices = [data.get_alternative_index(label) for label in updates]
    layer_by_label[updated_indices] = 1 + np.arange(len(updates))
    shape = data.codes.shape
    layer_indices = layer_by_label[data.codes].reshape(1, -1)
    layers = [
        rearrange_cells(values, lambda x: np.broadcast_to(x, shape).ravel())
        for values in (base, *updates.values())
    ]
    stacked = stack_columns(layers, layer_indices.size)
    return rearrange_cells(
        stacked, lambda x: np.take_along_axis(x, layer_indices, 0).reshape(shape)
    )


def evaluate_by_label(data: ChoiceSets, name: str, changed: Collection[str]) -> Values:
    """Return a derived column, with the expressions that read a `changed` column recomputed."""
    definition = data.origins.definitions[name]
    if definition.default is None:
        values = data.get_raw_column(name)
        nodes = select_readers(changed, definition.by_label)
    else:
        values = data.evaluate_values(definition.default)
        nodes = dict(definition.by_label)
    evaluate = data.evaluate_raw if definition.is_attribute else data.evaluate_values
    results = {node: evaluate(node) for node in set(nodes.values())}
    updates = {label: results[node] for label, node in nodes.items() if data.has_alternative(label)}
    return overlay_alternatives(data, values, updates) if updates else values


def recompute_availability(
    before: ChoiceSets, after: ChoiceSets, column: str, assigned_labels: LabelKeys
) -> Bools:
    """Return the availability after `column` changed: `before.available` itself if it is equal."""
    changed = {column, *after.origins.find_dependents(column)}
    available = before.available
    rows = before.rows
    has_row = rows >= 0 if rows is not None and rows.ndim == 2 else np.ones_like(available)
    dropped_labels = before.origins.dropped_labels
    for label, node in select_readers(changed, before.origins.available).items():
        if label is None and assigned_labels is None and dropped_labels:
            raise _create_dropped_label_error(column, sorted(dropped_labels))
        if label is not None and not before.has_alternative(label) and label not in dropped_labels:
            continue
        previous, current = (
            data.replace_fields(available=has_row, opt_out=None).evaluate_numbers(node)
            for data in (before, after)
        )
        is_changed = has_row & (previous != current) & ~(np.isnan(previous) & np.isnan(current))
        if label is not None and not before.has_alternative(label):
            if assigned_labels is None and (is_changed & (current != 0)).any():
                raise _create_dropped_label_error(column, [label])
            continue
        if label is not None:
            is_changed &= before.codes == before.get_alternative_index(label)
        if is_changed.any():
            faults: list[Fault] = []
            flags = parse_flags(np.where(is_changed, current, 0.0), "available", faults)
            after.replace_fields(missing="refuse").screen_faults(faults)
            available = np.where(is_changed, flags, available)
    return available


def _create_dropped_label_error(column: str, labels: list[str]) -> ChoiceError:
    """Return the error for a change that could make a dropped alternative available."""
    return ChoiceError(
        f"No task offers {format_list(labels)}, so the data has dropped its values, and a change "
        f"to {column!r} cannot make it available. Change the table, and build the data again."
    )
