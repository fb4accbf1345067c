"""Importance sampling by unit, for a likelihood L = Σₖ ∫ exp(ℓₖ(z)) φ(z) dz over standard normal z.

Each unit has, for each of its K integrals, a proposal z = center + root · x. The noise x is
antithetic Sobol points with the unit's own digital shift, mapped to tails heavier than a normal's.
It is generated in chunks inside a loop, so the number of draws is data: it differs between units,
needs no memory, and can grow without a compilation. `optimize/proposals.py` fits the proposals.

In one or two dimensions a model may ask for a shifted lattice in place of the Sobol points. That is
the trapezoidal rule, whose error falls geometrically if the integrand is smooth.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, Protocol, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxchoice.arrays import AnyArray
from jaxchoice.core.array_keys import (
    COUNT,
    DRAW_COUNT,
    DRAW_LIMITS,
    NODE_CENTER,
    NODE_DRIFT,
    NODE_LATTICE,
    NODE_POINTS,
    NODE_ROOT,
    NODE_SEED,
    WEIGHT,
)
from jaxchoice.core.family import Block, compute_unit_weights
from jaxchoice.core.kernel import Kernel
from jaxchoice.core.problem import Problem

CHUNK_SIZE = 128
"""The draws of one iteration of the loop, and the fewest that a unit gets by default."""
MAX_DRAWS = 2**17
MAX_AUTOMATIC_DRAWS = 2**15
"""The limit on a unit's draws if their number is chosen by the simulation error."""
UNADAPTED_DRAWS = 1024
"""The draws from the population that a unit gets until it has a proposal."""
MIN_LATTICE_COUNTS = (32, 256)
"""By dimension. The first is also the size of a lattice's chunks."""
LATTICE_GENERATOR = (1, 11591)
"""Found by search: it keeps the dual lattice's shortest vector long from 2⁸ to 2¹⁵ points."""
MIN_EFFECTIVE_SHARE = 0.1
"""A pilot's weights are tempered until their effective sample size is this share of the draws."""


class Integrand(Protocol):
    """A family whose log-likelihood is `integrate_loglik`."""

    @property
    def node_shape(self) -> tuple[int, int]:
        """The number of integrals K, and the dimension D of each."""

    @property
    def constant_names(self) -> tuple[str, ...]:
        """The keys of the family's arrays that have no unit axis."""

    @property
    def has_drift(self) -> bool:
        """Whether a posterior can be so narrow that its nodes must move with the parameters."""

    def compute_log_integrands(self, params: Array, nodes: Array, block: Block) -> Array:
        """Return ℓ (B, K, draws) at `nodes` (B, K, D, draws)."""


def is_adaptive(problem: Problem) -> bool:
    """Return whether the likelihood of `problem` is integrated by adaptive importance sampling."""
    return NODE_SEED in problem.arrays


def build_node_constants(
    dimension: int, draw_count: int | None, *, prefers_lattice: bool = False
) -> dict[str, AnyArray]:
    """Return the constants of an integrand, with exactly `draw_count` draws unless it is None."""
    limits = (CHUNK_SIZE, MAX_AUTOMATIC_DRAWS) if draw_count is None else (draw_count, draw_count)
    constants = {NODE_POINTS: generate_sobol_bits(dimension)}
    if prefers_lattice and draw_count is None and dimension <= len(LATTICE_GENERATOR):
        constants[NODE_LATTICE] = _generate_lattice_bits(dimension)
        limits = (MIN_LATTICE_COUNTS[dimension - 1], MAX_AUTOMATIC_DRAWS)
    return constants | {DRAW_LIMITS: np.array(limits, np.int32)}


def _generate_lattice_bits(dimension: int) -> AnyArray:
    """Return (dimension, `MAX_AUTOMATIC_DRAWS`) points, of which the first 2ᵐ form a lattice."""
    indices = np.arange(MAX_AUTOMATIC_DRAWS, dtype=np.uint32)
    radical_inverses = sum(((indices >> bit) & 1) << (31 - bit) for bit in range(16))
    return np.asarray(
        np.array(LATTICE_GENERATOR[:dimension], np.uint32)[:, None] * radical_inverses
    )


@lru_cache(maxsize=4)
def generate_sobol_bits(dimension: int) -> AnyArray:
    """Return (dimension, `MAX_DRAWS` / 2): scrambled Sobol points as 32-bit integers."""
    from scipy.stats import qmc

    points = qmc.Sobol(dimension, bits=32, rng=0).random(MAX_DRAWS // 2)
    return np.ascontiguousarray((points.T * 2.0**32).astype(np.uint32))


def hash_seeds(seeds: Array, stream: Any) -> Array:
    """Return an independent 32-bit seed for each `stream`, by MurmurHash3's finalizer."""
    bits = seeds + jnp.asarray(stream).astype(jnp.uint32) * np.uint32(0x9E3779B9)
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def _generate_noise(unit: Block, start: Any, size: int, dtype: Any) -> tuple[Array, Array]:
    """Return draws `start` to `start + size` of x (D, size), and minus their log density (size,).

    The quantile function is a blend of the logistic's and one close to Student's t(17). The
    weights' variance adds over dimensions, so the tails are lighter in more of them.
    """
    points = jax.lax.dynamic_slice_in_dim(unit[NODE_POINTS], start // 2, size // 2, axis=1)
    dimension = len(points)
    bits = points ^ hash_seeds(unit[NODE_SEED], np.arange(1, dimension + 1))[:, None]
    lower = (bits.astype(dtype) + 0.5) * 2.0**-32
    upper = ((~bits).astype(dtype) + 0.5) * 2.0**-32
    logits = jnp.log(lower / upper)
    bend = 0.235 * (1 - min(1.0, 2 / dimension) ** 2)
    damping = jax.lax.rsqrt(1 + 0.05 * logits**2)
    noise = logits * (0.635 - bend + bend * damping)
    log_slopes = jnp.log((0.635 - bend + bend * damping**3) / (lower * upper))
    return jnp.concatenate([noise, -noise], axis=1), jnp.tile(log_slopes.sum(axis=0), 2)


def _generate_lattice_noise(unit: Block, start: Any, size: int, dtype: Any) -> tuple[Array, Array]:
    """Return `_generate_noise` from the lattice, which a sinh stretches to ±9 deviations."""
    points = jax.lax.dynamic_slice_in_dim(unit[NODE_LATTICE], start, size, axis=1)
    bits = points + hash_seeds(unit[NODE_SEED], np.arange(1, len(points) + 1))[:, None]
    growth = jnp.exp(bits.astype(dtype) * 2.0**-30 - 2)
    return 1.25 * (growth - 1 / growth), jnp.log(5 * (growth + 1 / growth)).sum(axis=0)


def generate_nodes(
    family: Integrand, params: Array, unit: Block, start: Any, size: int
) -> tuple[Array, Array]:
    """Return one unit's nodes (K, D, size), and log φ minus their log density (K, size)."""
    generate_noise = _generate_lattice_noise if NODE_LATTICE in unit else _generate_noise
    noise, log_weights = generate_noise(unit, start, size, params.dtype)
    nodes = jnp.broadcast_to(noise, (*family.node_shape, size))
    if NODE_CENTER in unit:
        root = unit[NODE_ROOT][..., 0]
        center = unit[NODE_CENTER]
        if NODE_DRIFT in unit:
            center = center + (unit[NODE_DRIFT][..., 0] @ params)[..., None]
        nodes = center + root @ noise
        # The root's columns are orthogonal, so its determinant is the product of their lengths.
        log_weights = log_weights + jnp.log((root**2).sum(axis=1)).sum(axis=1, keepdims=True) / 2
    return nodes, log_weights - ((nodes**2).sum(axis=1) + len(noise) * math.log(2 * math.pi)) / 2


def map_units(family: Integrand, function: Callable[[Block], Any], block: Block) -> Any:
    """Map `function` over blocks of one unit each, and stack its results on a first axis."""
    names = (NODE_POINTS, NODE_LATTICE, DRAW_LIMITS, *family.constant_names)
    constants = {name: x for name, x in block.items() if name in names}
    unit_count = len(block[NODE_SEED])
    # A caller may add constants that the family does not read.
    arrays = {
        name: x[..., None]
        for name, x in block.items()
        if name not in names and x.shape[-1:] == (unit_count,)
    }
    return jax.vmap(lambda unit: function(unit | constants), in_axes=-2)(arrays)


def _get_draw_count(unit: Block) -> Array:
    """Return the number of draws of one unit."""
    if DRAW_COUNT in unit:
        return unit[DRAW_COUNT][0]
    return jnp.clip(UNADAPTED_DRAWS, *unit[DRAW_LIMITS])


def _integrate_unit(family: Integrand, params: Array, unit: Block) -> tuple[Array, Array]:
    """Return one unit's log-likelihood and its gradient; both are 0 if it has no draws."""
    draw_count = _get_draw_count(unit)
    size = MIN_LATTICE_COUNTS[0] if NODE_LATTICE in unit else CHUNK_SIZE
    draw_indices = np.arange(size, dtype=np.int32).reshape(-1, 2).T.ravel()

    def sum_chunk(values: Array, start: Array) -> tuple[Array, Array]:
        nodes, log_weights = generate_nodes(family, values, unit, start, size)
        terms = log_weights + family.compute_log_integrands(values, nodes[None], unit)[0]
        is_used = start + draw_indices < draw_count
        weight_sum = jnp.where(is_used, jnp.exp(log_weights[0]), 0.0).sum()
        return jax.nn.logsumexp(jnp.where(is_used, terms, -jnp.inf)), weight_sum

    def add_chunk(index: Array, totals: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        log_sum, gradient, weight_sum = totals
        differentiate = jax.value_and_grad(sum_chunk, has_aux=True)
        (chunk_log_sum, chunk_weight), chunk_gradient = differentiate(params, index * size)
        log_sum = jnp.logaddexp(log_sum, chunk_log_sum)
        gradient += jnp.exp(chunk_log_sum - log_sum) * (chunk_gradient - gradient)
        return log_sum, gradient, weight_sum + jax.lax.stop_gradient(chunk_weight)

    zero = jnp.zeros((), params.dtype)
    initial = (zero + np.finfo(params.dtype).min, jnp.zeros_like(params), zero)
    chunk_count = (draw_count + size - 1) // size
    log_sum, gradient, weight_sum = jax.lax.fori_loop(0, chunk_count, add_chunk, initial)
    # Draws from the population are self-normalized, which is exact if ℓ does not depend on z.
    is_centered = unit[NODE_CENTER].any() if NODE_CENTER in unit else False
    divisor = jnp.where(is_centered, draw_count.astype(params.dtype), weight_sum)
    return jnp.where(draw_count > 0, log_sum - jnp.log(divisor), 0.0), gradient


def _integrate_block(family: Integrand, params: Array, block: Block) -> Any:
    """Return the log-likelihoods (B,) and the scores (B, parameters)."""
    return map_units(family, partial(_integrate_unit, family, params), block)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def integrate_loglik(family: Integrand, params: Array, block: Block) -> Array:
    """Return each unit's log-likelihood (B,), differentiable by `params` only."""
    return cast(Array, _integrate_block(family, params, block)[0])


@integrate_loglik.defjvp
def _differentiate_loglik(family: Integrand, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Use the scores that the loop accumulates: reverse mode cannot enter a loop of data length."""
    logliks, scores = _integrate_block(family, *primals)
    return logliks, scores @ tangents[0]


def _select_stream(block: Block, stream: Array) -> Block:
    """Return `block` with the seeds of `stream`. Stream 0 is the likelihood's own."""
    seeds = hash_seeds(block[NODE_SEED], -stream.astype(jnp.int32))
    return {**block, NODE_SEED: jnp.where(stream == 0, block[NODE_SEED], seeds)}


def compute_unit_terms(kernel: Kernel, params: Array, stream: Array, block: Block) -> Array:
    """Return (3 + parameters, B): each unit's log-likelihood, count, weight and scores."""
    family = cast(Integrand, kernel.family)
    logliks, scores = _integrate_block(family, params, _select_stream(block, stream))
    terms = jnp.vstack([logliks, block[COUNT], block[WEIGHT], scores.T])
    return jnp.where(compute_unit_weights(block) != 0, terms, 0.0)


def compute_pilot_moments(
    kernel: Kernel, params: Array, stream: Array, block: Block
) -> dict[str, Array]:
    """Return `_summarize_pilot` (..., B) on the draws `stream`; 0 for a unit without draws."""
    family = cast(Integrand, kernel.family)
    block = _select_stream(block, stream)
    summarize = jax.jit(partial(_summarize_pilot, family, params))

    def summarize_if_used(unit: Block) -> Any:
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(summarize, unit))
        # Under `vmap`, a loop can skip its body and a conditional cannot.
        return jax.lax.fori_loop(
            0, unit[DRAW_COUNT][0].clip(0, 1), lambda *_: summarize(unit), zeros
        )

    moments = map_units(family, summarize_if_used, block)
    return {name: jnp.moveaxis(x, 0, -1) for name, x in moments.items()}


def _summarize_pilot(family: Integrand, params: Array, unit: Block) -> dict[str, Array]:
    """Return the weighted `mean` (K, D) and `covariance` (K, D, D) of one unit's nodes.

    The weights are raised to a `power` (K,) that leaves enough of an `effective_share` (K,).
    `variation` (K,) is the variance of ℓ, and `drift` (K, D, parameters) the mean's derivative.
    """
    dimension = family.node_shape[1]
    size = min(max(CHUNK_SIZE, 1 << (12 * dimension**2).bit_length()), 4096)
    # A lattice's weights are too unequal to show whether the proposal suits the posterior.
    unit = {name: x for name, x in unit.items() if name != NODE_LATTICE}
    nodes, log_weights = generate_nodes(family, params, unit, 0, size)

    def evaluate(values: Array) -> Array:
        return family.compute_log_integrands(values, nodes[None], unit)[0]

    logs, pull_back = jax.vjp(evaluate, params)
    is_finite = jnp.isfinite(logs)

    def compute_weights(power: Array) -> tuple[Array, Array]:
        weights = jax.nn.softmax(
            jnp.where(is_finite, power[:, None] * (log_weights + logs), -1e300)
        )
        return weights, 1 / (size * (weights**2).sum(axis=1))

    def halve_power(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        power = jnp.where(state[2] < MIN_EFFECTIVE_SHARE, state[0] / 2, state[0])
        return power, *compute_weights(power)

    power, weights, effective_share = jax.lax.while_loop(
        lambda state: ((state[2] < MIN_EFFECTIVE_SHARE) & (state[0] > 1e-12)).any(),
        halve_power,
        (jnp.full(len(logs), 2.0), jnp.zeros_like(logs), jnp.zeros(len(logs))),
    )
    mean = (nodes @ weights[..., None])[..., 0]
    deviations = nodes - mean[..., None]
    weighted = deviations * weights[:, None]
    moments = {
        "mean": mean,
        "covariance": weighted @ deviations.mT,
        "power": power,
        "effective_share": effective_share,
        "variation": logs.var(axis=1),
    }
    if family.has_drift:
        cotangents = weighted[:, :, None] * jnp.eye(len(logs))[:, None, :, None]
        moments["drift"] = jax.vmap(jax.vmap(pull_back))(cotangents)[0]
    return moments
