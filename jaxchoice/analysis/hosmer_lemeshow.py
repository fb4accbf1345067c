"""The Hosmer-Lemeshow test of calibration."""

from typing import Any

import numpy as np

from jaxchoice.analysis.calibration import sum_by_cluster
from jaxchoice.analysis.checks import (
    bind_with_outcome,
    is_fitted_on,
    require_optimum,
    require_survey_design,
)
from jaxchoice.analysis.classification import TIE_DECIMALS, predict_by_label
from jaxchoice.analysis.enumeration import Enumeration
from jaxchoice.analysis.influences import compute_point_jackknife
from jaxchoice.analysis.quantiles import MAX_GROUPS, assign_quantile_groups
from jaxchoice.arrays import Floats, Ints
from jaxchoice.backend.devices import limit_blas_threads
from jaxchoice.backend.objective import create_likelihood_objective
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.errors import ChoiceError, require_count
from jaxchoice.estimation.cluster_scores import ClusterScores, compute_between_cluster_covariance
from jaxchoice.estimation.covariance import get_default_kind, require_clusters
from jaxchoice.results.fit import Fit
from jaxchoice.results.hypothesis import Hypothesis, run_chi_square_test

_FEATURE = "Hosmer-Lemeshow tests"


@limit_blas_threads()
def hosmer_lemeshow(
    fit: Fit, data: Any, groups: int = 10, *, device: str | None = None
) -> Hypothesis:
    """Test whether choices match their probabilities, within quantile groups of the prediction.

    The statistic is Σ (observed − expected)² / expected over groups and alternatives. With more
    than two alternatives, tasks are grouped by the probability of the most frequent one. Then, and
    under weights or clusters, the statistic has the Rao-Scott correction. With few clusters its
    design effects come from the cluster jackknife.

    Parameters
    ----------
    fit : Fit
        A maximum-likelihood fit with a covariance.
    data : ChoiceData, Observations or DataFrame
        The tasks, with their outcomes.
    groups : int, default 10
        The number of groups, at least 3. Groups times alternatives may be up to 1,000.
    device : {"cpu", "gpu"}, optional
        Where the model is evaluated. By default the GPUs, if JAX sees any.

    Returns
    -------
    Hypothesis

    Raises
    ------
    ChoiceError
        If the outcome is continuous, or the probabilities take too few distinct values.

    Examples
    --------
    >>> data = jc.datasets.travel_mode()
    >>> fit = jc.Logit("gc + ttme").fit(data)
    >>> jc.hosmer_lemeshow(fit, data, groups=5).df
    9
    """
    require_optimum(fit, _FEATURE)
    require_count("groups", groups, minimum=3)
    assert fit.uncertainty is not None
    bound_model, point = bind_with_outcome(fit, data)
    sample = bound_model.data.sample
    weights = sample.total_weights
    p, y = predict_by_label(bound_model, point, _FEATURE, device)
    label_count = len(p)
    if label_count * groups > MAX_GROUPS:
        raise ChoiceError("The test takes up to 1,000 groups times alternatives. Reduce `groups`.")
    ordering = p[1] if label_count == 2 else p[(p @ weights).argmax()]
    codes = assign_quantile_groups(ordering.round(TIE_DECIMALS), weights, groups)
    observed = np.array([np.bincount(codes, row * weights) for row in y]).T
    expected = np.array([np.bincount(codes, row * weights) for row in p]).T
    is_possible = (expected > 1e-9) | (observed > 0)
    is_in_sample = is_fitted_on(fit, bound_model)
    if is_in_sample:
        require_survey_design(fit, bound_model, _FEATURE)
    df = int(is_possible.sum()) - len(observed) - 2 * is_in_sample * (label_count - 1)
    if df < 1:
        raise ChoiceError("The probabilities take too few values to group. Use jc.calibration.")
    roots = np.sqrt(np.where(is_possible, expected.clip(1e-300), np.inf))
    effects = None
    is_independent = get_default_kind(bound_model) == "hessian" and bound_model.panel is None
    if label_count > 2 or not is_independent:
        bread = fit.uncertainty.bread if is_in_sample else None
        covariance = _compute_residual_covariance(bound_model, point, bread, codes, y - p, device)
        effects = np.linalg.eigvalsh(covariance / np.outer(roots, roots))
    sparse_count = int((expected[is_possible] < 5).sum())
    note = f"Fewer than 5 choices are expected in {sparse_count} of the cells."
    return run_chi_square_test(
        f"Hosmer-Lemeshow test of calibration, in {len(observed)} groups",
        float(np.sum(((observed - expected) / roots) ** 2)),
        df,
        effects=effects,
        degrees=np.inf if effects is None else sample.degrees_of_freedom,
        notes=[note] if sparse_count else [],
    )


def _compute_residual_covariance(
    bound_model: BoundModel,
    point: Floats,
    bread: Floats | None,
    codes: Ints,
    residuals: Floats,
    device: str | None,
) -> Floats:
    """Return the covariance of the sums of `residuals` (labels, tasks) by group and label.

    In sample, `bread` is the fit's, and the part that estimation absorbs is removed.
    """
    sample = bound_model.data.sample
    require_clusters(sample)
    label_indices, task_indices = np.indices(residuals.shape).reshape(2, -1)
    cells = codes[task_indices] * len(residuals) + label_indices
    sums = sum_by_cluster(sample, task_indices, cells, residuals.ravel())
    if bread is None:
        return compute_between_cluster_covariance(sample, lambda x: sums[x].toarray())
    if sample.has_few_clusters:
        absorbed = _compute_jackknife_adjustments(bound_model, point, bread, codes, device)
        return compute_between_cluster_covariance(sample, lambda x: sums[x].toarray() - absorbed[x])
    gradients = Enumeration(bound_model, "probability", codes, device).compute_sums(point).gradients
    projection = bread @ gradients.reshape(sums.shape[1], -1).T
    objective = create_likelihood_objective(bound_model.problem, device)
    scores = ClusterScores(bound_model.unit_map, objective, point)
    return compute_between_cluster_covariance(
        sample, lambda x: sums[x].toarray() - scores(x) @ projection
    )


def _compute_jackknife_adjustments(
    bound_model: BoundModel, point: Floats, bread: Floats, codes: Ints, device: str | None
) -> Floats:
    """Return (clusters, cells): how much each cluster moves the other clusters' expected counts.

    That is (D − D_g)·Δ_g, where D is the gradient of the expected counts, D_g is cluster g's part
    of it, and Δ_g is the estimate minus the estimate without cluster g.
    """
    sample = bound_model.data.sample
    objective = create_likelihood_objective(bound_model.problem, device)
    influences = compute_point_jackknife(bound_model, objective, point, bread).influences[0]
    steps = influences / np.sqrt(1 - 1 / len(influences))
    cluster_ids, cluster_codes = np.unique(sample.clusters.of_task, return_inverse=True)
    group_count = codes.max() + 1
    pairs, pair_codes = np.unique(cluster_codes * group_count + codes, return_inverse=True)
    sums = Enumeration(bound_model, "probability", pair_codes, device).compute_sums(point)
    gradients = np.zeros((len(cluster_ids) * group_count, *sums.gradients.shape[1:]))
    gradients[pairs] = sums.gradients
    gradients = gradients.reshape(len(cluster_ids), -1, len(point))
    adjustments = np.zeros((len(sample.clusters.copies), gradients.shape[1]))
    adjustments[cluster_ids] = np.einsum("gck,gk->gc", gradients.sum(axis=0) - gradients, steps)
    return adjustments
