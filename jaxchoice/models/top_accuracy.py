"""Top-k accuracy: how often the chosen alternative is among the k most probable."""

import numpy as np

from jaxchoice.arrays import Floats
from jaxchoice.backend import quantities
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.family import TIE_TOLERANCE
from jaxchoice.errors import ChoiceError, require_count


def compute_top_accuracy(
    bound_model: BoundModel, objective: BatchedObjective, point: Floats, top: int
) -> float:
    """Return the top-k accuracy. Alternatives tied at rank `top` share the remaining ranks."""
    require_count("top", top)
    if bound_model.outcomes is None or bound_model.outcomes.chosen is None:
        raise ChoiceError("`top` ranks alternatives, and this outcome has none. Leave it out.")
    log_probabilities = bound_model.unit_map.to_task_order(
        objective.batch.evaluate_per_unit(quantities.compute_log_probabilities, point)
    )
    rank_count = min(top, len(log_probabilities))
    cutoff = np.partition(log_probabilities, -rank_count, axis=0)[-rank_count]
    is_above = log_probabilities > cutoff + TIE_TOLERANCE
    is_tied = (
        ~is_above & (log_probabilities >= cutoff - TIE_TOLERANCE) & bound_model.outcomes.available
    )
    tie_share = np.minimum((rank_count - is_above.sum(axis=0)) / is_tied.sum(axis=0).clip(1), 1.0)
    chosen = bound_model.outcomes.chosen
    credit = chosen.sum(axis=0, where=is_above) + tie_share * chosen.sum(axis=0, where=is_tied)
    return float(np.average(credit, weights=bound_model.data.sample.total_weights))
