"""Masked sums and log-softmax over the first axis, with finite gradients under any mask.

A NaN or an infinity that `where` masks out still propagates into the gradient, so each function
sanitizes its input first and masks afterwards.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def _shift_by_maximum(values: Array, mask: Array) -> tuple[Array, Array, Array]:
    """Return the maximum, the values minus it, and the log-sum-exp of those shifted values."""
    masked = jnp.where(mask, values, -jnp.inf)
    maximum = jax.lax.stop_gradient(jnp.maximum(masked.max(axis=0), np.finfo(masked.dtype).min))
    shifted = masked - maximum
    total = jnp.exp(shifted).sum(axis=0)
    return maximum, shifted, jnp.log(jnp.where(total > 0, total, 1.0))


def log_sum_exp(values: Array, mask: Array) -> Array:
    """Return log Σ exp over the first axis; 0 where `mask` is all false."""
    maximum, _, log_total = _shift_by_maximum(values, mask)
    return jnp.where(mask.any(axis=0), maximum + log_total, 0.0)


def log_softmax(values: Array, mask: Array) -> Array:
    """Return the log-softmax over the first axis; −∞ where `mask` is false."""
    _, shifted, log_total = _shift_by_maximum(values, mask)
    return shifted - log_total


def chosen_log_softmax(chosen: Array, values: Array, mask: Array) -> Array:
    """Return Σ chosen · `log_softmax`, for `chosen` that sums to 1, without the full array."""
    _, shifted, log_total = _shift_by_maximum(values, mask)
    return weighted_sum(chosen, shifted) - log_total


def weighted_sum(weights: Array, values: Array, axis: int = 0) -> Array:
    """Return Σ weights · values, where a zero weight excludes even an infinite or NaN value."""
    masked = jnp.where(weights != 0, values, 0.0)
    return (masked if weights.dtype == bool else masked * weights).sum(axis=axis)
