"""The effect of an estimated first stage on the covariance of a fit, and its table.

The stacked moment conditions give each unit the score s + G·ψ, where ψ is its influence on the
first stage's coefficients γ, and G is the derivative of the total score by γ (Newey and McFadden
1994, section 6).
"""

import copy

import numpy as np
import pandas as pd

from jaxchoice.arrays import Floats
from jaxchoice.backend import quantities
from jaxchoice.backend.objective import BatchedObjective, create_likelihood_objective
from jaxchoice.core.array_keys import COUNT, TASK_COUNT, WEIGHT
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.estimation.full_sample import FullSample
from jaxchoice.models.estimate import FitAdditions
from jaxchoice.models.traits import get_base_state


def compute_score_corrections(full_sample: FullSample, point: Floats) -> Floats | None:
    """Return G·ψ (units, K) at `point` (K,); None if the model has no first stage."""
    bound_model = full_sample.bound_model
    if (influences := bound_model.first_stage_influences) is None:
        return None
    platform = full_sample.objective.batch.blocks.device.platform

    def compute_gradient(name: str, index: int, step: float) -> Floats:
        """Return the total score with one first-stage coefficient moved by `step`."""
        state = copy.deepcopy(bound_model.state)
        get_base_state(state)["first_stages"][name]["coefficients"][index] += step
        problem = full_sample.model.bind(bound_model.data, state).problem
        objective = create_likelihood_objective(problem, platform)
        return np.asarray(objective.evaluate(point[None], "exact").gradient[0])

    slopes = [
        (compute_gradient(name, index, step) - compute_gradient(name, index, -step)) / (2 * step)
        for name, stage in get_base_state(bound_model.state)["first_stages"].items()
        for index, step in enumerate(stage["steps"])
    ]
    if bound_model.panel is not None:
        task_counts = np.asarray(bound_model.problem.arrays[TASK_COUNT])
        influences = np.einsum("tn,tnk->nk", task_counts, influences[bound_model.panel])
    return np.asarray(influences @ np.array(slopes))


def compute_corrected_outer_scores(
    objective: BatchedObjective, point: Floats, corrections: Floats
) -> Floats:
    """Return Σ count · weight² · s s′ (K, K) over the units' corrected scores s."""
    problem = objective.problem
    scores = objective.batch.evaluate_per_unit(quantities.compute_scores, point)
    corrected = scores[problem.positions] + corrections.T
    weights = np.asarray(problem.arrays[COUNT]) * np.asarray(problem.arrays[WEIGHT]) ** 2
    return np.asarray((corrected * weights) @ corrected.T)


def report_first_stages(bound_model: BoundModel) -> FitAdditions:
    """Return the table `first_stage`, with standard errors clustered by task."""
    if (influences := bound_model.first_stage_influences) is None:
        return FitAdditions()
    sample = bound_model.data.sample
    estimates = {
        f"{name} ~ {term}": value
        for name, stage in get_base_state(bound_model.state)["first_stages"].items()
        for term, value in zip(stage["names"], stage["coefficients"], strict=True)
    }
    table = pd.Series(estimates, name="estimate").to_frame()
    variances = (sample.frequencies * sample.normalized_weights**2) @ influences**2
    table["std_error"] = np.sqrt(variances)
    return FitAdditions(tables={"First stage": table}, details={"first_stage": table})
