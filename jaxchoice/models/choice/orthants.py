"""Log multivariate normal probabilities, log P(Z < limits), finite for any limits."""

import math
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special

from jaxchoice.arrays import Floats
from jaxchoice.models.distributions import ArrayPair

QUADRATURE_NODE_COUNT = 32
TAIL_THRESHOLD = -20.0
"""Below this limit the normal tail is replaced by its leading term, so derivatives stay finite."""


def log_bivariate_cdf(a: Array, b: Array, rho: Array) -> Array:
    """Return log P(X < a, Y < b) for standard normal X and Y with correlation `rho`.

    The derivative of the probability in ρ is the density (Plackett, 1954). It is integrated over
    w = atanh ρ, in which it stays smooth as |ρ| nears 1. The integral starts at ρ = 0, unless it
    would cancel nearly all of Φ(a) Φ(b); then it starts where the density is negligible.
    """
    sum_term = (a + b) ** 2 / 8
    difference_term = (a - b) ** 2 / 8
    end = jnp.arctanh(rho)
    odds = (1 + rho) / (1 - rho)
    has_cancellation = (rho < 0) & (a + b < 0) & (sum_term > 2 * odds)
    tail_start = jnp.log(sum_term / (sum_term / odds + difference_term * odds + 30)) / 2
    start = jax.lax.stop_gradient(jnp.where(has_cancellation, tail_start, 0.0))
    nodes, weights = (
        x.reshape(-1, *[1] * a.ndim) for x in np.polynomial.legendre.leggauss(QUADRATURE_NODE_COUNT)
    )
    exp_w = jnp.exp(start + (end - start) * (nodes + 1) / 2)
    exp_minus_w = 1 / exp_w
    exponents = (
        -sum_term * exp_minus_w**2 - difference_term * exp_w**2 - (sum_term + difference_term)
    )
    log_independent = jnp.where(
        has_cancellation, -jnp.inf, special.log_ndtr(jnp.stack([a, b])).sum(axis=0)
    )
    max_exponent = jax.lax.stop_gradient(jnp.maximum(exponents.max(axis=0), log_independent))
    quadrature = (weights * jnp.exp(exponents - max_exponent) / (exp_w + exp_minus_w)).sum(axis=0)
    total = jnp.exp(log_independent - max_exponent) + quadrature * (end - start) / (2 * np.pi)
    return max_exponent + jnp.log(jnp.maximum(total, 1e-30))


def log_ghk_probability(
    limits: Array, covariance: Array, is_active: Array, draw_count: int
) -> Array:
    """Return log P(Z < limits) by the Geweke-Hajivassiliou-Keane (GHK) simulator.

    `limits` and `is_active` are (D, ...), with the active dimensions first; the others are
    padding. `covariance` is (D, D, ...). The loop is unrolled, since JAX 0.10 does not vectorize
    a loop's second derivatives, which are then up to 100 times slower.
    """
    uniforms, log_weights = generate_ghk_points(draw_count, len(limits) - 1)
    factor = jnp.linalg.cholesky(jnp.moveaxis(covariance, (0, 1), (-2, -1)))
    factor = jnp.moveaxis(factor, (-2, -1), (0, 1))
    inverse_diagonal = 1 / jnp.einsum("dd...->d...", factor)
    limits = (limits * inverse_diagonal)[..., None]
    factor = (factor * inverse_diagonal[:, None])[..., None]
    log_terms = jnp.asarray(log_weights, limits.dtype)
    normals = list[Array]()
    for step, uniform in enumerate([*uniforms, uniforms[0]]):  # The last normal is never used.
        shift = (factor[step, :step] * jnp.stack(normals)).sum(axis=0) if step else 0.0
        log_mass, normal, _, _ = _sample_truncated_normal(
            limits[step] - shift, jnp.asarray(uniform, log_terms.dtype)
        )
        log_terms += jnp.where(is_active[step][..., None], log_mass, 0.0)
        normals.append(normal)
    return special.logsumexp(log_terms, axis=-1)


@jax.custom_jvp
def _sample_truncated_normal(limit: Array, uniform: Array) -> tuple[Array, ...]:
    """Return log Φ(limit), a normal draw truncated above at `limit`, and their derivatives."""
    clipped = jnp.maximum(limit, TAIL_THRESHOLD)
    is_in_tail = limit < TAIL_THRESHOLD
    mass = special.erfc(-clipped / math.sqrt(2)) / 2
    normal = special.ndtri(uniform * mass)
    return (
        jnp.log(mass) - (limit - clipped) * (limit + clipped) / 2,
        normal + limit - clipped,
        jnp.where(is_in_tail, -limit, jnp.exp(-(clipped**2) / 2) / (math.sqrt(math.tau) * mass)),
        jnp.where(is_in_tail, 1.0, uniform * jnp.exp((normal**2 - clipped**2) / 2)),
    )


@_sample_truncated_normal.defjvp
def _sample_truncated_normal_jvp(
    primals: ArrayPair, tangents: ArrayPair
) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    """Differentiate by recurrence, bypassing the rational approximations of `ndtri`."""
    values = _, normal, mass_slope, draw_slope = _sample_truncated_normal(*primals)
    limit = primals[0]
    is_in_tail = primals[0] < TAIL_THRESHOLD
    mass_curvature = jnp.where(is_in_tail, -1.0, -mass_slope * (limit + mass_slope))
    draw_curvature = jnp.where(is_in_tail, 0.0, draw_slope * (normal * draw_slope - limit))
    return values, tuple(
        x * tangents[0] for x in (mass_slope, draw_slope, mass_curvature, draw_curvature)
    )


@cache
def generate_ghk_points(draw_count: int, dimension_count: int) -> tuple[Floats, Floats]:
    """Return quasi-random points (dimensions, draws) for all tasks, and their log weights."""
    if dimension_count > 3:
        from scipy.stats import qmc

        return qmc.Sobol(dimension_count, rng=0).random(draw_count).T, np.full(
            draw_count, -np.log(draw_count)
        )
    # In few dimensions a lattice is ten times as accurate, once a change of variable has
    # flattened the integrand at the ends of each axis.
    lattice = _build_korobov_lattice(draw_count, dimension_count) + 0.5 / draw_count
    weights = (lattice * (1 - lattice)).prod(axis=0)
    return lattice**2 * (3 - 2 * lattice), np.log(weights / weights.sum())


def _build_korobov_lattice(size: int, dimension_count: int) -> Floats:
    """Return the lattice k · (1, g, g², ...) / size whose g has the least worst-case error."""

    def build_lattice(generator: int) -> Floats:
        return np.outer(generator ** np.arange(dimension_count), np.arange(size)) % size / size

    def compute_error(x: Floats) -> float:
        importance = 0.5 ** np.arange(1, dimension_count + 1)[:, None]
        return round(
            float((1 + importance * 2 * np.pi**2 * (x * x - x + 1 / 6)).prod(0).mean()), 12
        )

    return min(map(build_lattice, range(1, min(size // 2, 1024), 2)), key=compute_error)
