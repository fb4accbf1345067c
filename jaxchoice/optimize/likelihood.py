"""Maximum likelihood from cold starts: the choice between Newton's method, a sample and BFGS."""

from dataclasses import replace

import numpy as np

from jaxchoice.arrays import Floats
from jaxchoice.backend.objective import BatchedObjective, Evaluation
from jaxchoice.optimize import linalg
from jaxchoice.optimize.bfgs import BFGS
from jaxchoice.optimize.convergence import DIVERGENCE_THRESHOLD, classify_convergence
from jaxchoice.optimize.metric import compute_metric
from jaxchoice.optimize.newton import run_newton
from jaxchoice.optimize.solution import LikelihoodResult
from jaxchoice.optimize.start_points import choose_start_points

MAX_CHEAP_HESSIAN_SIZE = 1_000_000
"""A Hessian pass with fewer array elements than this costs little more than the call itself."""
MIN_SAMPLING_COST_RATIO = 6
MIN_BFGS_COST_RATIO = 30
"""The cost of a Hessian, in gradients, from which it pays to estimate it, or to run BFGS."""


def is_hessian_cheap(objective: BatchedObjective) -> bool:
    """Whether an exact Hessian at every iteration costs less than avoiding it."""
    problem = objective.problem
    element_count = problem.unit_count * problem.kernel.estimate_workspace(curvature=True)
    return element_count < MAX_CHEAP_HESSIAN_SIZE


def _choose_tolerance(objective: BatchedObjective) -> float:
    """Return the final decrement. One more step follows, which leaves about its square."""
    return min(1e-13 * objective.problem.unit_count, 1e-9) if is_hessian_cheap(objective) else 1e-9


def maximize_likelihood(objective: BatchedObjective, seed: int = 0) -> LikelihoodResult:
    """Return each row's best solution from the starts of the problem's `StartPolicy`."""
    problem = objective.problem
    starts = choose_start_points(objective, seed)
    row_count, start_count, _ = starts.shape
    origin = starts.reshape(row_count * start_count, -1)
    repeated = objective.repeat_rows(start_count)
    point, metric, evaluation = _approach_optimum(repeated, origin)
    is_unfinished = evaluation is not None or problem.kernel.linear_count > 0
    if is_unfinished and (start_count > 1 or problem.canonicalize):
        state = run_newton(repeated, point, metric, tolerance=1e-6, initial_evaluation=evaluation)
        point = state.point
    start_values = np.empty((row_count, 0))
    if start_count > 1:
        start_values = repeated.evaluate(point).value.reshape(row_count, start_count)
        best_indices = np.arange(row_count) * start_count + start_values.argmax(axis=1)
        point = point[best_indices]
        metric = metric[best_indices]
        origin = origin[best_indices]
        evaluation = None
    if problem.canonicalize is not None:
        point = problem.canonicalize(objective, point)
        origin = problem.canonicalize(objective, origin)
        evaluation = None
    tolerance = _choose_tolerance(objective)
    solution, information = classify_convergence(
        objective, point, metric, origin=origin, tolerance=tolerance, initial_evaluation=evaluation
    )
    return LikelihoodResult(solution, information, start_values)


def _approach_optimum(
    objective: BatchedObjective, start: Floats
) -> tuple[Floats, Floats, Evaluation | None]:
    """Move near the optimum with few exact Hessians, if they are expensive.

    Returns the point, the metric and, if the point is still `start`, the evaluation there.
    """
    start = objective.project_points(start)
    kernel = objective.problem.kernel
    # BFGS keeps only to bounds.
    is_expensive = not is_hessian_cheap(objective) and objective.problem.feasible_region is None
    if is_expensive and not kernel.linear_count:  # Here scores cost far less than a Hessian.
        outer_scores = objective.compute_outer_scores(start)
        metric = compute_metric(objective, outer_scores, start)
        return _approach_with_bfgs(objective, start, outer_scores, metric), metric, None
    hessian_cost = kernel.estimate_workspace(curvature=True)
    cost_ratio = hessian_cost / kernel.estimate_workspace(curvature=False)
    if is_expensive and (result := _approach_with_sample(objective, start, cost_ratio)):
        return *result, None
    evaluation = objective.evaluate(start, "exact")
    metric = compute_metric(objective, evaluation.information, start)
    if is_expensive and cost_ratio > MIN_BFGS_COST_RATIO:
        return _approach_with_bfgs(objective, start, evaluation.information, metric), metric, None
    return start, metric, evaluation


def _approach_with_sample(
    objective: BatchedObjective, start: Floats, cost_ratio: float
) -> tuple[Floats, Floats] | None:
    """Return a point and the metric from Hessians on a sample; None if there is no usable one."""
    if objective.batch.sample is None:
        return None
    sample_objective = replace(objective, batch=objective.batch.sample, l1=None, l2=None)
    evaluation = sample_objective.evaluate(start, "exact")
    information = objective.extrapolate_information(evaluation.information)
    metric = compute_metric(objective, information, start)
    if objective.is_concave and not linalg.is_clearly_curved(information, metric).all():
        return None
    if objective.l1 is None and objective.l2 is None:
        start = _optimize_on_sample(sample_objective, start, metric, evaluation)
    if cost_ratio < MIN_SAMPLING_COST_RATIO:
        return start, metric
    state = run_newton(
        objective, start, metric, tolerance=1e-6, curvature="sample", divergence_threshold=1e-3
    )
    return state.point + (state.decrement[:, None] <= 1e-6) * state.step, metric


def _optimize_on_sample(
    objective: BatchedObjective, start: Floats, metric: Floats, evaluation: Evaluation
) -> Floats:
    """Optimize a sample's objective, stopping before its sampling error or separation dominates."""
    tolerance = 3.0 * start.shape[1]
    state = run_newton(objective, start, metric, tolerance=tolerance, initial_evaluation=evaluation)
    end = state.point + (state.pass_count[:, None] > 1) * state.step
    end = end.clip(objective.lower, objective.upper)
    return np.where((state.decrement <= tolerance)[:, None], end, start)


def _approach_with_bfgs(
    objective: BatchedObjective, start: Floats, information: Floats, metric: Floats
) -> Floats:
    """Run BFGS, and then Newton's method on the rows in which it stalls."""
    bfgs = BFGS.from_information(objective, start, information, metric)
    bfgs.run(tolerance=1e-8, divergence_threshold=DIVERGENCE_THRESHOLD)
    is_stalled = np.isfinite(bfgs.decrement) & (bfgs.decrement > 1e-3)
    if is_stalled.any():
        bfgs.point[is_stalled] = run_newton(
            objective[is_stalled],
            bfgs.point[is_stalled],
            metric[is_stalled],
            tolerance=1e-6,
            divergence_threshold=DIVERGENCE_THRESHOLD,
        ).point
    return bfgs.point
