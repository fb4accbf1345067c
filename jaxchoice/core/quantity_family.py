"""The interface of a family whose outcome is a quantity of each alternative."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxchoice.arrays import Floats
from jaxchoice.core.family import Block, Family, OutcomeType
from jaxchoice.errors import ChoiceError

DRAW_BATCH_SIZE = 16
"""The error draws that a forecast evaluates together."""


class QuantityFamily(Family):
    """A vector outcome with a density, whose expectation is a mean over draws of the errors."""

    prediction_kinds: ClassVar[tuple[str, ...]]
    """The kinds of `compute_outcome`. The first is the default."""

    @property
    def outcome_type(self) -> OutcomeType:
        """The outcome is a vector of quantities."""
        return OutcomeType.QUANTITIES

    @abstractmethod
    def generate_errors(self) -> Floats:
        """Return the errors (draws, J) that all units share; a multiple of `DRAW_BATCH_SIZE`."""

    @abstractmethod
    def compute_outcome(
        self, linear_predictor: Array, params: Array, block: Block, errors: Array, kind: str
    ) -> Array:
        """Return the outcome (J, B) of this `kind` at `errors` (J, B) or (J, 1)."""

    def compute_expectation(
        self, linear_predictor: Array, params: Array, block: Block, kind: str
    ) -> Array:
        """Return the mean of `compute_outcome` over the errors, (J, B)."""
        return self.average_over_errors(
            lambda errors, _: self.compute_outcome(linear_predictor, params, block, errors, kind)
        )

    def average_over_errors(self, function: Callable[[Array, Array], Array]) -> Array:
        """Return the mean of `function(errors (J, 1), draw index)`, in constant memory."""
        errors = self.generate_errors()
        batches = (
            errors.reshape(-1, DRAW_BATCH_SIZE, errors.shape[1], 1),
            jnp.arange(len(errors)).reshape(-1, DRAW_BATCH_SIZE),
        )
        sum_batch = jax.checkpoint(lambda batch: jax.vmap(function)(*batch).sum(axis=0))
        zeros = jnp.zeros_like(jax.eval_shape(sum_batch, (batches[0][0], batches[1][0])))
        total, _ = jax.lax.scan(lambda x, batch: (x + sum_batch(batch), None), zeros, batches)
        return total / len(errors)

    def log_probabilities(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Raise an error, since quantities have no probabilities."""
        raise ChoiceError(
            "Quantities have a density and no probabilities of choice. "
            "Use fit.predict or jc.shares for their expectation."
        )

    def compute_measures(
        self, linear_predictor: Array, params: Array, block: Block
    ) -> dict[str, Array]:
        """Return the log-likelihood of each unit; any other measure would need a forecast."""
        loglik = self.loglik(linear_predictor, params, block)
        return {"loglik": loglik, "tasks": jnp.ones_like(loglik)}
