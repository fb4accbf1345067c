"""Maximum likelihood with adaptive importance sampling.

1. Each start is optimized roughly, on a few draws from the population.
2. From the best distinct optima, centering the proposals alternates with BFGS until the point
   moves by less than about a standard error. The best result continues.
3. Draws are added until the estimates' simulation error is within its tolerance.
4. Newton's method finishes on those draws, which no longer change, and gives the status.
"""

from dataclasses import replace

import numpy as np

from jaxchoice.arrays import Bools, Floats, Ints
from jaxchoice.backend.batch import Batch
from jaxchoice.backend.blocks import Blocks
from jaxchoice.backend.importance import compute_pilot_moments
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.core.array_keys import DRAW_COUNT, DRAW_LIMITS
from jaxchoice.optimize import linalg, proposals
from jaxchoice.optimize.convergence import classify_convergence
from jaxchoice.optimize.metric import compute_metric
from jaxchoice.optimize.solution import LikelihoodResult
from jaxchoice.optimize.start_points import generate_start_points, run_relaxed_bfgs

ROUGH_TOLERANCE = 0.01
"""The decrement at which optima are compared and proposals are centered again."""
FINAL_TOLERANCE = 2e-10
MAX_CENTERING_ROUNDS = 12
MAX_CENTERED_GAIN = 1.0
"""Proposals still suit an optimum whose log-likelihood is at most this above their center's."""
MAX_FINALISTS = 3
FINALIST_MARGIN = 10.0
"""A rough optimum further than this below the best log-likelihood is discarded."""


def maximize_adaptively(
    objective: BatchedObjective, seed: int, start: Floats | None = None
) -> LikelihoodResult:
    """Maximize from `start` (n, K) or the problem's starts, and give the batch the proposals."""
    adapted = proposals.isolate_rows(objective)
    problem = objective.problem
    proposals.reset_proposals(adapted)
    adapted.batch.precompile_per_unit(compute_pilot_moments, len(adapted))
    starts = generate_start_points(adapted, seed) if start is None else start[:, None]
    point, origin, start_values = _select_optimum(adapted, starts, is_cold=start is None)
    if problem.canonicalize is not None:
        canonical = problem.canonicalize(adapted, point)
        origin = problem.canonicalize(adapted, origin)
        if not np.allclose(canonical, point):  # The proposals belong to the old labels.
            proposals.reset_proposals(adapted)
            point = _center_and_optimize(adapted, canonical)[0]
    metric = compute_metric(adapted, adapted.compute_outer_scores(origin), origin)
    point = _grow_and_optimize(adapted, point, metric)
    solution, information = classify_convergence(
        adapted, point, metric, origin=origin, tolerance=1e-9
    )
    if np.array_equal(objective.rows, adapted.rows):
        objective.batch.update_row_arrays(adapted.batch.row_arrays)
    return LikelihoodResult(solution, information, start_values)


def _select_optimum(
    objective: BatchedObjective, starts: Floats, *, is_cold: bool
) -> tuple[Floats, Floats, Floats]:
    """Run steps 1 and 2 from `starts` (n, starts, K), leaving the proposals of the best points.

    Returns those points, their starts, and the value that each start reached if there are several.
    """
    starts = starts.clip(objective.lower[:, None], objective.upper[:, None])
    optima = starts.copy()
    values = np.zeros(starts.shape[:2])
    for k in range(starts.shape[1] if is_cold else 0):
        optima[:, k] = optimize_roughly(objective, starts[:, k])
        values[:, k] = objective.evaluate(optima[:, k]).value
    rows = np.arange(len(objective))
    best_indices = values.argmax(axis=1)
    best_points, best_values = _center_and_optimize(objective, optima[rows, best_indices])
    is_pending = values > values.max(axis=1, keepdims=True) - FINALIST_MARGIN
    is_equal = _find_equal_optima(objective, optima, best_indices)
    final_values = np.where(is_equal, best_values[:, None], np.nan)
    for _ in range(MAX_FINALISTS - 1):
        is_pending &= ~is_equal
        if not (rows := np.flatnonzero(is_pending.any(axis=1))).size:
            break
        indices = np.where(is_pending, values, -np.inf).argmax(axis=1)
        is_equal = _find_equal_optima(objective, optima, indices) & is_pending
        rival = proposals.isolate_rows(objective[rows])
        proposals.reset_proposals(rival)
        points, rival_values = _center_and_optimize(rival, optima[rows, indices[rows]])
        final_values[rows] = np.where(is_equal[rows], rival_values[:, None], final_values[rows])
        is_better = rival_values > best_values[rows]
        rows = rows[is_better]
        best_points[rows] = points[is_better]
        best_values[rows] = rival_values[is_better]
        best_indices[rows] = indices[rows]
        arrays = objective.batch.row_arrays
        for name in arrays.keys() & proposals.PROPOSAL_KEYS:
            arrays[name][rows] = rival.batch.row_arrays[name][np.flatnonzero(is_better)]
        objective.batch.update_row_arrays({})
    shortfalls = values.max(axis=1, keepdims=True) - values
    final_values = np.where(np.isnan(final_values), best_values[:, None] - shortfalls, final_values)
    origin = starts[np.arange(len(objective)), best_indices]
    return best_points, origin, final_values if starts.shape[1] > 1 else final_values[:, :0]


def optimize_roughly(objective: BatchedObjective, start: Floats) -> Floats:
    """Run step 1 from `start` (n, K). Spreads that start at 0 are released only after the rest."""
    problem = objective.problem
    is_spread = np.array([x.role == "spread" for x in problem.free_parameters], bool)
    is_zero = is_spread & (start == 0) & (objective.upper > 0)
    if is_zero.any():
        restricted = objective.fix_parameters(is_zero, start)
        start = run_relaxed_bfgs(restricted, start, None, ROUGH_TOLERANCE)
        start = np.where(is_zero, 0.1 * problem.start, start)
    return run_relaxed_bfgs(objective, start, None, ROUGH_TOLERANCE)


def _find_equal_optima(objective: BatchedObjective, optima: Floats, indices: Ints) -> Bools:
    """Return (n, starts): the `optima` (n, starts, K) that are near the one at `indices` (n,)."""
    problem = objective.problem
    if problem.canonicalize is not None:
        optima = np.stack([problem.canonicalize(objective, x) for x in optima.swapaxes(0, 1)], 1)
    reference = optima[np.arange(len(optima)), indices][:, None] * problem.scale
    is_near = abs(optima * problem.scale - reference) < 0.5 + 0.3 * abs(reference)
    return np.asarray(is_near.all(axis=2))


def _center_and_optimize(objective: BatchedObjective, points: Floats) -> tuple[Floats, Floats]:
    """Alternate centering and BFGS from `points` (n, K); return the optima and their values."""
    points = points.copy()
    values = np.zeros(len(points))
    rows = np.arange(len(points))
    for _ in range(MAX_CENTERING_ROUNDS):
        active = objective[rows]
        proposals.center_proposals(active, points[rows])
        centered_values = active.evaluate(points[rows]).value
        points[rows] = run_relaxed_bfgs(active, points[rows], None, ROUGH_TOLERANCE)
        values[rows] = active.evaluate(points[rows]).value
        if not (rows := rows[values[rows] > centered_values + MAX_CENTERED_GAIN]).size:
            break
    return points, values


def _grow_and_optimize(objective: BatchedObjective, points: Floats, metric: Floats) -> Floats:
    """Run step 3 from `points` (n, K), and return the optima on the final draws."""
    points = points.copy()
    information = objective.evaluate(points, "exact").information
    min_count, max_count = objective.problem.constants[DRAW_LIMITS]
    tolerances = np.append(np.inf, np.full(points.shape[1], proposals.ESTIMATE_TOLERANCE))
    rows = np.arange(len(points))
    for attempt in range(proposals.MAX_GROWTH_ROUNDS if min_count < max_count else 0):
        is_at_bound = (points == objective.lower) | (points == objective.upper)
        curvature = linalg.reflect_negative_curvature(information[rows], metric[rows])
        breads = linalg.compute_pseudoinverse(curvature, metric[rows], is_at_bound[rows])
        errors = proposals.estimate_errors(objective[rows], points[rows], breads, attempt)
        has_grown = proposals.grow_draw_counts(objective[rows], errors, tolerances)
        is_far = np.array([error.totals[1:].max(initial=0.0) > 0.2 for error in errors])
        if (far_rows := rows[has_grown & is_far]).size:
            # The optimum and its curvature may then be artifacts of the draws.
            points[far_rows] = _center_and_optimize(objective[far_rows], points[far_rows])[0]
            evaluation = objective[far_rows].evaluate(points[far_rows], "exact")
            information[far_rows] = evaluation.information
        if not (rows := rows[has_grown]).size:
            break
    return run_relaxed_bfgs(objective, points, information, FINAL_TOLERANCE)


def share_proposals(objective: BatchedObjective) -> BatchedObjective:
    """Make the proposals of a one-row `objective` the default of other batches on its data.

    A bootstrap's rows then start at the full sample's optimum with the same draws.
    """
    batch = objective.batch
    if DRAW_COUNT not in batch.row_arrays:
        return objective
    problem = replace(objective.problem, arrays=batch.get_row_arrays(0))
    return replace(objective, batch=Batch(Blocks(problem, batch.blocks.device), batch.row_arrays))
