"""The family of a hybrid model, in which a person's latent variables shift the base model's data.

The base arrays are those at latent values of 0. Each array that depends on the latent variables
has its slopes (L, ..., tasks, B) under the key `SLOPE_PREFIX` + its own.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxchoice.core.array_keys import (
    ATTRIBUTES,
    COUNT,
    COVARIATES,
    DRAWS,
    INDICATOR_MASK,
    INDICATORS,
    NODE_LOG_WEIGHTS,
    NODES,
    OFFSET,
    TASK_COUNT,
    VARIABLES,
)
from jaxchoice.core.family import Block, Family, draw_per_unit
from jaxchoice.models.mixtures.distributions import Population
from jaxchoice.models.mixtures.indicators import MeasurementModel
from jaxchoice.models.mixtures.mixture import Mixture, split_keys
from jaxchoice.models.mixtures.panel import PanelKernel

SLOPE_PREFIX = "slope/"
DESIGN_KEYS = (ATTRIBUTES, VARIABLES, OFFSET)


@final
@dataclass(frozen=True)
class HybridFamily(Mixture):
    """Its parameters are the population's, then the structural ones, then the indicators'.

    The noise has one dimension for each latent variable, and then one for each random coefficient.
    """

    tasks: PanelKernel
    """Its `array_names` include the slopes."""
    population: Population
    """It may have no random coefficients."""
    positions: tuple[int, ...]
    """The position of each base parameter in the base kernel."""
    latent_count: int
    covariate_owners: tuple[int, ...]
    """The index of the latent variable that each row of `covariates` explains."""
    measurement: MeasurementModel
    draw_count: int
    """The number of draws that are evaluated together."""

    @property
    def base(self) -> Family:
        """The family of one task."""
        return self.tasks.kernel.family

    @property
    def node_shape(self) -> tuple[int, int]:
        """One integral, over the latent variables and the random coefficients."""
        return 1, self.latent_count + len(self.population.random_indices)

    @property
    def constant_names(self) -> tuple[str, ...]:
        """The base model's constants, and the population's draws."""
        return (*self.tasks.constant_names, DRAWS)

    @property
    def workspace_size(self) -> int:
        """The approximate number of values held for one person."""
        return self.draw_count * (self.tasks.workspace_size // 4 + len(self.measurement.offsets))

    def compute_log_prior(self, params: Array, block: Block) -> Array:
        """Return the draws' log weights (B, draws)."""
        if NODES in block:
            return block[NODE_LOG_WEIGHTS][:, 0]
        draw_count = block[DRAWS].shape[-1]
        return jnp.full((len(block[COUNT]), draw_count), -math.log(draw_count))

    def compute_coefficients(self, params: Array, block: Block) -> Array:
        """Return the base parameters and then the latent variables, as (B, P + L, draws)."""
        latents, values = self._transform_noise(params, _get_noise(block), block)
        values = jnp.broadcast_to(values, (*values.shape[:2], latents.shape[-1]))
        return jnp.concatenate([values, latents], axis=1)

    def evaluate_components(
        self, method: Callable[..., Array], params: Array, block: Block
    ) -> Array:
        """Return a method of the base family for each draw, as (B, tasks, ..., draws)."""
        latents, values = self._transform_noise(params, _get_noise(block), block)
        evaluate = partial(self._evaluate_person, method)
        result: Array = self.tasks.map_people(evaluate, block, latents, self._to_kernel(values))
        return result

    def compute_component_logliks(self, params: Array, block: Block) -> Array:
        """Return the log-likelihood (B, draws) of the choices and the indicators."""
        latents, _ = self._transform_noise(params, _get_noise(block), block)
        # A person whose tasks are all in the other part of a split has no indicators in this one.
        mask = block[INDICATOR_MASK] & block[TASK_COUNT].any(axis=0)
        compute = partial(self.measurement.compute_loglik, self._get_measurement_params(params))
        by_indicators = jax.vmap(compute)(latents, block[INDICATORS].T, mask.T)
        return super().compute_component_logliks(params, block) + by_indicators

    def simulate(
        self, linear_predictor: Array, params: Array, block: Block, keys: Array
    ) -> dict[str, Array]:
        """Draw each person's latent variables and coefficients, then their outcomes and answers."""
        person_keys, task_keys = split_keys(keys)
        noise_keys, answer_keys = split_keys(person_keys)
        noise = draw_per_unit(jax.random.normal, noise_keys, (self.node_shape[1],))
        latents, values = self._transform_noise(params, noise.T[..., None], block)
        shifted = {
            name: block[name] + jnp.einsum("l...b,bl->...b", slopes, latents[..., 0])
            for name, slopes in _select_slopes(block).items()
        }
        coefficients = self._to_kernel(values)[..., 0]
        outcomes = self.tasks.simulate(coefficients, {**block, **shifted}, task_keys)
        draw = partial(self.measurement.draw_answers, self._get_measurement_params(params))
        return outcomes | {INDICATORS: jax.vmap(draw)(latents[..., 0], answer_keys).T}

    def _get_measurement_params(self, params: Array) -> Array:
        """Return the indicators' parameters."""
        return params[-self.measurement.offsets[-1] :]

    def _transform_noise(self, params: Array, noise: Array, block: Block) -> tuple[Array, Array]:
        """Map noise (B, D, draws) to latents (B, L, draws) and parameters (B, P, draws or 1)."""
        end = len(params) - self.measurement.offsets[-1]
        start = end - len(self.covariate_owners)
        latents = noise[:, : self.latent_count]
        if self.covariate_owners:
            is_owner = np.equal.outer(range(self.latent_count), self.covariate_owners)
            latents += ((is_owner * params[start:end]) @ block[COVARIATES]).T[..., None]
        if not self.population.random_indices:
            return latents, jnp.broadcast_to(params[:start, None], (len(noise), start, 1))
        random_noise = self.population.convert_normal_noise(noise[:, self.latent_count :])
        return latents, self.population.transform_noise(params[:start], random_noise)

    def _to_kernel(self, values: Array) -> Array:
        """Map base parameters (B, P, draws) to the base kernel's coefficients (B, C, draws)."""
        order = np.equal.outer(range(self.tasks.kernel.coefficient_count), self.positions)
        return jnp.asarray(order, values.dtype) @ self.population.to_preference_space(values)

    def _evaluate_person(
        self, method: Callable[..., Array], tasks: Block, latents: Array, coefficients: Array
    ) -> Array:
        """Return (tasks, ..., draws) at latents (L, draws) and coefficients (C, draws or 1)."""
        kernel = self.tasks.kernel
        slopes = _select_slopes(tasks)
        predict = jax.vmap(kernel.compute_linear_predictor, in_axes=(1, None), out_axes=-1)
        predictor = predict(coefficients, tasks) + jnp.zeros_like(latents[0])
        zeros = {name: jnp.zeros_like(tasks[name]) for name in DESIGN_KEYS if name in tasks}
        for index, latent in enumerate(latents if zeros.keys() & slopes.keys() else ()):
            design = zeros | {name: x[index] for name, x in slopes.items()}
            predictor += latent * predict(coefficients, {**tasks, **design})
        constants = {name: tasks[name] for name in self.tasks.constant_names}
        arrays = {
            name: jnp.broadcast_to(x[..., None], (*x.shape, latents.shape[-1]))
            for name, x in tasks.items()
            if name not in constants and not name.startswith(SLOPE_PREFIX)
        }
        for name in slopes.keys() - DESIGN_KEYS:
            arrays[name] += jnp.tensordot(slopes[name], latents, (0, 0))

        def call_method(values: Array, auxiliary: Array, units: dict[str, Array]) -> Array:
            return kernel.call_at_predictor(method, values, auxiliary, units | constants)

        auxiliary = coefficients[kernel.linear_count :]
        if any(self.positions[k] >= kernel.linear_count for k in self.population.random_indices):
            result = jax.vmap(call_method, -1, -1)(predictor, auxiliary, arrays)
            return jnp.moveaxis(result, -2, 0)
        return jax.vmap(call_method, (-2, None, -2))(predictor, auxiliary[:, 0], arrays)


def _get_noise(block: Block) -> Array:
    """Return the standard normal noise (B, D, draws): the block's nodes, or the population's."""
    if NODES in block:
        return block[NODES][:, 0]
    return jnp.broadcast_to(block[DRAWS], (len(block[COUNT]), *block[DRAWS].shape[1:]))


def _select_slopes(block: Block) -> dict[str, Array]:
    """Return the slopes, by the key of the array that they shift."""
    names = [name for name in block if name.startswith(SLOPE_PREFIX)]
    return {name.removeprefix(SLOPE_PREFIX): block[name] for name in names}
