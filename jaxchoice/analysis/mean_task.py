"""The average task, at which `at="means"` evaluates effects."""

from dataclasses import replace

import numpy as np

from jaxchoice.analysis.columns import get_category_levels, is_dummy
from jaxchoice.arrays import AnyArray, Floats
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.data.choices import ChoiceData
from jaxchoice.data.dataset import Dataset
from jaxchoice.errors import ChoiceError
from jaxchoice.io.columns import Labels
from jaxchoice.models.traits import get_base_state
from jaxchoice.results.fit import Fit


def build_mean_tasks(fit: Fit, bound_model: BoundModel) -> Dataset:
    """Return tasks with all alternatives available and each numeric column at its weighted mean.

    An attribute's mean is by alternative, over the tasks that offer it. Categories and dummies are
    unchanged if `collapse_to_mean_task` can average their design columns.
    """
    data = bound_model.data
    kernel = bound_model.problem.kernel
    is_linear = not kernel.stages and kernel.linear_count > 0 and bound_model.panel is None
    if isinstance(data, ChoiceData):
        data = data.align_slots(data.alternatives)
    has_levels = get_base_state(fit.state).get("categories") or fit.model.scale_column
    if fit.model.uses_history or (has_levels and not is_linear):
        raise ChoiceError('This model has no average task, so use at="average".')
    weights = data.sample.total_weights
    columns = {}
    for name in fit.model.list_used_columns(data):
        values = data.get_values(name)
        task_values, is_varying = data.reduce_to_tasks(values)
        if isinstance(values, Labels) or get_category_levels(fit, data, name):
            if not is_varying.any():
                columns[name] = task_values
            elif has_levels and isinstance(data, ChoiceData) and not data.available.all():
                raise ChoiceError(f'Choice sets differ, so {name!r} has no mean. Use at="average".')
        elif is_varying.any():
            columns[name] = _compute_weighted_mean(values, data.cell_mask * weights)
        elif is_linear and is_dummy(data, np.asarray(task_values)):
            columns[name] = task_values
        else:
            columns[name] = _compute_weighted_mean(np.asarray(task_values), weights)
    data = data.with_columns(columns).replace_fields(missing="refuse")
    if isinstance(data, ChoiceData):
        data = data.replace_fields(available=np.ones_like(data.available))
    return data if is_linear else data.filter_tasks(np.arange(len(data)) == 0)


def _compute_weighted_mean(values: AnyArray, weights: Floats) -> Floats:
    """Return the mean of the finite values along the last axis, broadcast to their shape."""
    weights = weights * np.isfinite(values)
    sums = (np.where(weights > 0, values, 0.0) * weights).sum(axis=-1, keepdims=True)
    return np.broadcast_to(sums / weights.sum(axis=-1, keepdims=True).clip(1e-300), values.shape)


def collapse_to_mean_task(bound_model: BoundModel) -> BoundModel:
    """Return the model on one task, whose design is the weighted mean over all tasks."""
    if len(bound_model.data) == 1:
        return bound_model
    weights = bound_model.data.sample.total_weights
    weights = weights / weights.sum()
    arrays = {}
    for name, values in bound_model.problem.arrays.items():
        if name in ("attributes", "variables", "offset"):
            arrays[name] = np.array([column @ weights for column in values])[..., None]
        else:
            arrays[name] = np.asarray(values)[..., :1]
    outcomes = bound_model.outcomes
    if outcomes is not None:
        outcomes = replace(
            outcomes, codes=outcomes.codes[:, :1], available=outcomes.available[:, :1], chosen=None
        )
    data = bound_model.data.filter_tasks(np.arange(len(weights)) == 0)
    problem = replace(bound_model.problem, arrays=arrays)
    return replace(bound_model, problem=problem, data=data, outcomes=outcomes)
