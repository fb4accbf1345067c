"""The `constraints` keyword: from text to linear constraints on a problem's parameters."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, cast

import numpy as np

from jaxchoice.arrays import Floats
from jaxchoice.core.constraints import Constraint, FeasibleRegion, Relation
from jaxchoice.core.problem import Parameter, Problem
from jaxchoice.data import expression
from jaxchoice.design.expressions import extract_linear_form
from jaxchoice.errors import ChoiceError, format_list
from jaxchoice.models.assembly import select_parameters

MAX_CONSTRAINTS = 1_000
GIVEN_VALUE_TOLERANCE = 1e-6
"""The relative violation that values passed to `with_params` may have."""

_RELATION_TOKENS = re.compile(r"`[^`]*`|(?P<relation>[<>=!]=|[<>=])")
_RELATIONS: dict[str, Relation] = {"=": "=", "==": "=", "<=": "<=", ">=": ">="}


def parse_constraints(texts: Sequence[str] | None) -> list[Constraint]:
    """Parse each relation, or chain of relations. A name may still be that of a term."""
    if not isinstance(texts, Sequence | None) or not all(isinstance(x, str) for x in texts or ()):
        raise ChoiceError(
            '`constraints` must be a list of text, such as ["b.x = b.y", "b.z <= 0"].'
        )
    return [constraint for text in texts or () for constraint in _parse_chain(text)]


def _parse_chain(text: str) -> Iterator[Constraint]:
    """Yield one constraint for each pair of adjacent sides of `text`."""
    matches = [x for x in _RELATION_TOKENS.finditer(text) if x["relation"]]
    if not matches or any(x[0] not in _RELATIONS for x in matches):
        raise ChoiceError(
            f"The constraint {text!r} must compare two sides with =, <= or >=, as in 'b.x <= b.y'."
        )
    starts = [0, *(x.end() for x in matches)]
    ends = [*(x.start() for x in matches), len(text)]
    sides = [text[start:end].strip() for start, end in zip(starts, ends, strict=True)]
    for match, (left, right) in zip(matches, pairwise(sides), strict=True):
        weights = _parse_side(left, text)
        for name, weight in _parse_side(right, text).items():
            weights[name] = weights.get(name, 0.0) - weight
        limit = 0.0 - weights.pop(None, 0.0)
        nonzero = {name: weight for name, weight in weights.items() if name and weight}
        if not nonzero:
            raise ChoiceError(f"The constraint {text!r} names no parameter. Write one as b.name.")
        yield Constraint(f"{left} {match[0]} {right}", nonzero, _RELATIONS[match[0]], limit)


def _parse_side(side: str, text: str) -> dict[str | None, float]:
    """Return each parameter's multiplier in `side`, and its constant under the key None."""
    try:
        node = expression.parse_expression(side)
    except ChoiceError as error:
        raise ChoiceError(
            f"In the constraint {text!r}: {error} Write a name with a colon as b.`asc:air`."
        ) from None
    bare_names = {x: expression.Parameter(x) for x in expression.list_columns(node)}
    form = extract_linear_form(expression.substitute_names(node, bare_names))
    no_scope = cast(expression.Scope, None)  # The multipliers hold no name.
    weights = {
        k: float(expression.evaluate_expression(x, no_scope)) for k, x in (form or {}).items()
    }
    if form is None or not np.isfinite(list(weights.values())).all():
        raise ChoiceError(
            f"The constraint {text!r} is not linear in the parameters with finite multipliers. "
            "Write a ratio such as b.x / b.y = 2 as b.x = 2*b.y."
        )
    return weights


def resolve_constraints(
    constraints: Sequence[Constraint], parameters: Sequence[Parameter]
) -> list[Constraint]:
    """Replace each term's name by its parameters, with one constraint for each of them."""
    resolved = []
    for constraint in constraints:
        members = {
            name: [parameters[k].name for k in select_parameters(parameters, name, "constraints")]
            for name in constraint.weights
        }
        count = max(map(len, members.values()))
        if any(len(names) not in (1, count) for names in members.values()):
            raise ChoiceError(
                f"The terms in the constraint {constraint.label!r} have different numbers of "
                "parameters. Name the parameters."
            )
        for index in range(count):
            weights: dict[str, float] = {}
            for name, weight in constraint.weights.items():
                member = members[name][index % len(members[name])]
                weights[member] = weights.get(member, 0.0) + weight
            varying = ", ".join(names[index] for names in members.values() if len(names) > 1)
            label = f"{constraint.label} ({varying})" if varying else constraint.label
            nonzero = {name: weight for name, weight in weights.items() if weight}
            resolved.append(replace(constraint, label=label, weights=nonzero))
    if len(resolved) > MAX_CONSTRAINTS:
        raise ChoiceError(
            f"The model has {len(resolved):,} constraints, and the limit is {MAX_CONSTRAINTS:,}. "
            "Use `bounds` and `fixed` for those on one parameter."
        )
    return resolved


def impose_constraints(problem: Problem, constraints: Sequence[Constraint]) -> Problem:
    """Return `problem` under `constraints`. One with a single parameter becomes its bound."""
    if not constraints:
        return replace(problem, constraints=()) if problem.constraints else problem
    _require_consistent(problem.parameters, constraints)
    by_name = {x.name: x for x in problem.parameters}
    for constraint in constraints:
        if len(constraint.weights) == 1:
            (name,) = constraint.weights
            by_name[name] = _apply_bound(by_name[name], constraint)
    problem = replace(problem, parameters=tuple(by_name.values()), constraints=tuple(constraints))
    if problem.feasible_region is None:
        return problem
    return replace(
        problem,
        canonicalize=problem.canonicalize and partial(_relabel_if_feasible, problem.canonicalize),
        align=problem.align and partial(_relabel_if_feasible, problem.align),
    )


def _apply_bound(parameter: Parameter, constraint: Constraint) -> Parameter:
    """Return `parameter` with the bound or the fixed value that `constraint` gives it."""
    if parameter.fixed:
        return parameter
    weight = constraint.weights[parameter.name]
    value = constraint.limit / weight + 0.0
    is_lower = (constraint.relation == ">=") == (weight > 0)
    lower = max(parameter.lower, value) if is_lower else parameter.lower
    upper = parameter.upper if is_lower else min(parameter.upper, value)
    if constraint.relation == "=" or lower >= upper:
        return replace(parameter, start=value, fixed=True)
    return replace(parameter, lower=lower, upper=upper)


def _relabel_if_feasible(
    relabel: Callable[..., Floats], objective: Any, points: Floats, *arguments: Floats
) -> Floats:
    """Apply `canonicalize` or `align` in the rows where its result satisfies the constraints."""
    relabeled = relabel(objective, points, *arguments)
    return np.where(objective.is_feasible(relabeled)[:, None], relabeled, points)


def _require_consistent(parameters: Sequence[Parameter], constraints: Sequence[Constraint]) -> None:
    """Raise, naming a contradictory subset, unless some point satisfies everything."""
    region = FeasibleRegion.from_constraints(constraints, {x.name: x.scale for x in parameters}, {})
    lower = np.array([x.start if x.fixed else x.lower for x in parameters], dtype=float)
    upper = np.array([x.start if x.fixed else x.upper for x in parameters], dtype=float)
    origin = np.clip(0.0, lower, upper)
    is_violated = region.find_violated(origin)
    if not is_violated.any() or region.project_point(origin, lower, upper) is not None:
        return
    rows, columns = region.find_conflict(lower, upper)
    if (is_constant := is_violated & ~region.matrix.any(axis=1)).any():
        rows = np.flatnonzero(is_constant)[:1]
        columns = columns[:0]
    causes = [repr(constraints[row].label) for row in rows]
    for parameter in (parameters[index] for index in columns):
        causes.append(
            f"{parameter.name!r} fixed at {parameter.start:g}"
            if parameter.fixed
            else f"the bounds of {parameter.name!r}, {parameter.lower:g} to {parameter.upper:g}"
        )
    raise ChoiceError(
        f"The constraints contradict each other: no values satisfy {' and '.join(causes)}. "
        "Remove or change one of them."
    )


def require_satisfied(constraints: Sequence[Constraint], values: Mapping[str, float]) -> None:
    """Raise if `values` violate a constraint all of whose parameters they name."""
    for constraint in constraints:
        if not constraint.weights.keys() <= values.keys():
            continue
        terms = np.array([weight * values[name] for name, weight in constraint.weights.items()])
        excess = terms.sum() - constraint.limit
        violation = {"=": abs(excess), "<=": excess, ">=": -excess}[constraint.relation]
        if violation > GIVEN_VALUE_TOLERANCE * abs(terms).sum() + 1e-12:
            raise ChoiceError(
                f"The values of {format_list(constraint.weights)} violate the constraint "
                f"{constraint.label!r}. Change them, or remove it."
            )


def require_nonrandom(
    constraints: Sequence[Constraint], random_names: Collection[str], *, is_wtp_space: bool
) -> None:
    """Raise if a wrapped model's constraint names a coefficient that a mixture redefines."""
    for constraint in constraints:
        if is_wtp_space or not constraint.weights.keys().isdisjoint(random_names):
            raise ChoiceError(
                f"The wrapped model's constraint {constraint.label!r} cannot hold for every "
                "person, because its coefficients are random. To constrain the parameters of "
                "their distributions, pass it to the outermost model."
            )


def require_unconstrained(problem: Problem, feature: str) -> None:
    """Raise if a constraint links free parameters. `feature` is the subject of the error."""
    if problem.feasible_region is not None:
        labels = [x.label for x in problem.constraints if len(x.weights) > 1]
        raise ChoiceError(
            f"{feature} cannot apply constraints that link parameters: {format_list(labels)}. "
            "Remove them; for an equality, use one parameter in both terms of the utility."
        )
