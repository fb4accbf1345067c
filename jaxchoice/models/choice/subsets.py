"""Probabilities of sets of alternatives: several chosen in a task, and ties in a ranking."""

from dataclasses import dataclass
from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxchoice.core.family import Block, Family, draw_per_unit, sum_over_tasks
from jaxchoice.core.masks import log_softmax, log_sum_exp, weighted_sum

LOG_ZERO = -1e30
"""Stands for log 0, whose derivatives are NaN."""


@final
@dataclass(frozen=True)
class SubsetFamily(Family):
    """The exact conditional logit: P(S) ∝ exp(Σ V over S), among the sets of the same size as S.

    Its probabilities and hit rates are those of a single choice.
    """

    slot_count: int
    max_size: int
    """The largest number of chosen alternatives in a task."""

    is_concave = True

    @property
    def workspace_size(self) -> int:
        """The approximate number of intermediate values per unit."""
        return 3 * self.slot_count * self.max_size

    def log_probabilities(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return (outcomes, ..., units) log-probabilities, −∞ where unavailable."""
        return log_softmax(linear_predictor, block["available"])

    def loglik(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return the log-likelihood of each unit."""
        is_chosen = block["chosen_set"]
        log_sums = self._sum_over_subsets(linear_predictor, block["available"])[-1]
        log_total = _select_size(log_sums, is_chosen.sum(axis=0))
        return sum_over_tasks(weighted_sum(is_chosen, linear_predictor) - log_total, block)

    def simulate(
        self, linear_predictor: Array, params: Array, block: Block, keys: Array
    ) -> dict[str, Array]:
        """Draw sets of the sizes in the data, deciding on one slot at a time from the last."""
        log_sums = self._sum_over_subsets(linear_predictor, block["available"])
        uniforms = draw_per_unit(jax.random.uniform, keys, linear_predictor.shape[:-1])

        def decide_slot(remaining: Array, slot: tuple[Array, ...]) -> tuple[Array, Array]:
            without, including, uniform = slot
            log_skip = _select_size(without, remaining) - _select_size(including, remaining)
            is_chosen = uniform >= jnp.exp(log_skip)
            return remaining - is_chosen, is_chosen

        sizes = block["chosen_set"].sum(axis=0)
        slots = (log_sums[:-1], log_sums[1:], uniforms)
        _, is_chosen = jax.lax.scan(decide_slot, sizes, slots, reverse=True)
        return {"chosen_set": is_chosen, "chosen": is_chosen / sizes.clip(1)}

    def _sum_over_subsets(self, linear_predictor: Array, available: Array) -> Array:
        """Return (1 + J, 1 + sizes, B): log Σ exp(Σ V) over the subsets of the first j slots.

        This is the recursion of Gail, Lubin and Rubinstein (1981), which lists no subset.
        """

        def add_slot(log_sums: Array, slot: tuple[Array, Array]) -> tuple[Array, Array]:
            utility, is_available = slot
            extended = jnp.logaddexp(log_sums[1:], log_sums[:-1] + utility)
            updated = jnp.where(is_available, jnp.concatenate([log_sums[:1], extended]), log_sums)
            return updated, updated

        shape = (1 + self.max_size, *linear_predictor.shape[1:])
        empty = jnp.full(shape, LOG_ZERO, linear_predictor.dtype).at[0].set(0.0)
        utilities = jnp.where(available, linear_predictor, 0.0)
        return jnp.concatenate(
            [empty[None], jax.lax.scan(add_slot, empty, (utilities, available))[1]]
        )


def _select_size(log_sums: Array, sizes: Array) -> Array:
    """Return (B,): the entry of `log_sums` (1 + sizes, B) for each unit's size."""
    return jnp.take_along_axis(log_sums, sizes[None], axis=0, mode="clip")[0]


def list_tie_nodes(max_tie_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return log t and the log-weights of a quadrature of ∫ f(t) exp(−t) dt over t > 0.

    It is the trapezoid rule in s, with t = exp(s − exp(−s)). The peak of the integrand of a larger
    tie is narrower and further out.
    """
    step = min(0.18, 0.5 / np.sqrt(max_tie_size + 1))
    grid = np.arange(-3.2, np.log(32 + 3 * max_tie_size) + step, step)
    log_nodes = grid - np.exp(-grid)
    return log_nodes, np.log(step) + np.log1p(np.exp(-grid)) + log_nodes - np.exp(log_nodes)


def compute_tied_loglik(
    linear_predictor: Array, is_tied: Array, is_worse: Array, max_tie_size: int
) -> Array:
    """Return (ranks, B): the log-probability that all of a rank's alternatives beat all worse ones.

    The masks are (J, ranks, B). The probability is the sum of the exploded logit over every order
    of the tie, which equals ∫ Π (1 − exp(−a·t)) exp(−t) dt with a = exp(V) / Σ exp(V of the worse)
    (DeLong, Guirguis and So 1994).
    """
    dtype = linear_predictor.dtype
    log_nodes, log_weights = (
        x.astype(dtype).reshape(-1, *[1] * linear_predictor.ndim)
        for x in list_tie_nodes(max_tie_size)
    )
    log_worse = log_sum_exp(linear_predictor[:, None], is_worse)
    log_odds = weighted_sum(is_tied, linear_predictor[:, None] - log_worse, axis=1)
    exponents = log_odds + log_nodes
    # Below the lower limit, log(1 − exp(−x)) is log x to within rounding error.
    clipped = exponents.clip(-30.0, 5.0)
    factors = jnp.where(exponents <= -30.0, exponents, jnp.log(-jnp.expm1(-jnp.exp(clipped))))
    log_integrands = weighted_sum(is_tied, factors[:, :, None], axis=1) + log_weights
    has_comparison = is_tied.any(axis=0) & is_worse.any(axis=0)
    return jnp.where(has_comparison, jax.nn.logsumexp(log_integrands, axis=0), 0.0)
