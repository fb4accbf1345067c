"""The Swait-Louviere test of whether groups differ in coefficients or only in scale."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.analysis.hypotheses import lr_test
from jaxchoice.analysis.influences import compute_point_jackknife
from jaxchoice.analysis.subset_fit import SubsetFit, create_warm_objective, refit_subset
from jaxchoice.arrays import Floats
from jaxchoice.backend.devices import limit_blas_threads
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.data.dataset import Dataset
from jaxchoice.errors import ChoiceError
from jaxchoice.estimation.cluster_scores import ClusterScores, compute_between_cluster_covariance
from jaxchoice.io.columns import Labels, as_labels, to_key
from jaxchoice.models.choice.base import ChoiceModel
from jaxchoice.models.model import Model
from jaxchoice.report.summary import Summary
from jaxchoice.results.criteria import get_design_degrees, get_sandwich
from jaxchoice.results.fit import Fit
from jaxchoice.results.hypothesis import (
    Hypothesis,
    compute_whitener,
    pad_design_effects,
    run_chi_square_test,
)
from jaxchoice.results.result import Result

MAX_GROUPS = 50


@dataclass(frozen=True, eq=False, repr=False)
class SwaitLouviere(Result):
    """The result of `swait_louviere`. Read `tastes` first, because `scale` assumes its null.

    Attributes
    ----------
    tastes : Hypothesis
        Separate fits by group against `scaled`.
    scale : Hypothesis
        `scaled` against `pooled`.
    pooled : Fit
        One set of coefficients for all groups.
    scaled : Fit
        One set of coefficients, with a scale for each group.
    """

    tastes: Hypothesis
    scale: Hypothesis
    pooled: Fit
    scaled: Fit

    def summary(self) -> Summary:
        """Return both tests and the estimated scales."""
        tests = {"Equal tastes, up to scale": self.tastes, "Equal scales": self.scale}
        rows = {
            name: {"chi2": test.statistic, "df": test.df, "p_value": test.p_value}
            for name, test in tests.items()
        }
        scales = self.scaled.free.difference(self.pooled.free, sort=False)
        tables = {
            "Tests": pd.DataFrame.from_dict(rows, orient="index"),
            "Scales": pd.concat([self.scaled.params, self.scaled.std_errors], axis=1).loc[scales],
        }
        return Summary("Swait-Louviere test", {}, tables, self.scale.notes)


def swait_louviere(
    model: ChoiceModel, data: Any, group: str, *, device: str | None = None
) -> SwaitLouviere:
    """Test whether groups differ in their coefficients, and then whether they differ in scale.

    Both are likelihood-ratio tests, with the Rao-Scott correction under weights or clusters. With
    few clusters the design effects come from the cluster jackknife.

    Parameters
    ----------
    model : ChoiceModel
        The unfitted model, such as `Logit("x")`.
    data : ChoiceData
        The tasks of all groups, with their choices.
    group : str
        A task-level column or expression with 2 to 50 levels.
    device : {"cpu", "gpu"}, optional
        Where the model is evaluated. By default the GPUs, if JAX sees any.

    Returns
    -------
    SwaitLouviere

    Raises
    ------
    ChoiceError
        If the utility has fixed terms or only one coefficient, or is scaled by another column.

    Examples
    --------
    >>> test = jc.swait_louviere(jc.Logit("gc + ttme"), jc.datasets.travel_mode(), "psize > 1")
    >>> test.tastes.df, test.scale.df
    (4, 1)
    """
    if not isinstance(model, Model) or not model.has_alternatives or model.is_mixture:
        raise ChoiceError("The Swait-Louviere test takes a choice model, such as jc.Logit(...).")
    if model.scale not in (None, group):
        raise ChoiceError(f"The model already has scales by {model.scale!r}. Remove `scale`.")
    tasks = model.validate_data(data)
    group_count = len(_get_group_labels(model, tasks, group).list_present_levels())
    if not 2 <= group_count <= MAX_GROUPS:
        raise ChoiceError(
            f"{group!r} has {group_count:,} levels, and the test takes 2 to {MAX_GROUPS}."
        )
    pooled = replace(model, scale=None, scale_base=None).fit(tasks, device=device)
    scaled = replace(model, scale=group).fit(tasks, device=device)
    scale_test = replace(lr_test(pooled, scaled), name=f"Test of equal scales by {group}")
    tastes_test = _test_equal_tastes(pooled, scaled, tasks, group, device)
    return SwaitLouviere(tastes_test, scale_test, pooled, scaled)


def _get_group_labels(model: Model, data: Dataset, group: str) -> Labels:
    """Return each task's level of `group`."""
    values = data.evaluate_labels(model.parse_expression(data, group))
    return as_labels(data.reduce_to_tasks(values)[0])


@limit_blas_threads()
def _test_equal_tastes(
    pooled: Fit, scaled: Fit, data: Dataset, group: str, device: str | None
) -> Hypothesis:
    """Fit each group separately, and test the sum of their log-likelihoods against `scaled`."""
    assert pooled.uncertainty is not None
    assert scaled.uncertainty is not None
    bound_model, point = pooled.bind(data, counted=True)
    problem = bound_model.problem
    sample = bound_model.data.sample
    has_fixed_terms = any(x.fixed and x.start and x.sharpens for x in problem.parameters)
    if has_fixed_terms or "offset" in problem.arrays:
        raise ChoiceError("A scale would multiply the utility's fixed terms. Free or remove them.")
    labels = _get_group_labels(pooled.model, bound_model.data, group)
    objective = create_warm_objective(problem, point, device)
    subsets = {}
    for level in labels.list_present_levels():
        counts = sample.frequencies * labels.compute_indicator(level)
        subsets[to_key(level)] = refit_subset(objective, point, {"count": counts})
    scaled_rank = compute_whitener(scaled.uncertainty.bread).shape[1]
    df = sum(subset.rank for subset in subsets.values()) - scaled_rank
    if df < 1:
        raise ChoiceError("With one coefficient, tastes and scale are the same. Add terms.")
    effects = None
    if get_sandwich(scaled) is not None:
        basis = _find_tested_directions(bound_model, scaled, subsets)
        covariance = _compute_stacked_covariance(bound_model, subsets, pooled.uncertainty.bread)
        eigenvalues = np.linalg.eigvalsh(basis.T @ covariance @ basis).astype(float)
        effects = pad_design_effects(eigenvalues, df)
    return run_chi_square_test(
        f"Test of equal tastes by {group}, up to scale",
        max(2 * (sum(subset.loglik for subset in subsets.values()) - scaled.loglik), 0.0),
        df,
        effects=effects,
        degrees=get_design_degrees(scaled),
    )


def _find_tested_directions(
    bound_model: BoundModel, scaled: Fit, subsets: dict[str, SubsetFit]
) -> Floats:
    """Return an orthonormal basis of the stacked whitened estimates, normal to the null model."""
    from scipy.linalg import null_space

    names = [parameter.name for parameter in bound_model.problem.free_parameters]
    is_scaled = bound_model.problem.sharpening_mask
    values = scaled.parameters["point"]
    jacobians = []
    for level, subset in subsets.items():
        scale_name = f"scale:{level}"
        jacobian = pd.DataFrame(0.0, names, scaled.free)
        jacobian[names] = np.diag(np.where(is_scaled, values.get(scale_name, 1.0), 1.0))
        if scale_name in jacobian:
            jacobian[scale_name] = values[names] * is_scaled
        whitener = compute_whitener(subset.information)
        jacobians.append(whitener.T @ subset.information @ jacobian.to_numpy())
    tangents = np.vstack(jacobians)
    return np.asarray(null_space((tangents @ compute_whitener(tangents.T @ tangents)).T))


def _compute_stacked_covariance(
    bound_model: BoundModel, subsets: dict[str, SubsetFit], bread: Floats
) -> Floats:
    """Return the joint sandwich of the groups' estimates, each whitened by its information."""
    from scipy.linalg import block_diag

    sample = bound_model.data.sample
    pairs = [(subset, compute_whitener(subset.information)) for subset in subsets.values()]
    if not sample.has_few_clusters:
        scores = [
            (ClusterScores(bound_model.unit_map, subset.objective, subset.point), whitener)
            for subset, whitener in pairs
        ]
        return compute_between_cluster_covariance(
            sample, lambda x: np.hstack([score(x) @ whitener for score, whitener in scores])
        )
    influences = []
    imputed = []
    for subset, whitener in pairs:
        jackknife = compute_point_jackknife(bound_model, subset.objective, subset.point, bread)
        projection = subset.information @ whitener
        influences.append(jackknife.influences[0] @ projection)
        imputed.append(projection.T @ jackknife.imputed_covariance[0] @ projection)
    stacked = np.hstack(influences)
    return np.asarray(stacked.T @ stacked + block_diag(*imputed))
