"""The final Newton iterations, and the classification of each row's status.

Under separation the decrement tends to 0 while the step stays long. Such a row is extrapolated far
along its step, which makes the information exactly singular in the separating directions, and one
more pass confirms that the objective does not fall along them. A direction that is still flat
after the diverging component is subtracted is not identified.
"""

from functools import partial

import numpy as np

from jaxchoice.arrays import Bools, Floats
from jaxchoice.backend.objective import BatchedObjective, Curvature, Evaluation
from jaxchoice.optimize import linalg
from jaxchoice.optimize.active_set import decouple_active
from jaxchoice.optimize.kinks import converge_at_kinks
from jaxchoice.optimize.linalg import FLATNESS_TOLERANCE, matvec
from jaxchoice.optimize.newton import NewtonState, run_newton
from jaxchoice.optimize.ridges import project_onto_ridges
from jaxchoice.optimize.solution import NOT_CONVERGED, NOT_IDENTIFIED, SEPARATED, Solution

DIVERGENCE_THRESHOLD = 1e-5
"""The decrement below which a long step is treated as a sign of separation."""
CONVERGENCE_TOLERANCE = 1e-7
"""The largest decrement of a converged row: 0.0003 standard errors before its last step."""
EXTRAPOLATION_STEPS = 40.0
"""The Newton steps by which a diverging row is advanced; each divides its curvature by about e."""
MAX_EXTRAPOLATIONS = 5
SEPARATION_DISTANCE = 1e4
"""The distance of a separated row's point along its direction, in units of utility."""
CONSTANCY_TOLERANCE = 1e-8
"""Objective values that differ by less than this are equal."""


def classify_convergence(
    objective: BatchedObjective,
    start: Floats,
    metric: Floats,
    *,
    origin: Floats,
    tolerance: float,
    curvature: Curvature = "exact",
    initial_evaluation: Evaluation | None = None,
) -> tuple[Solution, Floats]:
    """Run Newton's method from `start`; return the solution with statuses, and its information.

    `origin` (n, K) is a point at which no parameter has diverged.
    """
    state = run_newton(
        objective,
        start,
        metric,
        tolerance=tolerance,
        curvature=curvature,
        divergence_threshold=DIVERGENCE_THRESHOLD,
        initial_evaluation=initial_evaluation,
    )
    extrapolation = _extrapolate_diverging_rows(objective, state, metric, curvature, tolerance)
    converge_at_kinks(objective, state, metric, CONVERGENCE_TOLERANCE)
    metric = _correct_metric_for_outliers(metric, state)
    project_onto_ridges(objective, state, metric, CONVERGENCE_TOLERANCE)
    solution = Solution.from_points(state.point, metric, state.pass_count)
    solution.is_at_bound = state.is_at_bound
    scaled = linalg.scale_by_metric(state.information, metric)
    scaled = decouple_active(objective.problem, scaled, state.point, metric, state.is_at_bound)
    is_curved = linalg.has_eigenvalues_above(scaled, FLATNESS_TOLERANCE)
    is_stationary = state.decrement <= CONVERGENCE_TOLERANCE
    solution.point[is_curved & is_stationary] += state.step[is_curved & is_stationary]
    solution.point = solution.point.clip(objective.lower, objective.upper)
    solution.status[~is_stationary] = NOT_CONVERGED
    if (rows := np.flatnonzero(~is_curved & np.isfinite(state.value))).size:
        arrays = (x[rows] for x in (scaled, extrapolation, origin))
        solution[rows] = _classify_flat_rows(objective[rows], solution[rows], state[rows], *arrays)
    return solution, state.information


def _correct_metric_for_outliers(metric: Floats, state: NewtonState) -> Floats:
    """Use the optimum's curvature for a coefficient whose initial curvature came from an outlier.

    One extreme cell, such as a price of 999999999, can dominate the curvature at the start and add
    none at the optimum. Unlike a diverging coefficient, this one is many standard errors from 0.
    """
    curvature = linalg.view_diagonal(state.information)
    has_shrunk = (curvature > 0) & (curvature < 1e-6 * metric)
    has_shrunk &= state.decrement[:, None] <= CONVERGENCE_TOLERANCE
    if not (row_mask := has_shrunk.any(axis=1)).any():
        return metric
    candidate = np.where(has_shrunk, curvature, metric)[row_mask]
    values, vectors = linalg.eigh(linalg.scale_by_metric(state.information[row_mask], candidate))
    variances = (vectors**2 / values.clip(1e-30)[:, None]).sum(axis=2) / candidate
    min_squared_z = np.maximum(1e-6, 1e6 * state.decrement[row_mask, None])
    has_shrunk[row_mask] &= state.point[row_mask] ** 2 > min_squared_z * variances
    return np.where(has_shrunk, curvature, metric)


def _extrapolate_diverging_rows(
    objective: BatchedObjective,
    state: NewtonState,
    metric: Floats,
    curvature: Curvature,
    tolerance: float,
) -> Floats:
    """Advance diverging rows far along their steps, in place; return the total shift (n, K)."""
    total_shift = np.zeros_like(state.point)
    rows = np.arange(len(objective))
    for attempt in range(1, MAX_EXTRAPOLATIONS + 1):
        step = state.step[rows]
        decrement = state.decrement[rows]
        changes = abs(step * objective.problem.scale)
        max_change = changes.max(axis=1, initial=0.0, keepdims=True)
        is_long = (max_change[:, 0] > 0.02) & (decrement > 1e-16)
        is_unfinished = is_long | (decrement > max(tolerance, 1e-10))
        is_unfinished &= decrement <= DIVERGENCE_THRESHOLD
        # The first attempt omits small components, which usually have a finite optimum.
        is_dominant = is_long[:, None] & (changes > (0.01 if attempt == 1 else 0.0) * max_change)
        rows = rows[is_unfinished]
        shift = (EXTRAPOLATION_STEPS * step * is_dominant)[is_unfinished]
        if not rows.size:
            break
        subset = objective[rows]
        previous = state[rows]
        trial = subset.project_points(previous.point + shift)
        evaluation = subset.evaluate(trial, curvature)
        # The shift overshoots the finite parameters slightly, which Newton's method then corrects.
        is_accepted = evaluation.value >= previous.value - 0.05
        total_shift[rows[is_accepted]] += shift[is_accepted]
        if not is_accepted.all():
            trial = np.where(is_accepted[:, None], trial, previous.point)
            evaluation = subset.evaluate(trial, curvature)
        state[rows] = run_newton(
            subset,
            trial,
            metric[rows],
            tolerance=tolerance,
            curvature=curvature,
            divergence_threshold=DIVERGENCE_THRESHOLD * 0.01**attempt,
            initial_evaluation=evaluation,
        )
        state.pass_count[rows] += previous.pass_count
    return total_shift


def _classify_flat_rows(
    objective: BatchedObjective,
    solution: Solution,
    state: NewtonState,
    scaled_information: Floats,
    extrapolation: Floats,
    origin: Floats,
) -> Solution:
    """Mark rows with a singular information as separated, not identified or not converged."""
    eigenvalues, basis = _find_flat_subspace(scaled_information)
    solution.is_flat = find_involved_parameters(basis)
    project = partial(project_on_subspace, objective, basis, solution.metric)
    displacement = project(state.point - origin)
    curved_step = state.step - project(state.step)
    is_stationary = state.decrement[:, None] <= CONVERGENCE_TOLERANCE
    interior = state.point + is_stationary * curved_step - displacement
    is_aliased = _find_aliased_parameters(objective, interior, solution)
    if not objective.is_concave:
        # Along a separating direction the objective rises. Along that of b.x / b.y it is constant.
        nearer_value = objective.evaluate(interior + 0.1 * displacement).value
        is_constant = abs(nearer_value - state.value) < CONSTANCY_TOLERANCE
        is_aliased[is_constant] |= solution.is_flat[is_constant]
    is_candidate = solution.is_flat.any(axis=1) & ~is_aliased.any(axis=1)
    is_candidate &= state.decrement <= DIVERGENCE_THRESHOLD
    solution.status[:] = NOT_CONVERGED
    # The extrapolation gives the sparsest direction. The displacement also covers parameters that
    # diverged during ordinary steps.
    for directions in (project(extrapolation), displacement):
        lengths = objective.problem.compute_max_utility_change(directions)
        if not (rows := np.flatnonzero(is_candidate & (lengths > 1))).size:
            continue
        shifts = directions[rows] * np.maximum(SEPARATION_DISTANCE / lengths[rows, None], 2.0)
        distant = interior[rows] + shifts
        subset = objective[rows]
        min_value = state.value[rows] - 1e-6 - 1e-11 * abs(state.value[rows])
        is_separated = subset.evaluate(distant).value >= min_value
        is_separated &= subset.is_feasible(distant)
        separated_rows = rows[is_separated]
        solution.point[separated_rows] = distant[is_separated]
        solution.direction[separated_rows] = shifts[is_separated]
        solution.status[separated_rows] = SEPARATED
        is_candidate[separated_rows] = False
    solution.is_flat[solution.status != SEPARATED] = False
    is_unidentified = is_aliased.any(axis=1) & (eigenvalues[:, 0] > -1e-6)
    solution.status[is_unidentified] = NOT_IDENTIFIED
    solution.is_flat[is_unidentified] = is_aliased[is_unidentified]
    return solution


def _find_flat_subspace(scaled_information: Floats) -> tuple[Floats, Floats]:
    """Return the eigenvalues, and the eigenvectors (n, K, K) with the curved ones set to 0."""
    values, vectors = linalg.eigh(scaled_information)
    return values, vectors * (abs(values) <= FLATNESS_TOLERANCE)[:, None]


def find_involved_parameters(basis: Floats) -> Bools:
    """Return (n, K): the parameters with a nonzero component in the span of `basis` (n, K, m)."""
    return np.asarray((basis**2).sum(axis=2) > 1e-10)


def project_on_subspace(
    objective: BatchedObjective, basis: Floats, metric: Floats, vectors: Floats
) -> Floats:
    """Project `vectors` (n, K) on `basis`, which is in the metric's units; zero rounding errors."""
    problem = objective.problem
    root = np.sqrt(metric)
    projection = matvec(basis, matvec(basis.swapaxes(1, 2), vectors * root)) / root
    noise = 1e-7 * problem.compute_max_utility_change(projection)[:, None]
    is_nonzero = find_involved_parameters(basis) & (abs(projection * problem.scale) > noise)
    return np.where(is_nonzero, projection, 0.0)


def _find_aliased_parameters(
    objective: BatchedObjective, points: Floats, solution: Solution
) -> Bools:
    """Return (n, K): the parameters that are also flat at `points`, where none has diverged."""
    is_aliased = np.zeros(points.shape, dtype=bool)
    rows = np.flatnonzero(~is_identified_on_sample(objective, points, solution.metric))
    if rows.size:
        information = objective[rows].evaluate(points[rows], "exact").information
        scaled = linalg.scale_by_metric(information, solution.metric[rows])
        subset = solution[rows]
        scaled = decouple_active(
            objective.problem, scaled, subset.point, subset.metric, subset.is_at_bound
        )
        _, basis = _find_flat_subspace(scaled)
        is_aliased[rows] = find_involved_parameters(basis)
    if not objective.is_concave:  # A curved set of optima is flat only on it, not at `points`.
        is_near = objective.problem.compute_max_utility_change(points - solution.point) < 5
        is_aliased[is_near] |= solution.is_flat[is_near]
    return is_aliased


def is_identified_on_sample(objective: BatchedObjective, points: Floats, metric: Floats) -> Bools:
    """Return (n,): a sufficient test. A concave objective curved on a sample is so on all units."""
    if objective.batch.sample is None or not objective.is_concave:
        return np.zeros(len(objective), dtype=bool)
    return linalg.is_clearly_curved(objective.estimate_information(points), metric)
