"""Selecting and computing the covariance of a maximum-likelihood estimate."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from jaxchoice.arrays import Floats
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.data.sample import Clusters, Sample
from jaxchoice.errors import ChoiceError, format_list, require_option
from jaxchoice.estimation.cluster_scores import compute_cluster_meats
from jaxchoice.estimation.jackknife import compute_jackknife
from jaxchoice.estimation.two_step import compute_corrected_outer_scores
from jaxchoice.optimize import linalg
from jaxchoice.optimize.active_set import invert_information
from jaxchoice.optimize.solution import Solution
from jaxchoice.results.covariance import COVARIANCE_DESCRIPTIONS, Covariance

REPLICATE_WEIGHTS_KIND = "replicate weights"
"""The default covariance of a fit whose survey design is described by replicate weights."""
CLUSTER_KINDS = ("cluster", "cr1")


def get_default_kind(bound_model: BoundModel) -> str:
    """Return the covariance kind that the data's weights, clusters and strata require."""
    sample = bound_model.data.sample
    are_units_clusters = bound_model.panel is not None and (
        not sample.is_grouped or len(sample.clusters.copies) == bound_model.problem.unit_count
    )
    if sample.strata is not None or (sample.is_grouped and not are_units_clusters):
        return "cluster"
    if sample.weight is None and bound_model.first_stage_influences is None:
        return "hessian"
    # In a weighted panel the robust sandwich is clustered by person, and biased with few people.
    return "cluster" if sample.has_few_clusters else "robust"


def uses_jackknife(kind: str | None, sample: Sample) -> bool:
    """Return whether the covariance of this `kind` is the cluster jackknife (CR3)."""
    return kind == "cluster" and sample.has_few_clusters


def select_covariance_kind(
    bound_model: BoundModel, kind: str | None, *, has_covariance: bool = True
) -> str | None:
    """Validate `kind` or choose the default, before fitting. Return None if there is none."""
    if not has_covariance:
        if kind is not None:
            raise ChoiceError(
                "Blend, hit-rate and penalised fits have no covariance. Omit `covariance`."
            )
        return None
    kind = get_default_kind(bound_model) if kind is None else kind
    require_option("covariance", kind, COVARIANCE_DESCRIPTIONS)
    if kind in CLUSTER_KINDS:
        if not bound_model.data.sample.is_grouped:
            raise ChoiceError(f'covariance="{kind}" needs data with `cluster` or `person`.')
        require_clusters(bound_model.data.sample)
    return kind


def require_clusters(sample: Sample) -> Clusters:
    """Return the sample's clusters, raising if no variance can be estimated from them."""
    stratum_sizes = sample.clusters.sizes
    if sample.strata is not None and sample.lonely == "refuse" and np.any(stratum_sizes == 1):
        singletons = sample.strata.levels[np.flatnonzero(stratum_sizes == 1)].tolist()
        raise ChoiceError(
            f"The stratum {format_list(singletons)} has one cluster, so its variance is unknown. "
            'Merge it with a similar stratum, or build the data with lonely="centre" (use its '
            'deviation from the overall mean, which is conservative) or lonely="certainty" (it was '
            "sampled with probability 1, and adds no variance)."
        )
    if sample.cluster_count < 2:
        raise ChoiceError("There is only one cluster. Check `cluster` and `person`.")
    if stratum_sizes.max() < 2:
        raise ChoiceError("Every stratum has one cluster. Merge strata, or check `cluster`.")
    return sample.clusters


def compute_degrees_of_freedom(kind: str | None, bound_model: BoundModel) -> float:
    """Return the degrees of freedom of tests and intervals under this covariance `kind`."""
    sample = bound_model.data.sample
    free_names = [parameter.name for parameter in bound_model.problem.free_parameters]
    if kind == "hessian" and bound_model.dispersion_parameter in free_names:
        region = bound_model.problem.feasible_region
        equality_count = 0 if region is None else region.equality_rank
        return sample.observation_count - len(free_names) + equality_count + 1
    return sample.degrees_of_freedom if kind in CLUSTER_KINDS else np.inf


def compute_design_degrees(bound_model: BoundModel) -> float | None:
    """Return the degrees of freedom of cluster-corrected tests; None if there is no correction."""
    is_clustered = get_default_kind(bound_model) == "cluster"
    return bound_model.data.sample.degrees_of_freedom if is_clustered else None


def estimate_covariance(
    kind: str,
    bound_model: BoundModel,
    objective: BatchedObjective,
    solution: Solution,
    information: Floats,
    corrections: Floats | None = None,
) -> Covariance:
    """Compute the covariance for an `objective` of one row, with `information` (1, K, K).

    The `corrections` (units, K) of a two-step estimate are added to the scores of a sandwich.
    """
    sample = bound_model.data.sample
    breads = invert_information(objective.problem, information, solution)
    bread = breads[0]
    imputed_names: tuple[str, ...] = ()
    if bread.size and uses_jackknife(kind, sample):
        jackknife = compute_jackknife(
            bound_model,
            objective,
            solution.point,
            solution.metric,
            solution.is_at_bound,
            corrections,
        )
        matrix = jackknife.covariance[0]
        free_parameters = bound_model.problem.free_parameters
        imputed_names = tuple(free_parameters[k].name for k in np.flatnonzero(jackknife.is_imputed))
    else:
        matrix = compute_covariance_matrices(
            kind, bound_model, objective, solution, breads, corrections
        )[0]
    is_asymptotic = kind == "hessian" and np.array_equal(matrix, bread)
    covariance = Covariance(
        kind=kind,
        matrix=matrix,
        bread=bread,
        degrees=np.inf if is_asymptotic else compute_degrees_of_freedom(kind, bound_model),
        clusters=sample.cluster_count if kind in CLUSTER_KINDS else 0,
        has_few_clusters=uses_jackknife(kind, sample),
        imputed_parameters=imputed_names,
    )
    if (default_kind := get_default_kind(bound_model)) not in (kind, "hessian"):
        # If the default is not estimable, the fit succeeds and the tests that need it raise.
        with suppress(ChoiceError):
            select_covariance_kind(bound_model, default_kind)
            sandwiches = compute_covariance_matrices(
                default_kind, bound_model, objective, solution, breads, corrections
            )
            covariance = replace(covariance, sandwich=sandwiches[0])
    if (is_flat := solution.is_flat[0]).any():
        null_projection = np.eye(len(bread)) - bread @ information[0]
        covariance = replace(covariance, flat=null_projection * np.outer(is_flat, is_flat))
    return covariance


def compute_covariance_matrices(
    kind: str,
    bound_model: BoundModel,
    objective: BatchedObjective,
    solution: Solution,
    breads: Floats,
    corrections: Floats | None = None,
) -> Floats:
    """Compute (R, K, K) for the rows of `objective`, from their inverse information `breads`."""
    if not breads.size:
        return breads
    if kind == "hessian":
        return _correct_least_squares_bias(bound_model, breads)
    if kind == "bhhh":
        outer_scores = objective.compute_outer_scores(solution.point)
        return invert_information(objective.problem, outer_scores, solution)
    if kind == "robust" and corrections is not None:
        return (
            breads
            @ compute_corrected_outer_scores(objective, solution.point[0], corrections)
            @ breads
        )
    if kind == "robust":
        return breads @ objective.compute_outer_scores(solution.point, 2) @ breads
    unit_map = bound_model.unit_map
    if uses_jackknife(kind, unit_map.sample):
        return compute_jackknife(
            bound_model,
            objective,
            solution.point,
            solution.metric,
            solution.is_at_bound,
            corrections,
        ).covariance
    return breads @ compute_cluster_meats(unit_map, objective, solution.point, corrections) @ breads


def _correct_least_squares_bias(bound_model: BoundModel, breads: Floats) -> Floats:
    """Rescale to s²(X′X)⁻¹ for least squares, except in rows whose sigma is at a bound."""
    residual_degrees = compute_degrees_of_freedom("hessian", bound_model)
    if np.isinf(residual_degrees):
        return breads
    sigma_name = bound_model.dispersion_parameter
    is_sigma = np.array([x.name == sigma_name for x in bound_model.problem.free_parameters])
    is_corrected = ~is_sigma & (linalg.view_diagonal(breads)[:, is_sigma] > 0)
    factor = np.sqrt(bound_model.data.sample.observation_count / max(residual_degrees, 1))
    factors = np.where(is_corrected, factor, 1.0)
    return breads * factors[:, None] * factors[..., None]
