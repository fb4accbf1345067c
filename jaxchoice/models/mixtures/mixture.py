"""The base of the families in which each person follows one component: a class or a draw.

Arrays have people on the first axis and components on the last, the long axis of a mixed model.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxchoice.backend.importance import generate_nodes, integrate_loglik, map_units
from jaxchoice.core.array_keys import (
    DRAWS,
    GIVEN_COUNT,
    GIVEN_PREFIX,
    NODE_CENTER,
    NODE_DRIFT,
    NODE_LOG_WEIGHTS,
    NODE_ROOT,
    NODE_SEED,
    NODES,
    TASK_COUNT,
)
from jaxchoice.core.family import (
    Block,
    Family,
    OutcomeType,
    compute_choice_measures,
    sum_over_tasks,
)
from jaxchoice.core.quantity_family import QuantityFamily
from jaxchoice.errors import ChoiceError
from jaxchoice.models.regression.continuous import ContinuousFamily

AVERAGED_KINDS = ("mean", "censored", "latent", "probability", "participation")
"""The prediction kinds, besides the base family's default, that are linear in the components."""
POSTERIOR_DRAWS = 1024
"""The draws from a person's proposal for posterior means and conditional predictions."""


class Mixture(Family):
    """A person's likelihood is Σ_c prior_c · L_c, where by default L_c = Π_t P(choice_t | c).

    Predictions use the prior alone. A subclass changes the integral through three methods:

    - `compute_log_prior` gives each person's log weights, which need not be equal or sum to 1.
    - `evaluate_components` gives P(choice_t | c), and may integrate over a second axis by task.
    - `compute_component_logliks` gives log L_c, and may add other likelihoods of the same draw.

    If the block has `node_seed`, the likelihood is integrated by `backend/importance.py`. The
    family then declares its `node_shape` and `constant_names`, and takes its components from
    `nodes` and `node_log_weights` when the block has those, and otherwise from the population.
    """

    @property
    def node_shape(self) -> tuple[int, int]:
        """The number of each person's integrals over standard normal nodes, and their dimension."""
        return 0, 0

    @property
    def constant_names(self) -> tuple[str, ...]:
        """The keys of the arrays without a person axis that an integrand reads."""
        return ()

    @property
    def has_drift(self) -> bool:
        """Whether a posterior can be so narrow that its nodes must move with the parameters."""
        return True

    @property
    @abstractmethod
    def base(self) -> Family:
        """The family of one task."""

    @abstractmethod
    def compute_log_prior(self, params: Array, block: Block) -> Array:
        """Return the log weights (B, components)."""

    @abstractmethod
    def evaluate_components(
        self, method: Callable[..., Array], params: Array, block: Block
    ) -> Array:
        """Return a method of the base family in each component, as (B, tasks, ..., components)."""

    @abstractmethod
    def compute_coefficients(self, params: Array, block: Block) -> Array:
        """Return the coefficients (B, base parameters, components)."""

    @property
    def outcome_type(self) -> OutcomeType:
        """The outcome type of the base family."""
        return self.base.outcome_type

    @property
    def prediction_kinds(self) -> tuple[str, ...]:
        """The predictions of a continuous base family that can be averaged over components."""
        kinds = () if self.is_discrete else self._continuous_base.prediction_kinds
        return tuple(x for x in kinds if x in AVERAGED_KINDS or x == kinds[0] != "median")

    @property
    def _continuous_base(self) -> ContinuousFamily:
        """`base`, typed with the interface that its continuous `outcome_type` declares."""
        return cast(ContinuousFamily, self.base)

    def compute_component_logliks(self, params: Array, block: Block) -> Array:
        """Return the log-likelihood (B, components) of all of each person's outcomes."""
        return self.sum_by_component(self.base.loglik, params, block)

    def compute_log_joint(self, params: Array, block: Block) -> Array:
        """Return the log probability (B, components) of the component and the outcomes."""
        return self.compute_log_prior(params, block) + self.compute_component_logliks(params, block)

    def compute_log_integrands(self, params: Array, nodes: Array, block: Block) -> Array:
        """Return the log joint probability (B, K, draws) at `nodes` (B, K, D, draws)."""
        zeros = jnp.zeros_like(nodes[:, :, 0])
        block = {**block, NODES: nodes, NODE_LOG_WEIGHTS: zeros}
        return self.compute_unnormalized_joint(params, block).reshape(zeros.shape)

    def compute_unnormalized_joint(self, params: Array, block: Block) -> Array:
        """Return `compute_log_joint` without any normalization over the components."""
        return self.compute_log_joint(params, block)

    def add_posterior_nodes(self, params: Array, block: Block, prefix: str = "") -> Block:
        """Return `block` with nodes from the proposals whose keys have `prefix`, if it has any."""
        if NODES in block or prefix + NODE_CENTER not in block:
            return block
        keys = (NODE_CENTER, NODE_ROOT, NODE_DRIFT)
        arrays = {name: x for name, x in block.items() if name not in keys}
        arrays |= {name: block[prefix + name] for name in keys if prefix + name in block}
        generate = partial(generate_nodes, self, params, start=0, size=POSTERIOR_DRAWS)
        nodes, log_weights = map_units(self, generate, arrays)
        return {**block, NODES: nodes, NODE_LOG_WEIGHTS: log_weights - np.log(POSTERIOR_DRAWS)}

    def compute_log_posterior(self, params: Array, block: Block) -> Array:
        """Return the log weights (B, components), conditional on the block's outcomes."""
        return jax.nn.log_softmax(self.compute_log_joint(params, block))

    def compute_log_weights(self, params: Array, block: Block) -> Array:
        """Return the log weights (B, tasks or 1, components) with which each task is predicted."""
        return self.compute_log_prior(params, block)[:, None]

    def loglik(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return each person's log-likelihood (B,)."""
        if needs_integration(block):
            return integrate_loglik(self, params, dict(block))
        return jax.nn.logsumexp(self.compute_log_joint(params, block), axis=-1)

    def log_probabilities(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return the log of the mean probabilities (outcomes, tasks, B)."""
        return self.mix_log_probabilities(self.compute_log_weights(params, block), params, block)

    def compute_expectation(
        self, linear_predictor: Array, params: Array, block: Block, kind: str
    ) -> Array:
        """Return the mean (tasks, B) of a continuous base family's prediction of this `kind`."""
        if self.has_quantities:
            return self._average_quantities(params, block, kind)
        method = partial(self._continuous_base.compute_expectation, kind=kind)
        return self.average_components(method, params, block)

    def _average_quantities(self, params: Array, block: Block, kind: str) -> Array:
        """Return (J, tasks, B), pairing each draw of the errors with one from the population."""
        if GIVEN_PREFIX + DRAWS in block:
            raise ChoiceError("Quantities under random coefficients take no `given`. Omit it.")
        base = cast(QuantityFamily, self.base)

        def compute_outcome(errors: Array, index: Array) -> Array:
            paired = dict(block)
            if DRAWS in block:
                paired[DRAWS] = block[DRAWS][..., index % block[DRAWS].shape[-1], None]
            weights = jnp.exp(self.compute_log_weights(params, paired))[:, :, None]
            method = partial(base.compute_outcome, errors=errors, kind=kind)
            return (weights * self.evaluate_components(method, params, paired)).sum(axis=-1).T

        return base.average_over_errors(compute_outcome)

    def compute_hit_probabilities(
        self, linear_predictor: Array, params: Array, block: Block
    ) -> Array:
        """Return each person's expected number of hits (B,)."""
        by_task = self.average_components(self.base.compute_hit_probabilities, params, block)
        return sum_over_tasks(by_task, block)

    def compute_measures(
        self, linear_predictor: Array, params: Array, block: Block
    ) -> dict[str, Array]:
        """Return the measures; with `given_count`, also the hit rates given those tasks.

        An adaptive log-likelihood is left to `backend/unit_terms.py`, whose program exists already.
        """
        if not self.is_discrete:
            measures = {"tasks": block[TASK_COUNT].sum(axis=0)}
            if not self.has_quantities:
                method = self._continuous_base.compute_residuals
                residuals = self.average_components(method, params, block)
                measures["rmse"] = sum_over_tasks(residuals**2, block)
            if NODE_SEED not in block:
                measures["loglik"] = self.loglik(linear_predictor, params, block)
            return measures
        if NODE_SEED in block:
            logs = self.log_probabilities(linear_predictor, params, block)
            measures = compute_choice_measures(logs, block)
        else:
            measures = super().compute_measures(linear_predictor, params, block)
        if GIVEN_COUNT in block:
            block = self.add_posterior_nodes(params, block, GIVEN_PREFIX)
            given_block = {**block, TASK_COUNT: block[GIVEN_COUNT]}
            log_posterior = self.compute_log_posterior(params, given_block)[:, None]
            log_probabilities = self.mix_log_probabilities(log_posterior, params, block)
            conditional = compute_choice_measures(log_probabilities, block)
            measures |= {f"conditional_{x}": conditional[x] for x in ("hit_rate", "accuracy")}
        return measures

    def average_components(
        self, method: Callable[..., Array], params: Array, block: Block
    ) -> Array:
        """Return the weighted mean (tasks, B) of a base method that gives one value a task."""
        weights = jnp.exp(self.compute_log_weights(params, block))
        return (weights * self.evaluate_components(method, params, block)).sum(axis=-1).T

    def sum_by_component(self, method: Callable[..., Array], params: Array, block: Block) -> Array:
        """Return a base method summed over each person's tasks, as (B, components)."""
        return sum_counted_tasks(block[TASK_COUNT], self.evaluate_components(method, params, block))

    def mix_log_probabilities(self, log_weights: Array, params: Array, block: Block) -> Array:
        """Return (outcomes, tasks, B) under `log_weights` (B, tasks or 1, components)."""
        by_component = self.evaluate_components(self.base.log_probabilities, params, block)
        mean = (jnp.exp(by_component) @ jnp.exp(log_weights)[..., None])[..., 0]
        log_mean = jnp.log(jnp.maximum(mean, np.finfo(mean.dtype).tiny))
        is_unavailable = (mean == 0) & (by_component[..., 0] == -jnp.inf)
        return jnp.where(is_unavailable, -jnp.inf, log_mean).T

    def compute_posterior_moments(self, params: Array, block: Block) -> dict[str, Array]:
        """Return the posterior `mean` and `deviation` (base parameters, B) of the coefficients."""
        block = self.add_posterior_nodes(params, block)
        weights = jnp.exp(self.compute_log_posterior(params, block))[:, None]
        coefficients = self.compute_coefficients(params, block)
        mean = (weights * coefficients).sum(axis=-1)
        variance = (weights * (coefficients - mean[..., None]) ** 2).sum(axis=-1)
        return {"mean": mean.T, "deviation": jnp.sqrt(variance).T}


def needs_integration(block: Block) -> bool:
    """Return whether the likelihood of `block` is adaptive, and it has no nodes yet."""
    return NODE_SEED in block and NODES not in block


def sum_counted_tasks(counts: Array, values: Array) -> Array:
    """Sum `values` (B, tasks, components) over the tasks, weighted by `counts` (tasks, B)."""
    # A product, unlike a reduction, lets XLA vectorize the logarithms that precede it.
    masked = jnp.where(counts.T[..., None] != 0, values, 0.0)
    return jnp.einsum("tb,btc->bc", counts.astype(masked.dtype), masked)


def split_keys(keys: Array) -> tuple[Array, Array]:
    """Split each person's random key into one for their component and one for their tasks."""
    person_keys, task_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
    return person_keys, task_keys
