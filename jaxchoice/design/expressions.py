"""Utilities written as expressions by alternative: their linear part, factored."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from jaxchoice.arrays import Bools, Floats
from jaxchoice.data.choices import ChoiceData
from jaxchoice.data.expression import Call, Constant, Node, Parameter, list_columns, list_parameters
from jaxchoice.data.validation import Fault
from jaxchoice.design.factored import DesignBuilder, DesignColumn
from jaxchoice.io.columns import to_key

ALL_ALTERNATIVES = "*"

LinearForm: TypeAlias = dict[str | None, Node]
"""Each parameter's multiplier; the key None holds the term without a parameter."""

_ZERO = Constant(0.0)
_ONE = Constant(1.0)


def extract_linear_form(node: Node) -> LinearForm | None:
    """Return `node` as a sum of parameters times data, or None if it is not one."""
    if isinstance(node, Parameter):
        return {node.name: _ONE}
    if not isinstance(node, Call) or not list_parameters(node):
        return {None: node}
    if node.keywords:
        return None
    forms = []
    for argument in node.arguments:
        if (form := extract_linear_form(argument)) is None:
            return None
        forms.append(form)
    is_data = [form.keys() == {None} for form in forms]
    match node.function, is_data:
        case "+", _:
            terms = defaultdict(list)
            for form in forms:
                for name, part in form.items():
                    terms[name].append(part)
            return {name: sum_nodes(parts) for name, parts in terms.items()}
        case ("-" | "I", [_]) | ("*", [_, True]) | ("/", [_, True]):
            return {
                name: _apply_operator(node.function, x, *node.arguments[1:])
                for name, x in forms[0].items()
            }
        case "*", [True, _]:
            return {
                name: _apply_operator("*", x, node.arguments[0]) for name, x in forms[1].items()
            }
        case "where", [True, _, _]:
            condition = node.arguments[0]
            _, if_true, if_false = forms
            return {
                name: Call(
                    "where", (condition, if_true.get(name, _ZERO), if_false.get(name, _ZERO))
                )
                for name in if_true | if_false
            }
    return None


def _apply_operator(function: str, first: Node, *operands: Node) -> Node:
    """Build a call, simplifying a multiplication by 1."""
    return operands[0] if function == "*" and first == _ONE else Call(function, (first, *operands))


def iterate_summands(node: Node) -> Iterator[Node]:
    """Yield the terms of a sum, distributing minus signs over parentheses."""
    match node:
        case Call("+", parts):
            for part in parts:
                yield from iterate_summands(part)
        case Call("-", (inner,)):
            yield from (Call("-", (term,)) for term in iterate_summands(inner))
        case _:
            yield node


def sum_nodes(terms: Sequence[Node]) -> Node:
    """Return the sum of one or more nodes."""
    return terms[0] if len(terms) == 1 else Call("+", tuple(terms))


def _split_linear_terms(
    utility: Mapping[str, Node],
) -> tuple[dict[str | None, dict[str, Node]], dict[str, Node]]:
    """Return each linear parameter's multiplier, and the nonlinear terms, by alternative.

    All terms of a parameter that enters any term nonlinearly count as nonlinear.
    """
    linear: dict[str, list[Node]] = defaultdict(list)
    nonlinear: dict[str, list[Node]] = defaultdict(list)
    for label, node in utility.items():
        for term in iterate_summands(node):
            (nonlinear if extract_linear_form(term) is None else linear)[label].append(term)
    nonlinear_names = {
        name for terms in nonlinear.values() for term in terms for name in list_parameters(term)
    }
    multipliers: dict[str | None, dict[str, Node]] = defaultdict(dict)
    for label, terms in linear.items():
        for name, part in (extract_linear_form(sum_nodes(terms)) or {}).items():
            if name is not None and name in nonlinear_names:
                nonlinear[label].append(Call("*", (Parameter(name), part)))
            else:
                multipliers[name][label] = part
    return multipliers, {label: sum_nodes(terms) for label, terms in nonlinear.items()}


def add_expressions(builder: DesignBuilder, utility: Mapping[str, Node], data: ChoiceData) -> None:
    """Add each parameter as an attribute or, where many alternatives share a column, a variable."""
    multipliers, builder.design.nonlinear = _split_linear_terms(utility)
    data.load_columns(name for node in utility.values() for name in list_columns(node))
    if (offset := multipliers.pop(None, None)) is not None:
        builder.add_offset(
            _build_attribute_column("a term without a parameter", offset, data, builder), None
        )
    added_names = _add_variables(builder, multipliers, data)
    columns = [
        _build_attribute_column(str(name), by_label, data, builder)
        for name, by_label in multipliers.items()
        if name not in added_names
    ]
    builder.add_attributes([(column, column.name, None) for column in columns])
    builder.design.other_constants |= {
        column.name for column in columns if set(column.sources) <= {data.alternative}
    }


def _add_variables(
    builder: DesignBuilder, multipliers: Mapping[str | None, Mapping[str, Node]], data: ChoiceData
) -> set[str]:
    """Add as variables the task-level columns with a coefficient in at least half the slots.

    Returns the names of the coefficients that were added.
    """
    if not data.is_aligned:
        return set()
    names_by_node: dict[Node, dict[int, str]] = defaultdict(dict)
    labels = {to_key(label): slot for slot, label in enumerate(data.alternatives)}
    for name, by_label in multipliers.items():
        (label, node), *others = by_label.items()
        if not others and label in labels:
            names_by_node[node].setdefault(labels[label], str(name))
    added_names: set[str] = set()
    for node, names in names_by_node.items():
        if len(names) < 2 or 2 * len(names) < len(labels) - 1:
            continue
        values, varies = data.reduce_to_tasks(data.evaluate_numbers(node))
        if varies.any() or np.isnan(np.asarray(values)).any():
            continue
        slots = {name: slot for slot, name in names.items()}
        column = DesignColumn("", "", partial(np.asarray, values), list_columns(node))
        builder.add_variables([(column, slots)])
        builder.design.constants |= slots if node == _ONE else {}
        added_names |= slots.keys()
    return added_names


def _build_attribute_column(
    name: str, by_label: Mapping[str, Node], data: ChoiceData, builder: DesignBuilder
) -> DesignColumn:
    """Build the attribute whose value in each alternative is that alternative's expression."""

    def compute_values() -> Floats:
        total = np.zeros(data.codes.shape)
        for label, node in by_label.items():
            cell_mask, values = evaluate_for_alternative(label, node, data, builder.faults)
            np.add(total, values, out=total, where=cell_mask)
        return total

    return DesignColumn(
        name, name, compute_values, [x for node in by_label.values() for x in list_columns(node)]
    )


def _is_opt_out(label: str, data: ChoiceData) -> bool:
    """Return whether `label` names the data's opt-out alternative."""
    return data.opt_out is not None and label == to_key(data.opt_out)


def get_cell_mask(label: str, data: ChoiceData) -> Bools:
    """Return the cells (slots, tasks) of the alternative `label`. `*` excludes the opt-out."""
    if label == ALL_ALTERNATIVES:
        return data.cell_mask
    if _is_opt_out(label, data):
        return data.available & ~data.cell_mask
    is_known = label in map(to_key, data.alternatives)
    return np.asarray(
        data.available & (data.codes == (data.get_alternative_index(label) if is_known else -1))
    )


def evaluate_for_alternative(
    label: str, node: Node, data: ChoiceData, faults: list[Fault]
) -> tuple[Bools, Floats]:
    """Return the cell mask of the alternative `label`, and the values of `node`."""
    cell_mask = get_cell_mask(label, data)
    values = data.evaluate_numbers(node)
    if not _is_opt_out(label, data):
        return cell_mask, values
    by_task, varies = data.reduce_to_tasks(values)
    remedy = "The opt-out has no attributes; use variables of the person or the task"
    faults.append(Fault(varies, f"A term in the utility of {label!r} varies", remedy))
    return cell_mask, np.asarray(by_task)
