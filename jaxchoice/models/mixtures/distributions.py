"""The distributions of random coefficients, and the map from parameters and noise to draws."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


@dataclass(frozen=True)
class Distribution:
    """The distribution of sign · link(location + spread · noise)."""

    noise: str = "normal"
    """Standard "normal", or "uniform" or "triangular" from −1 to 1."""
    link: str = "identity"
    """Or "exp", or "censor" for max(0, x)."""
    sign: int = 1

    @property
    def support(self) -> tuple[float, float]:
        """The lower and upper limits of the coefficient, over all parameter values."""
        if self.link == "identity":
            return -np.inf, np.inf
        return (0.0, np.inf) if self.sign > 0 else (-np.inf, 0.0)

    def apply_link(self, latent: Array) -> Array:
        """Return the coefficient for a link other than the identity."""
        return self.sign * (jnp.exp(latent) if self.link == "exp" else jnp.maximum(latent, 0.0))

    def compute_quantile(self, probability: Any, ndtri: Callable[[Any], Any]) -> Any:
        """Return the noise's quantile. `ndtri` is the normal's, from SciPy or JAX."""
        if self.noise == "normal":
            return ndtri(probability)
        centered = 2 * probability - 1
        if self.noise == "uniform":
            return centered
        return centered / (1 + (1 - abs(centered)) ** 0.5)

    def convert_normal(self, normal: Array) -> Array:
        """Return the noise that has the same quantile as standard `normal` noise."""
        if self.noise == "normal":
            return normal
        # The clip keeps the derivatives of the triangular quantile function finite.
        probability = jax.scipy.special.ndtr(normal.clip(-5.0, 5.0))
        noise: Array = self.compute_quantile(probability, jax.scipy.special.ndtri)
        return noise

    def compute_moments(self, location: float, spread: float) -> tuple[float, ...]:
        """Return the coefficient's mean, standard deviation, median and probability above 0."""
        from scipy.special import ndtr

        ratio = np.float64(location) / spread
        if self.noise != "normal":
            clipped = np.clip(ratio, -1, 1)
            if self.noise == "uniform":
                return location, spread / 3**0.5, location, (1 + clipped) / 2
            return location, spread / 6**0.5, location, 0.5 + clipped - clipped * abs(clipped) / 2
        nonzero_share = ndtr(ratio)
        if self.link == "identity":
            return location, spread, location, nonzero_share
        if self.link == "exp":
            mean = np.exp(location + spread**2 / 2)
            sd = mean * np.sqrt(np.expm1(spread**2))
            median = np.exp(location)
            nonzero_share = 1.0
        else:
            density = np.exp(-(ratio**2) / 2) / np.sqrt(2 * np.pi)
            mean = location * nonzero_share + spread * density
            square = (location**2 + spread**2) * nonzero_share + location * spread * density
            sd = np.sqrt(max(square - mean**2, 0.0))
            median = max(location, 0.0)
        return self.sign * mean, sd, self.sign * median, nonzero_share * (self.sign > 0)


DISTRIBUTIONS = {
    "normal": Distribution(),
    "lognormal": Distribution(link="exp"),
    "negative_lognormal": Distribution(link="exp", sign=-1),
    "triangular": Distribution("triangular"),
    "uniform": Distribution("uniform"),
    "censored_normal": Distribution(link="censor"),
    "negative_censored_normal": Distribution(link="censor", sign=-1),
}


@dataclass(frozen=True)
class Population:
    """The map from a mixed model's parameters and noise to the base model's parameters.

    The parameters are the base model's (locations, where they are random), then a spread for each
    random one, then the partial correlations of the correlated ones, row by row.
    """

    base_size: int
    random_indices: tuple[int, ...]
    """Into the base parameters."""
    distributions: tuple[Distribution, ...]
    correlated_indices: tuple[int, ...] = ()
    """Into `random_indices`."""
    price_index: int = -1
    wtp_indices: tuple[int, ...] = ()
    """In willingness-to-pay space, the base parameters that are in units of the price."""

    @property
    def distribution_by_index(self) -> dict[int, Distribution]:
        """The distribution of each random base parameter."""
        return dict(zip(self.random_indices, self.distributions, strict=True))

    def compute_correlation_factor(self, params: Array) -> Array:
        """Return the Cholesky factor of the correlation matrix of the correlated noises."""
        size = len(self.correlated_indices)
        partials = params[self.base_size + len(self.random_indices) :][: size * (size - 1) // 2]
        lower = jnp.zeros((size, size), params.dtype).at[np.tril_indices(size, -1)].set(partials)
        remaining = jnp.cumprod(jnp.sqrt(1 - lower**2), axis=1)
        remaining = jnp.concatenate([jnp.ones_like(remaining[:, :1]), remaining[:, :-1]], axis=1)
        return (lower + jnp.eye(size, dtype=params.dtype)) * remaining

    def convert_normal_noise(self, normal: Array) -> Array:
        """Map standard `normal` noise (..., random, draws) to that of the distributions."""
        if all(x.noise == "normal" for x in self.distributions):
            return normal
        columns = [x.convert_normal(normal[..., k, :]) for k, x in enumerate(self.distributions)]
        return jnp.stack(columns, axis=-2)

    def transform_noise(self, params: Array, noise: Array) -> Array:
        """Map noise (..., random, draws) to the reported coefficients (..., base_size, draws)."""
        if self.correlated_indices:
            entries = np.ix_(self.correlated_indices, self.correlated_indices)
            identity = jnp.eye(len(self.random_indices), dtype=noise.dtype)
            noise = identity.at[entries].set(self.compute_correlation_factor(params)) @ noise
        noise_indices = np.zeros(self.base_size, dtype=int)
        noise_indices[list(self.random_indices)] = np.arange(len(self.random_indices))
        is_random = np.isin(range(self.base_size), self.random_indices)
        # With the absolute value a solver may let a spread cross 0, and so does not stall there.
        spreads = jnp.abs(params[self.base_size + noise_indices]) * is_random
        values = params[: self.base_size, None] + spreads[:, None] * noise[..., noise_indices, :]
        for distribution in dict.fromkeys(x for x in self.distributions if x.link != "identity"):
            indices = [k for k, x in self.distribution_by_index.items() if x == distribution]
            mask = np.isin(range(self.base_size), indices)[:, None]
            values = jnp.where(mask, distribution.apply_link(jnp.where(mask, values, 0.0)), values)
        return values

    def to_preference_space(self, values: Array) -> Array:
        """Replace each willingness to pay w by its utility coefficient, −w times the price's."""
        if not self.wtp_indices:
            return values
        is_wtp = np.isin(np.arange(self.base_size), self.wtp_indices)[:, None]
        return jnp.where(is_wtp, -values[..., self.price_index, None, :] * values, values)
