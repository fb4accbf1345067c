"""The matrix XᵀCX, from products with each unit's symmetric curvature C in the linear predictor.

A device computes and sums only the distinct submatrices; the host assembles the full matrix.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxchoice.arrays import Floats
from jaxchoice.core.array_keys import ATTRIBUTES, VARIABLES, WEIGHT
from jaxchoice.core.family import Block
from jaxchoice.core.kernel import Kernel


def contract_curvature(
    kernel: Kernel,
    multiply_curvature: Callable[[Array], Array],
    auxiliary_rows: Array | None,
    block: Block,
) -> dict[str, Array]:
    """Return the distinct submatrices of XᵀCX. `multiply_curvature` applies C to a (J, B) array.

    `auxiliary_rows` (auxiliary, coefficients) are the matrix's last rows, and are passed through.
    """
    pieces = {} if auxiliary_rows is None else {"auxiliary": auxiliary_rows}
    slots = np.array(kernel.specific_slots, dtype=int)
    dtype = block[WEIGHT].dtype
    if kernel.variable_count:
        variables = block[VARIABLES].astype(dtype)
        shape = (len(slots), kernel.slot_count, variables.shape[-1])
        basis = jnp.broadcast_to(jnp.eye(kernel.slot_count, dtype=dtype)[slots, :, None], shape)
        rows, columns = np.triu_indices(len(slots))
        pairs = jax.vmap(multiply_curvature)(basis)[rows, slots[columns]]
        weighted = (pairs[:, None] * variables).reshape(-1, variables.shape[-1])
        product = weighted @ variables.T
        pieces["variables"] = product.reshape(len(pairs), -1, kernel.variable_count)
    if kernel.attribute_count:
        attributes = block[ATTRIBUTES].astype(dtype)
        products = jax.vmap(multiply_curvature)(attributes)
        flattened = attributes.reshape(kernel.attribute_count, -1)
        pieces["attributes"] = products.reshape(flattened.shape) @ flattened.T
        if kernel.variable_count:
            pieces["cross"] = (products @ variables.T)[:, slots]
    return pieces


def assemble_matrix(kernel: Kernel, pieces: dict[str, Floats], row_count: int) -> Floats:
    """Return (R, coefficients, coefficients) from the summed results of `contract_curvature`."""
    matrix = np.empty((row_count, kernel.coefficient_count, kernel.coefficient_count))
    generic = slice(kernel.attribute_count)
    specific = slice(kernel.attribute_count, kernel.linear_count)
    if "attributes" in pieces:
        matrix[:, generic, generic] = pieces["attributes"]
    if "variables" in pieces:
        size = len(kernel.specific_slots)
        pair_indices = np.zeros((size, size), dtype=int)
        pair_indices[np.triu_indices(size)] = np.arange(size * (size + 1) // 2)
        square = pieces["variables"][:, np.maximum(pair_indices, pair_indices.T)].swapaxes(2, 3)
        matrix[:, specific, specific] = square.reshape(row_count, size * kernel.variable_count, -1)
    if "cross" in pieces:
        cross = pieces["cross"].reshape(row_count, kernel.attribute_count, -1)
        matrix[:, generic, specific] = cross
        matrix[:, specific, generic] = cross.swapaxes(1, 2)
    if "auxiliary" in pieces:
        matrix[:, :, kernel.linear_count :] = pieces["auxiliary"].swapaxes(1, 2)
        matrix[:, kernel.linear_count :] = pieces["auxiliary"]
    return matrix
