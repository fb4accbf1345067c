"""The log marginal density of a hierarchy.

Bridge sampling (Meng and Wong, 1996) fails in thousands of dimensions. So each person's
coefficients are integrated out by importance sampling, and the bridge covers only the point.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxchoice.arrays import Floats
from jaxchoice.core.family import Block
from jaxchoice.estimation.mcmc.chains import PosteriorDraws
from jaxchoice.estimation.mcmc.diagnostics import compute_effective_sample_size
from jaxchoice.estimation.mcmc.priors import (
    Prior,
    compute_log_density,
    compute_log_normalizer,
    invert_triangular,
    unpack_point,
)
from jaxchoice.models.mixtures.draws import generate_sobol
from jaxchoice.models.mixtures.hierarchy import Hierarchy, compute_importance_draws
from jaxchoice.models.mixtures.person_likelihood import PersonLikelihood, compute_person_logliks
from jaxchoice.models.mixtures.proposals import VARIANCE_INFLATION, build_proposal_arrays

BRIDGE_POINT_COUNT = 800
"""The number of points from the posterior, and from the normal proposal."""
IMPORTANCE_DRAW_COUNT = 128
"""The number of draws in each of a person's two independent sets."""
COMMON_PARAMETER_DIVISOR = 2
"""Divides both counts if there are common parameters, since no likelihood can then be reused."""


def compute_harmonic_mean(draws: PosteriorDraws) -> float:
    """Return Newton and Raftery's estimate, from the likelihood given people's coefficients."""
    return math.log(draws.logliks.size) - float(np.logaddexp.reduce(-draws.logliks.ravel()))


def estimate_log_marginal_density(
    likelihood: PersonLikelihood, prior: Prior, draws: PosteriorDraws, seed: int
) -> tuple[float, float]:
    """Return the bridge-sampling estimate and its Monte Carlo standard error."""
    from scipy.stats import norm

    rng = np.random.default_rng([seed, 2**31])
    divisor = COMMON_PARAMETER_DIVISOR if likelihood.hierarchy.common_indices else 1
    size = draws.points.shape[-1]
    # Fitting the proposal and evaluating it on the same points would bias the estimate.
    training, test = np.array_split(draws.points, 2, axis=1)
    training = training.reshape(-1, size)
    test = test[:, :: max(1, test[..., 0].size * divisor // BRIDGE_POINT_COUNT)]
    mean = training.mean(axis=0)
    covariance = np.cov(training.T)
    root = np.linalg.cholesky(covariance + np.diag(np.diagonal(covariance)) * size / len(training))
    sampled = test.reshape(-1, size)
    points = np.vstack([sampled, mean + rng.standard_normal(sampled.shape) @ root.T])
    nodes = _draw_person_nodes(likelihood, draws, mean, IMPORTANCE_DRAW_COUNT // divisor, rng)
    result = likelihood.call_compiled(_compute_log_posterior, prior, points, *nodes)
    values, variances = map(np.asarray, result)
    log_proposal = norm.logpdf(np.linalg.solve(root, (points - mean).T)).sum(axis=0)
    ratios = values + compute_log_normalizer(prior) - log_proposal + np.log(np.diagonal(root)).sum()
    at_posterior, at_proposal = np.split(np.where(np.isnan(ratios), -np.inf, ratios), 2)
    value, bridge_variance = _solve_bridge(at_posterior.reshape(test.shape[:2]), at_proposal)
    # The log of an unbiased estimate has a bias of half its variance, which is added in square.
    importance_variance = float(variances[: len(sampled)].mean())
    return value, math.sqrt(bridge_variance + importance_variance + importance_variance**2 / 4)


def _solve_bridge(at_posterior: Floats, at_proposal: Floats) -> tuple[float, float]:
    """Return the log normalizing constant and its variance (Frühwirth-Schnatter, 2004).

    The arguments are log ratios of the target density to the proposal's, at equally many draws
    from the posterior (chains, samples) and from the proposal.
    """
    from scipy.optimize import brentq
    from scipy.special import expit

    def compute_residual(value: float) -> float:
        return float(expit(at_proposal - value).mean() - expit(value - at_posterior).mean())

    value = brentq(compute_residual, at_posterior.min() - 50, at_posterior.max() + 50)
    proposal_terms = expit(at_proposal - value)
    posterior_terms = expit(value - at_posterior)
    proposal_variance, posterior_variance = (
        np.var(x / max(x.mean(), 1e-300)) for x in (proposal_terms, posterior_terms)
    )
    sample_size = min(compute_effective_sample_size(posterior_terms), posterior_terms.size)
    return value, float(proposal_variance / proposal_terms.size + posterior_variance / sample_size)


def _draw_person_nodes(
    likelihood: PersonLikelihood,
    draws: PosteriorDraws,
    point: Floats,
    draw_count: int,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Return latent values (2, draws, random, people) near each posterior, and their log weights.

    The weights are for the Lebesgue measure, up to the normal's constant, so they suit any point.
    """
    from scipy.special import ndtri

    effects, factor, _ = unpack_point(likelihood.hierarchy, point)
    means = likelihood.covariates.T @ effects
    whitener = np.linalg.inv(factor)
    centers = (draws.latent_mean - means) @ whitener.T
    covariance = whitener @ draws.latent_covariance @ whitener.T + 1e-10 * np.eye(len(factor))
    proposal = build_proposal_arrays(centers, VARIANCE_INFLATION * covariance)
    cells = (generate_sobol(1, len(factor), draw_count, 0) * 2**30).astype(np.int64)
    # A digital shift preserves the points' balance, and makes people's errors independent.
    shifted = cells ^ rng.integers(2**30, size=(2, *means.shape, 1))
    noise, log_weights = compute_importance_draws(ndtri((shifted + 0.5) / 2**30), proposal)
    log_weights += (noise**2).sum(axis=-2) / 2 + np.log(np.diagonal(factor)).sum()
    return (means[..., None] + factor @ noise).transpose(0, 3, 2, 1), log_weights.mT


def _compute_log_posterior(
    hierarchy: Hierarchy,
    block: Block,
    prior: Prior,
    points: Array,
    latent: Array,
    log_weights: Array,
) -> tuple[Array, Array]:
    """Return the log posterior at each point, with people integrated out, and its variance."""
    nodes = latent.reshape(-1, *latent.shape[2:])

    def weight_logliks(common: Array) -> Array:
        values = jax.lax.map(lambda x: compute_person_logliks(hierarchy, block, x, common), nodes)
        values = jnp.where(jnp.isnan(values), -jnp.inf, values)
        return log_weights + values.reshape(log_weights.shape)

    cached = None if hierarchy.common_indices else weight_logliks(jnp.zeros(0))

    def evaluate_point(point: Array) -> tuple[Array, Array]:
        effects, factor, common = unpack_point(hierarchy, point)
        residuals = jnp.moveaxis(latent - effects.T @ block["covariates"], 2, 0)
        whitener = invert_triangular(factor)
        rows = range(len(factor))
        squares = sum(sum(whitener[k, j] * residuals[j] for j in rows[: k + 1]) ** 2 for k in rows)
        weighted = weight_logliks(common) if cached is None else cached
        by_set = jax.nn.logsumexp(weighted - squares / 2, axis=1)
        by_person = jnp.logaddexp(*by_set) - math.log(2) - jnp.log(jnp.diagonal(factor)).sum()
        variance = (jnp.tanh((by_set[0] - by_set[1]) / 2) ** 2).sum()
        return by_person.sum() + compute_log_density(hierarchy, prior, point), variance

    result: tuple[Array, Array] = jax.lax.map(evaluate_point, points)
    return result
