"""Damped Newton steps within bounds and constraints, for many rows. Finished rows leave the batch.

The loop runs on the host. Each iteration is one pass over the data, in which every row tries one
point. A row whose step is rejected damps it and retries, so no row waits for another's line search.
"""

from dataclasses import dataclass

import numpy as np

from jaxchoice.arrays import Bools, Floats, Ints
from jaxchoice.backend.objective import BatchedObjective, Curvature, Evaluation
from jaxchoice.optimize import linalg
from jaxchoice.optimize.active_set import separate_active_curvature, solve_constrained_step
from jaxchoice.optimize.linalg import matvec, vecdot, view_diagonal
from jaxchoice.optimize.solution import RowIndexed

ROUNDING_ERROR = 1e-13
"""The relative error of a float64 sum over the data."""
MIN_GAIN_RATIO = 1e-4
"""A step is accepted if it achieves this share of its predicted gain."""
MAX_NEWTON_PASSES = {"exact": 400, "sample": 25}
"""The default `max_passes` by curvature. A sample that needs more is too inaccurate to use."""


@dataclass(eq=False)
class NewtonState(RowIndexed):
    """The last accepted point of each of n rows."""

    point: Floats
    value: Floats
    information: Floats
    step: Floats
    """The undamped Newton step from `point`, not yet taken."""
    decrement: Floats
    """Twice that step's predicted gain: the squared distance to the optimum in standard errors."""
    is_at_bound: Bools
    """The parameters that a bound or the lasso stops."""
    pass_count: Ints


def run_newton(
    objective: BatchedObjective,
    start: Floats,
    metric: Floats,
    *,
    tolerance: float,
    curvature: Curvature = "exact",
    max_passes: int | None = None,
    divergence_threshold: float = 0.0,
    initial_evaluation: Evaluation | None = None,
) -> NewtonState:
    """Maximize from `start` (n, K) until each row's decrement is at most `tolerance`.

    `metric` (n, K) scales the damping. A row also stops if its decrement is below
    `divergence_threshold` while its step is still long, which indicates separation.
    """
    problem = objective.problem
    max_passes = max_passes or MAX_NEWTON_PASSES[curvature]
    point = objective.project_points(start)
    if problem.feasible_region is not None and not np.array_equal(point, start):
        initial_evaluation = None
    value, gradient, information = initial_evaluation or objective.evaluate(point, curvature)
    state = _create_state(point, value, information)
    damping = np.zeros(len(objective))
    was_accepted = np.ones(len(objective), dtype=bool)
    # Where a choice is almost certain, its curvature p − p² is rounding error. Attributes are
    # exempt, because they are measured relative to the chosen alternative.
    min_ridge = 1e-15 * metric * (problem.positions >= problem.kernel.attribute_count)
    rows = np.flatnonzero(np.isfinite(value))
    while rows.size:
        active = objective[rows]
        matrix = information[rows]
        if not objective.is_concave:
            matrix = linalg.decouple_fixed(matrix, active.lower == active.upper)
            matrix = separate_active_curvature(active, matrix, point[rows], metric[rows])
            matrix = linalg.reflect_negative_curvature(matrix, metric[rows])
        subproblem = (point[rows], gradient[rows], matrix, metric[rows])
        step, slope, state.is_at_bound[rows] = _solve_step(active, *subproblem, min_ridge[rows])
        decrement = abs(2 * vecdot(slope, step) - vecdot(step, matvec(matrix, step)))
        is_diverging = decrement < divergence_threshold
        is_diverging &= problem.compute_max_utility_change(step) > 0.5
        state.step[rows] = step
        state.decrement[rows] = decrement
        if (is_damped := damping[rows] > 0).any():
            ridge = min_ridge[rows] + damping[rows, None] * metric[rows]
            arrays = (x[is_damped] for x in (*subproblem, ridge))
            step[is_damped], slope[is_damped], _ = _solve_step(active[is_damped], *arrays)
        step_curvature = vecdot(step, matvec(matrix, step))
        predicted_gain = vecdot(slope, step) - step_curvature / 2
        noise = ROUNDING_ERROR * abs(value[rows])
        is_stalled = ~was_accepted[rows] & (abs(predicted_gain) <= noise)
        is_exhausted = state.pass_count[rows] >= max_passes
        is_running = ~((decrement <= tolerance) | is_diverging | is_stalled | is_exhausted)
        if not is_running.any():
            break
        rows = rows[is_running]
        step = step[is_running]
        step_curvature = step_curvature[is_running]
        predicted_gain = predicted_gain[is_running]
        noise = noise[is_running]
        active = active[is_running]
        trial = (point[rows] + step).clip(active.lower, active.upper)
        evaluation = active.evaluate(trial, curvature)
        state.pass_count[rows] += 1
        gain = evaluation.value - value[rows]
        is_accepted = gain >= MIN_GAIN_RATIO * abs(predicted_gain) - noise
        was_accepted[rows] = is_accepted
        damping[rows] = _update_damping(
            damping[rows], gain + noise, predicted_gain, step_curvature, step, metric[rows]
        )
        point[rows[is_accepted]] = trial[is_accepted]
        for target, source in zip((value, gradient, information), evaluation, strict=True):
            target[rows[is_accepted]] = source[is_accepted]
    return state


def _create_state(point: Floats, value: Floats, information: Floats) -> NewtonState:
    """Return the state after the first pass. It shares the memory of the arguments."""
    return NewtonState(
        point=point,
        value=value,
        information=information,
        step=np.zeros_like(point),
        decrement=np.full(len(point), np.inf),
        is_at_bound=np.zeros(point.shape, dtype=bool),
        pass_count=np.ones(len(point), dtype=int),
    )


def _update_damping(
    damping: Floats,
    gain: Floats,
    predicted_gain: Floats,
    step_curvature: Floats,
    step: Floats,
    metric: Floats,
) -> Floats:
    """Apply the Levenberg-Marquardt rule, with a first damping that shortens the rejected step."""
    squared_length = np.maximum(vecdot(step, metric * step), 1e-300)
    curvature = np.maximum(step_curvature, abs(predicted_gain)) / squared_length
    factor = np.where(gain > -30 * abs(predicted_gain), 1, 10)
    increased = np.maximum(3 * damping, factor * curvature)
    decreased = np.where(damping > 0.01 * curvature, damping / 4, 0.0)
    damping = np.where(gain > 0.6 * predicted_gain, decreased, damping)
    return np.where(gain < 0.1 * abs(predicted_gain), increased, damping)


def _solve_step(
    objective: BatchedObjective,
    point: Floats,
    gradient: Floats,
    information: Floats,
    metric: Floats,
    ridge: Floats,
) -> tuple[Floats, Floats, Bools]:
    """Return the step, the gradient including the lasso, and the parameters at a bound."""
    matrix = information.copy()
    curvature = abs(view_diagonal(information))
    jitter = np.where(curvature > 1e-40 * metric, 1e-13 * curvature, 1e-25 * metric)
    view_diagonal(matrix)[:] += ridge + jitter
    if objective.problem.feasible_region is not None:
        return solve_constrained_step(objective, point, gradient, matrix, metric)
    slope, min_step, max_step = _restrict_to_orthant(objective, point, gradient)
    step, is_at_bound = _solve_bounded_step(matrix, slope, min_step, max_step)
    return step, slope, is_at_bound


def _restrict_to_orthant(
    objective: BatchedObjective, point: Floats, gradient: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return the gradient including the lasso, and each parameter's minimum and maximum step.

    Within one orthant the lasso is a linear term, and 0 is a bound.
    """
    lower = objective.lower
    upper = objective.upper
    if objective.l1 is not None:
        sign = np.where(point != 0, np.sign(point), np.where(gradient < 0, -1.0, 1.0))
        gradient = gradient - objective.l1 * sign
        lower = np.where((objective.l1 > 0) & (sign > 0), np.maximum(lower, 0.0), lower)
        upper = np.where((objective.l1 > 0) & (sign < 0), np.minimum(upper, 0.0), upper)
    return gradient, np.minimum(lower - point, 0.0), np.maximum(upper - point, 0.0)


def _solve_bounded_step(
    matrix: Floats, gradient: Floats, min_step: Floats, max_step: Floats
) -> tuple[Floats, Bools]:
    """Maximize the quadratic model, fixing each parameter at the first bound that it reaches.

    Returns the step (n, K) and the mask of the parameters at a bound.
    """
    is_at_bound = ((min_step == 0) & (gradient <= 0)) | ((max_step == 0) & (gradient >= 0))
    step = np.zeros_like(gradient)
    rows = np.arange(len(gradient))
    while rows.size:
        residual = gradient[rows] - matvec(matrix[rows], step[rows])
        residual = np.where(is_at_bound[rows], 0.0, residual)
        system = linalg.decouple_fixed(matrix[rows], is_at_bound[rows])
        update = np.linalg.solve(system, residual[..., None])[..., 0]
        limit = np.where(update > 0, max_step[rows], min_step[rows])
        slack = limit - step[rows]
        if not (abs(update) > abs(slack)).any():
            step[rows] += update
            break
        ratios = np.divide(slack, update, out=np.full_like(update, np.inf), where=update != 0)
        fraction = ratios.min(axis=1, keepdims=True).clip(0.0, 1.0)
        is_blocked = (ratios <= fraction) & (fraction < 1)
        step[rows] = np.where(is_blocked, limit, step[rows] + fraction * update)
        is_at_bound[rows] |= is_blocked
        rows = rows[is_blocked.any(axis=1)]
    return step, is_at_bound
