"""The interface of an outcome distribution: pure functions of one block of data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from enum import Enum
from typing import ClassVar, Protocol, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from jaxchoice.core.array_keys import CHOSEN, COUNT, TASK_COUNT, WEIGHT
from jaxchoice.core.masks import weighted_sum

Block: TypeAlias = Mapping[str, Array]
"""Arrays by the keys in `array_keys`, with the block's units on the last axis."""

TIE_TOLERANCE = 1e-12
"""Log-probabilities that differ by at most this are tied."""


class OutcomeType(Enum):
    """The kind of outcome that a family models, which decides the available measures."""

    DISCRETE = "discrete"
    """An alternative or a level: it has a probability, and so a hit rate."""
    CONTINUOUS = "continuous"
    """A number: it has a density, an expectation and an RMSE."""
    QUANTITIES = "quantities"
    """An amount of each alternative: it has a density and an expectation."""


class Stage(Protocol):
    """A hashable function between the linear predictor and the family, such as a scale."""

    @property
    def size(self) -> int:
        """The number of its parameters."""

    def __call__(self, linear_predictor: Array, params: Array, block: Block, /) -> Array:
        """Return the transformed `linear_predictor` (J, B)."""


class Family(ABC):
    """The distribution of an outcome, given the linear predictor.

    A subclass is a frozen dataclass, so that equal families share compiled code. It must define
    only `log_probabilities`; derivatives come from autodiff. Every method takes the linear
    predictor (J, B) for J slots and B units, the family's parameters, and a block of arrays.

    The default log-likelihood of a unit is Σⱼ chosenⱼ · log Pⱼ.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> import jax
    >>> @dataclass(frozen=True)
    ... class Softmax(jc.Family):
    ...     def log_probabilities(self, linear_predictor, params, block):
    ...         return jax.nn.log_softmax(linear_predictor, axis=0, where=block["available"])
    >>> block = {"available": np.array([[True], [True]]), "chosen": np.array([[True], [False]])}
    >>> round(float(Softmax().loglik(np.zeros((2, 1)), np.zeros(0), block)[0]), 3)
    -0.693
    """

    is_concave: ClassVar[bool] = False
    """The log-likelihood is jointly concave in the linear predictor and the family's parameters."""
    ranks_by_predictor: ClassVar[bool] = False
    """The likeliest outcome is the available slot with the largest linear predictor. With one
    slot, it is the second of two outcomes if the predictor is positive."""
    is_least_squares: ClassVar[bool] = False
    """The log-likelihood is −RSS / 2σ² plus terms in σ alone, and σ is the only parameter."""

    @property
    def outcome_type(self) -> OutcomeType:
        """The kind of outcome that the family models."""
        return OutcomeType.DISCRETE

    @property
    def is_discrete(self) -> bool:
        """Whether `outcome_type` is discrete."""
        return self.outcome_type is OutcomeType.DISCRETE

    @property
    def has_quantities(self) -> bool:
        """Whether `outcome_type` is an amount of each alternative."""
        return self.outcome_type is OutcomeType.QUANTITIES

    @property
    def workspace_size(self) -> int:
        """The approximate number of intermediate array elements per unit; it sizes the blocks."""
        return 0

    @abstractmethod
    def log_probabilities(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return the log-probability of every outcome.

        Parameters
        ----------
        linear_predictor : Array
            The utilities, shaped (J, B).
        params : Array
            The family's parameters, in the order of its `Piece`.
        block : Mapping[str, Array]
            The data of the B units, such as "available" (J, B).

        Returns
        -------
        Array
            Shaped (outcomes, ..., B), with −∞ for unavailable outcomes.
        """

    def loglik(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return each unit's log-likelihood (B,)."""
        logs = self.log_probabilities(linear_predictor, params, block)
        return sum_over_tasks(weighted_sum(block[CHOSEN], logs), block)

    def compute_hit_probabilities(
        self, linear_predictor: Array, params: Array, block: Block
    ) -> Array:
        """Return (B,): the probability of the chosen outcome, summed over a unit's tasks."""
        logs = self.log_probabilities(linear_predictor, params, block)
        return sum_over_tasks(_compute_chosen_probability(logs, block[CHOSEN]), block)

    def compute_measures(
        self, linear_predictor: Array, params: Array, block: Block
    ) -> dict[str, Array]:
        """Return arrays (B,). `loglik` is reported as a total, the others as means over `tasks`."""
        logs = self.log_probabilities(linear_predictor, params, block)
        return compute_choice_measures(logs, block) | {
            "loglik": self.loglik(linear_predictor, params, block),
            "hit_rate": self.compute_hit_probabilities(linear_predictor, params, block),
        }

    def compute_dispersion_sums(
        self, linear_predictor: Array, params: Array, block: Block
    ) -> dict[str, Array]:
        """Return the sums (B,) for the geometric mean, Aldaz's bound and the entropy index."""
        logs = self.log_probabilities(linear_predictor, params, block)
        chosen_probability = _compute_chosen_probability(logs, block[CHOSEN])
        is_available = jnp.isfinite(logs)
        by_task = {
            "log": weighted_sum(block[CHOSEN], logs),
            "root": jnp.sqrt(chosen_probability),
            "entropy": -weighted_sum(jnp.exp(logs), logs),
            "log_offered": jnp.log(is_available.sum(axis=0, dtype=logs.dtype)),
        }
        return {name: sum_over_tasks(values, block) for name, values in by_task.items()}

    def simulate(
        self, linear_predictor: Array, params: Array, block: Block, keys: Array
    ) -> dict[str, Array]:
        """Draw an outcome from each unit's random key (B,); return the arrays that it replaces."""
        logs = self.log_probabilities(linear_predictor, params, block)
        noisy = logs + draw_per_unit(jax.random.gumbel, keys, logs.shape[:-1])
        return {CHOSEN: noisy == noisy.max(axis=0)}


def compute_choice_measures(logs: Array, block: Block) -> dict[str, Array]:
    """Return `Family.compute_measures` for the log-probabilities `logs`."""
    chosen = block[CHOSEN]
    is_best = logs >= logs.max(axis=0) - TIE_TOLERANCE
    tie_count = is_best.sum(axis=0, dtype=logs.dtype)
    accuracy = weighted_sum(chosen, is_best.astype(logs.dtype)) / tie_count
    by_task = {
        "loglik": weighted_sum(chosen, logs),
        "hit_rate": _compute_chosen_probability(logs, chosen),
        "accuracy": accuracy,
        "tasks": jnp.ones_like(accuracy),
    }
    return {name: sum_over_tasks(values, block) for name, values in by_task.items()}


def compute_unit_weights(block: Block) -> Array:
    """Return (B,): each unit's sampling weight times its frequency."""
    return block[WEIGHT] * block[COUNT].astype(block[WEIGHT].dtype)


def draw_per_unit(draw: Callable[..., Array], keys: Array, shape: tuple[int, ...] = ()) -> Array:
    """Return draws (*shape, B) from one key per unit, so that they do not depend on the blocks."""
    return jax.vmap(lambda key: draw(key, shape), out_axes=-1)(keys)


def sum_over_tasks(by_task: Array, block: Block) -> Array:
    """Sum (tasks, B) over each person's tasks. An array (B,) is returned unchanged."""
    return by_task if by_task.ndim == 1 else weighted_sum(block[TASK_COUNT], by_task)


def _compute_chosen_probability(logs: Array, chosen: Array) -> Array:
    """Return Σ chosen · exp(logs), with one exponential per task if `chosen` is boolean."""
    if chosen.dtype == bool:
        return jnp.exp(weighted_sum(chosen, logs))
    return weighted_sum(chosen, jnp.exp(logs))
