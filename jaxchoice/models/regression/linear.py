"""Least squares, and the linear probability model."""

from dataclasses import dataclass
from typing import final

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.family import Block, draw_per_unit
from jaxchoice.core.problem import Parameter
from jaxchoice.data.observations import Observations
from jaxchoice.design.factored import require_complete
from jaxchoice.design.state import State
from jaxchoice.errors import format_count
from jaxchoice.models.distributions import Normal
from jaxchoice.models.estimate import Estimate, FitAdditions
from jaxchoice.models.facts import FitFacts
from jaxchoice.models.regression.base import OutcomeArrays
from jaxchoice.models.regression.continuous import (
    ContinuousFamily,
    ContinuousRegression,
    Expectation,
)

PROBABILITY_TOLERANCE = 1e-9
"""The rounding error allowed when a prediction is compared with 0, 1/2 or 1."""


@final
@dataclass(frozen=True)
class LinearFamily(ContinuousFamily):
    """A normal outcome whose mean is the linear predictor."""

    is_binary: bool = False
    """Whether the outcome is 0 or 1, so that predictions are also scored as probabilities."""

    is_least_squares = True
    prediction_kinds = ("mean", "latent")

    def loglik(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return the log-likelihood of each unit."""
        z = (block["outcome"] - linear_predictor[0]) * (1 / params[0])
        return Normal().log_density(z) - jnp.log(params[0])

    def compute_expectation(
        self, linear_predictor: Array, params: Array, block: Block, kind: str
    ) -> Array:
        """Return each unit's prediction of the given `kind`."""
        return linear_predictor[0]

    def compute_measures(
        self, linear_predictor: Array, params: Array, block: Block
    ) -> dict[str, Array]:
        """Return the fit measures of each unit."""
        measures = super().compute_measures(linear_predictor, params, block)
        if self.is_binary:
            margin = jnp.where(
                block["outcome"] > 0.5, linear_predictor[0] - 0.5, 0.5 - linear_predictor[0]
            )
            measures["hit_rate"] = (0.5 + margin).clip(0, 1)
            measures["accuracy"] = jnp.where(
                abs(margin) < PROBABILITY_TOLERANCE, 0.5, 1.0 * (margin > 0)
            )
            measures["outside"] = 1.0 * (abs(margin) > 0.5 + PROBABILITY_TOLERANCE)
        return measures

    def simulate(
        self, linear_predictor: Array, params: Array, block: Block, keys: Array
    ) -> dict[str, Array]:
        """Draw a new outcome for each unit."""
        return {"outcome": linear_predictor[0] + params[0] * draw_per_unit(jax.random.normal, keys)}


@final
@dataclass(frozen=True, eq=False)
class Linear(ContinuousRegression):
    """Linear regression. With an outcome of 0 and 1, the linear probability model.

    y = xβ + sigma · ε, where ε is standard normal. `sigma` is the maximum-likelihood √(RSS/n).
    The "hessian" standard errors of β use RSS/(n − k), with t tests.

    Parameters
    ----------
    formula : str
        `outcome ~ terms`.
    define : dict of str to str, optional
        Named expressions that the model's formulas can use.
    fixed, start : dict of str to float, optional
        Fixed values and starting values, by parameter or term name.
    bounds : dict of str to (lower, upper), optional
        Bounds by parameter or term name. None leaves one side unbounded.
    constraints : sequence of str, optional
        Linear equalities and inequalities between parameters, such as "b.x >= 2*b.y".

    Raises
    ------
    ChoiceError
       If `formula` has no outcome. `fit` refuses terms that reproduce the outcome exactly.

    Examples
    --------
    >>> table = pd.DataFrame({"x": [0, 1, 2, 3], "y": [1, 2, 2, 4]})
    >>> jc.Linear("y ~ x").fit(table).params.round(2).to_dict()
    {'Intercept': 0.9, 'x': 0.9, 'sigma': 0.42}
    """

    likelihood_id = "normal"

    def read_outcome(self, data: Observations, state: State) -> OutcomeArrays:
        """Return the outcome, which must be finite."""
        outcome, faults = self.read_numbers(data, self.outcome)
        require_complete(data, faults)
        return {"outcome": outcome}

    def bind_outcome(
        self,
        data: Observations,
        state: State,
        outcome_arrays: OutcomeArrays | None,
        *,
        padded: bool,
    ) -> BoundModel:
        """Bind to `data`, recording in `state` whether the outcome is binary."""
        arrays = outcome_arrays or {"outcome": np.zeros(len(data))}
        is_binary = bool(
            outcome_arrays and np.all((arrays["outcome"] == 0) | (arrays["outcome"] == 1))
        )
        family = LinearFamily(state.setdefault("binary", is_binary) and is_binary)
        problem = self.build_location_scale_problem(family, data, state, arrays, padded=padded)
        return BoundModel(
            problem, data, state, None, outcome_arrays is not None, dispersion_parameter="sigma"
        )

    def finalize_fit(
        self, estimate: Estimate, bound_model: BoundModel, objective: BatchedObjective
    ) -> FitAdditions:
        """Add the least-squares statistics, and the count of predictions outside [0, 1]."""
        additions = super().finalize_fit(estimate, bound_model, objective)
        facts = FitFacts()
        if "outside" in estimate.measures:
            point = estimate.point
            is_outside = (
                abs(objective.batch.evaluate_per_unit(Expectation("mean"), point) - 0.5)
                > 0.5 + PROBABILITY_TOLERANCE
            )
            facts["outside"] = float(bound_model.data.sample.frequencies @ is_outside)
        residual_degrees = estimate.n - sum(
            x.role != "dispersion" for x in bound_model.problem.free_parameters
        )
        statistics = _compute_fit_statistics(estimate, bound_model, residual_degrees)
        return additions | FitAdditions(
            facts, {"Least squares": statistics.T}, {"least_squares": statistics}
        )

    def list_summary_notes(self, estimate: Estimate) -> list[str]:
        """Explain the measures of a linear probability model."""
        if "outside" not in estimate.facts:
            return []
        outside = format_count(estimate.facts["outside"], "prediction")
        return [
            f"This is a linear probability model, with {outside} of {estimate.n:,.0f} outside "
            "[0, 1]. Its hit rates clip them to that range, and are comparable with a logit's; its "
            "log-likelihood is of a normal density, and is not. Its errors have unequal variances, "
            'which covariance="robust" allows for.'
        ]


def _compute_fit_statistics(
    estimate: Estimate, bound_model: BoundModel, residual_degrees: float
) -> pd.DataFrame:
    """Return one row of R² and related statistics. Without a constant, R² is uncentered."""
    outcome = np.asarray(bound_model.problem.arrays["outcome"])
    weights = bound_model.data.sample.total_weights
    constant_names = _find_constant_terms(bound_model)
    mean = weights @ outcome / estimate.n if constant_names else 0.0
    residual_squares = estimate.measures["rmse"] ** 2 * estimate.n
    total_squares = weights @ (outcome - mean) ** 2
    unexplained = residual_squares / total_squares if total_squares else np.nan
    statistics = {"r2": 1 - unexplained}
    if not estimate.predicts_only and residual_degrees > 0:
        statistics["adjusted_r2"] = (
            1 - unexplained * (estimate.n - bool(constant_names)) / residual_degrees
        )
        statistics["residual_std_error"] = np.sqrt(residual_squares / residual_degrees)
    if estimate.inference is not None:
        statistics |= _compute_f_test(estimate, constant_names, residual_degrees)
    return pd.DataFrame([[*statistics.values()]], ["value"], [*statistics], dtype=float)


def _find_constant_terms(bound_model: BoundModel) -> list[str]:
    """Return the intercept, or else the dummies of a term that sum to 1."""
    if intercept := [x.name for x in bound_model.problem.parameters if x.role == "constant"]:
        return intercept
    terms: dict[str, list[Parameter]] = {}
    for parameter in bound_model.problem.parameters[:-1]:
        terms.setdefault(parameter.groups[0], []).append(parameter)
    for members in terms.values():
        if np.all(sum(bound_model.problem.arrays["variables"][x.position] for x in members) == 1):
            return [x.name for x in members]
    return []


def _compute_f_test(
    estimate: Estimate, constant_names: list[str], residual_degrees: float
) -> dict[str, float]:
    """Return the Wald F test that all tasks have the same mean, with the fit's covariance."""
    from scipy.special import fdtrc

    inference = estimate.inference
    assert inference is not None
    covariance = inference.covariance
    all_names = estimate.parameters.index.tolist()
    indices = [
        index for index in range(len(all_names) - 1) if covariance[index, index] > 0
    ]  # Sigma is last.
    names = [all_names[index] for index in indices]
    contrasts = np.eye(len(indices))
    if constant_names and constant_names[0] in names:
        constant_index = names.index(constant_names[0])
        contrasts[np.isin(names, constant_names), constant_index] = -1.0
        contrasts = np.delete(contrasts, constant_index, axis=0)
    if not (contrast_count := len(contrasts)):
        return {}
    matrix = contrasts @ covariance[np.ix_(indices, indices)] @ contrasts.T
    scale = np.sqrt(np.diagonal(matrix))
    z = contrasts @ estimate.params.to_numpy()[indices] / scale
    solution, _, rank, _ = np.linalg.lstsq(matrix / np.outer(scale, scale), z, rcond=1e-13)
    statistic = (
        z @ solution / contrast_count if rank == contrast_count else np.nan
    )  # Too few clusters.
    cluster_count = inference.cluster_count
    degrees = min(inference.degrees, cluster_count - 1 if cluster_count else residual_degrees)
    if inference.has_few_clusters:  # Hotelling's T².
        statistic *= (
            (degrees - contrast_count + 1) / degrees if contrast_count <= degrees else np.nan
        )
        degrees = max(degrees - contrast_count + 1, 0)
    return {
        "f_statistic": statistic,
        "f_df_model": contrast_count,
        "f_df_residual": degrees,
        "f_p_value": fdtrc(contrast_count, degrees, statistic),
    }
