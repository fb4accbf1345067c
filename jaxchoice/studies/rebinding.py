"""Binding a model again for one split, so that nothing is learned from the split's test tasks."""

import copy
from dataclasses import dataclass, replace

import numpy as np

from jaxchoice.arrays import AnyArray, Bools
from jaxchoice.backend.batch import Batch
from jaxchoice.backend.blocks import Blocks
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.problem import Problem
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.sample import Sample
from jaxchoice.design.learned import find_learned_transforms, remove_transforms
from jaxchoice.design.state import State
from jaxchoice.design.transforms import allow_extrapolation
from jaxchoice.errors import ChoiceError, format_list
from jaxchoice.estimation.full_sample import FullSample
from jaxchoice.models.traits import get_base_state


def replace_frequencies(data: Dataset, counts: AnyArray) -> Dataset:
    """Return `data` with `counts` as its tasks' frequencies."""
    return data.replace_fields(sample=replace(data.sample, frequency=counts.astype(float)))


def describe_transforms(*bound_models: BoundModel) -> dict[str, str]:
    """Return the provenance entry of a study that learns transforms on each split; else empty."""
    has_transforms = any(find_learned_transforms(x.state) for x in bound_models)
    return {"transforms": "learned from training tasks"} if has_transforms else {}


def rebind_for_split(full_sample: FullSample, train_counts: AnyArray) -> FullSample:
    """Return `full_sample` with the transforms and starting values of the training tasks.

    Labels and levels remain those of all tasks. The solution is stale: do not start from it.
    """
    data = full_sample.bound_model.data
    train_model = full_sample.model.bind(
        replace_frequencies(data, train_counts),
        remove_transforms(full_sample.bound_model.state),
        counted=True,
    )
    bound_model = _bind_all_tasks(full_sample, data, train_model.state)
    problem = _copy_starts(bound_model.problem, train_model.problem)
    return _replace_bound_model(full_sample, replace(bound_model, problem=problem))


def refit_first_stages(full_sample: FullSample, sample: Sample) -> FullSample:
    """Return `full_sample` with the first stages of its tasks under the weights of `sample`."""
    data = full_sample.bound_model.data
    state = copy.deepcopy(full_sample.bound_model.state)
    for stage_state in get_base_state(state)["first_stages"].values():
        del stage_state["coefficients"]
    state = full_sample.model.bind(data.replace_fields(sample=sample), state).state
    return _replace_bound_model(full_sample, _bind_all_tasks(full_sample, data, state))


def _copy_starts(problem: Problem, source: Problem) -> Problem:
    """Return `problem` with the start and scale of each parameter that also is in `source`."""
    by_name = {parameter.name: parameter for parameter in source.parameters}
    parameters = []
    for parameter in problem.parameters:
        match = by_name.get(parameter.name, parameter)
        scale = match.scale or parameter.scale  # 0 if the training tasks lack the term.
        parameters.append(replace(parameter, start=match.start, scale=scale))
    return replace(problem, parameters=tuple(parameters))


def _bind_all_tasks(full_sample: FullSample, data: Dataset, state: State) -> BoundModel:
    """Bind the model to `data` with `state`, and raise if that drops a task."""
    with allow_extrapolation():
        bound_model = full_sample.model.bind(data, state, padded=False)
    if len(bound_model.data) < len(data):
        raise ChoiceError(
            f"{format_list(find_learned_transforms(state))} cannot be learned from the training "
            "tasks of one split. Check that the column varies in them, or hold out fewer tasks."
        )
    return bound_model


def _replace_bound_model(full_sample: FullSample, bound_model: BoundModel) -> FullSample:
    """Return `full_sample` with `bound_model` transferred to the same device."""
    blocks = Blocks(bound_model.problem, full_sample.objective.batch.blocks.device)
    objective = BatchedObjective.from_batch(Batch(blocks))
    return replace(full_sample, bound_model=bound_model, objective=objective)


@dataclass(frozen=True, eq=False)
class ReducedSample:
    """A sample without the outcome levels that one split's training tasks lack.

    The likelihood's supremum is the fit on this sample, with probability 0 for those levels.
    """

    full_sample: FullSample
    task_mask: Bools
    """The tasks of the original sample that remain."""
    weight_factor: float
    """Converts a log-likelihood to the original scale, as a subset renormalizes its weights."""
    test_share: float
    """The share of the split's test weight that remains."""


def find_tasks_of_absent_levels(bound_model: BoundModel, train_counts: AnyArray) -> Bools | None:
    """Return the tasks whose outcome level no training task has; None if there are none.

    It is also None unless the outcome has levels, of which at least two remain.
    """
    outcomes = bound_model.outcomes
    if "levels" not in get_base_state(bound_model.state) or outcomes is None:
        return None
    assert outcomes.chosen is not None
    is_present = outcomes.chosen[:, train_counts > 0].any(axis=1)
    if not 2 <= is_present.sum() < is_present.size:
        return None
    return np.asarray(outcomes.chosen[~is_present].any(axis=0))


def drop_absent_levels(
    full_sample: FullSample, train_counts: AnyArray, test_counts: AnyArray
) -> ReducedSample | None:
    """Return the sample without the levels that the training tasks lack, if there are any.

    It is also None if `fixed`, `start` or `bounds` names a cut point of such a level.
    """
    bound_model = full_sample.bound_model
    is_dropped = find_tasks_of_absent_levels(bound_model, train_counts)
    if is_dropped is None:
        return None
    assert bound_model.outcomes is not None
    assert bound_model.outcomes.chosen is not None
    task_mask = ~is_dropped
    level_indices = np.flatnonzero(bound_model.outcomes.chosen[:, task_mask].any(axis=1))
    state = copy.deepcopy(bound_model.state)
    base_state = get_base_state(state)
    base_state["levels"] = [base_state["levels"][index] for index in level_indices]
    try:
        reduced = _bind_all_tasks(full_sample, bound_model.data.filter_tasks(task_mask), state)
    except ChoiceError:
        return None
    weights = bound_model.data.sample.normalized_weights
    test_weights = weights * test_counts
    return ReducedSample(
        _replace_bound_model(full_sample, reduced),
        task_mask,
        weight_factor=weights[task_mask][0] / reduced.data.sample.normalized_weights[0],
        test_share=test_weights[task_mask].sum() / test_weights.sum(),
    )
