"""Predictions by task and component, in one layout for mixtures and for other models.

Every array is (units, tasks of a unit, ..., components). A model that is not a mixture has one
task and one component in each unit.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxchoice.arrays import AnyArray, Floats
from jaxchoice.backend.objective import create_likelihood_objective
from jaxchoice.core.array_keys import AVAILABLE
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.family import Block, Family
from jaxchoice.core.kernel import Kernel


class ComponentMeasure(ABC):
    """A hashable prediction that is computed within each component, and then averaged."""

    @property
    @abstractmethod
    def labels(self) -> tuple[str, ...] | None:
        """The names of its outputs; None if it has one output for each slot."""

    @abstractmethod
    def compute_values(self, kernel: Kernel, coefficients: Array, block: Block) -> Array:
        """Return (B, tasks, outputs, components)."""

    def compute_means(self, kernel: Kernel, coefficients: Array, block: Block) -> Array:
        """Return the weighted means over components, as (outputs, B) or (outputs, tasks, B)."""
        values = self.compute_values(kernel, coefficients, block)
        if not has_components(kernel):
            return values[:, 0, :, 0].T
        family: Any = kernel.family
        weights = jnp.exp(family.compute_log_weights(coefficients, block))
        return (values * weights[:, :, None]).sum(axis=-1).T


@dataclass(frozen=True)
class InclusiveValue(ComponentMeasure):
    """The expected maximum utility, up to a constant."""

    labels = ("inclusive_value",)

    def compute_values(self, kernel: Kernel, coefficients: Array, block: Block) -> Array:
        """Return (B, tasks, 1, components)."""
        family: Any = get_task_family(kernel)
        return evaluate_by_component(family.inclusive_value, kernel, coefficients, block)[
            :, :, None
        ]


@dataclass(frozen=True)
class _UnitMeans:
    """A backend quantity: the means of `measure` in each unit."""

    measure: ComponentMeasure

    def __call__(self, kernel: Kernel, coefficients: Array, _: Array, block: Block) -> Array:
        return self.measure.compute_means(kernel, coefficients, block)


def evaluate_task_means(
    measure: ComponentMeasure, bound_model: BoundModel, point: Floats, device: str | None
) -> Floats:
    """Return the means (outputs, tasks) of `measure` over the components."""
    batch = create_likelihood_objective(bound_model.problem, device).batch
    return bound_model.unit_map.to_task_order(batch.evaluate_per_unit(_UnitMeans(measure), point))


def has_components(kernel: Kernel) -> bool:
    """Return whether the kernel's family is a mixture."""
    return hasattr(kernel.family, "evaluate_components")


def get_task_family(kernel: Kernel) -> Family:
    """Return the family of one task."""
    family: Any = kernel.family
    task_family: Family = family.base if has_components(kernel) else family
    return task_family


def evaluate_by_component(
    method: Callable[..., Array], kernel: Kernel, coefficients: Array, block: Block
) -> Array:
    """Return a method of the task family, whose result is (..., units), in this module's layout."""
    family: Any = kernel.family
    if has_components(kernel):
        values: Array = family.evaluate_components(method, coefficients, block)
        return values
    values = kernel.call_at_coefficients(method, coefficients, block)
    return jnp.moveaxis(values, -1, 0)[:, None, ..., None]


def select_utilities(linear_predictor: Array, params: Array, block: Block) -> Array:
    """Return the utilities (J, B) after every stage, and 0 where unavailable."""
    return jnp.where(block[AVAILABLE], linear_predictor, 0.0)


def select_availability(linear_predictor: Array, params: Array, block: Block) -> Array:
    """Return the availability (J, B)."""
    return jnp.broadcast_to(block[AVAILABLE], linear_predictor.shape)


def select_family_parameters(linear_predictor: Array, params: Array, block: Block) -> Array:
    """Return the family's parameters for each unit, and a row of zeros so that none is empty."""
    padded = jnp.append(params, 0.0)
    return jnp.broadcast_to(padded[:, None], (len(padded), linear_predictor.shape[-1]))


@dataclass(frozen=True)
class Variant:
    """The same tasks with other values, whose changed arrays a block holds under `prefix`."""

    prefix: str
    kernel: Kernel
    positions: tuple[tuple[int, int], ...]
    """Each parameter's position in this kernel, and in the kernel of the block."""

    def evaluate_method(
        self, method: Callable[..., Array], coefficients: Array, block: Block
    ) -> Array:
        """Return `evaluate_by_component` on this variant, given the block's own coefficients."""
        targets, sources = np.array(self.positions, dtype=int).reshape(-1, 2).T
        zeros = jnp.zeros(self.kernel.coefficient_count, coefficients.dtype)
        changed = {
            name.removeprefix(self.prefix): values
            for name, values in block.items()
            if name.startswith(self.prefix)
        }
        own_coefficients = zeros.at[targets].set(coefficients[sources])
        return evaluate_by_component(method, self.kernel, own_coefficients, {**block, **changed})


@dataclass(frozen=True, eq=False)
class VariantSet:
    """A bound model, conditioned on any given choices, with variants of its tasks."""

    unconditioned: BoundModel
    bound_model: BoundModel
    condition: Callable[[BoundModel], BoundModel]

    def add_variant(self, name: str, other: BoundModel) -> tuple["VariantSet", Variant]:
        """Return a set whose model also has the arrays in which `other` differs."""
        reference = self.unconditioned.problem
        kernel = self.bound_model.problem.kernel
        problem = other.problem
        if problem.kernel != reference.kernel:
            reference = self.bound_model.problem
            problem = self.condition(other).problem
            kernel = problem.kernel
        prefix = f"variant {name}/"
        arrays = {
            prefix + key: values
            for key, values in problem.arrays.items()
            if not are_arrays_equal(values, reference.arrays.get(key))
        }
        constants = {
            prefix + key: values
            for key, values in problem.constants.items()
            if not are_arrays_equal(values, reference.constants.get(key))
        }
        source_by_name = {x.name: x.position for x in reference.parameters}
        positions = tuple((x.position, source_by_name[x.name]) for x in problem.parameters)
        extended = replace(self, bound_model=self.bound_model.with_arrays(arrays, constants))
        return extended, Variant(prefix, kernel, positions)


def are_arrays_equal(first: Any, second: Any) -> bool:
    """Compare two entries of a problem's arrays, each an array, a list of arrays or None."""
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(np.array_equal, first, second))
    return bool(np.array_equal(first, second))


def arrange_by_unit(bound_model: BoundModel, values: AnyArray) -> AnyArray:
    """Arrange `values` (..., tasks) like the family's predictions, padding a panel with 0."""
    panel = bound_model.panel
    return values if panel is None else values[..., panel] * (panel >= 0)


def expand_task_array(values: Array) -> Array:
    """Convert a block's array (B,) or (tasks, B) to (B, tasks, 1)."""
    return jnp.atleast_2d(values).T[..., None]
