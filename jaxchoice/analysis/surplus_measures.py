"""The compensating variation of each task and component, as functions of one block.

It is the amount c that, added to the cost of every alternative in the new scenario, leaves the
maximum utility as it was in the base scenario. The errors are the same in both scenarios.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxchoice.analysis.components import (
    ComponentMeasure,
    InclusiveValue,
    Variant,
    evaluate_by_component,
    expand_task_array,
    get_task_family,
    has_components,
    select_availability,
    select_family_parameters,
    select_utilities,
)
from jaxchoice.core.array_keys import AVAILABLE, SCALE_LEVEL
from jaxchoice.core.family import Block
from jaxchoice.core.kernel import Kernel

COST_STEP = "cost_step"
"""The key of each task's increase in cost, from the first variant of a measure to the last."""
SLOPE_TOLERANCE = 1e-7
"""Two changes in utility are equal if their relative difference is below this."""
QUADRATURE_ORDER = 3
SEGMENT_NODES = np.linspace(0, 1, 4)
"""The fractions of a cost step at which utilities are evaluated, for cubic interpolation."""


def compute_inclusive_change(
    base: Variant, kernel: Kernel, coefficients: Array, block: Block
) -> Array:
    """Return the change in expected maximum utility (B, tasks, components)."""
    base_family: Any = get_task_family(base.kernel)
    new = InclusiveValue().compute_values(kernel, coefficients, block)[:, :, 0]
    return new - base.evaluate_method(base_family.inclusive_value, coefficients, block)


@dataclass(frozen=True)
class CoefficientSurplus(ComponentMeasure):
    """The surplus where one parameter, times any scale, is minus the marginal utility of money."""

    base: Variant
    cost_index: int
    scale_indices: tuple[int, ...]
    """Both index the kernel's coefficients or, in a mixture, the base model's parameters."""

    labels = ("surplus",)

    def compute_values(self, kernel: Kernel, coefficients: Array, block: Block) -> Array:
        """Return (B, tasks, 1, components)."""
        family: Any = kernel.family
        values = coefficients[None, :, None]
        if has_components(kernel):
            values = family.compute_coefficients(coefficients, block)
        money = -values[:, None, self.cost_index]
        levels = expand_task_array(block[SCALE_LEVEL]) if self.scale_indices else None
        for level, index in enumerate(self.scale_indices):
            money = money * jnp.where(levels == level, values[:, None, index], 1.0)
        change = compute_inclusive_change(self.base, kernel, coefficients, block)
        return (change / money)[:, :, None]


@dataclass(frozen=True)
class SlopeSurplus(ComponentMeasure):
    """The surplus where all alternatives of a task that have a cost share one constant slope."""

    base: Variant
    increased: Variant

    labels = ("surplus",)

    def compute_values(self, kernel: Kernel, coefficients: Array, block: Block) -> Array:
        """Return (B, tasks, 1, components)."""
        utilities = evaluate_by_component(select_utilities, kernel, coefficients, block)
        losses = utilities - self.increased.evaluate_method(select_utilities, coefficients, block)
        loss = losses.max(axis=2)
        change = compute_inclusive_change(self.base, kernel, coefficients, block)
        step = expand_task_array(block[COST_STEP])
        return (change * step / jnp.where(loss > 0, loss, 1.0))[:, :, None]


@dataclass(frozen=True)
class SlopeCheck(ComponentMeasure):
    """Indicators of how the utilities respond to one step and to two steps in the cost."""

    increased: Variant
    doubled: Variant

    labels = ("nonlinear", "not_decreasing", "has_no_cost")

    def compute_values(self, kernel: Kernel, coefficients: Array, block: Block) -> Array:
        """Return (B, tasks, 3, components)."""
        utilities = evaluate_by_component(select_utilities, kernel, coefficients, block)
        available = evaluate_by_component(select_availability, kernel, coefficients, block)
        first, second = (
            utilities - x.evaluate_method(select_utilities, coefficients, block)
            for x in (self.increased, self.doubled)
        )
        loss = first.max(axis=2, keepdims=True)
        tolerance = SLOPE_TOLERANCE * loss + 1e-13 * abs(utilities).max(axis=2, keepdims=True)
        is_constant = (first == 0) & (second == 0)
        is_common = (abs(first - loss) <= tolerance) & (abs(second - 2 * loss) <= tolerance)
        indicators = [
            ~(is_constant | is_common).all(axis=2),
            (loss[:, :, 0] <= 0) | (first < 0).any(axis=2),
            (is_constant & available).any(axis=2),
        ]
        return jnp.stack(indicators, axis=2).astype(utilities.dtype)


@dataclass(frozen=True)
class _ScenarioPair:
    """Evaluates P(compensating variation > c), given the new scenario's utilities at cost + c.

    By Dagsvik and Karlström (2005), it is the probability of the alternatives that are better in
    the new scenario, in a choice where each has the larger of its two utilities.
    """

    base: Variant
    family_source: Variant
    """The scenario whose family can evaluate the union of the two choice sets."""

    def compute_exceedance(
        self, new_utilities: Array, is_better: Array, coefficients: Array, block: Block
    ) -> Array:
        """Return (..., B, tasks, components), from arrays (..., B, tasks, J, components)."""
        base_utilities = self.base.evaluate_method(select_utilities, coefficients, block)
        available = self.base.evaluate_method(select_availability, coefficients, block) | is_better
        params = self.family_source.evaluate_method(select_family_parameters, coefficients, block)
        utilities = jnp.where(is_better, new_utilities, base_utilities)
        family = get_task_family(self.family_source.kernel)

        def flatten_units(values: Array) -> Array:
            shape = (*utilities.shape[:-2], values.shape[-2], utilities.shape[-1])
            moved = jnp.moveaxis(jnp.broadcast_to(values, shape), -2, 0)
            return moved.reshape(len(moved), -1)

        def compute_logs(predictor: Array, unit_params: Array, offered: Array) -> Array:
            arrays = {AVAILABLE: offered[:, None]}
            return family.log_probabilities(predictor[:, None], unit_params[:-1], arrays)[:, 0]

        logs = jax.vmap(compute_logs, 1, 1)(*map(flatten_units, (utilities, params, available)))
        exceedance = (jnp.exp(logs) * flatten_units(is_better)).sum(axis=0)
        return exceedance.reshape(*utilities.shape[:-2], -1)

    def compute_gains(
        self, variant: Variant, coefficients: Array, block: Block
    ) -> tuple[Array, Array]:
        """Return the utilities of `variant`, and their excess over the base's (±1 if only one)."""
        utilities = variant.evaluate_method(select_utilities, coefficients, block)
        is_new = variant.evaluate_method(select_availability, coefficients, block)
        is_old = self.base.evaluate_method(select_availability, coefficients, block)
        gains = utilities - self.base.evaluate_method(select_utilities, coefficients, block)
        return utilities, jnp.where(is_new, jnp.where(is_old, gains, 1.0), -1.0)


@dataclass(frozen=True)
class TailProbability(_ScenarioPair, ComponentMeasure):
    """The probability that the compensating variation exceeds the cost shift of `shifted`."""

    shifted: Variant

    labels = ("exceedance",)

    def compute_values(self, kernel: Kernel, coefficients: Array, block: Block) -> Array:
        """Return (B, tasks, 1, components)."""
        utilities, gains = self.compute_gains(self.shifted, coefficients, block)
        return self.compute_exceedance(utilities, gains > 0, coefficients, block)[:, :, None]


@dataclass(frozen=True)
class SegmentSurplus(_ScenarioPair, ComponentMeasure):
    """One segment of E[cv] = ∫ (P(cv > c) − 1[c < 0]) dc. A negative step is below c = 0."""

    nodes: tuple[Variant, ...]
    """The new scenario at each of `SEGMENT_NODES`, in order of increasing cost."""

    labels = ("surplus",)

    def compute_values(self, kernel: Kernel, coefficients: Array, block: Block) -> Array:
        """Return (B, tasks, 1, components)."""
        pairs = [self.compute_gains(x, coefficients, block) for x in self.nodes]
        to_powers = np.linalg.inv(np.vander(SEGMENT_NODES))
        utilities, gains = (jnp.stack(x) for x in zip(*pairs, strict=True))
        polynomial = jnp.tensordot(to_powers, utilities, 1)
        crossings = _find_crossings(gains, jnp.tensordot(to_powers, gains, 1))
        # The integrand jumps where an alternative stops being better, so the rule is split there.
        ends = jnp.moveaxis(jnp.sort(crossings, axis=2), 2, 0)
        starts = jnp.concatenate([jnp.zeros_like(ends[:1]), ends[:-1]])
        abscissas, weights = np.polynomial.legendre.leggauss(QUADRATURE_ORDER)
        fractions = starts + (ends - starts) * (abscissas.reshape(-1, 1, 1, 1, 1) + 1) / 2
        is_better = (crossings >= ends[:, :, :, None]) & (crossings > 0)
        interpolated = _evaluate_polynomial(polynomial, fractions[..., None, :])
        exceedance = self.compute_exceedance(interpolated, is_better, coefficients, block)
        mean = (jnp.tensordot(weights / 2, exceedance, 1) * (ends - starts)).sum(axis=0)
        step = expand_task_array(block[COST_STEP])
        return (abs(step) * (mean - (step < 0)))[:, :, None]


def _evaluate_polynomial(polynomial: Array, fractions: Array) -> Array:
    """Evaluate a cubic whose coefficients are on the first axis, from the highest power."""
    cubic, quadratic, linear, constant = polynomial
    values: Array = ((cubic * fractions + quadratic) * fractions + linear) * fractions + constant
    return values


def _find_crossings(gains: Array, polynomial: Array) -> Array:
    """Return the fraction of the segment, from 0 to 1, up to which each gain is positive."""
    has_root = (gains[0] > 0) & (gains[-1] <= 0)
    fractions = gains[0] / jnp.where(has_root, gains[0] - gains[-1], 1.0) * has_root
    for _ in range(4):  # Newton's method. Its last step gives the root's derivative.
        fractions = jax.lax.stop_gradient(fractions.clip(0, 1))
        slope = (3 * polynomial[0] * fractions + 2 * polynomial[1]) * fractions + polynomial[2]
        slope = jnp.where(has_root & (slope < 0), slope, -jnp.inf)
        fractions -= _evaluate_polynomial(polynomial, fractions) / jax.lax.stop_gradient(slope)
    return jnp.where(has_root, fractions.clip(0, 1), gains[0] > 0)
