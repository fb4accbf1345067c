"""Detection of a curved set of optima, such as that of the redundant product `b.x * b.y`.

The information is singular only exactly on such a ridge. Beside it, the smallest eigenvalue is
proportional to the distance, so a point that is merely within tolerance appears identified.
"""

import numpy as np

from jaxchoice.arrays import Floats
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.optimize import linalg
from jaxchoice.optimize.linalg import FLATNESS_TOLERANCE, matvec
from jaxchoice.optimize.newton import NewtonState

MAX_RIDGE_EIGENVALUE = 1e-3
EIGENVALUE_PER_DISTANCE = 100.0
"""An upper bound on a ridge's eigenvalue, per standard error of distance from it."""
PROJECTION_STEPS = 3


def project_onto_ridges(
    objective: BatchedObjective, state: NewtonState, metric: Floats, tolerance: float
) -> None:
    """Move each row whose decrement is within `tolerance` of a ridge onto it, in place."""
    if objective.is_concave or objective.l1 is not None or not state.point.size:
        return
    if objective.problem.feasible_region is not None:  # The steps below keep only to bounds.
        return
    rows = np.flatnonzero(state.decrement <= tolerance)
    limits = np.minimum(EIGENVALUE_PER_DISTANCE * state.decrement**0.5, MAX_RIDGE_EIGENVALUE)
    scaled = linalg.scale_by_metric(state.information[rows], metric[rows])
    smallest = abs(linalg.eigh(linalg.decouple_fixed(scaled, state.is_at_bound[rows]))[0]).min(1)
    rows = rows[(smallest > FLATNESS_TOLERANCE) & (smallest < limits[rows])]
    if not rows.size:
        return
    subset = objective[rows]
    is_at_bound = state.is_at_bound[rows]
    root = np.sqrt(metric[rows])
    point = state.point[rows]
    step = np.zeros_like(point)
    for _ in range(PROJECTION_STEPS + 1):
        point = (point + step).clip(subset.lower, subset.upper)
        value, gradient, information = subset.evaluate(point, "exact")
        scaled = linalg.scale_by_metric(information, metric[rows])
        values, vectors = linalg.eigh(linalg.decouple_fixed(scaled, is_at_bound))
        inverses = (values > limits[rows, None]) / values.clip(FLATNESS_TOLERANCE)
        components = matvec(vectors.swapaxes(1, 2), gradient * ~is_at_bound / root)
        step = matvec(vectors, inverses * components) / root
    is_flat = (abs(values).min(axis=1) <= FLATNESS_TOLERANCE) & np.isfinite(value)
    state.point[rows[is_flat]] = point[is_flat]
    state.information[rows[is_flat]] = information[is_flat]
    state.step[rows[is_flat]] = 0.0
