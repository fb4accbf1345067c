"""Marginal rates of substitution for money, at given values of the columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxchoice.analysis.checks import require_no_intra, to_list
from jaxchoice.analysis.components import evaluate_by_component, select_utilities
from jaxchoice.analysis.costs import (
    find_cost_columns,
    find_cost_parameters,
    list_noncost_columns,
    list_source_columns,
)
from jaxchoice.analysis.ratio_distribution import read_coefficient, require_negative_cost
from jaxchoice.arrays import Floats
from jaxchoice.backend.objective import create_likelihood_objective
from jaxchoice.core.family import Block
from jaxchoice.core.kernel import Kernel
from jaxchoice.data.choices import ChoiceData
from jaxchoice.data.expression import list_columns
from jaxchoice.data.observations import Observations
from jaxchoice.design.expressions import ALL_ALTERNATIVES
from jaxchoice.errors import ChoiceError, format_list, suggest_nearest, warn
from jaxchoice.models.traits import get_base_state
from jaxchoice.results.derived import Derived, compute_delta_errors
from jaxchoice.results.fit import Fit
from jaxchoice.results.parameter_scales import find_distributions

COLUMN_STEP = 1e-4
PARAMETER_STEP = 1e-2
"""In standard errors."""
QUANTILE_BANDWIDTH = 0.01
"""Order statistics within about this probability are averaged, so that a quantile is smooth."""
_PROBE_VALUES = (1.3, 2.9)
"""A rate that is equal at both values of a column that `at` omits does not depend on it."""


def report_invalid_classes(messages: Sequence[str], class_count: int) -> None:
    """Warn of the latent classes in which utility does not decrease with cost; raise if all."""
    if len(messages) == class_count:
        raise ChoiceError(f"{' '.join(messages)} It must be negative.")
    if messages:
        warn(f"{' '.join(messages)} It is not negative, so that class has no values in money.")


def compute_marginal_rates(
    fit: Fit,
    cost: str,
    terms: Sequence[str] | None,
    at: Mapping[str, Any],
    probability: float | None,
) -> dict[str, Derived]:
    """Implement `willingness_to_pay` with `at`. A `probability` of None gives the mean."""
    if not isinstance(at, Mapping) or not all(np.isscalar(x) for x in at.values()):
        raise ChoiceError('`at` must give one value for each column, such as {"income": 30}.')
    if not fit.model.has_alternatives:
        raise ChoiceError(f"`at` needs a choice model. For {fit.model.title}, use fit.derive.")
    task = _Task.create(fit, cost, terms, at)
    varying = task.changed[:1] if probability is None else task.changed
    require_no_intra(fit, find_cost_parameters(fit, varying), "Values in money")
    if probability is None:
        distributions = find_distributions(fit)
        for name in find_cost_parameters(fit, task.changed[:1]):
            if "normal" in distributions.get(name, "").split("_"):
                require_negative_cost(name, read_coefficient(fit, name, fit.parameters["point"]))
    slopes, steps, names = task.compute_slopes(task.values, with_steps=fit.uncertainty is not None)
    rates = _summarize_rates(slopes, probability)
    for name, value in task.probes.items():
        probed = task.compute_slopes({**task.values, name: value}, with_steps=False)[0]
        if not np.allclose(_summarize_rates(probed, probability), rates[:1], 1e-5, 0, True):
            raise ChoiceError(f"The value depends on {name!r}. Give its value in `at`.")
    cost_slopes = np.median(slopes[0, 0], axis=-1)
    has_cost = (cost_slopes != 0).any(axis=1)
    suffixes = [f":class{k + 1}" * (fit.model.class_count > 1) for k in range(rates.shape[-1])]
    invalid = (
        [
            f"The slope of the utility by {task.changed[0] + suffix!r} is {values.max():.4g}."
            for suffix, values in zip(suffixes, cost_slopes[has_cost].T, strict=True)
            if not values.size or not values.max() < 0
        ]
        if has_cost.any()
        else [f"The slope of the utility by {cost!r} is 0."] * len(suffixes)
    )
    report_invalid_classes(invalid, len(suffixes))
    changes = np.moveaxis(rates[1::2] - rates[2::2], 0, -1) / (2 * steps)
    gradients = np.zeros((*rates.shape[1:], len(fit.free)))
    if steps.size:
        gradients[..., fit.free.get_indexer(names)] = changes
    errors = compute_delta_errors(fit, gradients)
    values = {}
    for class_index, suffix in enumerate(suffixes):
        for index, name in enumerate(task.changed[1:]):
            by_slot = rates[0, index, :, class_index]
            slots = np.flatnonzero(has_cost & (by_slot != 0))
            is_common = np.allclose(by_slot[slots], by_slot[slots[:1]], 1e-6, 0, True)
            for slot in slots[:1] if is_common else slots:
                label = name + f":{task.labels[slot]}" * (not is_common) + suffix
                error = errors[index, slot, class_index]
                values[label] = Derived(label, by_slot[slot], error, fit.degrees)
    return values


def _summarize_rates(slopes: Floats, probability: float | None) -> Floats:
    """Return the rates (points, terms, slots, classes); NaN where cost has no negative slope."""
    with np.errstate(all="ignore"):
        rates = -slopes[:, 1:] / slopes[:, :1]
        if probability is None:
            statistics = rates.mean(axis=-1)
            is_valid = (slopes[:, :1] < 0).all(axis=-1)
        else:
            draw_count = rates.shape[-1]
            distances = (np.arange(draw_count) + 0.5) / draw_count - probability
            bandwidth = min(QUANTILE_BANDWIDTH, probability / 10, (1 - probability) / 10)
            exponents = (distances / max(bandwidth, 0.5 / draw_count)) ** 2 / 2
            weights = np.exp(exponents.min() - exponents)
            is_used = weights > 1e-6
            statistics = np.sort(rates)[..., is_used] @ weights[is_used] / weights[is_used].sum()
            is_valid = np.median(slopes[:, :1], axis=-1) < 0
    return np.where(is_valid, statistics, np.nan)


def _compute_utilities(kernel: Kernel, coefficients: Array, _: Array, block: Block) -> Array:
    """Return the utilities (tasks of a unit, slots, components, B), as a backend quantity."""
    utilities = evaluate_by_component(select_utilities, kernel, coefficients, block)
    return jnp.moveaxis(utilities, 0, -1)


@dataclass(frozen=True, eq=False)
class _Task:
    """One task in which every alternative has the same `values`."""

    fit: Fit
    labels: list[str]
    values: dict[str, Any]
    probes: dict[str, Any]
    """A second value of each column that `at` omits."""
    changed: list[str]
    """The cost's column, and then the columns that are valued."""

    @classmethod
    def create(
        cls, fit: Fit, cost: str, terms: Sequence[str] | None, at: Mapping[str, Any]
    ) -> "_Task":
        """Validate the columns, and fill in those that `at` omits."""
        state = get_base_state(fit.state)
        nodes = fit.model.list_input_nodes(Observations(pd.DataFrame({"x": [0]})))
        label_column = fit.facts.get("data", {}).get("alternative", "alternative")
        used = [
            *dict.fromkeys(x for node in nodes for x in list_columns(node) if x != label_column)
        ]
        levels = {x["name"]: x["levels"] for x in state.get("categories", {}).values()}
        if "scale" in state:
            levels[fit.model.scale_column] = state["scale"]["levels"]
        costs = [cost] if cost in used else find_cost_columns(fit, cost)
        if len(costs) != 1:
            raise ChoiceError(
                f"With `at`, `cost` names the cost's column, one of {format_list(used)}."
            )
        attributes = [x for x in list_noncost_columns(fit, costs) if x in used and x not in levels]
        changed = [*costs, *(attributes if terms is None else to_list(terms))]
        for name in [*changed, *at]:
            if dependents := [x for x in used if name in list_source_columns(fit, x)]:
                raise ChoiceError(
                    f"The model reads {format_list(dependents)}, which the data computed from "
                    f"{name!r}. For `at`, write that expression in the utility or in `define`."
                )
            if name not in used:
                raise ChoiceError(f"The model reads no {name!r}. {suggest_nearest(name, used)}")
            if name in changed and (name in levels or isinstance(at.get(name), str)):
                raise ChoiceError(f"{name!r} is a category, and `at` values numeric columns only.")
        omitted = {name: levels.get(name, _PROBE_VALUES) for name in used if name not in at}
        utility = fit.model.parse_specification()
        named = [x for x in utility if x != ALL_ALTERNATIVES] if isinstance(utility, dict) else []
        labels = state.get("alternatives") or named or ["1", "2"]
        values = {name: x[0] for name, x in omitted.items()} | dict(at)
        return cls(fit, labels, values, {name: x[-1] for name, x in omitted.items()}, changed)

    def compute_slopes(
        self, values: Mapping[str, Any], *, with_steps: bool
    ) -> tuple[Floats, Floats, list[str]]:
        """Return slopes (points, changed, slots, classes, draws), parameter steps and their names.

        The first point is the estimate. Then each parameter is one step above and one below it.
        """
        fit = self.fit
        column_steps = np.array([COLUMN_STEP * (abs(values[x]) or 1.0) for x in self.changed])
        bound_model, point = fit.bind(self._build_data(values, column_steps), relative=False)
        parameters = bound_model.problem.free_parameters
        scales = fit.std_errors[[x.name for x in parameters]].fillna(0.0).to_numpy()
        is_varied = (scales > 0) & with_steps
        offsets = np.diag(PARAMETER_STEP * scales)[is_varied]
        points = point + np.vstack([0 * point, *(x * sign for x in offsets for sign in (1, -1))])
        points = points.clip(bound_model.problem.lower, bound_model.problem.upper)
        batch = create_likelihood_objective(bound_model.problem, None).batch
        rows = np.zeros(len(points), dtype=int)
        utilities = batch.evaluate_rows_per_unit(_compute_utilities, points, rows)
        shape = (len(points), -1, 2, utilities.shape[2], fit.model.class_count)
        draw_count = utilities.shape[3] // fit.model.class_count
        by_task = np.moveaxis(utilities, -1, 1).reshape(*shape, draw_count)
        slopes = (by_task[:, :, 0] - by_task[:, :, 1]) / (2 * column_steps.reshape(-1, 1, 1, 1))
        names = [x.name for x, is_used in zip(parameters, is_varied, strict=True) if is_used]
        return slopes, offsets.sum(axis=1), names

    def _build_data(self, values: Mapping[str, Any], column_steps: Floats) -> ChoiceData:
        """Return one person's tasks, with each changed column one step above and one below."""
        label_column = self.fit.facts.get("data", {}).get("alternative", "alternative")
        tasks = [
            {**values, name: values[name] + sign * step}
            for name, step in zip(self.changed, column_steps, strict=True)
            for sign in (1, -1)
        ]
        rows = [
            {**task, "(task)": index, "(person)": 0, label_column: label}
            for index, task in enumerate(tasks)
            for label in self.labels
        ]
        return ChoiceData.from_long(
            pd.DataFrame(rows),
            task="(task)",
            alternative=label_column,
            person="(person)",
            opt_out=get_base_state(self.fit.state).get("opt_out"),
        )
