"""The curvatures that precondition the sampler's two Langevin steps."""

from collections.abc import Sequence

import numpy as np

from jaxchoice.arrays import Floats
from jaxchoice.estimation.mcmc.gibbs import ChainState
from jaxchoice.estimation.mcmc.priors import Prior, unpack_point
from jaxchoice.models.mixtures.person_likelihood import (
    DIFFERENCE_STEP,
    PersonLikelihood,
    clip_negative_eigenvalues,
)


def compute_precisions(
    likelihood: PersonLikelihood, prior: Prior, scales: Floats, state: ChainState
) -> tuple[Floats, Floats]:
    """Approximate the posterior precisions of the people (people, random, random) and the point."""
    _, factor, common = unpack_point(likelihood.hierarchy, state.point)
    whitener = np.linalg.inv(factor)
    whitened = likelihood.estimate_information(state.latent, common, factor)
    people = whitener.T @ (clip_negative_eigenvalues(whitened) + np.eye(len(factor))) @ whitener
    information = whitener.T @ whitened @ whitener
    return people, _compute_point_precision(likelihood, prior, scales, state, information)


def build_preconditioners(history: Sequence[tuple[Floats, Floats]]) -> tuple[Floats, ...]:
    """Return the two covariance roots (size, size, columns) of the mean precisions in `history`."""
    people, point = (np.mean(x, axis=0) for x in zip(*history, strict=True))
    precisions = (people, _reflect_eigenvalues(point)[None])
    return tuple(
        np.ascontiguousarray(_compute_covariance_root(x).transpose(1, 2, 0)) for x in precisions
    )


def _compute_point_precision(
    likelihood: PersonLikelihood,
    prior: Prior,
    scales: Floats,
    state: ChainState,
    information: Floats,
) -> Floats:
    """Return the Gauss-Newton matrix of the non-centered point, plus the prior precision."""
    hierarchy = likelihood.hierarchy
    covariates = likelihood.covariates
    effects, factor, common = unpack_point(hierarchy, state.point)
    whitener = np.linalg.inv(factor)
    random_count = len(factor)
    rows, columns = np.tril_indices(random_count)
    factor_derivatives = np.where(rows == columns, factor[rows, rows], 1.0)
    deviations = whitener @ (state.latent - effects.T @ covariates)
    # Entry k of the point changes only coefficient `targets[k]`, by `jacobian[k]` for each person.
    targets = np.concatenate([np.tile(np.arange(random_count), len(covariates)), rows])
    jacobian = np.vstack(
        [covariates.repeat(random_count, axis=0), factor_derivatives[:, None] * deviations[columns]]
    )
    matrix = np.zeros((len(state.point), len(state.point)))
    first_common = len(targets)
    for k in range(random_count):
        products = information[:, k, targets] * jacobian.T
        matrix[np.flatnonzero(targets == k), :first_common] = jacobian[targets == k] @ products
    for k, step in enumerate(np.diag(DIFFERENCE_STEP * scales[list(hierarchy.common_indices)])):
        shifted = likelihood.evaluate(state.latent, common + step)
        random_change = state.evaluation.random_gradient - shifted.random_gradient
        common_change = state.evaluation.common_gradient - shifted.common_gradient
        changes = [(random_change[targets] * jacobian).sum(axis=1), common_change.sum(axis=1)]
        row = np.nan_to_num(np.concatenate(changes) / step[k], posinf=0, neginf=0)
        matrix[first_common + k] = row
        matrix[:, first_common + k] = row
    wishart = prior.df * (whitener**2).sum(axis=0)[rows] * factor_derivatives**2
    return np.asarray(matrix + np.diag(np.insert(prior.mean_sd**-2.0, effects.size, wishart)))


def _reflect_eigenvalues(matrix: Floats) -> Floats:
    """Replace the eigenvalues by their absolute values, after scaling to a unit diagonal."""
    scale = np.sqrt(abs(np.diagonal(matrix)))
    values, vectors = np.linalg.eigh(matrix / np.outer(scale, scale))
    return np.asarray(vectors * (abs(values) + 1e-9) @ vectors.T * np.outer(scale, scale))


def _compute_covariance_root(precision: Floats) -> Floats:
    """Return R such that R Rᵀ is the inverse of each matrix."""
    regularized = precision * (1 + 1e-10 * np.eye(precision.shape[-1]))
    return np.asarray(np.linalg.inv(np.linalg.cholesky(regularized)).mT)
