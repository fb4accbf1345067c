"""A multivariate normal population of coefficients, and the family that predicts from it.

The parameters are the base model's (the location, where one is random), a standard deviation for
each random one, their correlations row by row, and each covariate's effect on each location.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxchoice.core.array_keys import COVARIATES, DRAW_SET, DRAWS
from jaxchoice.core.family import Block, Family
from jaxchoice.models.mixtures.distributions import Distribution, Population
from jaxchoice.models.mixtures.mixing import MixedFamily
from jaxchoice.models.mixtures.mixture import Mixture, split_keys
from jaxchoice.models.mixtures.panel import PanelKernel

ArrayLike: TypeAlias = Any
"""A NumPy or a JAX array, in code that accepts both."""

DEFENSIVE_RATIO = 8
"""One in this many importance draws comes from the population, which bounds the weights."""
PROPOSAL_KEYS = ("centre", "root", "inverse")
"""The keys of a person's normal proposal: its mean, Cholesky factor and inverse factor."""


@dataclass(frozen=True)
class Link:
    """The map from an unbounded latent value to a coefficient within `lower` and `upper`."""

    lower: float = -np.inf
    upper: float = np.inf

    @property
    def bound_count(self) -> int:
        """The number of finite bounds."""
        return math.isfinite(self.lower) + math.isfinite(self.upper)

    def __call__(self, latent: ArrayLike) -> ArrayLike:
        """Return the coefficient."""
        xp = latent.__array_namespace__()
        if self.bound_count == 2:
            return self.lower + (self.upper - self.lower) * (1 + xp.tanh(latent / 2)) / 2
        if math.isfinite(self.lower):
            return self.lower + xp.exp(latent)
        return self.upper - xp.exp(latent) if self.bound_count else latent

    def invert(self, value: float, margin: float) -> float:
        """Return the latent value of `value`, clipped to at least `margin` inside the bounds."""
        margin = min(margin, (self.upper - self.lower) / 20)
        distances = (value - self.lower, self.upper - value)
        logs = [math.log(max(x, margin)) for x in distances if math.isfinite(x)]
        return logs[0] - sum(logs[1:]) if logs else value

    def __str__(self) -> str:
        """Return the coefficient's distribution, as the summary shows it."""
        if self.bound_count == 2:
            return f"{self.lower:g} + {self.upper - self.lower:g} * logistic(normal)"
        if math.isfinite(self.lower):
            return f"{self.lower:g} + exp(normal)".removeprefix("0 + ")
        if math.isfinite(self.upper):
            return f"{self.upper:g} - exp(normal)" if self.upper else "-exp(normal)"
        return "normal"


@dataclass(frozen=True)
class Hierarchy:
    """The static description of a hierarchical model, which keys its compiled programs."""

    tasks: PanelKernel
    positions: tuple[int, ...]
    """The position of each base parameter in the base kernel."""
    links: tuple[Link, ...]
    random_indices: tuple[int, ...]
    common_indices: tuple[int, ...]
    """Both index the base parameters. One that is neither random nor common is fixed."""
    covariate_count: int
    """Including the constant."""

    def unpack_population(self, params: ArrayLike) -> tuple[ArrayLike, ArrayLike]:
        """Return the effects (covariates, random), and the Cholesky factor of the covariance."""
        xp = params.__array_namespace__()
        size = len(self.random_indices)
        first_spread = len(self.positions)
        first_correlation = first_spread + size
        first_effect = first_correlation + size * (size - 1) // 2
        indices = np.zeros((size, size), dtype=int)
        indices[np.tril_indices(size, -1)] = np.arange(first_correlation, first_effect)
        correlations = xp.where(np.eye(size, dtype=bool), 1.0, params[indices + indices.T])
        factor = params[first_spread:first_correlation, None] * xp.linalg.cholesky(correlations)
        effects = xp.concat([params[np.array(self.random_indices)], params[first_effect:]])
        return effects.reshape(-1, size), factor

    def apply_links(self, latent: ArrayLike, indices: tuple[int, ...]) -> ArrayLike:
        """Return the base parameters at `indices`, from their latent values (indices, ...)."""
        if not any(self.links[k].bound_count for k in indices):
            return latent
        rows = [self.links[k](latent[row]) for row, k in enumerate(indices)]
        return latent.__array_namespace__().stack(rows)

    def insert_random(self, values: Array, latent: Array) -> Array:
        """Return `values` as (base parameters, ...), with the random ones from `latent`."""
        coefficients = self.apply_links(latent, self.random_indices)
        by_index = dict(zip(self.random_indices, coefficients, strict=True))
        return jnp.stack(jnp.broadcast_arrays(*(by_index.get(k, x) for k, x in enumerate(values))))

    def expand_to_kernel(self, values: Array) -> Array:
        """Map (base parameters, ...) to (the base kernel's coefficients, ...)."""
        zeros = jnp.zeros((self.tasks.kernel.coefficient_count, *values.shape[1:]), values.dtype)
        return zeros.at[np.array(self.positions)].set(values)


def compute_importance_draws(
    noise: ArrayLike, proposal: Mapping[str, ArrayLike]
) -> tuple[ArrayLike, ArrayLike]:
    """Return nodes (people, random, draws) and log weights for a standard normal integral.

    `proposal` holds the `PROPOSAL_KEYS`, people first. Most nodes are drawn from it.
    """
    center, root, inverse = (proposal[name] for name in PROPOSAL_KEYS)
    xp = noise.__array_namespace__()
    draw_count = noise.shape[-1]
    is_defensive = np.arange(draw_count) < draw_count // DEFENSIVE_RATIO
    nodes = xp.where(is_defensive, noise, center[..., None] + root @ noise)
    standardized = inverse @ (nodes - center[..., None])
    log_determinant = xp.log(abs(xp.linalg.diagonal(inverse))).sum(axis=-1, keepdims=True)
    log_ratio = log_determinant + (nodes**2 - standardized**2).sum(axis=-2) / 2
    share = is_defensive.mean()
    log_mixture_ratio = xp.logaddexp(math.log(share), math.log(1 - share) + log_ratio)
    return nodes, -log_mixture_ratio - math.log(draw_count)


@final
@dataclass(frozen=True)
class HierarchyFamily(Mixture):
    """A mixture over weighted nodes by person.

    It reads the arrays of a mixed model, `covariates`, and the `PROPOSAL_KEYS`.
    """

    hierarchy: Hierarchy
    draw_count: int

    @property
    def base(self) -> Family:
        """The family of one task."""
        return self.hierarchy.tasks.kernel.family

    @property
    def workspace_size(self) -> int:
        """The approximate number of values held for one person."""
        node_size = self.draw_count * len(self.hierarchy.random_indices)
        return self._mixed_family.workspace_size + 4 * node_size

    @property
    def _mixed_family(self) -> MixedFamily:
        """The family that evaluates the base model at the output of `_convert_to_mixed`."""
        hierarchy = self.hierarchy
        distributions = (Distribution(),) * len(hierarchy.random_indices)
        population = Population(len(hierarchy.links), hierarchy.random_indices, distributions)
        return MixedFamily(hierarchy.tasks, population, hierarchy.positions, self.draw_count)

    def compute_log_prior(self, params: Array, block: Block) -> Array:
        """Return the log importance weights (B, draws)."""
        return self._compute_nodes(block)[1]

    def compute_coefficients(self, params: Array, block: Block) -> Array:
        """Return the coefficients (B, base parameters, draws)."""
        return self._mixed_family.compute_coefficients(*self._convert_to_mixed(params, block))

    def evaluate_components(
        self, method: Callable[..., Array], params: Array, block: Block
    ) -> Array:
        """Return a method of the base family at each node, as (B, tasks, ..., draws)."""
        mixed_params, mixed_block = self._convert_to_mixed(params, block)
        return self._mixed_family.evaluate_components(method, mixed_params, mixed_block)

    def simulate(
        self, linear_predictor: Array, params: Array, block: Block, keys: Array
    ) -> dict[str, Array]:
        """Draw each person's coefficients from the population, and then their outcomes."""
        hierarchy = self.hierarchy
        person_keys, task_keys = split_keys(keys)
        shape = (len(hierarchy.random_indices), 1)
        noise = jax.vmap(lambda key: jax.random.normal(key, shape))(person_keys)
        latent = self._compute_latent(params, block, noise)[..., 0]
        values = hierarchy.insert_random(params[: len(hierarchy.links)], latent)
        return hierarchy.tasks.simulate(hierarchy.expand_to_kernel(values).T, block, task_keys)

    def _compute_nodes(self, block: Block) -> tuple[Array, Array]:
        """Return the standard normal nodes (B, random, draws) and their log weights."""
        proposal = {name: jnp.moveaxis(block[name], -1, 0) for name in PROPOSAL_KEYS}
        return compute_importance_draws(block[DRAWS][block[DRAW_SET]], proposal)

    def _compute_latent(self, params: Array, block: Block, noise: Array) -> Array:
        """Map noise (B, random, draws) to latent values (random, B, draws)."""
        effects, factor = self.hierarchy.unpack_population(params)
        means = jnp.matmul(effects.T, block[COVARIATES])
        return means[..., None] + jnp.matmul(factor, noise).swapaxes(0, 1)

    def _convert_to_mixed(self, params: Array, block: Block) -> tuple[Array, Block]:
        """Express the coefficients as the noise of a mixed model with location 0 and spread 1."""
        indices = self.hierarchy.random_indices
        latent = self._compute_latent(params, block, self._compute_nodes(block)[0])
        coefficients = self.hierarchy.apply_links(latent, indices).swapaxes(0, 1)
        locations = params[: len(self.hierarchy.links)].at[np.array(indices)].set(0.0)
        pool = {DRAWS: coefficients, DRAW_SET: jnp.arange(len(coefficients))}
        return jnp.concatenate([locations, jnp.ones(len(indices))]), {**block, **pool}
