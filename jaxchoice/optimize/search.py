"""The global search for the most first-choice hits, which follows the continuation.

With near-deterministic probabilities, the hit rate counts the tasks whose chosen alternative has a
positive margin over every other. Margins are linear in the parameters: exactly for a logit, and to
first order otherwise. The final candidates, with the local optimum among them, are compared by the
model's hit rate on all the data, so the search never lowers it.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxchoice.arrays import Floats, Ints
from jaxchoice.backend import quantities
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.core.array_keys import CHOSEN
from jaxchoice.optimize.active_set import compute_projector
from jaxchoice.optimize.annealing import search_by_annealing
from jaxchoice.optimize.exact import maximize_accuracy
from jaxchoice.optimize.margins import (
    Margins,
    build_linear_margins,
    compute_task_weights,
    compute_utility_slopes,
    has_linear_margins,
)
from jaxchoice.optimize.objectives import HitRate
from jaxchoice.optimize.population import search_by_population
from jaxchoice.optimize.solution import SEPARATED, Solution

MAX_MARGIN_COUNT = 20_000
"""The default search's limit. Above it, `search=True` uses the tasks whose margin is nearest 0."""
MAX_SEARCH_PARAMETERS = 50
ROWS_PER_SEARCH = 128
"""The number of rows whose margins are in memory at once."""
PATH_FACTORS = np.array([1.0, 1e2, 1e4, 1e6, 1e8])
"""The multipliers by which an earlier point of the path is sharpened."""


def search_hit_rate(
    objective: BatchedObjective, path: Sequence[Solution], spec: HitRate, seed: int
) -> Solution:
    """Improve the last solution of `path`, which starts at the likelihood's, as `spec` says."""
    is_penalized = objective.l1 is not None or objective.l2 is not None
    solution: Solution = path[-1][np.arange(len(objective))]
    if spec.search is False or (is_penalized and not spec.search and not spec.exact):
        return solution
    if objective.problem.sharpening_mask.any():
        rows = np.flatnonzero(solution.status <= SEPARATED)
        if not spec.search:
            rows = rows[[_is_affordable(objective, row) for row in rows.tolist()]]
        centers = path[0].point - path[0].direction
        for start in range(0, len(rows), ROWS_PER_SEARCH):
            batch_rows = rows[start : start + ROWS_PER_SEARCH]
            margins = _build_margins(objective, batch_rows, centers, solution.point)
            projectors = _restrict_to_active_set(objective, solution, margins)
            points = _search_margins(objective, margins, centers, bool(spec.search), seed)
            points |= {row: points[row] @ projectors[row] for row in points.keys() & projectors}
            _keep_best_points(objective, solution, _add_separation(objective, solution, points))
        _keep_best_points(objective, solution, _find_better_points(objective, solution, path))
    return maximize_accuracy(objective, solution, spec.timeout) if spec.exact else solution


def _is_affordable(objective: BatchedObjective, row: int) -> bool:
    """Whether the default search runs on `row`. Only that row's own tasks decide it."""
    problem = objective.problem
    if not problem.kernel.linear_count or problem.sharpening_mask.sum() > MAX_SEARCH_PARAMETERS:
        return False
    arrays = objective.batch.get_row_arrays(int(objective.rows[row]))
    task_count = np.count_nonzero(compute_task_weights(arrays))
    return bool(task_count * (len(arrays[CHOSEN]) - 1) <= MAX_MARGIN_COUNT)


def _build_margins(
    objective: BatchedObjective, rows: Ints, centers: Floats, points: Floats
) -> dict[int, Margins]:
    """Return the margins by row, without any offset: a sharpened point outweighs it."""
    problem = objective.problem
    if not has_linear_margins(problem) or not all(_is_affordable(objective, x) for x in rows):
        return {
            row: _linearize_margins(objective[np.array([row])], centers[row], points[row])
            for row in rows
        }
    slopes = compute_utility_slopes(problem)[:-1][problem.sharpening_mask]
    get_arrays = objective.batch.get_row_arrays
    return {row: build_linear_margins(slopes, get_arrays(int(objective.rows[row]))) for row in rows}


def _restrict_to_active_set(
    objective: BatchedObjective, solution: Solution, margins: dict[int, Margins]
) -> dict[int, Floats]:
    """Confine `margins`, in place, to the constraints that are active at `solution`.

    Returns each row's matrix, by which a searched point is multiplied to satisfy them.
    """
    problem = objective.problem
    if problem.feasible_region is None:
        return {}
    mask = problem.sharpening_mask
    scale = problem.scale[mask]
    is_at_bound = solution.is_at_bound | ~mask
    scaled = compute_projector(problem, solution.point, problem.scale**2, is_at_bound)
    projectors = {row: scale[:, None] * scaled[row][np.ix_(mask, mask)] / scale for row in margins}
    for row, original in margins.items():
        slopes = np.tensordot(projectors[row], original.slopes, 1) * original.is_rival
        margins[row] = Margins.from_slopes(slopes, original.weights, original.tie_penalties)
    return projectors


def _search_margins(
    objective: BatchedObjective,
    margins: Mapping[int, Margins],
    centers: Floats,
    should_anneal: bool,
    seed: int,
) -> dict[int, Floats]:
    """Return, by row, sharpened candidates (n, sharpening parameters)."""
    problems = {}
    whitenings = {}
    starts = {}
    for row in [row for row, x in margins.items() if x.weights.size]:
        whitened, whitenings[row] = margins[row].whiten()
        if (merged := whitened.merge_tasks()).weights.size:
            problems[row] = merged
            center = centers[row, objective.problem.sharpening_mask]
            start = whitenings[row] @ margins[row].multiply_by_moments(center)
            starts[row] = start / max(float(np.linalg.norm(start)), 1e-300)
    results = search_by_population(list(problems.values()), list(starts.values()), seed)
    candidates = {}
    for row, points in zip(problems, results, strict=True):
        if should_anneal and points.shape[1] > 1:
            annealed = search_by_annealing(problems[row], points[0], seed)
            candidates[row] = np.concatenate([points, annealed]) @ whitenings[row]
        else:
            candidates[row] = points @ whitenings[row]
    return {row: margins[row].sharpen_points(points) for row, points in candidates.items()}


def _linearize_margins(objective: BatchedObjective, center: Floats, current: Floats) -> Margins:
    """Return the margins of one row, to first order at `center` in the sharpening parameters."""
    problem = objective.problem
    row = int(objective.rows[0])
    arrays = objective.batch.get_row_arrays(row)
    weights = compute_task_weights(arrays)
    chosen = np.asarray(arrays[CHOSEN]).reshape(-1, len(weights)).argmax(axis=0)[None]

    def compute_margins(point: Floats, tasks: Ints) -> Floats:
        """Return (J, tasks): the chosen log-probability minus each slot's."""
        logs = objective.batch.evaluate_per_unit(quantities.compute_log_probabilities, point, row)
        logs = logs.reshape(-1, len(weights))[:, tasks]
        with np.errstate(invalid="ignore"):
            margins = np.take_along_axis(logs, chosen[:, tasks], axis=0) - logs
        return np.where(np.isfinite(margins), margins, 0.0)

    tasks = np.flatnonzero(weights > 0)
    margins = compute_margins(current, tasks)
    distances = abs(np.where(margins == 0, np.inf, margins).min(axis=0))
    tasks = np.sort(tasks[np.argsort(distances)[: max(MAX_MARGIN_COUNT // len(margins), 500)]])
    baseline = compute_margins(center, tasks)
    steps = np.diag(0.1 / problem.scale)[problem.sharpening_mask]
    slopes = np.stack([(compute_margins(center + x, tasks) - baseline) / x.max() for x in steps])
    magnitudes = abs(slopes / problem.scale[problem.sharpening_mask, None, None]).max(axis=0)
    return Margins.from_slopes(slopes * (magnitudes > 1e-9 * magnitudes.max()), weights[tasks])


def _add_separation(
    objective: BatchedObjective, solution: Solution, searched: Mapping[int, Floats]
) -> dict[int, Floats]:
    """Complete the `searched` values to points (n, K) that keep their row's diverging direction."""
    problem = objective.problem
    candidates = {}
    for row, values in searched.items():
        points = np.tile(solution.point[row], (len(values), 1))
        points[:, problem.sharpening_mask] = values
        # Diverging parameters must stay far larger than the others, which loses no hit.
        multiples = problem.compute_max_utility_change(points)[:, None] / 10
        candidates[row] = points + multiples * solution.direction[row]
    return candidates


def _find_better_points(
    objective: BatchedObjective, solution: Solution, path: Sequence[Solution]
) -> dict[int, Floats]:
    """Return, by row, sharpened copies of the points of `path` with a rate above `solution`'s."""
    points = np.stack([*(x.point for x in path), solution.point], axis=1)
    row_count, point_count, size = points.shape
    measures = objective.repeat_rows(point_count).compute_measures(points.reshape(-1, size))
    rates = np.stack([measures["accuracy"], measures["hit_rate"]]).reshape(2, row_count, -1)
    is_better = np.asarray((rates > rates[..., -1:] + 1e-9).any(axis=0))
    multipliers = np.where(objective.problem.sharpening_mask, PATH_FACTORS[:, None], 1.0)
    return {
        row: np.concatenate(multipliers[:, None] * points[row, is_better[row]])
        for row in np.flatnonzero(is_better.any(axis=1) & (solution.status <= SEPARATED)).tolist()
    }


def _keep_best_points(
    objective: BatchedObjective, solution: Solution, candidates: Mapping[int, Floats]
) -> None:
    """Replace each row's point, in place, by the first of its `candidates` with the best rate."""
    if not candidates:
        return
    groups = [np.concatenate([solution.point[[row]], x]) for row, x in candidates.items()]
    rows = np.repeat(list(candidates), list(map(len, groups)))
    repeated = objective[rows]
    points = repeated.project_points(np.concatenate(groups))
    rates = np.nan_to_num(repeated.compute_measures(points)["hit_rate"])
    for row in candidates:
        indices = np.flatnonzero(rows == row)
        if best_index := (rates[indices] >= rates[indices].max() - 1e-9).argmax():
            solution.point[row] = points[indices[best_index]]
