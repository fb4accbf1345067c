"""The sweep of the sampler for a hierarchy. A run of sweeps is compiled as one function.

1. All people's coefficients take a Langevin step, preconditioned by each person's curvature.
2. The effects and the covariance are drawn from their conjugate conditionals.
3. The point takes a Langevin step in the non-centered parameterization, which fixes each person's
   standardized deviation. This step also updates the common parameters.

Step 2 mixes well if people's choices are informative, and step 3 if they are not. Yu and Meng
(2011) call the combination interweaving.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxchoice.core.family import Block
from jaxchoice.estimation.mcmc.priors import (
    Prior,
    compute_log_density,
    invert_triangular,
    pack_point,
    unpack_point,
)
from jaxchoice.models.mixtures.hierarchy import ArrayLike, Hierarchy
from jaxchoice.models.mixtures.person_likelihood import PersonEvaluation, evaluate_people

TARGET_ACCEPTANCE = 0.65
MAX_STEP_SIZE = 1.3
"""A step of 1 is an independent draw from a normal posterior; a larger one is antithetic."""


class ChainState(NamedTuple):
    """The state of one chain between sweeps."""

    point: ArrayLike
    latent: ArrayLike
    """(random, people)"""
    evaluation: PersonEvaluation
    step_sizes: tuple[ArrayLike, ArrayLike]
    """For the people (people,), and for the point (1,)."""


class SweepNoise(NamedTuple):
    """The random numbers of a sweep.

    They are drawn on the host, which is faster on a CPU and gives every device the same numbers.
    """

    people: tuple[ArrayLike, ArrayLike]
    point: tuple[ArrayLike, ArrayLike]
    """Both hold standard normals (size, columns), and the logs of uniforms (columns,)."""
    effects: ArrayLike
    bartlett: ArrayLike
    """The lower triangular T for which TᵀT is a standard Wishart."""
    jitter: ArrayLike
    """A random factor below 1 on the step sizes, so that large steps cannot stall a chain."""


class _Proposal(NamedTuple):
    """A Metropolis proposal for each column, with the auxiliary output of the target there."""

    is_accepted: Array
    probability: Array
    position: Array
    auxiliary: Any


def run_sweeps(
    hierarchy: Hierarchy,
    block: Block,
    prior: Prior,
    preconditioners: tuple[Array, Array],
    adaptation_rate: Array,
    state: ChainState,
    noises: SweepNoise,
) -> tuple[ChainState, tuple[Array, Array, Array]]:
    """Return the last state, and each sweep's point, latent values and log-likelihood.

    `preconditioners` (size, size, columns) are covariance roots for the two Langevin steps.
    """
    evaluate = partial(evaluate_people, hierarchy, block)
    covariates = block["covariates"]

    def run_sweep(state: ChainState, noise: SweepNoise) -> tuple[ChainState, Any]:
        propose_people, propose_point = (
            partial(_propose_langevin, root=root, step_size=size * noise.jitter, noise=numbers)
            for root, size, numbers in zip(
                preconditioners, state.step_sizes, (noise.people, noise.point), strict=True
            )
        )
        state, people_rate = _update_people(hierarchy, evaluate, covariates, state, propose_people)
        state = state._replace(point=_draw_conjugate(hierarchy, covariates, prior, state, noise))
        state, point_rate = _update_point(
            hierarchy, evaluate, covariates, prior, state, propose_point
        )
        people_step, point_step = (
            jnp.minimum(size * jnp.exp(adaptation_rate * (rate - TARGET_ACCEPTANCE)), MAX_STEP_SIZE)
            for size, rate in zip(state.step_sizes, (people_rate, point_rate), strict=True)
        )
        record = (state.point, state.latent, state.evaluation.loglik.sum())
        return state._replace(step_sizes=(people_step, point_step)), record

    return jax.lax.scan(run_sweep, state, noises)


def _propose_langevin(
    target: Callable[..., tuple[Array, Array, Any]],
    start: Array,
    cached: PersonEvaluation,
    root: Array,
    step_size: Array,
    noise: tuple[Array, Array],
) -> _Proposal:
    """Propose a step for each column; it is exact for a normal target of covariance root rootᵀ.

    `target(position, cached=None)` returns the log density, its gradient and auxiliary output.
    """
    normal, log_uniform = noise
    noise_scale = jnp.sqrt(step_size * (2 - step_size))

    def compute_drift(gradient: Array) -> Array:
        return step_size * sum(row * x for row, x in zip(root, gradient, strict=True))

    value, gradient, _ = target(start, cached)
    step = compute_drift(gradient) + noise_scale * normal
    position = start + (root * step).sum(axis=1)
    proposed_value, gradient, auxiliary = target(position)
    reverse_noise = (step + compute_drift(gradient)) / noise_scale
    log_ratio = proposed_value - value + (normal**2 - reverse_noise**2).sum(axis=0) / 2
    log_ratio = jnp.where(jnp.isfinite(log_ratio), log_ratio, -jnp.inf)
    probability = jnp.exp(jnp.minimum(log_ratio, 0.0))
    return _Proposal(log_uniform < log_ratio, probability, position, auxiliary)


def _update_people(
    hierarchy: Hierarchy,
    evaluate: Callable[..., PersonEvaluation],
    covariates: Array,
    state: ChainState,
    propose: Callable[..., _Proposal],
) -> tuple[ChainState, Array]:
    """Run step 1, and return the new state and each person's acceptance probability."""
    effects, factor, common = unpack_point(hierarchy, state.point)
    means = effects.T @ covariates
    whitener = invert_triangular(factor)

    def evaluate_target(latent: Array, cached: Any = None) -> tuple[Array, Array, Any]:
        evaluation = cached or evaluate(latent, common)
        deviations = whitener @ (latent - means)
        value = evaluation.loglik - (deviations**2).sum(axis=0) / 2
        return value, evaluation.random_gradient - whitener.T @ deviations, evaluation

    proposal = propose(evaluate_target, state.latent, state.evaluation)
    latent, evaluation = jax.tree.map(
        partial(jnp.where, proposal.is_accepted),
        (proposal.position, proposal.auxiliary),
        (state.latent, state.evaluation),
    )
    return state._replace(latent=latent, evaluation=evaluation), proposal.probability


def _draw_conjugate(
    hierarchy: Hierarchy, covariates: Array, prior: Prior, state: ChainState, noise: SweepNoise
) -> Array:
    """Run step 2, and return the new point."""
    effects, factor, common = unpack_point(hierarchy, state.point)
    whitener = invert_triangular(factor)
    precision = whitener.T @ whitener
    prior_precision = prior.mean_sd[: effects.size] ** -2.0
    data_term = (covariates @ state.latent.T @ precision).ravel()
    weighted_mean = data_term + prior_precision * prior.mean[: effects.size]
    joint_precision = jnp.kron(covariates @ covariates.T, precision) + jnp.diag(prior_precision)
    root = invert_triangular(jnp.linalg.cholesky(joint_precision)).T
    effects = (root @ (root.T @ weighted_mean + noise.effects)).reshape(effects.shape)
    residuals = state.latent - effects.T @ covariates
    scatter_root = jnp.linalg.cholesky(residuals @ residuals.T + jnp.diag(prior.df * prior.sd**2))
    point: Array = pack_point(effects, scatter_root @ invert_triangular(noise.bartlett), common)
    return point


def _update_point(
    hierarchy: Hierarchy,
    evaluate: Callable[..., PersonEvaluation],
    covariates: Array,
    prior: Prior,
    state: ChainState,
    propose: Callable[..., _Proposal],
) -> tuple[ChainState, Array]:
    """Run step 3, and return the new state and the acceptance probability."""
    effects, factor, _ = unpack_point(hierarchy, state.point)
    deviations = invert_triangular(factor) @ (state.latent - effects.T @ covariates)

    def transform_point(point: Array) -> tuple[Array, Array, Array]:
        effects, factor, common = unpack_point(hierarchy, point)
        latent = effects.T @ covariates + factor @ deviations
        return latent, common, compute_log_density(hierarchy, prior, point)

    def evaluate_target(point: Array, cached: Any = None) -> tuple[Array, Array, Any]:
        (latent, common, log_prior), pullback = jax.vjp(transform_point, point[:, 0])
        evaluation = cached or evaluate(latent, common)
        common_gradient = evaluation.common_gradient.sum(axis=1)
        (gradient,) = pullback((evaluation.random_gradient, common_gradient, jnp.ones(())))
        return log_prior + evaluation.loglik.sum(), gradient[:, None], (latent, evaluation)

    proposal = propose(evaluate_target, state.point[:, None], state.evaluation)
    point, latent, evaluation = jax.tree.map(
        partial(jnp.where, proposal.is_accepted[0]),
        (proposal.position[:, 0], *proposal.auxiliary),
        (state.point, state.latent, state.evaluation),
    )
    return ChainState(point, latent, evaluation, state.step_sizes), proposal.probability
