"""The steps of one fit, in order: from the arguments of `Model.fit` to a `Fit`.

`fit_model` validates the options, binds the model to the data, and calls the estimator that the
model names. The default estimator maximizes the likelihood, continues to the requested objective,
computes the covariance, and lets the model add its own results.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from jaxchoice.backend.devices import limit_blas_threads
from jaxchoice.backend.quantities import sum_measures, sum_outer_scores
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.problem import Problem
from jaxchoice.errors import ChoiceError, format_list, require_count, warn
from jaxchoice.estimation.constraint_report import report_constraints
from jaxchoice.estimation.covariance import estimate_covariance, select_covariance_kind
from jaxchoice.estimation.facts import collect_facts
from jaxchoice.estimation.full_sample import FullSample
from jaxchoice.estimation.options import FitOptions
from jaxchoice.estimation.two_step import compute_score_corrections, report_first_stages
from jaxchoice.models.model import Model
from jaxchoice.optimize.minibatch import parse_solver
from jaxchoice.optimize.objectives import ObjectiveSpec, Penalty, parse_objective
from jaxchoice.optimize.proposals import adapt_to_points
from jaxchoice.optimize.solution import NOT_CONVERGED, SEPARATED, Solution, compute_point_measures
from jaxchoice.results.fit import Fit

Estimator: TypeAlias = Callable[[Model, BoundModel, FitOptions], Fit]

PERFECT_HIT_RATE = 1 - 1e-9
MIN_SEPARATION_SHARE = 0.2
"""An error names the parameters with at least this share of a direction's largest component."""


def fit_model(
    model: Model,
    data: Any,
    *,
    objective: str | float | ObjectiveSpec,
    penalty: Penalty | None,
    covariance: str | None,
    solver: Any,
    device: str | None,
    seed: int,
) -> Fit:
    """Implement `Model.fit`, which documents the parameters."""
    require_count("seed", seed, minimum=0)
    options = FitOptions(
        objective_spec=parse_objective(objective),
        penalty=penalty,
        covariance=covariance,
        solver=parse_solver(solver),
        device=device,
        seed=seed,
    )
    bound_model = model.bind(data, counted=True)
    with limit_blas_threads():
        fit = ESTIMATORS[model.estimator_name](model, bound_model, options)
        while (state := model.refine_state(fit.to_estimate())) is not None:
            bound_model = model.bind(data, state, counted=True)
            fit = ESTIMATORS[model.estimator_name](model, bound_model, options)
    emit_warnings(fit)
    return fit


def estimate_by_optimization(model: Model, bound_model: BoundModel, options: FitOptions) -> Fit:
    """Estimate the parameters as the maximum of `options.objective_spec`."""
    has_covariance = not options.objective_spec.a and options.penalty is None
    kind = select_covariance_kind(bound_model, options.covariance, has_covariance=has_covariance)
    full_sample = FullSample.solve(
        model,
        bound_model,
        [options.objective_spec],
        penalty=options.penalty,
        device=options.device,
        seed=options.seed,
        solver=options.solver,
        later_quantities=[sum_measures, *[sum_outer_scores] * (kind in ("robust", "bhhh"))],
    )
    return build_fit(full_sample, options.objective_spec, kind)


def estimate_by_mcmc(model: Model, bound_model: BoundModel, options: FitOptions) -> Fit:
    """Sample the posterior. The sampler is imported here, since other fits do not need it."""
    from jaxchoice.estimation.mcmc import sampling

    return sampling.estimate_by_mcmc(model, bound_model, options)


ESTIMATORS: Mapping[str, Estimator] = {
    "optimization": estimate_by_optimization,
    "mcmc": estimate_by_mcmc,
}
"""By `Model.estimator_name`."""


def build_fit(
    full_sample: FullSample, objective_spec: ObjectiveSpec, covariance_kind: str | None
) -> Fit:
    """Continue from the likelihood's maximum to that of `objective_spec`, and build its `Fit`."""
    bound_model = full_sample.bound_model
    objective = full_sample.objective
    (solution,) = full_sample.solve_objectives([objective_spec])
    measured = adapt_to_points(objective, solution.point)
    measures = compute_point_measures(measured, solution.point[0], solution.direction[0])
    if not np.isfinite(solution.point).all() or np.isnan(measures["loglik"]):
        raise ChoiceError(
            "The likelihood is not a number at the starting values. Pass other `start` values."
        )

    uncertainty = None
    is_likelihood_fit = not objective_spec.a and full_sample.penalty is None
    if is_likelihood_fit:
        status = solution.status[0]
        if status == SEPARATED and measures.get("hit_rate", 0.0) > PERFECT_HIT_RATE:
            raise _create_separation_error(bound_model.problem, solution)
        # A minibatch solver that stopped early may not have evaluated the Hessian.
        has_information = not (full_sample.solver and status == NOT_CONVERGED)
        if covariance_kind is not None and has_information:
            corrections = compute_score_corrections(full_sample, solution.point[0])
            uncertainty = estimate_covariance(
                covariance_kind,
                bound_model,
                objective,
                solution,
                full_sample.information,
                corrections,
            )

    constraints = report_constraints(objective, solution, has_multipliers=is_likelihood_fit)
    fit = Fit(
        model=full_sample.model,
        state=bound_model.state,
        parameters=build_parameter_table(bound_model.problem, solution),
        status=str(solution.status_names[0]),
        objective=objective_spec,
        penalty=full_sample.penalty,
        measures=measures,
        facts=collect_facts(full_sample, solution, measures) | constraints.facts,
        uncertainty=uncertainty,
    )
    additions = fit.model.finalize_fit(fit.to_estimate(), bound_model, measured) | constraints
    additions |= report_first_stages(bound_model)
    return replace(
        fit,
        status=additions.status or fit.status,
        facts=fit.facts | additions.facts,
        tables=additions.tables,
        details=additions.details,
        # Away from an optimum, the information can understate the variance without limit.
        uncertainty=None if fit.status == "not_converged" else uncertainty,
    )


def build_parameter_table(problem: Problem, solution: Solution) -> pd.DataFrame:
    """Build `Fit.parameters` from the first row of `solution`, fixed parameters included."""
    is_fixed = np.array([parameter.fixed for parameter in problem.parameters], dtype=bool)
    direction = np.zeros(len(is_fixed))
    direction[~is_fixed] = solution.direction[0]
    is_at_bound = np.zeros(len(is_fixed), dtype=bool)
    is_at_bound[~is_fixed] = solution.is_at_bound[0]
    columns = {
        "estimate": problem.expand_to_parameters(solution.estimates)[0],
        "point": problem.expand_to_parameters(solution.point)[0],
        "direction": direction,
        "fixed": is_fixed,
        "held": is_at_bound,
    }
    names = pd.Index([parameter.name for parameter in problem.parameters], dtype=str)
    return pd.DataFrame(columns, index=names, copy=False)


def emit_warnings(fit: Fit) -> None:
    """Issue a `ChoiceWarning` for each of the fit's warnings."""
    for message in fit.get_warnings():
        warn(message)


def _create_separation_error(problem: Problem, solution: Solution) -> ChoiceError:
    """Name the parameters that dominate the direction of complete separation."""
    utility_changes = abs(solution.direction[0] * problem.scale)
    leading_count = np.count_nonzero(utility_changes > MIN_SEPARATION_SHARE * utility_changes.max())
    names = [problem.free_parameters[k].name for k in np.argsort(-utility_changes)[:leading_count]]
    verb = "predict" if len(names) > 1 else "predicts"
    return ChoiceError(
        f"{format_list(names)} {verb} every choice perfectly, so the likelihood has no maximum. "
        "Check that no term is derived from the outcome; a penalty, such as jc.Ridge(0.01), gives "
        "a finite estimate."
    )
