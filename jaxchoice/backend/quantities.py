"""What is computed on one block for one row: objectives, their derivatives, and measures.

Autodiff starts at the linear predictor, and the design is then applied by matrix products. So a
task's curvature is computed once for each attribute, specific slot and auxiliary parameter, and
not once for each coefficient.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from jaxchoice.backend.curvature import contract_curvature
from jaxchoice.core.array_keys import WEIGHT
from jaxchoice.core.family import Block, compute_unit_weights
from jaxchoice.core.kernel import MAX_TANGENT_COUNT, Kernel
from jaxchoice.core.masks import weighted_sum

Quantity: TypeAlias = Callable[[Kernel, Array, Array, Block], Any]
"""Takes the kernel, the coefficients, a scalar setting and the block. It must be hashable."""


def sum_objective(
    kernel: Kernel, block: Block, blend: Array | None, linear_predictor: Array, auxiliary: Array
) -> Array:
    """Return Σ weight · ((1 − blend) · loglik + blend · hits). A `blend` of None skips the hits."""
    family = kernel.family
    arguments = (linear_predictor, auxiliary, block)
    values = kernel.call_at_predictor(family.loglik, *arguments)
    if blend is not None:
        hits = kernel.call_at_predictor(family.compute_hit_probabilities, *arguments)
        values = (1 - blend) * values + blend * hits
    return weighted_sum(compute_unit_weights(block), values)


@dataclass(frozen=True)
class ObjectiveQuantity:
    """`sum_objective`, its gradient and optionally its Hessian. The setting is the blend."""

    is_blended: bool
    curvature: bool

    def __call__(self, kernel: Kernel, coefficients: Array, blend: Array, block: Block) -> Any:
        """Return the value, the gradient and, if `curvature`, the pieces of the Hessian."""
        objective = partial(sum_objective, kernel, block, blend if self.is_blended else None)
        differentiate = jax.value_and_grad(objective, (0, 1))
        pull_back = partial(kernel.pull_back, block)
        predictor = kernel.compute_linear_predictor(coefficients, block)
        auxiliary = coefficients[kernel.linear_count :]
        if not self.curvature:
            value, gradients = differentiate(predictor, auxiliary)
            return value, pull_back(*gradients)
        (value, gradients), predictor_jvp = jax.linearize(
            lambda x: differentiate(x, auxiliary), predictor
        )
        rows = None
        if kernel.auxiliary_count:
            _, auxiliary_jvp = jax.linearize(lambda x: differentiate(predictor, x)[1], auxiliary)
            rows = map_basis_vectors(lambda x: pull_back(*auxiliary_jvp(x)), kernel.auxiliary_count)
        pieces = contract_curvature(kernel, lambda x: predictor_jvp(x)[1][0], rows, block)
        return value, pull_back(*gradients), pieces


@dataclass(frozen=True)
class Float32Quantity:
    """A quantity in float32 within each block, which is twice as fast. Blocks add in float64."""

    quantity: Quantity

    def __call__(self, kernel: Kernel, coefficients: Array, setting: Array, block: Block) -> Any:
        """Evaluate `quantity` on float32 inputs, and return it in float64."""

        def to_float32(array: Array) -> Array:
            """Cast a float64 array; leave other dtypes unchanged."""
            return array.astype(jnp.float32) if array.dtype == jnp.float64 else array

        arguments = jax.tree.map(to_float32, (coefficients, setting, dict(block)))
        return jax.tree.map(lambda x: x.astype(jnp.float64), self.quantity(kernel, *arguments))


def sum_outer_scores(kernel: Kernel, coefficients: Array, power: Array, block: Block) -> Any:
    """Return the pieces of Σ count · weight^power · s s′ over the scores s; `power` is 1 or 2."""
    weights = compute_unit_weights(block) * jnp.where(power == 2, block[WEIGHT], 1.0)
    predictor_gradient, auxiliary_gradient = compute_unit_gradients(kernel, coefficients, block)
    rows = None
    if kernel.auxiliary_count:
        weighted = auxiliary_gradient * weights
        pull_back = jax.vmap(partial(kernel.pull_back, block))
        rows = pull_back(predictor_gradient * weighted[:, None], weighted @ auxiliary_gradient.T)

    def multiply_outer_product(tangent: Array) -> Array:
        """Multiply `tangent` (J, B) by each unit's weighted outer product of gradients."""
        return predictor_gradient * (weights * (predictor_gradient * tangent).sum(0))

    return contract_curvature(kernel, multiply_outer_product, rows, block)


def compute_scores(kernel: Kernel, coefficients: Array, _: Array, block: Block) -> Array:
    """Return (coefficients, B): the unweighted gradient of each unit's log-likelihood."""
    pairs = kernel.factor_scores(block, *compute_unit_gradients(kernel, coefficients, block))
    products = [(left[:, None] * right).reshape(-1, right.shape[-1]) for left, right in pairs]
    return jnp.concatenate([jnp.zeros((0, block[WEIGHT].shape[-1])), *products])


def sum_measures(kernel: Kernel, coefficients: Array, _: Array, block: Block) -> dict[str, Array]:
    """Return the weighted sums of `Family.compute_measures`."""
    return _sum_by_name(kernel, kernel.family.compute_measures, coefficients, block)


def sum_dispersion(kernel: Kernel, coefficients: Array, _: Array, block: Block) -> dict[str, Array]:
    """Return the weighted sums of `Family.compute_dispersion_sums`."""
    return _sum_by_name(kernel, kernel.family.compute_dispersion_sums, coefficients, block)


def _sum_by_name(
    kernel: Kernel, method: Callable[..., dict[str, Array]], coefficients: Array, block: Block
) -> dict[str, Array]:
    """Return the weighted sum over units of each array (B,) that the family's `method` returns."""
    arrays = kernel.call_at_coefficients(method, coefficients, block)
    return {name: weighted_sum(compute_unit_weights(block), x) for name, x in arrays.items()}


def compute_log_probabilities(kernel: Kernel, coefficients: Array, _: Array, block: Block) -> Array:
    """Return the log-probabilities (outcomes, ..., B)."""
    return kernel.call_at_coefficients(kernel.family.log_probabilities, coefficients, block)


def compute_unit_gradients(
    kernel: Kernel, coefficients: Array, block: Block
) -> tuple[Array, Array]:
    """Return each unit's gradient by the linear predictor (J, B) and the auxiliary parameters."""
    predictor = kernel.compute_linear_predictor(coefficients, block)
    auxiliary = coefficients[kernel.linear_count :]
    compute_loglik = partial(kernel.call_at_predictor, kernel.family.loglik, block=block)
    predictor_gradient = jax.grad(lambda x: compute_loglik(x, auxiliary).sum())(predictor)
    if not kernel.auxiliary_count:
        return predictor_gradient, jnp.zeros((0, predictor.shape[-1]))
    _, auxiliary_jvp = jax.linearize(lambda x: compute_loglik(predictor, x), auxiliary)
    return predictor_gradient, map_basis_vectors(auxiliary_jvp, kernel.auxiliary_count)


def map_basis_vectors(
    function: Callable[[Array], Array], size: int, max_batch_size: int = MAX_TANGENT_COUNT
) -> Array:
    """Stack `function` of the `size` basis vectors, in equal batches so that it compiles once."""
    batch_count = -(-size // max_batch_size)
    basis = jnp.eye(batch_count * -(-size // batch_count), size)
    if batch_count == 1:
        return jax.vmap(function)(basis)
    result: Array = jax.lax.map(jax.vmap(function), basis.reshape(batch_count, -1, size))
    return result.reshape(-1, *result.shape[2:])[:size]
