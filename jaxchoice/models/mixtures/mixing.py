"""The family of a mixed model, whose components are simulation draws."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxchoice.core.array_keys import (
    COUNT,
    DRAW_SET,
    DRAWS,
    INTRA_LOG_WEIGHTS,
    INTRA_NODES,
    NODE_LOG_WEIGHTS,
    NODE_SEED,
    NODES,
    OFFSET,
    TASK_COUNT,
    WEIGHT,
)
from jaxchoice.core.family import Block, Family
from jaxchoice.models.mixtures.distributions import Population
from jaxchoice.models.mixtures.factoring import factor_derivatives
from jaxchoice.models.mixtures.intra import IntraVariation
from jaxchoice.models.mixtures.mixture import Mixture, split_keys, sum_counted_tasks
from jaxchoice.models.mixtures.panel import PanelKernel


@final
@dataclass(frozen=True)
class MixedFamily(Mixture):
    """Reads weighted `nodes`, or else the population's `draws` and each person's `draw_set`."""

    tasks: PanelKernel
    population: Population
    positions: tuple[int, ...]
    """The position of each base parameter in the base kernel."""
    draw_count: int
    """The number of draws that are evaluated together."""
    intra: IntraVariation | None = None

    @property
    def node_shape(self) -> tuple[int, int]:
        """One integral, over the random coefficients."""
        return 1, len(self.population.random_indices)

    @property
    def constant_names(self) -> tuple[str, ...]:
        """The base model's constants, the population's draws, and any rule for `intra`."""
        return (*self.tasks.constant_names, DRAWS, INTRA_NODES, INTRA_LOG_WEIGHTS)

    @property
    def has_drift(self) -> bool:
        """False if a person's outcome is one discrete choice, which leaves a wide posterior."""
        return self.tasks.max_task_count > 1 or not self.is_discrete

    @property
    def base(self) -> Family:
        """The family of one task."""
        return self.tasks.kernel.family

    @property
    def workspace_size(self) -> int:
        """The approximate number of values held for one person."""
        count = self.draw_count * (1 if self.intra is None else self.intra.node_count)
        return count * (self.tasks.workspace_size // 4 + self.population.base_size)

    def compute_log_prior(self, params: Array, block: Block) -> Array:
        """Return the draws' log weights (B, draws)."""
        if NODES in block:
            return block[NODE_LOG_WEIGHTS][:, 0]
        draw_count = block[DRAWS].shape[-1]
        return jnp.full((len(block[COUNT]), draw_count), -math.log(draw_count))

    def compute_coefficients(self, params: Array, block: Block) -> Array:
        """Return each person's draws (B, base parameters, draws)."""
        if NODES in block:
            noise = self.population.convert_normal_noise(block[NODES][:, 0])
        else:
            noise = block[DRAWS][block[DRAW_SET]]
        return self.population.transform_noise(params, noise)

    def evaluate_components(
        self, method: Callable[..., Array], params: Array, block: Block
    ) -> Array:
        """Return a method of the base family for each draw, as (B, tasks, ..., draws)."""
        evaluate = partial(self._evaluate_draws, method, block=block)
        if self.intra is None:
            return evaluate(params)
        if method == self.base.loglik:
            return self.intra.integrate_logs(evaluate, params, block)
        if method != self.base.log_probabilities:
            return self.intra.integrate_values(evaluate, params, block)
        means = self.intra.integrate_values(lambda x: jnp.exp(evaluate(x)), params, block)
        return jnp.where(means > 0, jnp.log(jnp.where(means > 0, means, 1.0)), -jnp.inf)

    def _evaluate_draws(self, method: Callable[..., Array], params: Array, block: Block) -> Array:
        """Return `evaluate_components` without variation between tasks."""
        coefficients = self.population.to_preference_space(self.compute_coefficients(params, block))
        linear_count = self.tasks.kernel.linear_count
        if any(self.positions[k] >= linear_count for k in self.population.random_indices):
            evaluate = partial(self._evaluate_each_draw, method)
            result: Array = self.tasks.map_people(evaluate, block, coefficients)
            return result
        locations = self._expand_to_kernel(params[: self.population.base_size, None])
        linear_predictor = self._build_design(block) @ coefficients
        return self._call_at_predictor(method, linear_predictor, locations[linear_count:, 0], block)

    def sum_by_component(self, method: Callable[..., Array], params: Array, block: Block) -> Array:
        """Return (B, draws), with factored derivatives if all base parameters are linear."""
        if self.tasks.kernel.auxiliary_count or self.intra is not None:
            return super().sum_by_component(method, params, block)

        def sum_tasks(linear_predictor: Array, block: Block) -> Array:
            auxiliary = jnp.zeros(0, linear_predictor.dtype)
            by_task = self._call_at_predictor(method, linear_predictor, auxiliary, block)
            return sum_counted_tasks(block[TASK_COUNT], by_task)

        coefficients = self.population.to_preference_space(self.compute_coefficients(params, block))
        return factor_derivatives(sum_tasks)(coefficients, self._build_design(block), block)

    def loglik(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return the log of each person's mean likelihood over the draws."""
        if NODE_SEED in block:
            return super().loglik(linear_predictor, params, block)
        by_draw = self.compute_component_logliks(params, block)
        return jax.nn.logsumexp(by_draw, axis=-1) - math.log(self.draw_count)

    def compute_hit_probabilities(
        self, linear_predictor: Array, params: Array, block: Block
    ) -> Array:
        """Return each person's expected number of hits, averaged over the draws."""
        by_draw = self.sum_by_component(self.base.compute_hit_probabilities, params, block)
        return by_draw.mean(axis=-1)

    def simulate(
        self, linear_predictor: Array, params: Array, block: Block, keys: Array
    ) -> dict[str, Array]:
        """Draw outcomes, with each person's coefficients from the distribution, not the pool."""
        distributions = self.population.distributions
        person_keys, task_keys = split_keys(keys)
        draw_uniform = partial(jax.random.uniform, shape=(len(distributions),), minval=1e-15)
        pairs = zip(distributions, jax.vmap(draw_uniform)(person_keys).T, strict=True)
        noise = jnp.stack([x.compute_quantile(u, jax.scipy.special.ndtri) for x, u in pairs])
        if self.intra is not None:
            return self._simulate_by_task(self.intra, params, noise, block, task_keys)
        values = self.population.to_preference_space(self.population.transform_noise(params, noise))
        return self.tasks.simulate(self._expand_to_kernel(values).T, block, task_keys)

    def _simulate_by_task(
        self, intra: IntraVariation, params: Array, noise: Array, block: Block, keys: Array
    ) -> dict[str, Array]:
        """Draw each task's coefficients and outcome, given its person's `noise` (random, B)."""
        task_count = self.tasks.max_task_count
        split = partial(jax.random.split, num=task_count)
        noise_keys, outcome_keys = split_keys(jax.vmap(split, out_axes=1)(keys).ravel())

        def transform(task_noise: Array, person_noise: Array) -> Array:
            shifted = intra.shift_locations(params, task_noise)
            values = self.population.transform_noise(shifted, person_noise[:, None])
            return self._expand_to_kernel(self.population.to_preference_space(values))[:, 0]

        coefficients = jax.vmap(transform)(
            intra.draw_noise(noise_keys), jnp.tile(noise, task_count).T
        )
        tasks = self.tasks.build_block(block, lambda x: x.reshape(*x.shape[:-2], 1, -1))
        tasks |= {TASK_COUNT: tasks[COUNT]}
        outcomes = replace(self.tasks, max_task_count=1).simulate(coefficients, tasks, outcome_keys)
        return {name: x.reshape(*x.shape[:-2], task_count, -1) for name, x in outcomes.items()}

    def _expand_to_kernel(self, values: Array) -> Array:
        """Map (base parameters, draws) to (the base kernel's coefficients, draws)."""
        indices = np.full(self.tasks.kernel.coefficient_count, len(self.positions))
        indices[list(self.positions)] = np.arange(len(self.positions))
        return jnp.concatenate([values, jnp.zeros_like(values[:1])])[indices]

    def _build_design(self, block: Block) -> Array:
        """Return the dense design of the linear predictor, (B, tasks × slots, base parameters)."""
        kernel = self.tasks.kernel

        def build_person_design(tasks: Block) -> Array:
            zeros = jnp.zeros(kernel.coefficient_count, block[WEIGHT].dtype)
            jacobian: Array = jax.jacfwd(kernel.compute_linear_predictor)(zeros, tasks)
            design = jacobian.swapaxes(0, 1).reshape(-1, kernel.coefficient_count)
            return design[:, np.array(self.positions)]

        result: Array = self.tasks.map_people(build_person_design, block)
        return result

    def _call_at_predictor(
        self, method: Callable[..., Array], linear_predictor: Array, auxiliary: Array, block: Block
    ) -> Array:
        """Call `method` on a predictor (B, tasks × slots, draws), with a task's draws as units."""
        kernel = self.tasks.kernel
        draw_count = linear_predictor.shape[-1]

        def evaluate_task(tasks: Block, task_index: Array, predictor: Array) -> Array:
            arrays = {
                name: jnp.broadcast_to(x[..., task_index, None], (*x.shape[:-1], draw_count))
                for name, x in tasks.items()
                if name not in self.tasks.constant_names
            }
            predictor = predictor + arrays[OFFSET] if OFFSET in arrays else predictor
            return kernel.call_at_predictor(method, predictor, auxiliary, {**tasks, **arrays})

        def evaluate_person(tasks: Block, predictor: Array) -> Array:
            by_task = predictor.reshape(-1, kernel.slot_count, draw_count)
            return jax.vmap(partial(evaluate_task, tasks))(jnp.arange(len(by_task)), by_task)

        result: Array = self.tasks.map_people(evaluate_person, block, linear_predictor)
        return result

    def _evaluate_each_draw(
        self, method: Callable[..., Array], tasks: Block, values: Array
    ) -> Array:
        """Return (tasks, ..., draws) for one person, if an auxiliary parameter is random."""
        evaluate = partial(self.tasks.kernel.call_at_coefficients, method, block=tasks)
        by_draw = jax.vmap(evaluate, in_axes=1, out_axes=-1)(self._expand_to_kernel(values))
        return jnp.moveaxis(by_draw, -2, 0)
