"""A formula, or a dict of expressions by alternative, to a design."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

from jaxchoice.data.choices import ChoiceData
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.expression import (
    Call,
    Node,
    Parameter,
    list_parameters,
    parse_expression,
    substitute_names,
)
from jaxchoice.design.copies import add_copy_constants, find_copies, find_original_codes
from jaxchoice.design.expressions import ALL_ALTERNATIVES, add_expressions, sum_nodes
from jaxchoice.design.factored import Design, DesignBuilder, DesignColumn, require_parameter_limit
from jaxchoice.design.formula import Formula, FormulaPart, parse_formula
from jaxchoice.design.history import resolve_history_calls
from jaxchoice.design.state import State
from jaxchoice.design.terms import TermEncoder, is_piecewise
from jaxchoice.errors import ChoiceError, suggest_nearest
from jaxchoice.io.columns import to_key

Utility: TypeAlias = str | Mapping[Any, str]

_ONES = partial(np.ones, (), dtype=bool)


def parse_utility(utility: Utility, defined: Mapping[str, Node]) -> Formula | dict[str, Node]:
    """Parse a formula into exactly three parts, or a dict into expressions by alternative."""
    if isinstance(utility, Mapping):
        if len({to_key(label) for label in utility}) < len(utility):
            raise ChoiceError("The utility names one alternative twice, as a number and as text.")
        return {
            to_key(label): substitute_names(parse_expression(text), defined)
            for label, text in utility.items()
        }
    if not isinstance(utility, str):
        raise ChoiceError("A utility is a formula, or a dict of expressions by alternative.")
    formula = parse_formula(utility)
    if len(formula.parts) > 3:
        raise ChoiceError("A formula has at most three parts: generic | person | by alternative.")
    return replace(formula, parts=(*formula.parts, FormulaPart(), FormulaPart())[:3])


def has_specific_terms(utility: Formula | dict[str, Node], data: ChoiceData) -> bool:
    """Return whether a term, other than an opt-out's, belongs to a particular alternative."""
    if isinstance(utility, Formula):
        generic, person, specific = utility.parts
        has_constants = data.is_labelled and _has_constants(generic, person)
        return has_constants or bool(person.terms or specific.terms)
    return bool(
        utility.keys() - {ALL_ALTERNATIVES, None if data.opt_out is None else to_key(data.opt_out)}
    )


def _has_constants(generic: FormulaPart, person: FormulaPart) -> bool:
    """Return whether a formula has alternative-specific constants.

    A lone 0 in the first part only means no generic terms. As in R, `x - 1` equals `x | 0`.
    """
    return person.intercept and (generic.intercept or not generic.terms)


def build_choice_design(
    utility: Formula | dict[str, Node],
    data: ChoiceData,
    state: State,
    defined: Mapping[str, Node],
    base: Hashable | None,
    *,
    relative: bool = True,
) -> Design:
    """Build a choice model's design. `data` must be aligned if the utility has specific terms."""
    if not data.is_labelled and state.get("alternatives") is not None:
        raise ChoiceError(
            "The model distinguishes alternatives, and data without `alternative` only numbers the "
            "rows of each task. Build the data with `alternative`, or use a logit with generic "
            "terms only (for jc.Custom, generic=True)."
        )
    builder = DesignBuilder(data, data.available, relative, data.outcome.get("chosen"))
    if isinstance(utility, Formula):
        _add_formula(builder, utility, data, state, defined, base)
        add_copy_constants(builder, data, state)
        return builder.build_design()
    resolved = {data.resolve_alias(label): node for label, node in utility.items()}
    if len(resolved) < len(utility):
        raise ChoiceError("The utility names one alternative twice, by its code and by its label.")
    utility = resolved
    for label in utility.keys() - {ALL_ALTERNATIVES, state.get("opt_out")}:
        data.get_alternative_index(label)
    for label, original in state.get("copies", {}).items():
        if original in utility and data.has_alternative(label):
            utility[label] = utility[original]
    add_expressions(
        builder, {k: resolve_history_calls(node, data) for k, node in utility.items()}, data
    )
    add_copy_constants(builder, data, state)
    return builder.build_design()


def _extract_nonlinear_terms(
    part: FormulaPart, encoder: TermEncoder, design: Design
) -> FormulaPart:
    """Move terms with a parameter, such as `boxcox(x, b.power)`, to `design.nonlinear`."""
    linear = []
    nonlinear = []
    for term in part.terms:
        nodes = [encoder.resolve_factor(factor) for factor in term]
        if any(map(list_parameters, nodes)):
            if any(map(is_piecewise, term)):
                raise ChoiceError(
                    "In a formula, piecewise() cannot share a term with a parameter. Write each "
                    "segment as I(piecewise(x, lower, upper)), or with min() and max()."
                )
            coefficient = Parameter(":".join(factor.text for factor in term))
            nonlinear.append(Call("*", (coefficient, reduce(lambda *x: Call("*", x), nodes))))
        else:
            linear.append(term)
    if nonlinear:
        design.nonlinear[ALL_ALTERNATIVES] = sum_nodes(nonlinear)
    return replace(part, terms=tuple(linear))


def _add_formula(
    builder: DesignBuilder,
    formula: Formula,
    data: ChoiceData,
    state: State,
    defined: Mapping[str, Node],
    base: Hashable | None,
) -> None:
    """Add the constants and the three parts of `formula` to `builder`."""
    generic, person, specific = formula.parts
    labels = [to_key(label) for label in data.alternatives]
    copies = find_copies(data, state)
    fitted_slots = [(j, label) for j, label in enumerate(labels) if j not in copies]
    original_codes = find_original_codes(data, state)[:, None]
    reference = fitted_slots[0][1] if base is None else data.resolve_alias(base)
    if has_specific_terms(formula, data) and reference not in labels:
        raise ChoiceError(f"base={base!r} is not an alternative. {suggest_nearest(base, labels)}")
    attribute_mask = None if data.opt_out is None else data.cell_mask

    def name_by_alternative(column: DesignColumn) -> tuple[DesignColumn, dict[str, int]]:
        return column, {f"{column.name}:{x}": j for j, x in fitted_slots if x != reference}

    def add_by_alternative(columns: list[tuple[DesignColumn, dict[str, int]]]) -> None:
        if not copies:
            builder.add_variables(columns)
            return
        # A variable's coefficient belongs to one slot, and an attribute's may belong to several.
        builder.add_attributes(
            [(x, name, original_codes == j) for x, slots in columns for name, j in slots.items()]
        )

    # A model fitted without labels has no constants, whatever data it predicts.
    has_constants = _has_constants(generic, person) and state.get("alternatives", ()) is not None
    if has_constants:
        require_parameter_limit(len(labels) - 1)
        column, slots = name_by_alternative(DesignColumn("asc", "asc", _ONES))
        add_by_alternative([(column, slots)])
        if copies:
            builder.design.other_constants |= slots.keys()
        else:
            builder.design.constants = slots
    elif opt_out := state.get("opt_out"):
        is_opt_out = partial(np.equal, data.codes, data.opt_out_index)
        builder.add_attributes([(DesignColumn("asc", "asc", is_opt_out), f"asc:{opt_out}", None)])
        builder.design.other_constants.add(f"asc:{opt_out}")

    attribute_encoder = TermEncoder(data, state, defined, builder.faults)
    generic = _extract_nonlinear_terms(generic, attribute_encoder, builder.design)
    # Against an opt-out, which has no attributes, nothing cancels.
    columns = attribute_encoder.encode_part(
        generic, intercept=True, generic=not state.get("opt_out")
    )
    builder.add_attributes([(column, column.name, attribute_mask) for column in columns])
    variable_encoder = TermEncoder(data, state, defined, builder.faults, by_task=True)
    add_by_alternative(
        [*map(name_by_alternative, variable_encoder.encode_part(person, intercept=has_constants))]
    )
    labelled_slots = [(j, label) for j, label in fitted_slots if label != state.get("opt_out")]
    for column in attribute_encoder.encode_part(specific, intercept=True):
        require_parameter_limit(len(builder.design.coefficients) + len(labelled_slots))
        builder.add_attributes(
            [(column, f"{column.name}:{x}", original_codes == j) for j, x in labelled_slots]
        )


def build_regression_design(
    part: FormulaPart,
    data: Dataset,
    state: State,
    defined: Mapping[str, Node],
    *,
    intercept: bool = True,
) -> Design:
    """Build a one-slot design. Pass `intercept=False` if the family has its own, as cut points."""
    builder = DesignBuilder(data, np.ones((1, len(data)), dtype=bool))
    encoder = TermEncoder(data, state, defined, builder.faults, by_task=True)
    columns = list(encoder.encode_part(part, intercept=part.intercept or not intercept))
    if intercept and part.intercept:
        columns.insert(0, DesignColumn("Intercept", "Intercept", _ONES))
        builder.design.constants = {"Intercept": 0}
    builder.add_variables([(column, {column.name: 0}) for column in columns])
    return builder.build_design()
