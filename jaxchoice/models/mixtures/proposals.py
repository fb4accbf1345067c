"""Importance-sampling proposals from Laplace's approximation to each person's posterior."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from jaxchoice.arrays import Floats
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.models.mixtures.hierarchy import PROPOSAL_KEYS, Hierarchy, HierarchyFamily
from jaxchoice.models.mixtures.person_likelihood import PersonLikelihood, clip_negative_eigenvalues

MAX_MODE_ITERATIONS = 30
MODE_TOLERANCE = 1e-3
"""The Newton decrement below which a person's mode is final."""
VARIANCE_INFLATION = 1.2
"""The maximum ratio of a proposal's variance to that of the posterior that it approximates."""


def get_hierarchy(bound_model: BoundModel) -> Hierarchy:
    """Return the hierarchy of a `HierarchicalBayes` that is bound to data and not conditioned."""
    return cast(HierarchyFamily, bound_model.problem.kernel.family).hierarchy


def adapt_to_outcomes(bound_model: BoundModel, point: Floats, device: str | None) -> BoundModel:
    """Center each person's draws on their posterior given the outcomes in `bound_model`."""
    problem = bound_model.problem
    params = problem.expand_to_parameters(point[None])[0]
    arrays = {**problem.arrays, **problem.constants}
    return bound_model.with_arrays(
        fit_proposals(get_hierarchy(bound_model), arrays, params, device)
    )


def fit_proposals(
    hierarchy: Hierarchy, arrays: Mapping[str, Any], params: Floats, device: str | None = None
) -> dict[str, Any]:
    """Return the `PROPOSAL_KEYS`, people last, given the tasks in `arrays`."""
    base_values = params[: len(hierarchy.links)]
    likelihood = PersonLikelihood.from_arrays(hierarchy, arrays, base_values, device)
    modes, information = _find_modes(likelihood, params)
    precision = information / VARIANCE_INFLATION + np.eye(modes.shape[1])
    proposal = build_proposal_arrays(modes, np.asarray(np.linalg.inv(precision), float))
    return {name: np.moveaxis(values, 0, -1) for name, values in proposal.items()}


def build_proposal_arrays(center: Floats, covariance: Floats) -> dict[str, Floats]:
    """Return the `PROPOSAL_KEYS`, people first, of normals with these moments."""
    root = np.linalg.cholesky(covariance)
    return dict(zip(PROPOSAL_KEYS, (center, root, np.linalg.inv(root)), strict=True))


def _find_modes(likelihood: PersonLikelihood, params: Floats) -> tuple[Floats, Floats]:
    """Return the standardized posterior modes (people, random), and the information there.

    The iterates center the integration nodes, so another step rule, such as that of `run_newton`,
    would change the predictions and scores of saved fits by a fraction of their Monte Carlo error.
    """
    hierarchy = likelihood.hierarchy
    effects, factor = hierarchy.unpack_population(params)
    links = hierarchy.links
    common = np.array([links[k].invert(params[k], 1e-300) for k in hierarchy.common_indices], float)
    means = effects.T @ likelihood.covariates
    modes = np.zeros_like(means)
    step_size = np.ones(means.shape[1])
    for _ in range(MAX_MODE_ITERATIONS):
        latent = means + factor @ modes
        information = likelihood.estimate_information(latent, common, factor)
        information = clip_negative_eigenvalues(information)
        current = likelihood.evaluate(latent, common)
        gradient = np.nan_to_num(factor.T @ current.random_gradient - modes, posinf=0, neginf=0)
        direction = np.linalg.solve(information + np.eye(len(factor)), gradient.T[..., None])
        step = step_size * direction[..., 0].T
        if not (is_active := (step * gradient).sum(axis=0) > MODE_TOLERANCE).any():
            break
        trial = likelihood.evaluate(latent + factor @ step, common)
        is_better = trial.loglik > current.loglik + (step * (modes + step / 2)).sum(axis=0)
        modes = modes + step * (is_active & is_better)
        next_step_size = np.where(is_better, np.minimum(2 * step_size, 1), step_size / 4)
        step_size = np.where(is_active, next_step_size, step_size)
    return modes.T, information
