"""Execution of a problem's `StartPolicy`. Every solver gets its cold starts here."""

from dataclasses import replace

import numpy as np

from jaxchoice.arrays import Bools, Floats
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.core.start_policy import StartPolicy
from jaxchoice.errors import ChoiceError
from jaxchoice.optimize.bfgs import BFGS
from jaxchoice.optimize.convergence import DIVERGENCE_THRESHOLD
from jaxchoice.optimize.metric import compute_metric
from jaxchoice.optimize.newton import run_newton

HESSIAN_DECREMENT = 3.0
"""Below this decrement, one exact Hessian saves BFGS more passes than it costs."""
PRESOLVE_TOLERANCE = 2e-10


def choose_start_points(objective: BatchedObjective, seed: int) -> Floats:
    """Return the starting points (R, starts, K) of the R rows of `objective`."""
    starts = generate_start_points(objective, seed)
    if (objective.problem.starts or StartPolicy()).presolve is None:
        return starts
    repeated = objective.repeat_rows(starts.shape[1])
    return _run_presolve(repeated, np.concatenate(starts)).reshape(starts.shape)


def generate_start_points(objective: BatchedObjective, seed: int) -> Floats:
    """Return the starting points (R, starts, K) before any presolve."""
    problem = objective.problem
    policy = problem.starts or StartPolicy()
    if policy.refusal is not None:
        raise ChoiceError(policy.refusal)
    if policy.check is not None:
        policy.check({parameter.name for parameter in problem.free_parameters})
    if policy.generate is None:
        return np.tile(problem.start, (len(objective), 1, 1))
    return policy.generate(objective, seed)


def run_relaxed_bfgs(
    objective: BatchedObjective, points: Floats, information: Floats | None, tolerance: float
) -> Floats:
    """Run BFGS from `points` (n, K) with `information`, or else with the outer scores there.

    BFGS keeps only to bounds, so Newton's method replaces it under linear constraints.
    """
    if objective.problem.feasible_region is not None:
        points = objective.project_points(points)
        metric = compute_metric(objective, _compute_finite_outer_scores(objective, points))
        return run_newton(objective, points, metric, tolerance=tolerance).point
    relaxed, is_symmetric = _relax_symmetric_bounds(objective)
    if information is None:
        information = _compute_finite_outer_scores(objective, points)
    points = _run_bfgs(relaxed, points, information, tolerance)
    return np.where(is_symmetric, abs(points), points)


def _run_presolve(objective: BatchedObjective, points: Floats) -> Floats:
    """Run BFGS from `points` (n, K): first from the outer scores, then from one exact Hessian."""
    relaxed, is_symmetric = _relax_symmetric_bounds(objective)
    points = points.clip(objective.lower, objective.upper)
    outer_scores = _compute_finite_outer_scores(objective, points)
    points = _run_bfgs(relaxed, points, outer_scores, HESSIAN_DECREMENT)
    information = relaxed.evaluate(points, "exact").information
    points = _run_bfgs(relaxed, points, information, PRESOLVE_TOLERANCE)
    return np.where(is_symmetric, abs(points), points)


def _relax_symmetric_bounds(objective: BatchedObjective) -> tuple[BatchedObjective, Bools]:
    """Return `objective` without the bound at 0 of sign-symmetric parameters, and their mask."""
    presolve = (objective.problem.starts or StartPolicy()).presolve
    positions = () if presolve is None else presolve.sign_symmetric_positions
    is_symmetric = np.isin(objective.problem.positions, positions)
    is_symmetric = is_symmetric & (objective.lower == 0) & (objective.upper > 0)
    lower = np.where(is_symmetric, -objective.upper, objective.lower)
    return replace(objective, lower=lower), is_symmetric


def _compute_finite_outer_scores(objective: BatchedObjective, points: Floats) -> Floats:
    """Return the outer scores (n, K, K), or raise the presolve's error if they are not finite."""
    outer_scores = objective.compute_outer_scores(points)
    presolve = (objective.problem.starts or StartPolicy()).presolve
    if presolve is not None and not np.isfinite(outer_scores).all():
        raise ChoiceError(presolve.nonfinite_message)
    return outer_scores


def _run_bfgs(
    objective: BatchedObjective, starts: Floats, information: Floats, tolerance: float
) -> Floats:
    """Return the points at which BFGS reaches `tolerance`."""
    metric = compute_metric(objective, information)
    bfgs = BFGS.from_information(objective, starts, information, metric)
    return bfgs.run(tolerance=tolerance, divergence_threshold=DIVERGENCE_THRESHOLD).point
