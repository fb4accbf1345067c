"""The Hausman-McFadden test of the independence of irrelevant alternatives (IIA)."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxchoice.analysis.checks import (
    bind_training_data,
    require_capability,
    require_survey_design,
    to_list,
)
from jaxchoice.analysis.influences import compute_point_jackknife
from jaxchoice.analysis.subset_fit import create_warm_objective, refit_subset
from jaxchoice.arrays import Floats
from jaxchoice.backend.devices import limit_blas_threads
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.data.choices import ChoiceData
from jaxchoice.errors import ChoiceError, warn
from jaxchoice.estimation.cluster_scores import ClusterScores, compute_between_cluster_covariance
from jaxchoice.models.traits import Capability
from jaxchoice.results.criteria import get_design_degrees, get_sandwich
from jaxchoice.results.fit import Fit
from jaxchoice.results.hypothesis import Hypothesis, compute_whitener, run_chi_square_test

EIGENVALUE_TOLERANCE = 1e-8
_FEATURE = "Hausman-McFadden tests"


@limit_blas_threads()
def hausman_mcfadden(
    fit: Fit, data: Any, drop: Hashable | Sequence[Hashable], *, device: str | None = None
) -> Hypothesis:
    """Test IIA: whether the coefficients stay the same when some alternatives are dropped.

    The statistic is d′V⁻¹d, where d is the difference between the restricted and the full
    estimates over all that the remaining choices identify. V is the difference of their
    covariances or, under weights or clusters, comes from the two fits' joint sandwich.

    Parameters
    ----------
    fit : Fit
        A likelihood fit of a model that assumes IIA, such as `Logit`.
    data : ChoiceData, Observations or DataFrame
        The data that was fitted.
    drop : hashable or sequence of hashable
        The alternatives to drop. They may include the reference.
    device : {"cpu", "gpu"}, optional
        Where the model is evaluated. By default the GPUs, if JAX sees any.

    Returns
    -------
    Hypothesis

    Raises
    ------
    ChoiceError
        If the model does not declare `Capability.IIA`, or fewer than two alternatives remain.

    Examples
    --------
    >>> data = jc.datasets.travel_mode()
    >>> fit = jc.Logit("gc + ttme").fit(data)
    >>> jc.hausman_mcfadden(fit, data, "air").df
    4
    """
    require_capability(fit, Capability.IIA, _FEATURE, "Test a fit of jc.Logit, which assumes IIA.")
    bound_model, point = bind_training_data(fit, data, _FEATURE)
    require_survey_design(fit, bound_model, _FEATURE)
    assert fit.uncertainty is not None
    bread = fit.uncertainty.bread
    sample = bound_model.data.sample
    dropped = to_list(drop)
    objective = create_warm_objective(bound_model.problem, point, device)
    subset = refit_subset(objective, point, _build_restricted_arrays(bound_model, dropped))
    # `projection` maps to coordinates in which the restricted fit's covariance is the identity.
    whitener = compute_whitener(subset.information)
    projection = whitener.T @ subset.information
    if get_sandwich(fit) is None:
        covariance = np.eye(len(projection)) - projection @ bread @ projection.T
    elif sample.has_few_clusters:
        restricted = compute_point_jackknife(bound_model, subset.objective, subset.point, bread)
        full = compute_point_jackknife(bound_model, objective, point, bread)
        differences = (restricted.influences[0] - full.influences[0]) @ projection.T
        covariance = differences.T @ differences
    else:
        subset_scores = ClusterScores(bound_model.unit_map, subset.objective, subset.point)
        full_scores = ClusterScores(bound_model.unit_map, objective, point)
        full_projection = bread @ projection.T
        covariance = compute_between_cluster_covariance(
            sample, lambda x: subset_scores(x) @ whitener - full_scores(x) @ full_projection
        )
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    is_nonzero = abs(eigenvalues) > EIGENVALUE_TOLERANCE
    if not is_nonzero.any():
        raise ChoiceError("Dropping these alternatives leaves nothing to compare. Change `drop`.")
    difference = projection @ (subset.point - point) @ eigenvectors
    statistic = float(np.sum(difference[is_nonzero] ** 2 / eigenvalues[is_nonzero]))
    test = run_chi_square_test(
        f"Hausman-McFadden test of IIA, without {', '.join(map(str, dropped))}",
        statistic,
        int(is_nonzero.sum()),
        degrees=min(get_design_degrees(fit), sample.degrees_of_freedom),
        use_hotelling=sample.has_few_clusters,
        notes=_list_caveats(eigenvalues, statistic, bound_model),
    )
    return replace(test, details={"Likelihood variant (no p-value)": 2 * subset.loglik_gain})


def _build_restricted_arrays(bound_model: BoundModel, dropped: list[Hashable]) -> dict[str, Any]:
    """Return the arrays that remove the `dropped` alternatives and the tasks that chose them."""
    data = bound_model.data
    assert isinstance(data, ChoiceData)
    dropped_codes = {data.get_alternative_index(label) for label in dropped}
    if not 0 < len(dropped_codes) <= len(data.alternatives) - 2:
        raise ChoiceError("`drop` must name at least one alternative, and leave at least two.")
    available = data.available & ~np.isin(data.codes, list(dropped_codes))
    chosen = data.outcome["chosen"]
    remaining_share = (chosen * available).sum(axis=0)
    is_kept = remaining_share > 0
    renormalized = (chosen * available / np.where(is_kept, remaining_share, 1)).astype(chosen.dtype)
    return {
        "available": np.where(is_kept, available, data.available),
        "chosen": np.where(is_kept, renormalized, chosen),
        "count": data.sample.frequencies * remaining_share,
    }


def _list_caveats(eigenvalues: Floats, statistic: float, bound_model: BoundModel) -> list[str]:
    """Return the summary's notes, and warn of a negative statistic."""
    notes = []
    if statistic < 0:
        notes.append("The statistic is negative, which is usually read as no evidence against IIA.")
        warn(notes[0])
    if eigenvalues[0] < -EIGENVALUE_TOLERANCE:
        notes.append(
            "The difference of covariances is not positive definite, so the p-value is unreliable."
        )
    if np.any(abs(eigenvalues) <= EIGENVALUE_TOLERANCE):
        notes.append("The covariance is singular, so the test uses its generalised inverse.")
    if not bound_model.problem.kernel.attribute_count:
        notes.append("With no attributes of the alternatives, this test is unreliable.")
    return notes
