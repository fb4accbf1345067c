"""The static description of a model's arithmetic, which keys compiled programs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxchoice.core.array_keys import ATTRIBUTES, COUNT, OFFSET, VARIABLES
from jaxchoice.core.family import Block, Family, Stage
from jaxchoice.core.trace_scope import isolate_traces

Result = TypeVar("Result")

MAX_TANGENT_COUNT = 16
"""The auxiliary parameters differentiated at a time. It bounds memory in models with many."""


@dataclass(frozen=True)
class Kernel:
    """A linear predictor, followed by stages and a family.

    The coefficient vector holds one entry for each attribute, then a flattened (specific slots,
    variables) matrix, then the auxiliary parameters: those of each stage, and last the family's.
    A model without a linear predictor, such as a mixture, has only auxiliary parameters.
    """

    family: Family
    slot_count: int = 1
    attribute_count: int = 0
    variable_count: int = 0
    specific_slots: tuple[int, ...] = ()
    """The slots that have coefficients on the variables."""
    stages: tuple[Stage, ...] = ()
    auxiliary_count: int = 0
    fingerprint: str = ""
    """Identifies the traced computation of a user-defined family or stage."""

    @property
    def linear_count(self) -> int:
        """The number of coefficients of the linear predictor."""
        return self.attribute_count + len(self.specific_slots) * self.variable_count

    @property
    def coefficient_count(self) -> int:
        """The length of the coefficient vector."""
        return self.linear_count + self.auxiliary_count

    @property
    def is_concave(self) -> bool:
        """Whether the log-likelihood is concave in all coefficients."""
        return self.family.is_concave and not self.stages

    def locate_coefficient(self, position: int) -> tuple[int | None, int]:
        """Return a linear coefficient's (slot, variable index), or (None, attribute index)."""
        if position < self.attribute_count:
            return None, position
        slot_index, variable_index = divmod(position - self.attribute_count, self.variable_count)
        return self.specific_slots[slot_index], variable_index

    def estimate_workspace(self, *, curvature: bool) -> int:
        """Estimate the array elements, per unit and row, of a gradient or with it a Hessian."""
        gradient_size = 4 * self.slot_count + self.family.workspace_size
        if not curvature:
            return gradient_size
        specific_count = len(self.specific_slots)
        pair_count = specific_count * (specific_count + 1) // 2
        design_size = (3 * self.attribute_count + specific_count) * self.slot_count
        design_size += pair_count * self.variable_count
        return design_size + gradient_size * (1 + min(self.auxiliary_count, MAX_TANGENT_COUNT))

    def compute_linear_predictor(self, coefficients: Array, block: Block) -> Array:
        """Return Xβ plus any offset, shaped (J, B)."""
        dtype = coefficients.dtype
        predictor = jnp.zeros((self.slot_count, block[COUNT].shape[-1]), dtype)
        if self.attribute_count:
            attributes = block[ATTRIBUTES].astype(dtype).reshape(self.attribute_count, -1)
            predictor = (coefficients[: self.attribute_count] @ attributes).reshape(predictor.shape)
        if self.variable_count:
            specific = coefficients[self.attribute_count : self.linear_count]
            specific = specific.reshape(-1, self.variable_count)
            matrix = jnp.zeros((self.slot_count, self.variable_count), dtype)
            matrix = matrix.at[np.array(self.specific_slots)].set(specific)
            product = matrix @ block[VARIABLES].astype(dtype)
            predictor = predictor + product if self.attribute_count else product
        return predictor + block[OFFSET] if OFFSET in block else predictor

    def pull_back(
        self, block: Block, predictor_gradient: Array, auxiliary_gradient: Array
    ) -> Array:
        """Return the gradient by the coefficients: Xᵀ times that by the linear predictor (J, B)."""
        dtype = predictor_gradient.dtype
        parts = []
        if self.attribute_count:
            attributes = block[ATTRIBUTES].astype(dtype).reshape(self.attribute_count, -1)
            parts.append(attributes @ predictor_gradient.ravel())
        if self.variable_count:
            product = predictor_gradient @ block[VARIABLES].astype(dtype).T
            parts.append(product[np.array(self.specific_slots)].ravel())
        return jnp.concatenate([*parts, auxiliary_gradient])

    def factor_scores(
        self, design: Mapping[str, Any], predictor_gradient: Any, auxiliary_gradient: Any
    ) -> list[tuple[Any, Any]]:
        """Return the units' scores as pairs of factors (m, B) and (n, B), for NumPy or JAX arrays.

        The products (m · n, B) of each pair, concatenated, are the scores (coefficients, B). A
        caller that sums over units can avoid forming them.
        """
        namespace = predictor_gradient.__array_namespace__()
        ones = np.ones((1, predictor_gradient.shape[-1]))
        pairs = []
        if self.attribute_count:
            scores = namespace.einsum("kjn,jn->kn", design[ATTRIBUTES], predictor_gradient)
            pairs.append((ones, scores))
        if self.variable_count:
            pairs.append((predictor_gradient[np.array(self.specific_slots)], design[VARIABLES]))
        if self.auxiliary_count:
            pairs.append((ones, auxiliary_gradient))
        return pairs

    def call_at_predictor(
        self, method: Callable[..., Result], linear_predictor: Array, auxiliary: Array, block: Block
    ) -> Result:
        """Apply the stages to `linear_predictor`, and call the family's `method` on the result."""
        with isolate_traces(self.fingerprint):
            for stage in self.stages:
                linear_predictor = stage(linear_predictor, auxiliary[: stage.size], block)
                auxiliary = auxiliary[stage.size :]
            return method(linear_predictor, auxiliary, block)

    def call_at_coefficients(
        self, method: Callable[..., Result], coefficients: Array, block: Block
    ) -> Result:
        """Call the family's `method` at `coefficients`."""
        predictor = self.compute_linear_predictor(coefficients, block)
        return self.call_at_predictor(method, predictor, coefficients[self.linear_count :], block)
