"""Refitting replications from the optimum of the full sample.

On large data most rows need no Hessian. BFGS starts from the full sample's information, runs in
float32 until it is near the optimum, and ends in float64. Newton's method finishes any row whose
status that leaves uncertain.
"""

from functools import partial

import numpy as np

from jaxchoice.arrays import Bools, Floats
from jaxchoice.backend.objective import BatchedObjective, Curvature
from jaxchoice.optimize import linalg
from jaxchoice.optimize.bfgs import BFGS
from jaxchoice.optimize.convergence import (
    CONVERGENCE_TOLERANCE,
    DIVERGENCE_THRESHOLD,
    EXTRAPOLATION_STEPS,
    SEPARATION_DISTANCE,
    classify_convergence,
    find_involved_parameters,
    is_identified_on_sample,
    project_on_subspace,
)
from jaxchoice.optimize.first_step import take_first_step
from jaxchoice.optimize.likelihood import is_hessian_cheap
from jaxchoice.optimize.solution import CONVERGED, NOT_CONVERGED, SEPARATED, Solution

DECREMENT_TOLERANCE = 3e-7
"""The decrement at which BFGS takes its last step, which leaves about 0.0001 standard errors."""
FLOAT32_TOLERANCE = 3e-6
"""The decrement at which BFGS switches from float32 to float64."""
MIN_CURVATURE_RATIO = 0.1
"""A direction with less than this share of the full sample's curvature may be separating."""


def refit_from_optimum(
    objective: BatchedObjective, optimum: Solution, information: Floats
) -> Solution:
    """Solve each row from `optimum` and its `information`, of one row, and align it with that."""
    row_count = len(objective)
    origin = np.tile(optimum.point - optimum.direction, (row_count, 1))
    metric = np.tile(optimum.metric, (row_count, 1))
    start = np.tile(optimum.point, (row_count, 1))
    solution = Solution.from_points(start, metric, np.zeros(row_count, dtype=int))
    solution.status[:] = NOT_CONVERGED
    is_cheap = is_hessian_cheap(objective)

    def finish_with_newton(row_mask: Bools, curvature: Curvature) -> None:
        """Solve and classify the rows in `row_mask`, in place."""
        if not row_mask.any():
            return
        previous = solution[row_mask]
        solution[row_mask], _ = classify_convergence(
            objective[row_mask],
            previous.point,
            previous.metric,
            origin=origin[row_mask],
            tolerance=1e-10 if is_cheap else CONVERGENCE_TOLERANCE,
            curvature=curvature,
        )
        solution.pass_count[row_mask] += previous.pass_count

    is_smooth = objective.l1 is None and objective.problem.feasible_region is None
    if not is_cheap and optimum.status[0] <= SEPARATED and is_smooth:
        is_identified = is_identified_on_sample(objective, origin, metric)
        _refit_with_bfgs(objective, optimum, information, solution, is_identified)
        # A separating direction is also flat on a sample, and one full pass confirms it.
        finish_with_newton(is_identified & (solution.status == NOT_CONVERGED), "sample")
    finish_with_newton(solution.status > SEPARATED, "exact")
    if objective.problem.align is not None:
        unaligned = solution.point
        solution.point = objective.problem.align(objective, unaligned, optimum.point[0])
        finish_with_newton(np.asarray((solution.point != unaligned).any(axis=1)), "exact")
    return solution


def _refit_with_bfgs(
    objective: BatchedObjective,
    optimum: Solution,
    information: Floats,
    solution: Solution,
    is_identified: Bools,
) -> None:
    """Advance `solution` in place, and set the status of the rows in which it is certain."""
    start = solution.point
    compute_change = objective.problem.compute_max_utility_change
    inverse = linalg.compute_pseudoinverse(information, optimum.metric, optimum.is_at_bound)
    first_step = take_first_step(objective, optimum, inverse[0])
    bfgs = BFGS(objective, first_step.point, first_step.inverse)
    bfgs.pass_count += first_step.pass_count
    is_regular = is_identified & (optimum.status == CONVERGED) & ~optimum.is_at_bound.any()
    directions = np.zeros_like(start)
    is_flat = np.zeros(start.shape, dtype=bool)
    unshifted = start
    if objective.problem.kernel.linear_count:
        run_float32 = partial(bfgs.run, tolerance=FLOAT32_TOLERANCE, use_float32=True)
        unshifted = run_float32(divergence_threshold=0.03, max_passes=40).point.copy()
        rows = np.flatnonzero(bfgs.decrement > FLOAT32_TOLERANCE)
        if (slow := rows[is_regular[rows]]).size:
            directions[slow], is_flat[slow] = _find_separating_directions(
                objective[slow], unshifted[slow], start[slow], information, optimum.metric
            )
            bfgs.shift_points(slow, EXTRAPOLATION_STEPS * directions[slow])
        run_float32(rows, divergence_threshold=DIVERGENCE_THRESHOLD, max_passes=15)
        bfgs.point += (SEPARATION_DISTANCE - EXTRAPOLATION_STEPS) * directions
    has_long_step = compute_change(bfgs.step * ~is_flat) > 0.3
    is_diverging = (bfgs.decrement < DIVERGENCE_THRESHOLD) & has_long_step
    bfgs.run(
        np.flatnonzero(~is_diverging),
        tolerance=DECREMENT_TOLERANCE,
        divergence_threshold=DIVERGENCE_THRESHOLD,
        max_passes=60,
    )
    end = bfgs.point + bfgs.step
    is_shifted = np.asarray(is_flat.any(axis=1))
    # If a direction is not separating, its gradient stays nonzero and the row is not accepted.
    is_accepted = is_regular & ~is_diverging & (bfgs.decrement <= DECREMENT_TOLERANCE)
    is_accepted &= compute_change(bfgs.step * ~is_flat) < 0.02
    is_accepted &= compute_change((end - start) * ~is_flat) < 12
    is_accepted &= np.all((end > objective.lower) & (end < objective.upper), axis=1)
    fallback = np.where(is_shifted[:, None], unshifted, bfgs.point)
    solution.point = np.where(is_accepted[:, None], end, fallback)
    solution.status[is_accepted] = np.where(is_shifted, SEPARATED, CONVERGED)[is_accepted]
    solution.direction[is_accepted] = SEPARATION_DISTANCE * directions[is_accepted]
    solution.is_flat[is_accepted] = is_flat[is_accepted]
    solution.pass_count = bfgs.pass_count


def _find_separating_directions(
    objective: BatchedObjective, points: Floats, start: Floats, information: Floats, metric: Floats
) -> tuple[Floats, Bools]:
    """Return the normalized direction and its parameters, for rows that diverge along one line.

    The curvature along it has shrunk. Far along it a sample's Hessian is exactly singular, which
    gives the direction to full precision without a pass over all the data.
    """
    cholesky = np.linalg.cholesky(information[0])
    whitening = np.linalg.inv(cholesky)
    ratios, vectors = linalg.eigh(whitening @ objective.estimate_information(points) @ whitening.T)
    weakest = vectors[:, :, 0]
    distances = linalg.vecdot(weakest, (points - start) @ cholesky)
    estimate = _normalize_directions(objective, (weakest * distances[:, None]) @ whitening)
    distant_information = objective.estimate_information(points + EXTRAPOLATION_STEPS * estimate)
    curvatures, vectors = linalg.eigh(linalg.scale_by_metric(distant_information, metric))
    is_single = (ratios < MIN_CURVATURE_RATIO).sum(axis=1) == 1
    is_single &= (curvatures <= linalg.FLATNESS_TOLERANCE).sum(axis=1) == 1
    basis = vectors[:, :, :1] * is_single[:, None, None]
    directions = project_on_subspace(objective, basis, metric, estimate)
    return _normalize_directions(objective, directions), find_involved_parameters(basis)


def _normalize_directions(objective: BatchedObjective, directions: Floats) -> Floats:
    """Scale each of `directions` (n, K) to a maximum utility change of 1."""
    lengths = objective.problem.compute_max_utility_change(directions)
    return np.asarray(directions / lengths.clip(1e-300)[:, None])
