"""The syntax tree of an expression, and its traversal."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

from jaxchoice.errors import ChoiceError

MAX_LENGTH = 100_000
"""The most characters in an expression, and the most nodes in its tree."""

MAX_DEPTH = 50
"""The most levels of nesting in the text of an expression."""

COMPARISONS = ("==", "!=", "<=", ">=", "<", ">")


@dataclass(frozen=True)
class Constant:
    """A numeric or string literal."""

    value: float | str
    """An int only for an integer that float64 may round."""


@dataclass(frozen=True)
class Name:
    """A reference to a column."""

    name: str


@dataclass(frozen=True)
class Parameter:
    """A reference to a model parameter, written `b.name`."""

    name: str


@dataclass(frozen=True)
class Call:
    """A function or an operator. A sum holds all of its terms, so that long sums stay shallow."""

    function: str
    arguments: tuple["Node", ...]
    keywords: tuple[tuple[str, "Node"], ...] = ()


Node: TypeAlias = Constant | Name | Parameter | Call


def require_tree_size(root: Node) -> Node:
    """Return `root`, or refuse it if it is too large or too deep.

    Chained comparisons and definitions repeat subtrees, so short text can expand exponentially.
    """
    stack = [(root, 0)]
    node_count = 0
    while stack:
        node, depth = stack.pop()
        node_count += 1
        if node_count > MAX_LENGTH or depth > 2 * MAX_DEPTH:
            raise ChoiceError("An expression is too large once expanded. Simplify it.")
        if isinstance(node, Call):
            stack += [(argument, depth + 1) for argument in node.arguments]
    return root


def walk_tree(root: Node) -> Iterator[Node]:
    """Yield `root` and its descendants in pre-order."""
    yield root
    if isinstance(root, Call):
        for argument in root.arguments:
            yield from walk_tree(argument)


def list_columns(root: Node) -> list[str]:
    """Return the distinct column names, in order of first appearance."""
    return list(dict.fromkeys(node.name for node in walk_tree(root) if isinstance(node, Name)))


def list_parameters(root: Node) -> list[str]:
    """Return the distinct parameter names, in order of first appearance."""
    return list(dict.fromkeys(node.name for node in walk_tree(root) if isinstance(node, Parameter)))


def substitute_names(root: Node, definitions: Mapping[str, Node]) -> Node:
    """Return the tree with each name in `definitions` replaced by its definition."""

    def substitute_node(node: Node) -> Node:
        """Substitute recursively, without the size check."""
        if isinstance(node, Call):
            return replace(node, arguments=tuple(map(substitute_node, node.arguments)))
        return definitions.get(node.name, node) if isinstance(node, Name) else node

    return require_tree_size(substitute_node(root)) if definitions else root
