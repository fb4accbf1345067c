"""Assignments, recorded in the dependency graph so that a column follows its inputs."""

from dataclasses import replace
from typing import TypeVar

from jaxchoice.data.column_store import ColumnStore
from jaxchoice.data.dependencies import (
    OVERWRITTEN_PREFIX,
    Definition,
    LabelKeys,
    is_snapshot,
    name_snapshot,
)
from jaxchoice.errors import ChoiceError
from jaxchoice.io.columns import Values

Data = TypeVar("Data", bound=ColumnStore)


def assign_column(data: Data, name: str, change: Definition, values: Values) -> Data:
    """Return `data` with `values` in the column `name`, and with its dependents recomputed.

    Where `change` reads `name` itself, or a column computed from it, it is recorded as reading a
    snapshot from before the assignment. That keeps the graph acyclic and applies the change once.
    """
    origins = data.origins
    previous = origins.definitions
    inputs = origins.find_inputs(change.inputs)
    cycle = [x for x in (name, *origins.find_dependents(name)) if x in inputs]
    if aliases := [x for x in cycle[1:] if previous[x].is_alias and not is_snapshot(x)]:
        raise _create_alias_error(name, aliases[0])
    snapshot_names = {x: name_snapshot(x, origins.version + 1) for x in cycle}
    snapshots = {
        snapshot_names[x]: previous[x].rename_inputs(snapshot_names) for x in cycle if x in previous
    }
    definition = change.rename_inputs(snapshot_names)
    labels: LabelKeys = change.by_label if change.default is None else None
    if labels is not None and name in previous:
        by_label = {**previous[name].by_label, **definition.by_label}
        definition = replace(previous[name], by_label=by_label)
    origins = replace(origins, definitions={**previous, **snapshots})
    data = data.with_columns({snapshot_names[x]: data.get_raw_column(x) for x in cycle})
    data = data.replace_fields(origins=origins.define_column(name, definition, labels))
    return _drop_unused_snapshots(data).replace_column(name, values)


def freeze_column(data: Data, name: str) -> Data:
    """Return `data` with the column `name` no longer following its inputs."""
    data.load_columns([name])
    origins = data.origins.define_column(name, Definition(), None)
    return _drop_unused_snapshots(data.replace_fields(origins=origins))


def _drop_unused_snapshots(data: Data) -> Data:
    """Remove the snapshots that no column, attribute or availability reads any more."""
    origins = data.origins
    used_names = origins.find_inputs(name for name in origins.definitions if not is_snapshot(name))
    used_names |= origins.find_node_inputs(origins.available.values())
    used_names |= origins.find_node_inputs(
        x for nodes in origins.attributes.values() for x in nodes.values()
    )
    used_names |= {name for name in data.derived if name.startswith(OVERWRITTEN_PREFIX)}
    unused_names = {name for name in data.derived if is_snapshot(name)} - used_names
    definitions = {name: x for name, x in origins.definitions.items() if name not in unused_names}
    return data.replace_fields(
        derived={name: x for name, x in data.derived.items() if name not in unused_names},
        origins=replace(origins, definitions=definitions),
    )


def _create_alias_error(name: str, alias: str) -> ChoiceError:
    """Return the error for an assignment that reads a plain copy of its own column."""
    return ChoiceError(
        f"The assignment to {name!r} is circular: it reads {alias!r}, a copy that changes with "
        f"{name!r}. If {alias!r} should keep the old values, first call assign({alias}={alias!r}); "
        f"otherwise write the expression without {alias!r}."
    )
