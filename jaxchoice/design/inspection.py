"""Properties of a utility that follow from its text alone."""

from collections.abc import Mapping

from jaxchoice.data.expression import (
    Call,
    Node,
    list_parameters,
    substitute_names,
)
from jaxchoice.design.expressions import extract_linear_form, iterate_summands
from jaxchoice.design.formula import Formula


def list_utility_nodes(
    utility: Formula | dict[str, Node], defined: Mapping[str, Node]
) -> list[Node]:
    """List every expression or factor of a utility, with definitions substituted."""
    if not isinstance(utility, Formula):
        return list(utility.values())
    terms = (term for part in utility.parts for term in part.terms)
    return [substitute_names(factor.node, defined) for term in terms for factor in term]


def list_nonlinear_parameters(
    utility: Formula | dict[str, Node], defined: Mapping[str, Node]
) -> set[str]:
    """Return the names of the parameters that are not linear coefficients."""
    nodes = list_utility_nodes(utility, defined)
    if not isinstance(utility, Formula):
        nodes = [
            x for node in nodes for x in iterate_summands(node) if extract_linear_form(x) is None
        ]
    return {name for node in nodes for name in list_parameters(node)}


def find_jointly_scaled_parameters(utility: Formula | dict[str, Node], parameter: str) -> set[str]:
    """Return the coefficients that share a common multiplier with `parameter`.

    In `b.scale * (b.cost*cost + b.time*time)` these are `cost` and `time`. The result is empty if
    `parameter` also occurs outside such a product.
    """
    names: set[str] = set()
    nodes = () if isinstance(utility, Formula) else utility.values()
    for term in (
        x for node in nodes for x in iterate_summands(node) if parameter in list_parameters(x)
    ):
        factors = term.arguments if isinstance(term, Call) and term.function == "*" else ()
        containing = [x for x in factors if parameter in list_parameters(x)]
        if (
            len(containing) != 1
            or len([*iterate_summands(containing[0])]) < 2
            or not (form := extract_linear_form(containing[0]))
        ):
            return set()
        names |= {name for name in form if name is not None}
    return names
