"""Convergence at a kink, such as that of max(0, x − k) where k equals a value of x.

The gradient is not 0 there, so Newton's method stalls. The point is a maximum if the gradient in
that parameter changes sign across it and the gradient in the other parameters is 0.
"""

import numpy as np

from jaxchoice.arrays import Bools, Floats
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.optimize import linalg
from jaxchoice.optimize.newton import NewtonState, run_newton

PROBE_DISTANCE = 1e-4
"""In conditional standard errors."""
MAX_ATTEMPTS = 5
MAX_JOINT_DECREMENT = 0.05
"""Parameters that share a kink might still gain along it, so several need a small decrement."""


def converge_at_kinks(
    objective: BatchedObjective, state: NewtonState, metric: Floats, tolerance: float
) -> None:
    """Finish, in place, the rows of `state` whose decrement exceeds `tolerance` at a kink."""
    if objective.problem.constant_scale_mask.all():
        return
    rows = np.flatnonzero(np.isfinite(state.value))
    for _ in range(MAX_ATTEMPTS):
        rows = rows[state.decrement[rows] > tolerance]
        is_kink = _find_kinks(objective[rows], state[rows])
        counts = is_kink.sum(axis=1)
        is_valid = (counts == 1) | ((counts > 1) & (state.decrement[rows] < MAX_JOINT_DECREMENT))
        rows = rows[is_valid]
        if not rows.size:
            return
        is_kink = is_kink[is_valid]
        points = state.point[rows]
        result = run_newton(
            objective[rows].fix_parameters(is_kink, points), points, metric[rows], tolerance=1e-10
        )
        result.is_at_bound &= ~is_kink
        has_moved = (is_kink & ~_find_kinks(objective[rows], result)).any(axis=1)
        if has_moved.any():
            moved = rows[has_moved]
            start = result.point[has_moved]
            result[has_moved] = run_newton(objective[moved], start, metric[moved], tolerance=1e-10)
        result.pass_count += state.pass_count[rows]
        state[rows] = result


def _find_kinks(objective: BatchedObjective, state: NewtonState) -> Bools:
    """Return (n, K): where the gradient jumps from positive to negative at `state.point`."""
    is_kink = np.zeros(state.point.shape, dtype=bool)
    if not len(objective):
        return is_kink
    curvature = abs(linalg.view_diagonal(state.information)).clip(1e-200)
    for index in np.flatnonzero(~objective.problem.constant_scale_mask):
        step = np.zeros_like(state.point)
        step[:, index] = PROBE_DISTANCE / np.sqrt(curvature[:, index])
        left, right = (
            objective.evaluate(state.point + x).gradient[:, index] for x in (-step, step)
        )
        smooth_change = 2 * step[:, index] * curvature[:, index]
        is_kink[:, index] = (left > 0) & (right < 0) & (left - right > 2 * smooth_change)
    return is_kink & ~state.is_at_bound
