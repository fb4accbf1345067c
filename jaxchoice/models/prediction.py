"""Predicted probabilities, as frames by task and alternative."""

import numpy as np
import pandas as pd

from jaxchoice.arrays import Floats
from jaxchoice.backend import quantities
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.outcomes import Outcomes
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.layouts import MAX_CELLS
from jaxchoice.errors import ChoiceError


def compute_probabilities(
    bound_model: BoundModel, objective: BatchedObjective, point: Floats
) -> Floats:
    """Return (slots, tasks) probabilities, 0 where unavailable."""
    return np.exp(
        bound_model.unit_map.to_task_order(
            objective.batch.evaluate_per_unit(quantities.compute_log_probabilities, point)
        )
    )


def build_wide_frame(outcomes: Outcomes, data: Dataset, values: Floats) -> pd.DataFrame:
    """Return a frame of tasks by alternatives."""
    if len(data) * len(outcomes.labels) > MAX_CELLS:
        raise ChoiceError(
            f"A frame of tasks by alternatives is limited to {MAX_CELLS:,} cells. Use long=True."
        )
    return pd.DataFrame(outcomes.to_label_order(values).T, data.index, pd.Index(outcomes.labels))


def build_long_frame(outcomes: Outcomes, data: Dataset, values: Floats) -> pd.DataFrame:
    """Return a row per available alternative: the task's id, `alternative` and `probability`."""
    tasks = data.tasks if data.index is data.tasks else data.index.to_flat_index().rename(None)
    task_indices, slots = np.nonzero(outcomes.available.T)
    frame = (
        tasks[task_indices]
        .set_names([name or "task" for name in tasks.names])
        .to_frame(index=False)
    )
    frame["alternative"] = pd.Index(outcomes.labels)[outcomes.codes[slots, task_indices]]
    frame["probability"] = values[slots, task_indices]
    return frame
