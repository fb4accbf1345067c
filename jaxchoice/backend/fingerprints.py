"""The fingerprint of a kernel whose family or stages are user code."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxchoice.backend.tracing import compute_fingerprint, is_user_defined
from jaxchoice.core.family import Block
from jaxchoice.core.kernel import Kernel
from jaxchoice.core.problem import Problem

TRACE_UNIT_COUNT = 8
FAMILY_METHODS = (
    "log_probabilities",
    "loglik",
    "compute_hit_probabilities",
    "compute_measures",
    "compute_dispersion_sums",
    "inclusive_value",
)


def add_fingerprint(problem: Problem) -> Problem:
    """Return `problem` with its kernel keyed on what its user code computes now, if it has any."""
    kernel = problem.kernel
    if not any(map(is_user_defined, (kernel.family, *kernel.stages))):
        return problem
    block = {name: _create_abstract_array(values) for name, values in problem.arrays.items()}
    arguments = np.zeros(kernel.coefficient_count), block | dict(problem.constants)
    fingerprints = []
    for name, function in _list_traceable_functions(kernel).items():
        # A method that fails here, such as `loglik` on data without an outcome, is not needed, or
        # raises the same error when it is compiled.
        with suppress(Exception):
            fingerprints.append(f"{name}:{compute_fingerprint(function, *arguments)}")
    fingerprint = ",".join(fingerprints) or secrets.token_hex(16)
    return replace(problem, kernel=replace(kernel, fingerprint=fingerprint))


def _list_traceable_functions(kernel: Kernel) -> dict[str, Callable[[Array, Block], Any]]:
    """Return, by name, the functions of (coefficients, block) that the fingerprint covers."""
    family = kernel.family

    def sum_loglik(coefficients: Array, block: Block) -> Array:
        """Return the block's total log-likelihood."""
        return kernel.call_at_coefficients(family.loglik, coefficients, block).sum()

    def simulate_outcomes(coefficients: Array, block: Block) -> Any:
        """Draw outcomes from fixed keys."""
        keys = jax.random.split(jax.random.key(0), TRACE_UNIT_COUNT)
        return kernel.call_at_coefficients(partial(family.simulate, keys=keys), coefficients, block)

    methods = {
        name: partial(kernel.call_at_coefficients, getattr(family, name))
        for name in FAMILY_METHODS
        if hasattr(family, name)
    }
    return {**methods, "gradient": jax.grad(sum_loglik), "simulate": simulate_outcomes}


def _create_abstract_array(values: Any) -> Any:
    """Return the shape and dtype of one of `Problem.arrays` in a traced block."""
    if isinstance(values, np.ndarray):
        shape = values.shape[:-1]
        dtype = values.dtype
    else:
        shape = (len(values), *values[0].shape[:-1])
        dtype = jnp.float64
    return jax.ShapeDtypeStruct((*shape, TRACE_UNIT_COUNT), dtype)  # type: ignore[no-untyped-call]
