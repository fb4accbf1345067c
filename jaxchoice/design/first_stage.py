"""The first stage of a control function: least squares pooled over the available alternatives."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from jaxchoice.arrays import Floats
from jaxchoice.data.choices import ChoiceData
from jaxchoice.data.expression import Node, list_columns, substitute_names
from jaxchoice.data.validation import Fault
from jaxchoice.design.factored import DesignColumn, find_non_finite_faults, require_complete
from jaxchoice.design.formula import Formula, parse_terms
from jaxchoice.design.inspection import list_utility_nodes
from jaxchoice.design.state import FirstStageState, State
from jaxchoice.design.terms import TermEncoder
from jaxchoice.errors import ChoiceError, NotIdentifiedError, format_list

COLLINEARITY_TOLERANCE = 1e-13
"""The smallest eigenvalue of the regressors' scaled cross products that counts as positive."""
STEP_SIZE = 1e-4
"""Of a coefficient's finite difference, as the share of the residual's spread that it changes."""


def list_first_stage_nodes(
    data: ChoiceData, name: str, terms: str, definitions: Mapping[str, Node]
) -> list[Node]:
    """Return the expression of the endogenous variable `name`, and then those of its `terms`."""
    formula = Formula(None, (parse_terms("endogenous", terms),))
    outcome = substitute_names(data.parse_expression(name), definitions)
    return [outcome, *list_utility_nodes(formula, definitions)]


def compute_residuals(
    data: ChoiceData,
    name: str,
    terms: str,
    definitions: Mapping[str, Node],
    state: FirstStageState,
) -> tuple[Floats, Floats | None]:
    """Return the residuals (slots, tasks) of `name` in the data before any scenario.

    An empty `state` is filled by a regression on `data`. The second result is then each task's
    influence (tasks, terms) on the coefficients per unit of weight, and otherwise None.
    """
    nodes = list_first_stage_nodes(data, name, terms, definitions)
    columns = {column for node in nodes for column in list_columns(node)}
    is_learned = "coefficients" in state
    if not is_learned:
        state["changes"] = _list_assignments(data) if columns & data.overwritten else []
    unchanged = _restore_unchanged_data(data, columns, state["changes"])
    term_names, arrays = _evaluate_terms(unchanged, nodes[0], name, terms, definitions, state)
    if not is_learned and unchanged is not data:
        _, current = _evaluate_terms(data, nodes[0], name, terms, definitions, state)
        if not np.array_equal(arrays, current):
            raise ChoiceError(
                f"The first stage of {name!r} reads a column that `assign` changed indirectly, so "
                "a scenario could not be told from it. Make that change in the table."
            )
    outcome, regressors = arrays[0], arrays[1:]
    if is_learned:
        return outcome - np.tensordot(state["coefficients"], regressors, 1), None
    weights = data.sample.total_weights
    inverse = _invert_cross_products(regressors, weights, name, term_names)
    coefficients = np.zeros(len(regressors))
    residuals = outcome
    for _ in range(2):  # The second pass removes the rounding error of the normal equations.
        coefficients += inverse @ np.tensordot(regressors, residuals * weights, 2)
        residuals = outcome - np.tensordot(coefficients, regressors, 1)
    residual_squares = (residuals**2).sum(axis=0) @ weights
    if residual_squares <= 1e-20 * ((outcome**2).sum(axis=0) @ weights):
        raise ChoiceError(
            f"The first stage predicts {name!r} exactly, so it leaves no residual. Remove the "
            f"terms that {name!r} is computed from."
        )
    regressor_squares = (regressors**2).sum(axis=1) @ weights
    state["names"] = term_names
    state["coefficients"] = coefficients.tolist()
    state["steps"] = (STEP_SIZE * np.sqrt(residual_squares / regressor_squares)).tolist()
    return residuals, np.einsum("kjn,jn->nk", regressors, residuals) @ inverse


def _list_assignments(data: ChoiceData) -> list[Any]:
    """Return the keywords of each call of `assign` that made `data`, in order."""
    return [columns for method, columns in data.layout.get("changes", ()) if method == "assign"]


def _restore_unchanged_data(data: ChoiceData, columns: set[str], changes: list[Any]) -> ChoiceData:
    """Undo every change to `columns` but the `changes` that prepared the fitted data."""
    if not (overwritten := sorted(columns & data.overwritten)):
        return data
    if _list_assignments(data)[: len(changes)] != changes:
        raise ChoiceError(
            f"The fitted data and this data assign {overwritten[0]!r} differently, so its "
            "unchanged value, which gives the residual, is ambiguous. Repeat the fitted data's "
            "calls of `assign` first, and then those of the scenario."
        )
    unchanged = data.restore_columns()
    for assignments in changes:
        unchanged = unchanged.assign(**assignments)
    return data.with_columns({name: unchanged.get_raw_column(name) for name in overwritten})


def _evaluate_terms(
    data: ChoiceData,
    outcome: Node,
    name: str,
    terms: str,
    definitions: Mapping[str, Node],
    state: FirstStageState,
) -> tuple[list[str], Floats]:
    """Return the regressors' names, and the outcome and regressors (1 + terms, slots, tasks)."""
    part = parse_terms("endogenous", terms)
    faults: list[Fault] = []
    encoder = TermEncoder(data, state.setdefault("terms", State()), definitions, faults)
    columns = [
        DesignColumn(name, name, partial(data.evaluate_numbers, outcome), list_columns(outcome)),
        *[DesignColumn("Intercept", "Intercept", partial(np.ones, ()))] * part.intercept,
        *encoder.encode_part(part, intercept=part.intercept),
    ]
    arrays = np.empty((len(columns), *data.available.shape))
    for column, values in zip(columns, arrays, strict=True):
        values[:] = np.where(data.cell_mask, column.compute(), 0.0)
        if not (is_finite := np.isfinite(values)).all():
            faults += find_non_finite_faults(data, column, ~is_finite)
    require_complete(data, faults)
    return [column.name for column in columns[1:]], arrays


def _invert_cross_products(
    regressors: Floats, weights: Floats, name: str, term_names: list[str]
) -> Floats:
    """Return (Z′WZ)⁻¹, or raise if the `regressors` Z are collinear."""
    products = np.tensordot(regressors * weights, regressors, ((1, 2), (1, 2)))
    scale = np.sqrt(np.diagonal(products).clip(1e-300))
    values, vectors = np.linalg.eigh(products / scale / scale[:, None])
    if values[0] < COLLINEARITY_TOLERANCE:
        collinear = [
            x for x, weight in zip(term_names, vectors[:, 0], strict=True) if abs(weight) > 1e-4
        ]
        raise NotIdentifiedError(
            f"In the first stage of {name!r}, {format_list(collinear)} are collinear or always 0. "
            "Remove one of them."
        )
    return np.asarray((vectors / values) @ vectors.T / scale / scale[:, None])
