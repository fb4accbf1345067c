"""The base classes of the location-scale regressions, y = xβ + sigma · ε."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, cast

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxchoice.arrays import AnyArray, Floats
from jaxchoice.backend.objective import BatchedObjective, create_likelihood_objective
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.family import Block, Family, OutcomeType, compute_unit_weights
from jaxchoice.core.kernel import Kernel
from jaxchoice.core.problem import Parameter, Problem
from jaxchoice.core.start_policy import StartPolicy
from jaxchoice.data.expression import list_columns
from jaxchoice.data.observations import Observations
from jaxchoice.data.validation import Fault
from jaxchoice.design.factored import DesignColumn, find_non_finite_faults
from jaxchoice.design.state import State
from jaxchoice.errors import ChoiceError, require_keywords, require_option
from jaxchoice.models.assembly import Piece, assemble_problem, set_start_values
from jaxchoice.models.estimate import Estimate, FitAdditions
from jaxchoice.models.prediction import build_wide_frame
from jaxchoice.models.regression.base import Regression
from jaxchoice.optimize import linalg

EXACT_FIT_TOLERANCE = 1e-13
"""Residuals this small, relative to the outcome, are rounding error."""


class ContinuousFamily(Family):
    """A family whose linear predictor is (1, units), and whose only parameter, if any, is σ."""

    prediction_kinds: ClassVar[tuple[str, ...]]
    """The kinds of `compute_expectation`. The first is the default, and gives the RMSE."""
    response_key: ClassVar[str] = "outcome"
    """The key of the array whose location is the linear predictor."""

    @property
    def outcome_type(self) -> OutcomeType:
        """The outcome is continuous."""
        return OutcomeType.CONTINUOUS

    @abstractmethod
    def loglik(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return the log-likelihood of each unit."""

    @abstractmethod
    def compute_expectation(
        self, linear_predictor: Array, params: Array, block: Block, kind: str
    ) -> Array:
        """Return each unit's prediction of the given `kind`."""

    def log_probabilities(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Raise an error, since a continuous outcome has no probabilities."""
        raise ChoiceError(
            "A continuous outcome has a density and no probabilities of choice. "
            "Use fit.predict for its expectation."
        )

    def compute_residuals(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return each unit's outcome minus its default prediction."""
        return block["outcome"] - self.compute_expectation(
            linear_predictor, params, block, self.prediction_kinds[0]
        )

    def compute_measures(
        self, linear_predictor: Array, params: Array, block: Block
    ) -> dict[str, Array]:
        """Return the fit measures of each unit."""
        loglik = self.loglik(linear_predictor, params, block)
        residuals = self.compute_residuals(linear_predictor, params, block)
        return {"loglik": loglik, "rmse": residuals**2, "tasks": jnp.ones_like(loglik)}


@dataclass(frozen=True)
class Expectation:
    """A per-unit quantity for the backend: the prediction of one `kind`."""

    kind: str

    def __call__(self, kernel: Kernel, coefficients: Array, _: Array, block: Block) -> Array:
        """Return the predictions of a block."""
        family = cast(ContinuousFamily, kernel.family)
        return kernel.call_at_coefficients(
            partial(family.compute_expectation, kind=self.kind), coefficients, block
        )


def resolve_prediction_kind(bound_model: BoundModel, kind: str | None) -> str:
    """Return `kind` validated, or the family's default if it is None."""
    family = bound_model.problem.kernel.family
    kinds = (
        ("probability",) if family.is_discrete else cast(ContinuousFamily, family).prediction_kinds
    )
    require_option("kind", kind := kinds[0] if kind is None else kind, kinds)
    return kind


def compute_expectations(
    bound_model: BoundModel, point: Floats, kind: str | None = None, device: str | None = None
) -> Any:
    """Return the predictions of a continuous outcome by task, or of quantities by task and good."""
    kind = resolve_prediction_kind(bound_model, kind)
    values = create_likelihood_objective(bound_model.problem, device).batch.evaluate_per_unit(
        Expectation(kind), point
    )
    values = bound_model.unit_map.to_task_order(values)
    if bound_model.outcomes is not None:
        return build_wide_frame(bound_model.outcomes, bound_model.data, values)
    return pd.Series(values, bound_model.data.index, name=kind)


@dataclass(frozen=True, eq=False)
class ContinuousRegression(Regression):
    """The base class of the regressions whose outcome is a number."""

    def read_numbers(self, data: Observations, text: str) -> tuple[Floats, list[Fault]]:
        """Evaluate a column or an expression, with faults for its non-finite values."""
        node = self.parse_expression(data, text)
        values = data.evaluate_numbers(node)
        column = DesignColumn(text, text, lambda: values, list_columns(node))
        is_non_finite = ~np.isfinite(values)
        return values, find_non_finite_faults(
            data, column, is_non_finite
        ) if is_non_finite.any() else []

    def build_location_scale_problem(
        self,
        family: ContinuousFamily,
        data: Observations,
        state: State,
        arrays: Mapping[str, AnyArray],
        *,
        padded: bool,
        has_sigma: bool = True,
        null_sigma: float | None = None,
    ) -> Problem:
        """Return the problem, with parameter scales relative to the response's deviation."""
        response = arrays[family.response_key]
        weights = data.sample.total_weights
        shares = weights / (weights.sum() or 1.0)
        mean = float(shares @ response)
        deviation = float(np.sqrt(shares @ (response - mean) ** 2)) or abs(mean) or 1.0
        sigma = Parameter(
            "sigma", start=deviation, lower=0.0, role="dispersion", null_value=null_sigma
        )
        pieces = [Piece(family, [sigma] if has_sigma else [], arrays)]
        problem = assemble_problem(
            self.build_design(data, state), pieces, data.sample, padded=padded
        )
        unit = deviation if has_sigma else 1.0
        parameters = tuple(replace(x, scale=x.scale / unit) for x in problem.parameters)
        problem = set_start_values(replace(problem, parameters=parameters), {"Intercept": mean})
        min_rmse = EXACT_FIT_TOLERANCE * (abs(mean) + deviation)
        return (
            problem
            if self.start
            else replace(
                problem,
                starts=StartPolicy(generate=partial(compute_least_squares_starts, min_rmse)),
            )
        )

    def require_valid_point(self, bound_model: BoundModel, point: Floats) -> None:
        """Refuse a sigma that is not positive, and values outside their bounds."""
        problem = bound_model.problem
        if (
            problem.kernel.auxiliary_count
            and (sigma := problem.expand_to_coefficients(point[None])[0, -1]) <= 0
        ):
            raise ChoiceError(f"'sigma' must be above 0, not {sigma:g}.")
        super().require_valid_point(bound_model, point)

    def compute_predictions(self, bound_model: BoundModel, point: Floats, **options: Any) -> Any:
        """Return a Series by task, of the requested `kind`."""
        require_keywords(options, ("kind", "device"))
        self.require_valid_point(bound_model, point)
        return compute_expectations(bound_model, point, **options)

    def finalize_fit(
        self, estimate: Estimate, bound_model: BoundModel, objective: BatchedObjective
    ) -> FitAdditions:
        """Refuse a fit that did not converge because sigma tends to 0."""
        last_parameter = bound_model.problem.parameters[-1]
        has_free_sigma = bound_model.problem.kernel.auxiliary_count and not last_parameter.fixed
        if (
            has_free_sigma
            and not estimate.converged
            and estimate.params["sigma"] * last_parameter.scale < 1e-6
        ):
            raise _build_exact_fit_error()
        return FitAdditions()

    def list_summary_notes(self, estimate: Estimate) -> list[str]:
        """Report the number of censored observations."""
        censored = estimate.facts.get("censored")
        return [f"Censored: {censored:,.0f} of {estimate.n:,.0f} observations."] if censored else []


def compute_least_squares_starts(min_rmse: float, objective: BatchedObjective, seed: int) -> Floats:
    """Return (rows, 1, free) starts: each row's least-squares coefficients and RMSE.

    That is the linear model's optimum, and a well-scaled start for the other models. An RMSE of
    at most `min_rmse` is an exact fit, which is refused unless there is a penalty.
    """
    problem = objective.problem
    points = np.tile(problem.start, (len(objective), 1))
    is_linear = problem.positions < problem.kernel.linear_count
    positions = problem.positions[is_linear]
    for _ in range(3):
        products, total_weight = objective.batch.sum_over_units(
            _compute_cross_products, points, objective.rows, curvature=True
        )
        gram = products[:, positions][:, :, positions]
        gradient = products[:, positions, -1]
        metric = np.where(linalg.view_diagonal(gram) > 0, linalg.view_diagonal(gram), 1.0)
        step = linalg.matvec(
            linalg.compute_pseudoinverse(gram, metric, np.zeros(gradient.shape, bool)), gradient
        )
        points[:, is_linear] += step
        previous_rss = products[:, -1, -1]
        rss = (previous_rss - linalg.vecdot(gradient, step)).clip(0.0)
        if np.all(rss > 1e-6 * previous_rss):  # Otherwise `rss` is mostly rounding error.
            break
    rmse = np.sqrt(rss / np.maximum(total_weight, 1e-300))
    is_feasible = np.all((points >= objective.lower) & (points <= objective.upper), axis=1)
    is_usable = is_feasible & (rmse > min_rmse)
    is_unpenalized = objective.l1 is None and objective.l2 is None
    if (
        len(objective) == 1
        and is_feasible[0] > is_usable[0]
        and is_unpenalized
        and 0 in objective.lower[0, ~is_linear]
    ):
        raise _build_exact_fit_error()
    points[:, ~is_linear] = np.where(is_usable[:, None], rmse[:, None], points[:, ~is_linear])
    return points[:, None]


def _compute_cross_products(
    kernel: Kernel, coefficients: Array, _: Array, block: Block
) -> tuple[Array, Array]:
    """Return the weighted cross products of the variables and residual, and the total weight."""
    response = block[cast(ContinuousFamily, kernel.family).response_key]
    columns = response - kernel.compute_linear_predictor(coefficients, block)
    if kernel.variable_count:
        columns = jnp.concatenate([block["variables"].astype(columns.dtype), columns])
    weights = compute_unit_weights(block)
    return (columns * weights) @ columns.T, weights.sum()


def _build_exact_fit_error() -> ChoiceError:
    """Return the error for residuals that are all 0."""
    return ChoiceError(
        "The terms fit the outcome perfectly, so sigma is 0 and the likelihood has no maximum. "
        "Check that the outcome varies, that no term is derived from it, and that there are more "
        'rows than terms. For the coefficients alone, pass fixed={"sigma": 1}.'
    )
