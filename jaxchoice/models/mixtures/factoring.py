"""Derivative rules that factor a mixture's derivatives through each draw's coefficients.

A mixture has many parameters, but a person's tasks depend only on the K coefficients of each draw.
So the gradient by those is computed once, and their K × K Hessian once if it is needed. Each
direction in the parameters then costs a small product, and no further pass over the tasks.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxchoice.core.family import Block

MAX_HESSIAN_SIZE = 24
"""Above this K, a Hessian for each draw costs more memory than the time that it saves is worth."""


def factor_derivatives(
    function: Callable[[Array, Block], Array],
) -> Callable[[Array, Array, Block], Array]:
    """Return `function(design @ coefficients, block)`, differentiable by the coefficients only.

    The coefficients are (people, K, draws), the design is (people, cells, K), and the result is
    (people, draws).
    """

    def compute_value(coefficients: Array, design: Array, block: Block) -> Array:
        return function(design @ coefficients, block)

    def differentiate_by_predictor(linear_predictor: Array, block: Block) -> tuple[Array, Array]:
        value, pullback = jax.vjp(lambda x: function(x, block), linear_predictor)
        return value, pullback(jnp.ones_like(value))[0]

    def compute_gradient(coefficients: Array, design: Array, block: Block) -> tuple[Array, Array]:
        # For this product, autodiff would transpose the large array and not the small one.
        value, gradient = differentiate_by_predictor(design @ coefficients, block)
        return value, design.mT @ gradient

    @partial(_attach_jvp, compute_gradient)
    def evaluate_with_gradient(primals: Any, tangents: Any) -> Any:
        coefficients, design, block = primals
        tangent = tangents[0]
        linear_predictor = design @ coefficients
        (value, gradient), pushforward = jax.linearize(
            lambda x: differentiate_by_predictor(x, block), linear_predictor
        )
        gradient = design.mT @ gradient

        def multiply_hessian(direction: Array) -> Array:
            product: Array = pushforward(jnp.broadcast_to(direction, linear_predictor.shape))[1]
            return jnp.matmul(design.mT, product)

        if (coefficient_count := design.shape[-1]) > MAX_HESSIAN_SIZE:
            gradient_tangent = multiply_hessian(design @ tangent)
        else:
            gradient_tangent = jnp.zeros_like(gradient)
            for k in range(coefficient_count):
                gradient_tangent += multiply_hessian(design[..., k, None]) * tangent[:, k, None]
        return (value, gradient), ((gradient * tangent).sum(axis=1), gradient_tangent)

    @partial(_attach_jvp, compute_value)
    def evaluate_function(primals: Any, tangents: Any) -> Any:
        value, gradient = evaluate_with_gradient(*primals)
        return value, (gradient * tangents[0]).sum(axis=1)

    return evaluate_function


def _attach_jvp(function: Callable[..., Any], rule: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function` with `rule` as its Jacobian-vector product."""
    wrapped = jax.custom_jvp(function)
    wrapped.defjvp(rule)
    return wrapped
