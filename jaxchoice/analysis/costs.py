"""A check, on the utility's expressions, that a parameter is the marginal utility of money."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import Any

from jaxchoice.data.expression import (
    COMPARISONS,
    Call,
    Constant,
    Name,
    Node,
    list_columns,
    list_parameters,
    parse_expression,
    substitute_names,
    walk_tree,
)
from jaxchoice.design.expressions import ALL_ALTERNATIVES, extract_linear_form, iterate_summands
from jaxchoice.design.formula import Formula
from jaxchoice.errors import ChoiceError, format_list, suggest_nearest
from jaxchoice.models.model import Model
from jaxchoice.models.traits import get_base_state
from jaxchoice.results.fit import Fit
from jaxchoice.results.parameter_roles import strip_class_suffix
from jaxchoice.results.parameter_scales import find_nonlinear_parameters

_INDICATORS = (*COMPARISONS, "and", "or", "not", "in")
_AFFINE_FUNCTIONS = ("+", "-", "I", "center")
"""`scale` and `standardize` are left out, because they change the cost's unit."""
_NONLINEAR_FUNCTIONS = ("log", "log1p", "log2", "log10", "exp", "sqrt", "**", "boxcox")
_REMEDY = (
    "A ratio of coefficients needs a utility that is linear in the cost, with one coefficient. "
    "For the marginal rate at given values, pass them in `at`."
)


@dataclass(frozen=True)
class _Term:
    """One coefficient's contribution to one alternative's utility."""

    alternative: str
    name: str
    """The formula's term, the parameter of an expression, or "" for an offset."""
    node: Node
    """What the coefficient multiplies."""


def require_linear_cost(fit: Fit, cost: str, *, all_alternatives: bool) -> None:
    """Refuse a `cost` whose column is transformed, is interacted, or enters another term.

    Unless `all_alternatives`, other terms count only in the utilities that contain `cost`.
    """
    model = fit.model.base_model
    stem = strip_class_suffix(cost)
    params = fit.params.rename(strip_class_suffix).groupby(level=0).first()
    state = None if fit.state is None else get_base_state(fit.state)
    if not model.has_constant_slope(stem, params, state):
        raise ChoiceError(
            f"In the model's function, {cost!r} is not the constant slope of any column, so it is "
            f"not the utility of money. {_REMEDY}"
        )
    terms = list(_list_terms(model))
    term_name = (
        _find_term_name(stem, terms) if isinstance(model.parse_specification(), Formula) else stem
    )
    cost_terms = [x for x in terms if x.name == term_name]
    sources = _parse_sources(fit.facts.get("data", {}))
    conflicts: list[str] = []
    for term in cost_terms:
        columns = _find_money_columns(term.node, sources)
        if columns is None or stem.startswith(f"{term_name}["):
            raise ChoiceError(
                f"{cost!r} multiplies a nonlinear, standardized or interacted function of "
                f"{format_list(list(dict.fromkeys(list_columns(term.node))))}, so it is not the "
                f"utility of money. {_REMEDY}"
            )
        conflicts += [
            other.name or "an offset"
            for other in terms
            if other.name != term_name
            and (all_alternatives or _has_common_alternative(term, other))
            and columns & _expand_columns(other.node, sources)
        ]
    if all_alternatives:
        members = fit.facts.get("terms", {}).get(term_name, [])
        conflicts += [x for x in members or _list_siblings(fit, term_name, stem) if x != cost]
    if conflicts := list(dict.fromkeys(conflicts)):
        raise ChoiceError(
            f"The column behind {cost!r} also enters {format_list(conflicts)}, "
            f"so that coefficient alone is not the utility of money. {_REMEDY}"
        )


def is_linear_cost(fit: Fit, cost: str, *, all_alternatives: bool) -> bool:
    """Return whether `cost` names a parameter that is minus the marginal utility of money."""
    stems = {strip_class_suffix(name) for name in fit.params.index}
    if cost not in stems or cost in find_nonlinear_parameters(fit):
        return False
    try:
        require_linear_cost(fit, cost, all_alternatives=all_alternatives)
    except ChoiceError:
        return False
    return True


def find_cost_columns(fit: Fit, cost: str) -> list[str]:
    """Return the columns that may hold the money behind `cost`: a column, term or parameter."""
    terms = list(_list_terms(fit.model.base_model))
    sources = _parse_sources(fit.facts.get("data", {}))
    columns = [cost]
    if not any(cost in _expand_columns(x.node, sources) for x in terms):
        name = _find_term_name(cost, terms)
        nodes = [x.node for x in terms if name in x.name.split(" and ")]
        columns = list(dict.fromkeys(column for x in nodes for column in list_columns(x)))
    if not columns and cost in fit.params.index:
        columns = list(fit.model.base_model.opaque_columns)
    if not columns:
        raise ChoiceError(
            f"cost={cost!r} is neither a column that the utility reads nor a coefficient. "
            f"{suggest_nearest(cost, fit.params.index)}"
        )
    resolved = []
    for column in columns:
        is_transformed = _find_money_columns(Name(column), sources) is None
        inputs = _expand_columns(Name(column), sources) - {column}
        resolved += sorted(inputs) if is_transformed else [column]
    return list(dict.fromkeys(resolved))


def find_cost_parameters(fit: Fit, columns: Collection[str]) -> list[str]:
    """Return the parameters of the terms that read any of `columns`."""
    terms = list(_list_terms(fit.model.base_model))
    sources = _parse_sources(fit.facts.get("data", {}))
    cost_terms = [x for x in terms if _expand_columns(x.node, sources).intersection(columns)]
    names = {name for x in cost_terms for name in x.name.split(" and ")}
    return [x for x in fit.params.index if _find_term_name(strip_class_suffix(x), terms) in names]


def list_noncost_columns(fit: Fit, cost_columns: Collection[str]) -> list[str]:
    """Return the columns of the terms that read none of `cost_columns`."""
    by_term = (list_columns(x.node) for x in _list_terms(fit.model.base_model))
    return list(
        dict.fromkeys(x for names in by_term if {*names}.isdisjoint(cost_columns) for x in names)
    )


def list_source_columns(fit: Fit, column: str) -> set[str]:
    """Return the other columns from which the fitted data computed `column`."""
    return _expand_columns(Name(column), _parse_sources(fit.facts.get("data", {}))) - {column}


def _list_siblings(fit: Fit, term_name: str, stem: str) -> list[str]:
    """Return the coefficients of a term by alternative, for a fit that has recorded no `terms`."""
    return [x for x in fit.params.index if term_name != stem and x.startswith(f"{term_name}:")]


def _has_common_alternative(first: _Term, second: _Term) -> bool:
    """Return whether two terms enter the same alternative's utility."""
    labels = {first.alternative, second.alternative}
    return len(labels) == 1 or ALL_ALTERNATIVES in labels


def _list_terms(model: Model) -> Iterator[_Term]:
    """Yield every term of the utility, and each column that a user's function reads."""
    for column in model.opaque_columns:
        yield _Term(
            ALL_ALTERNATIVES,
            "the model's function",
            substitute_names(Name(column), model.definitions),
        )
    utility = model.parse_specification()
    if isinstance(utility, Formula):
        for term in (term for part in utility.parts for term in part.terms):
            factors = [substitute_names(factor.node, model.definitions) for factor in term]
            # An interaction is not linear even if its other factor is an indicator.
            product = reduce(lambda left, right: Call(":", (left, right)), factors)
            yield _Term(ALL_ALTERNATIVES, ":".join(factor.text for factor in term), product)
        return
    for label, node in utility.items():
        for summand in iterate_summands(node):
            for name, multiplier in _split_summand(summand):
                yield _Term(label, name or "", multiplier)


def _split_summand(node: Node) -> Iterator[tuple[str | None, Node]]:
    """Yield each parameter with its multiplier, expanding a parenthesized sum that is scaled."""
    if (form := extract_linear_form(node)) is not None:
        yield from form.items()
        return
    factors = node.arguments if isinstance(node, Call) and node.function == "*" else ()
    sums = [x for x in factors if len([*iterate_summands(x)]) > 1 and list_parameters(x)]
    if len(sums) == 1:
        for summand in iterate_summands(sums[0]):
            yield from _split_summand(summand)
    else:
        yield " and ".join(dict.fromkeys(list_parameters(node))), node


def _find_term_name(parameter: str, terms: list[_Term]) -> str:
    """Return the longest term of a formula that prefixes the parameter's name."""
    candidates = (parameter, re.sub(r"\[[^\[\]]*\]", "", parameter))
    names = [x.name for x in terms if any(f"{y}:".startswith(f"{x.name}:") for y in candidates)]
    return max(names, key=len, default=parameter)


def _find_affine_columns(node: Node) -> set[str] | None:
    """Return the columns in which `node` is affine, or None. An indicator counts as a constant."""
    if not isinstance(node, Call):
        return {node.name} if isinstance(node, Name) else set()
    if node.function in _INDICATORS or not list_columns(node):
        return set()
    arguments = node.arguments[node.function == "where" :]
    parts = [x for x in map(_find_affine_columns, arguments) if x is not None]
    if len(parts) < len(arguments):
        return None
    is_affine = (
        node.function in (*_AFFINE_FUNCTIONS, "where")
        or (node.function == "*" and sum(map(bool, parts)) <= 1)
        or (node.function == "/" and not list_columns(arguments[1]))
    )
    return set().union(*parts) if is_affine else None


def _find_money_columns(node: Node, sources: Mapping[str, list[Node]]) -> set[str] | None:
    """Return the source columns of a linear cost, or None if anything transforms them.

    The data may compute a cost as a product or with a cap, such as price × quantity.
    """
    columns = _find_affine_columns(node)
    if not columns or _is_thresholded(node, columns):
        return None
    pending = list(columns)
    while pending:
        for source in sources.get(pending.pop(), ()):
            if any(map(_is_nonlinear_call, walk_tree(source))):
                return None
            added = (_find_affine_columns(source) or set()) - columns
            columns |= added
            pending += added
    return columns


def _is_thresholded(node: Node, columns: set[str]) -> bool:
    """Return whether an indicator depends on the cost itself, which makes it piecewise."""
    indicators = (x for x in walk_tree(node) if isinstance(x, Call) and x.function in _INDICATORS)
    return any(columns.intersection(list_columns(x)) for x in indicators)


def _is_nonlinear_call(node: Node) -> bool:
    """Return whether the outermost operation of `node` is nonlinear in a column."""
    if not isinstance(node, Call) or not list_columns(node):
        return False
    if node.function == "/":
        return bool(list_columns(node.arguments[1]))
    if node.function == "*":
        return not set(list_columns(node.arguments[0])).isdisjoint(list_columns(node.arguments[1]))
    return node.function in _NONLINEAR_FUNCTIONS and node.arguments[1:] != (Constant(1.0),)


def _expand_columns(node: Node, sources: Mapping[str, list[Node]]) -> set[str]:
    """Return the columns of `node`, and those from which the data computed them."""
    columns: set[str] = set()
    added = set(list_columns(node))
    while added:
        columns |= added
        added = {
            x for name in added for source in sources.get(name, ()) for x in list_columns(source)
        }
        added -= columns
    return columns


def _parse_sources(layout: Mapping[str, Any]) -> dict[str, list[Node]]:
    """Return, by column, the expressions in the fitted data's `attributes` and `assign` calls."""
    assignments = [change for method, change in layout.get("changes", ()) if method == "assign"]
    sources: dict[str, list[Node]] = {}
    for definitions in (layout.get("attributes"), *assignments):
        for name, definition in definitions.items() if isinstance(definitions, Mapping) else ():
            for text in definition.values() if isinstance(definition, Mapping) else [definition]:
                with suppress(ChoiceError):  # A column's own name need not be an expression.
                    node = parse_expression(str(text).replace("{}", "_alternative_"))
                    sources.setdefault(name, []).append(node)
    return sources
