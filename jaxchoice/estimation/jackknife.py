"""The one-step cluster jackknife (CR3), from each cluster's score and information.

Without cluster g the estimate moves by (H − H_g)⁻¹ s_g, to first order. For least squares that is
exact (Bell and McCaffrey 2002; MacKinnon, Nielsen and Webb 2023).
"""

from dataclasses import dataclass, replace

import numpy as np

from jaxchoice.arrays import Bools, Floats
from jaxchoice.backend.batch import Batch
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.optimize import linalg
from jaxchoice.optimize.active_set import restrict_information

LEVERAGE_TOLERANCE = 1e-6
"""A cluster whose leverage is this close to 1 is the only source of information on a direction."""
MAX_ELEMENT_COUNT = 2**22
"""Of the (rows, G, K, K) information arrays that are evaluated together."""


@dataclass(frozen=True, eq=False)
class Jackknife:
    """For the R rows of an objective, with G clusters and K free parameters."""

    influences: Floats
    """(R, G, K): the estimate minus the estimate without each cluster, times √((G − 1)/G)."""
    imputed_covariance: Floats
    """(R, K, K): along directions that one cluster identifies, where no influence is observed."""

    @property
    def covariance(self) -> Floats:
        """(R, K, K): the sum of the observed and the imputed parts."""
        return self.influences.swapaxes(1, 2) @ self.influences + self.imputed_covariance

    @property
    def is_imputed(self) -> Bools:
        """(R, K): whether part of a parameter's variance is imputed."""
        imputed_variances = linalg.view_diagonal(self.imputed_covariance)
        return imputed_variances > LEVERAGE_TOLERANCE * linalg.view_diagonal(self.covariance)


def compute_jackknife(
    bound_model: BoundModel,
    objective: BatchedObjective,
    points: Floats,
    metric: Floats,
    is_at_bound: Bools,
    corrections: Floats | None = None,
) -> Jackknife:
    """Compute the jackknife at the optima `points` (R, K), with parameters at a bound fixed."""
    cluster_count = bound_model.data.sample.cluster_count
    row_step = max(1, MAX_ELEMENT_COUNT // (cluster_count * points.shape[1] ** 2))
    parts = []
    for rows in np.split(np.arange(len(objective)), range(row_step, len(objective), row_step)):
        scores, information, task_counts = _evaluate_clusters(
            bound_model, objective[rows], points[rows], corrections
        )
        total = restrict_information(
            objective.problem,
            information.sum(axis=1),
            points[rows],
            metric[rows],
            is_at_bound[rows],
        )
        whitener = _compute_whitener(total, metric[rows], is_at_bound[rows])
        information = whitener.swapaxes(1, 2)[:, None] @ information @ whitener[:, None]
        if not objective.is_concave:
            information = _normalize_leverages(information)
        influences, imputed = _solve_leave_one_out(scores @ whitener, information, task_counts)
        transposed = whitener.swapaxes(1, 2)
        parts.append((influences @ transposed, whitener @ imputed @ transposed))
    return Jackknife(*map(np.concatenate, zip(*parts, strict=True)))


def _evaluate_clusters(
    bound_model: BoundModel, objective: BatchedObjective, points: Floats, corrections: Floats | None
) -> tuple[Floats, Floats, Floats]:
    """Return each cluster's score (R, G, K), information (R, G, K, K) and task count (G,).

    Together the clusters take one pass over the data, with the program that the fit compiled.
    """
    sample = bound_model.data.sample
    task_clusters = sample.clusters.of_task
    unit_clusters = bound_model.unit_map.to_unit_values(task_clusters, "The cluster")
    cluster_ids = np.flatnonzero(sample.cluster_task_counts)
    parameter_count = points.shape[1]
    scores = np.empty((len(objective), len(cluster_ids), parameter_count))
    information = np.empty((*scores.shape, parameter_count))
    for index, cluster_id in enumerate(cluster_ids):
        blocks = objective.batch.blocks.select_units(np.flatnonzero(unit_clusters == cluster_id))
        subset = replace(
            objective, batch=Batch(blocks, objective.batch.row_arrays), l1=None, l2=None
        )
        _, scores[:, index], information[:, index] = subset.evaluate(points, "exact")
    if corrections is not None:
        arrays = bound_model.problem.arrays
        weights = np.asarray(arrays["count"]) * np.asarray(arrays["weight"])
        scores += ((cluster_ids[:, None] == unit_clusters) * weights) @ corrections
    # Least squares' coefficients do not depend on sigma, so their jackknife must not either.
    is_sigma = np.array(
        [x.name == bound_model.dispersion_parameter for x in bound_model.problem.free_parameters]
    )
    information[..., is_sigma[:, None] != is_sigma] = 0.0
    return scores, information, sample.cluster_task_counts[cluster_ids]


def _compute_whitener(information: Floats, metric: Floats, is_at_bound: Bools) -> Floats:
    """Return W (R, K, K) with W′·information·W = I, and 0 in flat or fixed directions."""
    eigenvalues, eigenvectors = linalg.eigh(
        linalg.decouple_fixed(linalg.scale_by_metric(information, metric), is_at_bound, 0.0)
    )
    roots = np.sqrt(np.where(eigenvalues > linalg.FLATNESS_TOLERANCE, eigenvalues, np.inf))
    return np.asarray(eigenvectors / roots[:, None] / np.sqrt(metric)[..., None])


def _normalize_leverages(leverages: Floats) -> Floats:
    """Make each cluster's whitened information positive semidefinite, with the sum still I.

    In a non-concave likelihood H − H_g can be singular or indefinite by chance, and a Newton step
    on it says nothing of the estimate without cluster g.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(leverages)
    absolute = (eigenvectors * abs(eigenvalues)[..., None, :]) @ eigenvectors.swapaxes(-1, -2)
    eigenvalues, eigenvectors = np.linalg.eigh(absolute.sum(axis=1, keepdims=True))
    inverse_root = (
        eigenvectors / np.sqrt(eigenvalues.clip(1.0))[..., None, :]
    ) @ eigenvectors.swapaxes(-1, -2)
    return np.asarray(inverse_root @ absolute @ inverse_root)


def _solve_leave_one_out(
    scores: Floats, leverages: Floats, task_counts: Floats
) -> tuple[Floats, Floats]:
    """Return the influences and the imputed covariance, in coordinates of unit information.

    A direction that one cluster identifies has a score of 0 in every cluster, which is no
    evidence of precision. It takes the largest design effect among the other directions, at
    least 1, with the excess over 1 scaled up if that cluster is larger than the mean.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(leverages)
    is_singular = eigenvalues > 1 - LEVERAGE_TOLERANCE
    # The total score is the solver's residual, which a high leverage would amplify.
    rotated = linalg.matvec(
        eigenvectors.swapaxes(-1, -2), scores - scores.sum(axis=1, keepdims=True)
    )
    steps = linalg.matvec(eigenvectors, rotated / np.where(is_singular, np.inf, 1 - eigenvalues))
    influences = steps * np.sqrt(1 - 1 / len(task_counts))
    design_effect = np.linalg.eigvalsh(influences.swapaxes(1, 2) @ influences)[:, -1]
    variances = 1 + np.outer(
        (design_effect - 1).clip(0), (task_counts / task_counts.mean()).clip(1)
    )
    scaled_vectors = eigenvectors * (is_singular * variances[..., None])[..., None, :]
    return influences, (scaled_vectors @ eigenvectors.swapaxes(-1, -2)).sum(axis=1)
