"""The dependency graph of derived columns, through which an assignment propagates."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from graphlib import TopologicalSorter
from typing import TypeAlias, TypeVar

from jaxchoice.data.expression import Name, Node, list_columns, substitute_names

Label = TypeVar("Label")
LabelKeys: TypeAlias = Collection[str] | None
"""The keys of a subset of the alternatives, or None for all."""

_SNAPSHOT_PREFIX = "<snapshot "
OVERWRITTEN_PREFIX = f"{_SNAPSHOT_PREFIX}of the first "
"""Begins the name of a snapshot that is kept although no definition reads it."""


def name_snapshot(column: str, version: int) -> str:
    """Return the name of a hidden column that holds `column` as it was before an assignment."""
    return f"{_SNAPSHOT_PREFIX}{version} of {column}>"


def is_snapshot(name: str) -> bool:
    """Return whether `name` is that of a hidden column with earlier values."""
    return name.startswith(_SNAPSHOT_PREFIX)


@dataclass(frozen=True, eq=False)
class Definition:
    """The expressions of a computed column. Cells that have none keep their values."""

    default: Node | None = None
    by_label: Mapping[str, Node] = field(default_factory=dict)
    """These override `default` in the cells of their alternatives."""
    is_attribute: bool = False

    @cached_property
    def inputs(self) -> frozenset[str]:
        """The columns that the expressions read directly."""
        nodes = [*self.by_label.values(), *([] if self.default is None else [self.default])]
        return frozenset(name for node in nodes for name in list_columns(node))

    @property
    def is_alias(self) -> bool:
        """Whether the column is a plain copy of another."""
        return isinstance(self.default, Name) and not self.by_label

    def rename_inputs(self, names: Mapping[str, str]) -> "Definition":
        """Return the definition with each column in `names` replaced by its new name."""
        nodes: dict[str, Node] = {old: Name(new) for old, new in names.items()}
        default = None if self.default is None else substitute_names(self.default, nodes)
        by_label = {label: substitute_names(node, nodes) for label, node in self.by_label.items()}
        return replace(self, default=default, by_label=by_label)


@dataclass(frozen=True, eq=False, kw_only=True)
class Origins:
    """The expressions from which a data set's derived columns and availability were computed."""

    definitions: Mapping[str, Definition] = field(default_factory=dict)
    """The definitions of attributes, assigned columns and snapshots. The graph is acyclic."""
    attributes: Mapping[str, Mapping[str, Node]] = field(default_factory=dict)
    """The attributes of wide data as written, for each label that no `assign` has replaced."""
    available: Mapping[str | None, Node] = field(default_factory=dict)
    """The availability expression of each label, or of all labels under the key None."""
    dropped_labels: frozenset[str] = frozenset()
    """The labels whose cells were removed because no task offered them."""
    version: int = 0
    """The number of assignments so far, which makes the names of snapshots unique."""

    def find_node_inputs(self, nodes: Iterable[Node]) -> frozenset[str]:
        """Return the columns that `nodes` read, directly or indirectly."""
        return self.find_inputs(name for node in nodes for name in list_columns(node))

    def find_inputs(self, columns: Iterable[str]) -> frozenset[str]:
        """Return `columns` and their direct and indirect inputs."""
        visited = set(columns)
        pending = list(visited)
        while pending:
            if definition := self.definitions.get(pending.pop()):
                pending += definition.inputs - visited
                visited |= definition.inputs
        return frozenset(visited)

    def find_dependents(self, column: str) -> list[str]:
        """Return the direct and indirect dependents of `column`, in evaluation order."""
        affected = {column}
        dependents = []
        for name in self.evaluation_order:
            if not affected.isdisjoint(self.definitions[name].inputs):
                affected.add(name)
                dependents.append(name)
        return dependents

    @cached_property
    def evaluation_order(self) -> list[str]:
        """The derived columns in topological order."""
        graph = {name: sorted(x.inputs) for name, x in self.definitions.items()}
        return [name for name in TopologicalSorter(graph).static_order() if name in graph]

    def define_column(self, name: str, definition: Definition, labels: LabelKeys) -> "Origins":
        """Return the graph with `name` redefined, which replaces an attribute for `labels`."""
        attributes = dict(self.attributes)
        if name in attributes:
            items = attributes[name].items()
            attributes[name] = {k: x for k, x in items if labels is not None and k not in labels}
        definitions = {**self.definitions, name: definition}
        if all(is_snapshot(x) and x not in definitions for x in definition.inputs):
            del definitions[name]  # No input can change any more.
        return replace(
            self, definitions=definitions, attributes=attributes, version=self.version + 1
        )

    def freeze_dependents(self, column: str, *, keep_attributes: bool) -> "Origins":
        """Return the graph with nothing following `column`, except optionally the attributes.

        `keep_attributes` also keeps the availability. This replays assignments in old saved fits.
        """

        def select_nodes(nodes: Mapping[Label, Node]) -> dict[Label, Node]:
            return {
                k: x for k, x in nodes.items() if keep_attributes or column not in list_columns(x)
            }

        attributes = {name: select_nodes(nodes) for name, nodes in self.attributes.items()}
        frozen = {
            name: Definition(by_label=attributes.get(name, {}), is_attribute=True)
            for name in self.find_dependents(column)
        }
        return replace(
            self,
            definitions={**self.definitions, **frozen},
            attributes=attributes,
            available=select_nodes(self.available),
        )


def select_readers(columns: Collection[str], nodes: Mapping[Label, Node]) -> dict[Label, Node]:
    """Return the entries of `nodes` that read any of `columns`."""
    return {k: x for k, x in nodes.items() if any(name in columns for name in list_columns(x))}
