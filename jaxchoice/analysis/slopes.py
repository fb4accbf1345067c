"""A fast path for the effects of a column that enters the utility once, untransformed.

Such a column changes each slot's linear predictor by that slot's coefficient. The derivatives of
the predictions with respect to the linear predictor therefore serve every column and alternative,
and the design need not be rebuilt.
"""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxchoice.analysis.enumeration import BlockSums, Enumeration, Linearized
from jaxchoice.arrays import AnyArray, Floats
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.family import Block
from jaxchoice.core.kernel import Kernel
from jaxchoice.core.problem import Parameter
from jaxchoice.data.expression import Name
from jaxchoice.models.model import Model

MAX_COEFFICIENTS = 16
"""For a variable with more coefficients than this, rebuilding the design is faster."""


def find_untransformed_terms(model: Model, bound_model: BoundModel, column: str) -> list[Parameter]:
    """Return the linear coefficients of `column`, or [] if it enters in any other way."""
    data = bound_model.data
    kernel = bound_model.problem.kernel
    nodes = [
        x for x in model.list_input_nodes(data) if column in data.origins.find_node_inputs([x])
    ]
    parameters = [x for x in bound_model.problem.parameters if x.groups == (column, column)]
    if nodes != [Name(column)] or not 0 < len(parameters) <= MAX_COEFFICIENTS:
        return []
    if any(x.position >= kernel.linear_count for x in parameters):
        return []
    is_variable = any(x.position >= kernel.attribute_count for x in parameters)
    is_aligned = bound_model.outcomes is not None and bound_model.outcomes.is_aligned
    is_generic = [x.name for x in parameters] == [column] and is_aligned
    return parameters if is_variable or is_generic else []


@dataclass(eq=False)
class Slopes:
    """Derivatives (groups, labels) of an enumeration's sums at one point, cached by slot."""

    enumeration: Enumeration
    point: Floats
    _cache: dict[tuple[int, str | None], Linearized] = field(default_factory=dict)

    def compute_slope(
        self, parameters: dict[int, Parameter], multiplier: tuple[str, AnyArray] | None
    ) -> Linearized:
        """Differentiate with respect to a column whose coefficients by slot are `parameters`.

        With `multiplier`, the column's name and values, the derivative is with respect to its log.
        """
        name = None if multiplier is None else multiplier[0]
        arrays = {} if multiplier is None else {"multiplier": multiplier[1]}
        if slots := [slot for slot in parameters if (slot, name) not in self._cache]:
            derivatives = self.enumeration.compute_transformed_sums(
                self.point, _differentiate_by_slot, slots, arrays
            )
            self._cache |= {(slot, name): derivatives[index] for index, slot in enumerate(slots)}
        problem = self.enumeration.batch.problem
        coefficients = problem.expand_to_coefficients(self.point[None])[0]
        values = np.zeros(())
        gradients = np.zeros(())
        for slot, parameter in parameters.items():
            derivative = self._cache[slot, name]
            coefficient = coefficients[parameter.position]
            values = values + coefficient * derivative.values
            direct = derivative.values[..., None] * (problem.positions == parameter.position)
            gradients = gradients + coefficient * derivative.gradients + direct
        return Linearized(values, gradients)

    def compute_dummy_change(self, variable_index: int) -> Linearized:
        """Return the change in the sums when a person-level variable goes from 0 to 1."""
        settings = [variable_index]
        return self.enumeration.compute_transformed_sums(self.point, _toggle_dummy, settings)[0]


def _differentiate_by_slot(
    kernel: Kernel, sum_block: BlockSums, block: Block, slot: Array
) -> Array:
    """Return the derivative of the sums with respect to one slot's linear predictor."""
    direction = jax.nn.one_hot(slot, kernel.slot_count)[:, None] * block.get("multiplier", 1.0)

    def sum_shifted(step: Array) -> Array:
        """Return the sums with the linear predictor shifted by `step`."""
        return sum_block({**block, "offset": block.get("offset", 0.0) + step * direction})

    slope: Array = jax.jvp(sum_shifted, (0.0,), (1.0,))[1]
    return slope


def _toggle_dummy(
    kernel: Kernel, sum_block: BlockSums, block: Block, variable_index: Array
) -> Array:
    """Return the sums with one variable at 1, minus the sums with it at 0."""
    mask = (jnp.arange(kernel.variable_count) == variable_index)[:, None]
    at_zero = sum_block({**block, "variables": jnp.where(mask, 0, block["variables"])})
    at_one = sum_block({**block, "variables": jnp.where(mask, 1, block["variables"])})
    return at_one - at_zero
