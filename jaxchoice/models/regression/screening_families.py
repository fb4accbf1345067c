"""The probability that an alternative passes a screening rule."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxchoice.core.family import Block, Family
from jaxchoice.models.distributions import log_complement

SOFTMAX_TEMPERATURE = 1e-5
"""Smooths the maximum over tied levels, so that Newton's method converges."""
MIN_PROBABILITY = 1e-14
"""Keeps log-probabilities finite at a bound."""


@dataclass(frozen=True)
class ScreeningFamily(Family):
    """A rule that reads `levels` (levels, units): an indicator for each level of each attribute."""

    level_counts: tuple[int, ...]
    """The number of levels of each attribute."""

    @property
    def workspace_size(self) -> int:
        """The approximate number of intermediate values per unit."""
        return 4 * len(self.level_counts)

    @abstractmethod
    def compute_acceptance(self, params: Array) -> Array:
        """Return the probability that each level is acceptable."""


@final
@dataclass(frozen=True)
class ProductRule(ScreeningFamily):
    """A rule whose probability of rejecting (`sign` 1) or accepting (`sign` −1) is a product.

    Only the product is identified. The parameters are the log of the largest product and, for each
    non-reference level, the log ratio of its factor to the reference level's. Larger values are
    more acceptable. Any values within the bounds give valid probabilities.
    """

    sign: int

    def log_probabilities(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return (outcomes, ..., units) log-probabilities, −∞ where unavailable."""
        indicators = block["levels"].astype(params.dtype)
        log_product = jnp.tensordot(self._log_factors(params), indicators, 1) - MIN_PROBABILITY
        return jnp.stack([log_product, log_complement(log_product)][:: self.sign])

    def compute_acceptance(self, params: Array) -> Array:
        """Return the normalized probability that each level is acceptable."""
        log_factors = self._log_factors(params)
        return -jnp.expm1(log_factors) if self.sign > 0 else jnp.exp(log_factors)

    def _log_factors(self, params: Array) -> Array:
        """Return each level's log factor, normalized so that all attributes have one maximum."""
        is_level = np.arange(max(self.level_counts)) < np.array(self.level_counts)[:, None]
        is_free = is_level & (np.arange(max(self.level_counts)) > 0)
        log_factors = (
            jnp.zeros(is_level.shape, params.dtype).at[np.nonzero(is_free)].set(params[1:])
        )
        log_factors = -self.sign * log_factors
        log_maximum = SOFTMAX_TEMPERATURE * jax.nn.logsumexp(
            log_factors / SOFTMAX_TEMPERATURE, axis=1, where=is_level, keepdims=True
        )
        return (log_factors - log_maximum - self.sign * params[0] / len(self.level_counts))[
            np.nonzero(is_level)
        ]


@final
@dataclass(frozen=True)
class SubsetRule(ScreeningFamily):
    """A rule that needs `at_least` acceptable levels. Its parameters are their probabilities."""

    at_least: int

    def log_probabilities(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return (outcomes, ..., units) log-probabilities, −∞ where unavailable."""
        membership = np.repeat(np.eye(len(self.level_counts)), self.level_counts, axis=1)
        probabilities = jnp.tensordot(membership * params, block["levels"].astype(params.dtype), 1)
        # The running probability of each count below `at_least`, and of having reached it.
        pass_probability = jnp.zeros_like(probabilities[0])
        counts = [pass_probability + 1, *[pass_probability] * (self.at_least - 1)]
        for probability in probabilities:
            pass_probability += counts[-1] * probability
            shifted = [jnp.zeros_like(pass_probability), *counts[:-1]]
            counts = [
                x + (previous - x) * probability
                for x, previous in zip(counts, shifted, strict=True)
            ]
        return jnp.log(jnp.stack([sum(counts), pass_probability]) + MIN_PROBABILITY)

    def compute_acceptance(self, params: Array) -> Array:
        """Return the parameters, which are the levels' probabilities."""
        return params
