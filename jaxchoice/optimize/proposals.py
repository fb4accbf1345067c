"""The proposals of `backend/importance.py`: their moments, their errors and their draw counts.

They are row arrays of a batch, so each row's proposals depend only on that row's tasks and point.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from jaxchoice.arrays import AnyArray, Bools, Floats, Ints
from jaxchoice.backend.batch import Batch
from jaxchoice.backend.blocks import floor_power_of_two
from jaxchoice.backend.importance import Integrand, compute_pilot_moments, is_adaptive
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.backend.unit_terms import evaluate_terms
from jaxchoice.core.array_keys import (
    COUNT,
    DRAW_COUNT,
    DRAW_LIMITS,
    GIVEN_COUNT,
    GIVEN_PREFIX,
    NODE_CENTER,
    NODE_DRIFT,
    NODE_LATTICE,
    NODE_ROOT,
    NODE_SEED,
    TASK_COUNT,
    WEIGHT,
)
from jaxchoice.core.problem import Problem

PROPOSAL_KEYS = (NODE_CENTER, NODE_ROOT, NODE_DRIFT, DRAW_COUNT)
LOGLIK_TOLERANCE = 0.125
"""The target of the log-likelihood's simulation error: a quarter of the promised 0.5."""
ESTIMATE_TOLERANCE = 0.035
"""The same for an estimate, in standard errors, of the promised 0.15."""
LATTICE_TOLERANCE_FACTOR = 0.02
"""A lattice converges geometrically, so far lower targets cost few more nodes."""
OPTIMIZATION_BUDGET = 2**17
MEASURE_BUDGET = 2**20
"""Tasks × draws that cost little, so small data starts with more draws than the fewest."""
MAX_PILOT_PASSES = 40
MIN_VARIATION = 0.1
"""A unit whose log-integrand has a lower variance keeps the population's draws."""
ERROR_EXPONENT = 1.5
"""The variance of an integral falls about as this power of the draws."""
MAX_GROWTH_ROUNDS = 8
ERROR_STREAM = 100
"""The first stream of the replicates. Pilots use the lower ones, and the likelihood its own."""


def count_proposal_bytes(problem: Problem) -> int:
    """Return the memory of one row's proposals, with their copies in blocks and in a pilot."""
    if not is_adaptive(problem):
        return 0
    family = cast(Integrand, problem.kernel.family)
    integral_count, dimension = family.node_shape
    column_count = 1 + dimension + family.has_drift * problem.kernel.coefficient_count
    return 4 * 8 * integral_count * dimension * column_count * problem.unit_count


def isolate_rows(objective: BatchedObjective) -> BatchedObjective:
    """Return `objective` on a new batch, with one row for each objective and no proposals."""
    batch = objective.batch
    # Keeping the batch's row count keeps the shapes of its compiled programs.
    rows = np.resize(objective.rows, max(len(objective), batch.row_count))
    arrays = {name: x[rows] for name, x in batch.row_arrays.items() if name not in PROPOSAL_KEYS}
    return replace(objective, batch=Batch(batch.blocks, arrays), rows=np.arange(len(objective)))


def reset_proposals(objective: BatchedObjective, budget: int = OPTIMIZATION_BUDGET) -> None:
    """Give every row draws from the population: the fewest, or more while within `budget`."""
    problem = objective.problem
    family = cast(Integrand, problem.kernel.family)
    row_count = max(len(objective), objective.batch.row_count)
    shape = (row_count, *family.node_shape)
    identity = np.eye(shape[-1])[..., None]
    task_counts = np.asarray(problem.arrays[TASK_COUNT]).sum(axis=0)
    task_total = max(float(task_counts @ problem.arrays[COUNT]), 1.0)
    affordable_count = min(floor_power_of_two(budget / task_total), 4096)
    if NODE_LATTICE in problem.constants:  # Its fewest nodes are accurate already.
        affordable_count = 0
    min_count = np.clip(affordable_count, *problem.constants[DRAW_LIMITS])
    arrays: dict[str, AnyArray] = {
        NODE_CENTER: np.zeros((*shape, problem.unit_count)),
        NODE_ROOT: np.tile(identity, (*shape[:2], 1, 1, problem.unit_count)),
        DRAW_COUNT: np.zeros((row_count, problem.unit_count), np.int32),
    }
    arrays[DRAW_COUNT][objective.rows] = min_count * (_get_unit_weights(objective) != 0)
    if family.has_drift:
        arrays[NODE_DRIFT] = np.zeros(
            (*shape, problem.kernel.coefficient_count, problem.unit_count)
        )
    objective.batch.update_row_arrays(arrays)


def _get_unit_weights(objective: BatchedObjective) -> Floats:
    """Return (n, units): the multiplier of each unit's log-likelihood."""
    by_row = map(objective.batch.get_row_arrays, objective.rows)
    return np.array([np.asarray(x[COUNT]) * np.asarray(x[WEIGHT]) for x in by_row], float)


def center_proposals(objective: BatchedObjective, points: Floats) -> None:
    """Match each proposal to the mean and covariance of its posterior at `points` (n, K).

    Each pass moves it to the moments of a weighted pilot sample. While few draws have all the
    weight, the weights are tempered, so the proposal narrows gradually and needs no mode.
    """
    batch = objective.batch
    draw_counts = batch.row_arrays[DRAW_COUNT]
    is_active = np.zeros(draw_counts.shape, bool)
    is_active[objective.rows] = draw_counts[objective.rows] > 0
    untempered_counts = np.zeros(draw_counts.shape, int)
    coefficients = objective.problem.expand_to_coefficients(points)
    for stream in range(1, MAX_PILOT_PASSES + 1):
        if not (indices := np.flatnonzero(is_active[objective.rows].any(axis=1))).size:
            break
        batch.update_row_arrays({DRAW_COUNT: is_active.astype(np.int32)})
        rows = objective.rows[indices]
        results = batch.evaluate_rows_per_unit(compute_pilot_moments, points[indices], rows, stream)
        for k, row in enumerate(rows):
            units = np.flatnonzero(is_active[row])
            pilot = {name: np.moveaxis(x[k], -1, 0)[units] for name, x in results.items()}
            proposals = {name: np.moveaxis(x[row], -1, 0) for name, x in batch.row_arrays.items()}
            is_moved = _match_moments(proposals, units, pilot, coefficients[indices[k]])
            is_untempered = (pilot["power"] == 1).all(axis=1)
            untempered_counts[row, units] += is_untempered
            is_close = is_untempered & (pilot["effective_share"] > 0.5).all(axis=1)
            is_active[row, units] = is_moved & ~is_close & (untempered_counts[row, units] < 3)
    batch.update_row_arrays({DRAW_COUNT: draw_counts})


def _match_moments(
    proposals: Mapping[str, AnyArray], units: Ints, pilot: Mapping[str, Floats], params: Floats
) -> Bools:
    """Write the moments of `pilot` to the `units` of `proposals`; return which ones changed.

    Both have units on the first axis.
    """
    is_centered = proposals[NODE_CENTER][units].any(axis=(1, 2))
    is_moved = is_centered | ~(pilot["variation"] < MIN_VARIATION).all(axis=1)
    is_moved &= np.isfinite(pilot["covariance"]).all(axis=(1, 2, 3))
    units = units[is_moved]
    variances, directions = np.linalg.eigh(pilot["covariance"][is_moved])
    proposals[NODE_ROOT][units] = directions * np.sqrt(variances.clip(1e-16, 9.0))[:, :, None]
    center = pilot["mean"][is_moved]
    if "drift" in pilot:
        drift = np.nan_to_num(pilot["drift"][is_moved], posinf=0.0, neginf=0.0)
        drift *= (pilot["power"][is_moved] == 1)[..., None, None]
        proposals[NODE_DRIFT][units] = drift
        center = center - drift @ params
    proposals[NODE_CENTER][units] = center
    return np.asarray(is_moved)


class SimulationError(NamedTuple):
    """The mean squared errors of one row's log-likelihood and K estimates, by group of units.

    A group is the units that have the same draws, so that their errors add.
    """

    squares: Floats
    """(1 + K, groups). The estimates' are in squared standard errors."""
    group_indices: Ints
    """(units,)"""

    @property
    def totals(self) -> Floats:
        """(1 + K,): the root mean squared errors."""
        return np.asarray(np.sqrt(self.squares.sum(axis=1)))


def estimate_errors(
    objective: BatchedObjective, points: Floats, breads: Floats | None = None, attempt: int = 0
) -> list[SimulationError]:
    """Estimate each row's errors from independent replicates of its draws.

    A Newton step with `breads` (n, K, K) maps the scores' errors to the estimates'; without them
    only the log-likelihood's is returned. Each `attempt` has its own replicates.
    """
    from scipy.sparse import csr_array

    problem = objective.problem
    group_indices = np.unique(problem.arrays[NODE_SEED], return_inverse=True)[1]
    membership = csr_array(
        (np.ones(len(group_indices)), (group_indices, range(problem.unit_count)))
    )
    replicate_count = int(np.clip(800 // membership.shape[0], 3, 8))
    score_count = 0 if breads is None else points.shape[1]
    streams = [ERROR_STREAM + 8 * attempt + k for k in range(replicate_count)]
    replicates = (evaluate_terms(objective.batch, points, objective.rows, x) for x in streams)
    terms = np.stack(
        [np.hstack([x.logliks[:, None], x.scores[:, :score_count]]) for x in replicates]
    )
    terms = np.nan_to_num(terms - terms.mean(axis=0), posinf=0.0, neginf=0.0)
    terms /= np.sqrt(replicate_count - 1)
    errors = []
    for k, weights in enumerate(_get_unit_weights(objective)):
        deviations = terms[:, k]
        if breads is not None:
            std_errors = np.sqrt(abs(np.diagonal(breads[k]))).clip(1e-150)
            deviations[:, 1:] = (breads[k] / std_errors[:, None]) @ deviations[:, 1:]
        squares = sum((membership @ (x * weights).T).T ** 2 for x in deviations)
        # The logarithm of an unbiased integral has a bias of minus half its variance.
        covariances = (deviations * deviations[:, :1]).sum(axis=0) * weights
        biases = covariances.sum(axis=1) * np.where(np.arange(1 + score_count), 1.0, 0.5)
        shares = membership @ covariances[0] / max(covariances[0].sum(), 1e-300)
        errors.append(SimulationError(squares + np.outer(biases**2, shares), group_indices))
    return errors


def grow_draw_counts(
    objective: BatchedObjective, errors: list[SimulationError], tolerances: Floats
) -> Bools:
    """Add draws where they lower `errors` most for their cost; return the rows that got more.

    `tolerances` has one target for each of an error's `totals`.
    """
    if NODE_LATTICE in objective.problem.constants:
        tolerances = LATTICE_TOLERANCE_FACTOR * tolerances
    draw_counts = objective.batch.row_arrays[DRAW_COUNT].copy()
    max_count = objective.problem.constants[DRAW_LIMITS][1]
    has_grown = np.zeros(len(objective), bool)
    for k, (row, error) in enumerate(zip(objective.rows, errors, strict=True)):
        if (error.totals <= tolerances).all():
            continue
        counts = np.zeros(error.squares.shape[1])
        np.maximum.at(counts, error.group_indices, draw_counts[row])
        shares = error.squares / tolerances[:, None] ** 2
        factors = _choose_growth_factors(shares, counts, max_count)
        has_grown[k] = (factors > 1).any()
        grown = (counts * factors)[error.group_indices]
        draw_counts[row] = np.where(draw_counts[row] > 0, grown, 0)
    objective.batch.update_row_arrays({DRAW_COUNT: draw_counts})
    return has_grown


def _choose_growth_factors(shares: Floats, counts: Floats, max_count: int) -> Floats:
    """Return powers of two (groups,) that bring each row of `shares` to a sum below 1.

    The cheapest allocation equates the marginal gains, whose common value is found by bisection.
    """
    is_used = counts > 0
    counts = counts.clip(1)
    # A group's own estimate has few degrees of freedom, so it is shrunk toward the typical one.
    at_one_draw = shares * counts**ERROR_EXPONENT
    typical = np.median(at_one_draw[:, is_used], axis=1, keepdims=True) / counts**ERROR_EXPONENT
    shares = (0.8 * shares + 0.4 * typical) * is_used
    totals = shares.sum(axis=1)
    gains = np.log2(((totals / totals.max()) ** 2 @ shares / counts).clip(1e-300))
    exponents = (gains - gains.max()) / (1 + ERROR_EXPONENT)
    max_exponents = np.log2(max_count / counts).clip(0, 4) * is_used

    def compute_factors(offset: float) -> Floats:
        return np.asarray(2 ** np.floor(exponents + offset).clip(0, max_exponents))

    # Groups at the limit may exceed the target alone. The others then only get a small part of it.
    targets = np.maximum(0.7, 1.3 * shares @ compute_factors(np.inf) ** -ERROR_EXPONENT)
    low = 0.0
    high = 32.0
    for _ in range(12):
        middle = (low + high) / 2
        if (shares @ compute_factors(middle) ** -ERROR_EXPONENT <= targets).all():
            high = middle
        else:
            low = middle
    return compute_factors(high)


class MeasuredBatch(Batch):
    """A batch whose proposals suit the log-likelihood at `points`, which has `loglik_errors`."""

    points: Floats
    loglik_errors: Floats
    source: BatchedObjective
    """The objective from which it was made, with the proposals of the optimization."""


def adapt_to_points(objective: BatchedObjective, points: Floats) -> BatchedObjective:
    """Return `objective` with new proposals that make its measures accurate at `points` (n, K).

    They start from the population, so equal data and points give equal measures after any history.
    """
    if not is_adaptive(objective.problem):
        return objective
    if isinstance(objective.batch, MeasuredBatch) and np.array_equal(
        objective.batch.points, points
    ):
        return objective
    adapted = isolate_rows(objective)
    batch = MeasuredBatch(adapted.batch.blocks, adapted.batch.row_arrays)
    adapted = replace(adapted, batch=batch)
    reset_proposals(adapted, MEASURE_BUDGET)
    center_proposals(adapted, points)
    batch.points = points
    batch.source = objective
    batch.loglik_errors = np.zeros(len(points))
    rows = np.arange(len(points))
    for attempt in range(MAX_GROWTH_ROUNDS):
        errors = estimate_errors(adapted[rows], points[rows], attempt=attempt)
        batch.loglik_errors[rows] = [error.totals[0] for error in errors]
        rows = rows[grow_draw_counts(adapted[rows], errors, np.array([LOGLIK_TOLERANCE]))]
        if not rows.size:
            break
    if GIVEN_COUNT in batch.row_arrays:
        given = isolate_rows(adapted)
        given.batch.update_row_arrays({TASK_COUNT: batch.row_arrays[GIVEN_COUNT]})
        proposals = fit_static_proposals(given, points)
        batch.update_row_arrays({GIVEN_PREFIX + name: x for name, x in proposals.items()})
    return adapted


def fit_static_proposals(objective: BatchedObjective, points: Floats) -> dict[str, Floats]:
    """Return the posteriors' centers and roots (rows, ..., units) at `points`, without a drift."""
    reset_proposals(objective)
    center_proposals(objective, points)
    arrays = objective.batch.row_arrays
    center = arrays[NODE_CENTER].copy()
    if NODE_DRIFT in arrays:
        coefficients = objective.problem.expand_to_coefficients(points)
        drift = arrays[NODE_DRIFT][objective.rows]
        center[objective.rows] += np.einsum("rkdpu,rp->rkdu", drift, coefficients)
    return {NODE_CENTER: center, NODE_ROOT: arrays[NODE_ROOT]}
