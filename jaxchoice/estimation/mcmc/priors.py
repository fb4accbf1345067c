"""The prior of a hierarchy, as a density over the point that the chains sample.

A point holds the effects (covariates, random), the lower triangle of the covariance's Cholesky
factor with its diagonal in logs, and the latent values of the common parameters.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxchoice.arrays import Floats
from jaxchoice.core.problem import Parameter
from jaxchoice.errors import ChoiceError
from jaxchoice.models.assembly import select_parameters
from jaxchoice.models.mixtures.hierarchy import ArrayLike, Hierarchy

DEFAULT_MEAN_SD = (50.0, 3.0, 1.75)
"""Indexed by the number of bounds. The last makes a parameter with two bounds nearly uniform."""


class Prior(NamedTuple):
    """Independent normals, and an inverse Wishart with `df` degrees and scale df · diag(sd²)."""

    mean: ArrayLike
    mean_sd: ArrayLike
    """Both cover the flattened effects and then the common parameters."""
    sd: ArrayLike
    df: ArrayLike


def unpack_point(hierarchy: Hierarchy, point: ArrayLike) -> tuple[ArrayLike, ArrayLike, ArrayLike]:
    """Split points (..., size) into the effects, the Cholesky factor and the common parameters."""
    xp = point.__array_namespace__()
    random_count = len(hierarchy.random_indices)
    effect_count = random_count * hierarchy.covariate_count
    identity = np.eye(random_count)
    indices = np.zeros((random_count, random_count), dtype=int)
    triangle_size = random_count * (random_count + 1) // 2
    indices[np.tril_indices(random_count)] = effect_count + np.arange(triangle_size)
    entries = point[..., indices]
    factor = entries * np.tri(random_count, k=-1) + xp.exp(entries * identity) * identity
    effects = point[..., :effect_count].reshape(*point.shape[:-1], -1, random_count)
    return effects, factor, point[..., effect_count + triangle_size :]


def pack_point(effects: ArrayLike, factor: ArrayLike, common: ArrayLike) -> ArrayLike:
    """Invert `unpack_point` for one point."""
    xp = factor.__array_namespace__()
    rows, columns = np.tril_indices(len(factor))
    log_diagonal = xp.log(xp.linalg.diagonal(factor))[rows]
    triangle = xp.where(rows == columns, log_diagonal, factor[rows, columns])
    return xp.concat([effects.ravel(), triangle, common])


def invert_triangular(factor: Array) -> Array:
    """Return the inverse of a lower triangular matrix."""
    return jax.scipy.linalg.solve_triangular(factor, jnp.eye(len(factor)), lower=True)


def compute_log_density(hierarchy: Hierarchy, prior: Prior, point: Array) -> Array:
    """Return the unnormalized log prior, with the Jacobian from the covariance to its factor."""
    effects, factor, common = unpack_point(hierarchy, point)
    z_scores = (jnp.concatenate([effects.ravel(), common]) - prior.mean) / prior.mean_sd
    trace = prior.df * ((invert_triangular(factor) * prior.sd) ** 2).sum()
    powers = prior.df + np.arange(len(factor))
    log_determinant = jnp.dot(powers, jnp.log(jnp.diagonal(factor)))
    return -jnp.add(z_scores @ z_scores, trace) / 2 - log_determinant


def compute_log_normalizer(prior: Prior) -> float:
    """Return the constant that normalizes `compute_log_density`."""
    from scipy.special import multigammaln

    random_count = len(prior.sd)
    df = prior.df
    wishart = df / 2 * np.log(df * prior.sd**2 / 2).sum() - multigammaln(df / 2, random_count)
    normal = np.log(prior.mean_sd * (2 * np.pi) ** 0.5).sum()
    return float(wishart + random_count * math.log(2) - normal)


def compute_latent_scales(hierarchy: Hierarchy, base_parameters: Sequence[Parameter]) -> Floats:
    """Return, by base parameter, the latent change that changes a utility by at most about 1."""
    pairs = zip(hierarchy.links, base_parameters, strict=True)
    return np.array([0.5 if link.bound_count else 1 / (x.scale or 1.0) for link, x in pairs])


def build_prior(
    hierarchy: Hierarchy,
    parameters: Sequence[Parameter],
    covariates: Floats,
    settings: Mapping[str, Any],
) -> tuple[Prior, list[int]]:
    """Apply the user's `settings` to the defaults.

    Returns the prior, and the indices in `parameters` of those that have a normal prior.
    """
    random_indices = list(hierarchy.random_indices)
    random_count = len(random_indices)
    first_effect = len(parameters) - random_count * (hierarchy.covariate_count - 1)
    effect_indices = range(first_effect, len(parameters))
    normal_indices = [*random_indices, *effect_indices, *hierarchy.common_indices]
    table = _build_defaults(hierarchy, parameters, covariates, effect_indices)
    targets = {"mean": normal_indices, "mean_sd": normal_indices, "sd": random_indices}
    for key, indices in targets.items():
        setting = settings.get(key, {})
        if not isinstance(setting, Mapping):
            table[key][[k for k in indices if key != "mean" or k not in effect_indices]] = setting
            continue
        candidates = [parameters[k] for k in indices]
        # A setting for one parameter overrides a setting for its term, so it is applied last.
        for name in sorted(setting, key={x.name for x in candidates}.__contains__):
            selected = select_parameters(candidates, name, f"prior[{key!r}]")
            table[key][[indices[k] for k in selected]] = setting[name]
    if (df := float(settings.get("df", random_count + 3))) <= random_count - 1:
        raise ChoiceError(
            f"With {random_count} random coefficients, prior['df'] must be above "
            f"{random_count - 1} for the prior to be proper, not {df:g}."
        )
    values = {key: table[key][indices] for key, indices in targets.items()}
    return Prior(**values, df=df), normal_indices


def _build_defaults(
    hierarchy: Hierarchy, parameters: Sequence[Parameter], covariates: Floats, effect_indices: range
) -> dict[str, Floats]:
    """Return the default `mean`, `mean_sd` and `sd` of each parameter."""
    base_parameters = parameters[: len(hierarchy.links)]
    random_indices = list(hierarchy.random_indices)
    scales = compute_latent_scales(hierarchy, base_parameters)
    mean, mean_sd, sd = np.zeros((3, len(parameters)))
    for k, (link, parameter) in enumerate(zip(hierarchy.links, base_parameters, strict=True)):
        mean[k] = -math.log(parameter.scale or 1.0) * (link.bound_count == 1)
        mean_sd[k] = DEFAULT_MEAN_SD[link.bound_count] * (1.0 if link.bound_count else scales[k])
    sd[random_indices] = scales[random_indices]
    covariate_ranges = np.ptp(covariates[1:], axis=1)
    mean_sd[effect_indices] = np.outer(1 / covariate_ranges, mean_sd[random_indices]).ravel()
    return {"mean": mean, "mean_sd": mean_sd, "sd": sd}
