"""Error distributions of regression models, with log-probabilities accurate in the far tails.

Values and their first two derivatives are finite for arguments up to `FINITE_INFINITY`. Each
function minimizes its exponentials and logarithms, which are most of the cost of a pass.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from statistics import NormalDist
from typing import TypeAlias, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

ArrayPair: TypeAlias = tuple[Array, Array]

FINITE_INFINITY = 1e15
"""The unbounded end of an interval. A true infinity would make the gradient NaN."""

_LOG_SQRT_2PI = math.log(math.tau) / 2
_ASYMPTOTIC_THRESHOLDS = {4: -10.0, 8: -20.0}
"""By dtype size in bytes: the z below which Φ nears underflow, so φ is factored out of it."""
_MILLS_RATIO_COEFFICIENTS = (2027025, -135135, 10395, -945, 105, -15, 3, -1, 1)
"""The series of t · Φ(−t) / φ(t) in descending powers of 1/t², for t beyond the threshold."""


def log_complement(log_probability: Array) -> Array:
    """Return log(1 − p) from log p."""
    return jnp.log(-jnp.expm1(log_probability))


@jax.custom_jvp
def _compute_normal_tail(z: Array) -> ArrayPair:
    """Return log Φ(z) and its derivative, φ(z) / Φ(z)."""
    is_asymptotic = z < _ASYMPTOTIC_THRESHOLDS[z.dtype.itemsize]
    inverse = -1 / jnp.where(is_asymptotic, z, -1.0)
    series = jnp.zeros_like(z)
    for coefficient in _MILLS_RATIO_COEFFICIENTS:
        series = series * inverse**2 + coefficient
    factor = jnp.where(is_asymptotic, series * inverse, jax.lax.erfc(z * -math.sqrt(0.5)) / 2)
    log_density = Normal().log_density(z)
    slope = jnp.where(is_asymptotic, 1.0, jnp.exp(log_density)) / factor
    return jnp.log(factor) + jnp.where(is_asymptotic, log_density, 0.0), slope


@_compute_normal_tail.defjvp
def _compute_normal_tail_jvp(
    primals: tuple[Array], tangents: tuple[Array]
) -> tuple[ArrayPair, ArrayPair]:
    """Differentiate by recurrence, which halves the cost of a probit's Hessian."""
    log_cdf, slope = _compute_normal_tail(*primals)
    curvature = (-slope * (primals[0] + slope)).clip(-1.0, 0.0)
    return (log_cdf, slope), (slope * tangents[0], curvature * tangents[0])


class ErrorDistribution(ABC):
    """A distribution with location 0 and scale 1, whose density is f and CDF is F."""

    @abstractmethod
    def log_density(self, z: Array) -> Array:
        """Return log f(z)."""

    @abstractmethod
    def log_survival(self, z: Array) -> Array:
        """Return log(1 − F(z))."""

    @abstractmethod
    def log_moment(self, power: Array) -> Array:
        """Return log E exp(power · z), for a positive `power`."""

    @abstractmethod
    def compute_quantile(self, probability: float) -> float:
        """Return the z at which F(z) equals `probability`."""

    @abstractmethod
    def draw_samples(self, key: Array, shape: tuple[int, ...]) -> Array:
        """Draw an array of independent errors."""

    def log_hazard(self, z: Array) -> Array:
        """Return log(f(z) / (1 − F(z)))."""
        return self.log_density(z) - self.log_survival(z)


class SymmetricDistribution(ErrorDistribution):
    """An error distribution with F(−z) = 1 − F(z)."""

    @abstractmethod
    def log_cdf(self, z: Array) -> Array:
        """Return log F(z)."""

    def log_survival(self, z: Array) -> Array:
        """Return log(1 − F(z))."""
        return self.log_cdf(-z)

    def log_interval_probability(self, lower: Array, upper: Array) -> Array:
        """Return log(F(upper) − F(lower)), computed in the nearer tail to avoid cancellation."""
        is_reflected = lower + upper > 0
        log_upper = self.log_cdf(jnp.where(is_reflected, -lower, upper))
        return log_upper + log_complement(
            self.log_cdf(jnp.where(is_reflected, -upper, lower)) - log_upper
        )


@final
@dataclass(frozen=True)
class Normal(SymmetricDistribution):
    """The standard normal distribution."""

    def log_density(self, z: Array) -> Array:
        """Return log f(z)."""
        return -(z**2) / 2 - _LOG_SQRT_2PI

    def log_cdf(self, z: Array) -> Array:
        """Return log F(z)."""
        log_cdf: Array = _compute_normal_tail(z)[0]
        return log_cdf

    def log_moment(self, power: Array) -> Array:
        """Return log E exp(power · z)."""
        return power**2 / 2

    def compute_quantile(self, probability: float) -> float:
        """Return the z at which F(z) equals `probability`."""
        return NormalDist().inv_cdf(probability)

    def draw_samples(self, key: Array, shape: tuple[int, ...]) -> Array:
        """Draw an array of independent errors."""
        return jax.random.normal(key, shape)


@final
@dataclass(frozen=True)
class Logistic(SymmetricDistribution):
    """The standard logistic distribution."""

    def log_density(self, z: Array) -> Array:
        """Return log f(z)."""
        return 2 * self.log_cdf(z) - z

    def log_cdf(self, z: Array) -> Array:
        """Return log F(z)."""
        # Branches, unlike abs and min, have the right second derivative at 0.
        return jnp.where(z < 0, z, 0.0) - jnp.log1p(jnp.exp(jnp.where(z < 0, z, -z)))

    def log_moment(self, power: Array) -> Array:
        """Return log E exp(power · z)."""
        return jnp.where(power < 1, -jnp.log(jnp.sinc(jnp.where(power < 1, power, 0.5))), jnp.inf)

    def compute_quantile(self, probability: float) -> float:
        """Return the z at which F(z) equals `probability`."""
        return math.log(probability / (1 - probability))

    def draw_samples(self, key: Array, shape: tuple[int, ...]) -> Array:
        """Draw an array of independent errors."""
        return jax.random.logistic(key, shape)


@final
@dataclass(frozen=True)
class MinimumGumbel(ErrorDistribution):
    """The Gumbel distribution of a minimum, which is that of the log of a Weibull duration."""

    def log_density(self, z: Array) -> Array:
        """Return log f(z)."""
        return z + self.log_survival(z)

    def log_survival(self, z: Array) -> Array:
        """Return log(1 − F(z))."""
        # Above `max_exponent` survival is 0, so exp is extended linearly to avoid overflow.
        max_exponent = math.log(np.finfo(z.dtype).max) / 2.5
        excess = jnp.where(z < max_exponent, 0.0, z - max_exponent)
        return -jnp.exp(jnp.where(z < max_exponent, z, max_exponent)) * (1 + excess)

    def log_hazard(self, z: Array) -> Array:
        """Return log(f(z) / (1 − F(z)))."""
        return z

    def log_moment(self, power: Array) -> Array:
        """Return log E exp(power · z)."""
        return jax.lax.lgamma(1 + power)

    def compute_quantile(self, probability: float) -> float:
        """Return the z at which F(z) equals `probability`."""
        return math.log(-math.log1p(-probability))

    def draw_samples(self, key: Array, shape: tuple[int, ...]) -> Array:
        """Draw an array of independent errors."""
        return -jax.random.gumbel(key, shape)
