"""`HitRate(exact=True)`: from a problem to `Margins`, and from their maximum back to parameters.

Offsets, fixed parameters and nonzero bounds make the score depend on a point's length. The search
is then over (t · parameters, t) with t > 0, in which the margins and the bounds are homogeneous.
"""

import time
from dataclasses import replace

import numpy as np

from jaxchoice.arrays import Bools, Floats
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.core.constraints import normalize_rows
from jaxchoice.errors import ChoiceError
from jaxchoice.optimize.branch_and_bound import BranchAndBound
from jaxchoice.optimize.margins import (
    MARGIN_TOLERANCE,
    Margins,
    build_linear_margins,
    compute_utility_slopes,
    has_linear_margins,
)
from jaxchoice.optimize.solution import Solution

MAX_SLOPE_COUNT = 10_000_000
MAX_EXACT_PARAMETERS = 100
STRICT_TIE_PENALTY = 1e30
"""The tie penalty of a strict inequality, for which a margin of 0 is a miss."""


def require_exact_search(objective: BatchedObjective) -> None:
    """Raise a `ChoiceError` unless branch and bound can maximize the problem's accuracy."""
    problem = objective.problem
    if not has_linear_margins(problem):
        raise ChoiceError(
            "exact=True needs a logit, a ranked logit or a binary model whose utility is linear in "
            "its parameters, without `scale`. For this model use jc.HitRate(search=True)."
        )
    size = len(problem.free_parameters)
    slope_count = size * problem.kernel.slot_count * problem.unit_count
    if size > MAX_EXACT_PARAMETERS or slope_count > MAX_SLOPE_COUNT:
        raise ChoiceError(
            f"exact=True takes up to {MAX_EXACT_PARAMETERS} parameters and {MAX_SLOPE_COUNT:,} "
            f"values (parameters × alternatives × tasks), and this model has {size:,} and "
            f"{slope_count:,}. Use jc.HitRate(search=True)."
        )


def maximize_accuracy(objective: BatchedObjective, start: Solution, timeout: float) -> Solution:
    """Improve each row of `start` for up to `timeout` seconds, and set its `accuracy_bound`."""
    if objective.l1 is not None or objective.l2 is not None:
        raise ChoiceError("A penalty does not change the exact maximum. Omit `penalty` or `exact`.")
    solution: Solution = start[np.arange(len(objective))]
    utility_slopes = compute_utility_slopes(objective.problem)
    measures = objective.compute_measures(start.point)
    for row in np.flatnonzero(np.isfinite(measures["accuracy"])):
        deadline = time.monotonic() + timeout
        single = objective[np.array([row])]
        arrays = objective.batch.get_row_arrays(int(objective.rows[row]))
        margins = build_linear_margins(utility_slopes, arrays)
        total = measures["tasks"][row]
        accuracy = measures["accuracy"][row]
        points, hit_bound = _search_row(single, margins, accuracy * total, deadline)
        if len(points):
            points = single.repeat_rows(len(points)).project_points(points)
            candidates = np.concatenate([start.point[[row]], points])
            scores = single.repeat_rows(len(candidates)).compute_measures(candidates)
            is_best = scores["accuracy"] >= np.nanmax(scores["accuracy"]) - 1e-12
            best_index = np.argmax(np.where(is_best, scores["hit_rate"], -1.0))
            solution.point[row] = candidates[best_index]
            solution.is_at_bound[row] = candidates[best_index] <= single.lower[0]
            solution.is_at_bound[row] |= candidates[best_index] >= single.upper[0]
        solution.accuracy_bound[row] = hit_bound / total
    return solution


def _search_row(
    objective: BatchedObjective, margins: Margins, hits: float, deadline: float
) -> tuple[Floats, float]:
    """Return scalings (n, K) of any point with more than `hits`, and the bound on the hits."""
    size = len(margins.slopes) - 1
    if not margins.weights.size or not size:
        return np.empty((0, size)), hits
    rows, is_equality = _build_constraints(objective)
    is_affine = bool(margins.slopes[-1].any() or rows[:, -1].any())
    if not is_affine:
        margins = replace(margins, slopes=margins.slopes[:-1])
    basis = _find_null_space(rows[is_equality, : len(margins.slopes)], objective.problem.scale)
    constraints = rows[~is_equality, : len(margins.slopes)]
    penalties = np.zeros(len(constraints))
    if is_affine:
        constraints = np.concatenate([constraints, np.eye(size + 1)[-1:]])
        penalties = np.append(penalties, STRICT_TIE_PENALTY)
    reduced = _restrict_margins(margins, basis) if is_equality.any() else margins
    if not reduced.weights.size:
        return np.empty((0, size)), hits
    constraints = _multiply_exactly(basis, constraints.T).T
    is_binding = constraints.any(axis=1)
    whitened, whitening, constraint_weight = _whiten_with_constraints(
        reduced, constraints[is_binding], penalties[is_binding]
    )
    device = objective.batch.blocks.device
    result = BranchAndBound(whitened, hits + constraint_weight, deadline, device).run()
    hit_bound = result.bound - constraint_weight
    if result.point is None:
        return np.empty((0, size)), hit_bound
    point = result.point[None] @ whitening @ basis
    if is_affine:
        return point[:, :-1] / point[:, -1:], hit_bound
    # Only small utilities keep a tie exact in floating point.
    small = point / max(abs(margins.evaluate(point)).max(), 1e-300)
    return np.concatenate([margins.sharpen_points(point), small]), hit_bound


def _build_constraints(objective: BatchedObjective) -> tuple[Floats, Bools]:
    """Return the rows g (n, K + 1) of g · (parameters, 1) ≥ 0, and which of them are equalities."""
    identity = np.eye(objective.lower.shape[1])
    rows = np.block([[identity, -objective.lower.T], [-identity, objective.upper.T]])
    rows = rows[np.isfinite(rows[:, -1])]
    is_equality = np.zeros(len(rows), dtype=bool)
    if (region := objective.problem.feasible_region) is not None:
        rows = np.concatenate([rows, np.column_stack([region.matrix, -region.limits])])
        is_equality = np.append(is_equality, region.is_equality)
    return rows, is_equality


def _find_null_space(equalities: Floats, scale: Floats) -> Floats:
    """Return a basis (r, size) of the points that satisfy `equalities` (n, size)."""
    size = equalities.shape[1]
    if not len(equalities):
        return np.eye(size)
    scale = np.append(scale, 1.0)[:size]
    _, values, vectors = np.linalg.svd(normalize_rows(equalities / scale))
    vectors = vectors[np.count_nonzero(values > MARGIN_TOLERANCE) :]
    return np.asarray(np.where(abs(vectors) > 1e-14, vectors, 0.0) / scale)


def _multiply_exactly(basis: Floats, values: Floats) -> Floats:
    """Return `basis` · `values` along their first axis, with 0 where the terms cancel."""
    product = np.tensordot(basis, values, 1)
    return np.where(abs(product) > 1e-12 * np.tensordot(abs(basis), abs(values), 1), product, 0.0)


def _restrict_margins(margins: Margins, basis: Floats) -> Margins:
    """Return `margins` in the coordinates of `basis`, where more rivals may always be tied."""
    slopes = _multiply_exactly(basis, margins.slopes) * margins.is_rival
    tie_counts = (margins.is_rival & ~slopes.any(axis=0)).sum(axis=0)
    shares = 1 / (1 + tie_counts * margins.tie_penalties)
    reduced = Margins.from_slopes(slopes, margins.weights * shares, margins.tie_penalties * shares)
    return replace(reduced, constant=reduced.constant + margins.constant)


def _whiten_with_constraints(
    margins: Margins, constraints: Floats, penalties: Floats
) -> tuple[Margins, Floats, float]:
    """Add each constraint, with its tie penalty, as a task that outweighs all others; whiten.

    Returns the margins, their whitening, and the total weight of the constraints.
    """
    rival_count, task_count = margins.is_rival.shape
    # In the whitening, a constraint counts as a task of average weight and magnitude.
    scales = np.sqrt(np.square(margins.matrix).mean(axis=1))
    scales[scales == 0] = 1.0
    constraints = constraints / np.linalg.norm(constraints / scales, axis=1, keepdims=True)
    is_first = np.tile(np.arange(rival_count)[:, None] == 0, len(constraints))
    whitened, whitening = Margins(
        np.concatenate([margins.slopes, constraints.T[:, None].repeat(rival_count, 1)], axis=-1),
        np.concatenate([margins.is_rival, is_first], axis=-1),
        np.append(margins.weights, np.full(len(constraints), margins.weights.mean())),
        np.append(margins.tie_penalties, penalties),
        margins.constant,
    ).whiten()
    weights = whitened.weights.copy()
    weights[task_count:] = 2 * margins.weights.sum()
    merged = replace(whitened, weights=weights).merge_tasks()
    return merged, whitening, float(weights[task_count:].sum())
