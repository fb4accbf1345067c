"""The steps that precede a study's replications: validation, and the fit to the full sample."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from jaxchoice.arrays import Ints
from jaxchoice.backend.devices import limit_blas_threads
from jaxchoice.backend.quantities import sum_measures
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.data.dataset import Dataset
from jaxchoice.errors import ChoiceError
from jaxchoice.estimation.full_sample import FullSample
from jaxchoice.execution.options import StudyOptions
from jaxchoice.models.assembly import apply_constraints
from jaxchoice.models.model import Model
from jaxchoice.optimize.adaptive import share_proposals
from jaxchoice.optimize.minibatch import parse_solver
from jaxchoice.optimize.objectives import ObjectiveSpec, parse_objective
from jaxchoice.studies.resampling import Reweighted, Scheme, Weights

Objectives: TypeAlias = str | ObjectiveSpec | Sequence[str | ObjectiveSpec]


def parse_objectives(objective: Objectives) -> list[ObjectiveSpec]:
    """Return the distinct objectives of a study's `objective` keyword, which may be a list."""
    if isinstance(objective, str) or not isinstance(objective, Sequence):
        return [parse_objective(objective)]
    if not objective:
        raise ChoiceError("`objective` is empty. Give one objective, or a list of them.")
    specs = list(dict.fromkeys(map(parse_objective, objective)))
    labels = list(map(str, specs))
    if repeated := [label for label in labels if labels.count(label) > 1]:
        raise ChoiceError(
            f"Two objectives would both be labelled {repeated[0]!r}. Keep one; beside the default "
            "search, the local optimum is jc.Blend(0.9999)."
        )
    return specs


def require_model(model: object) -> None:
    """Raise unless `model` is a `Model`."""
    if not isinstance(model, Model):
        raise ChoiceError(
            f"A study needs a model, such as jc.Logit(...), not a {type(model).__name__}."
        )


def fit_full_sample(
    model: Model,
    data: object,
    specs: Sequence[ObjectiveSpec],
    options: StudyOptions,
    *,
    is_holdout: bool = False,
) -> FullSample:
    """Bind `model` to `data`, transfer it to the device, and maximize its likelihood."""
    require_model(model)
    bound_model = model.bind(data, counted=True, padded=False)
    if is_holdout:
        bound_model = reset_constant_starts(model, bound_model)
    with limit_blas_threads():
        full_sample = FullSample.solve(
            model,
            bound_model,
            specs,
            penalty=options.penalty,
            device=options.device,
            seed=options.seed,
            solver=parse_solver(options.solver),
            later_quantities=() if is_holdout else (sum_measures,),
        )
    if is_holdout:
        return full_sample
    return replace(full_sample, objective=share_proposals(full_sample.objective))


def reset_constant_starts(model: Model, bound_model: BoundModel) -> BoundModel:
    """Start the constants of a non-concave choice model at 0.

    Their default starts are the market shares, which include the test tasks' choices and can
    determine which local optimum a fit reaches.
    """
    problem = bound_model.problem
    if problem.kernel.is_concave or not model.has_alternatives:
        return bound_model
    parameters = tuple(
        replace(x, start=0.0)
        if x.position < problem.kernel.linear_count and not (x.penalised or x.fixed)
        else x
        for x in problem.parameters
    )
    if parameters == problem.parameters:
        return bound_model
    problem = replace(problem, parameters=parameters)
    problem = apply_constraints(problem, start=model.start or {}, bounds={}, fixed={})
    return replace(bound_model, problem=problem)


def find_task_indices(fitted_data: Dataset, input_data: Dataset) -> Ints:
    """Return the index in `input_data` of each task of its subset `fitted_data`."""
    if len(fitted_data) == len(input_data):
        return np.arange(len(input_data))
    return np.asarray(input_data.tasks.get_indexer(fitted_data.tasks))


def build_replication_weights(
    scheme: Scheme, replication_count: int, fitted_data: Dataset, input_data: Dataset
) -> Weights:
    """Return the `weights` attribute of a study's result."""
    sample = fitted_data.sample
    factors = sample.frequencies if isinstance(scheme, Reweighted) else sample.normalized_weights
    task_indices = find_task_indices(fitted_data, input_data)
    return Weights(scheme, replication_count, factors, task_indices, len(input_data))
