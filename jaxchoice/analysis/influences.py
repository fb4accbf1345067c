"""The cluster jackknife at one optimum, for tests on samples with few clusters."""

import numpy as np

from jaxchoice.arrays import Floats
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.estimation.jackknife import Jackknife, compute_jackknife


def compute_point_jackknife(
    bound_model: BoundModel, objective: BatchedObjective, point: Floats, bread: Floats
) -> Jackknife:
    """Return the jackknife of one row. A parameter with no variance in `bread` does not move."""
    variances = np.diagonal(bread)[None]
    is_fixed = variances <= 0
    metric = 1 / np.where(is_fixed, 1.0, variances)
    return compute_jackknife(bound_model, objective, point[None], metric, is_fixed)
