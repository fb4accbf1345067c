"""Newton steps and inverse information under linear constraints, for many rows at once.

On an active set the feasible points are θ = Nz + b, where N spans the null space of the active
constraints. That change of variables is made for each row and step, and not once for the problem,
so any number of inequalities is allowed and the lasso keeps its exact zeros in θ.
"""

import numpy as np

from jaxchoice.arrays import Bools, Floats, Ints
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.core.constraints import normalize_rows
from jaxchoice.core.problem import Problem
from jaxchoice.optimize import linalg
from jaxchoice.optimize.linalg import matvec, view_diagonal
from jaxchoice.optimize.solution import Solution

RANK_TOLERANCE = 1e-13
MULTIPLIER_TOLERANCE = 1e-11
"""A constraint is released if its multiplier is below minus this, relative to the gradient."""
MAX_CHANGES_PER_CONSTRAINT = 10


def _invert_rows(rows: Floats) -> tuple[Floats, Floats]:
    """Return the pseudoinverse (n, K, M) of `rows`, and the projector on their null space."""
    left, values, right = np.linalg.svd(rows)
    size = values.shape[1]
    is_nonzero = values > RANK_TOLERANCE
    reciprocals = np.divide(1, values, out=np.zeros_like(values), where=is_nonzero)
    inverse = (left[..., :size] * reciprocals[:, None] @ right[:, :size]).swapaxes(1, 2)
    right[:, :size] *= ~is_nonzero[..., None]
    projector = right.swapaxes(1, 2) @ right
    # Exact zeros keep rounding error out of unconstrained and of determined parameters.
    projector = linalg.decouple_fixed(projector, ~np.asarray(rows.any(axis=1)))
    is_determined = view_diagonal(projector) < RANK_TOLERANCE**2
    return inverse, linalg.decouple_fixed(projector, is_determined, 0.0)


def compute_projector(
    problem: Problem, points: Floats, metric: Floats, is_at_bound: Bools
) -> Floats:
    """Return (n, K, K) in the metric's units: the projector on the active set's null space."""
    region = problem.feasible_region
    assert region is not None
    rows = region.find_active(points)[..., None] * region.matrix
    _, projector = _invert_rows(normalize_rows(rows * (~is_at_bound / np.sqrt(metric))[:, None]))
    return linalg.decouple_fixed(projector, is_at_bound, 0.0)


def decouple_active(
    problem: Problem,
    scaled: Floats,
    points: Floats,
    metric: Floats,
    is_at_bound: Bools,
    value: float = 1.0,
) -> Floats:
    """Give `scaled` (n, K, K) the curvature `value` across its bounds and active constraints."""
    if problem.feasible_region is None:
        return linalg.decouple_fixed(scaled, is_at_bound, value)
    projector = compute_projector(problem, points, metric, is_at_bound)
    return projector @ scaled @ projector + value * (np.eye(points.shape[1]) - projector)


def restrict_information(
    problem: Problem, information: Floats, points: Floats, metric: Floats, is_at_bound: Bools
) -> Floats:
    """Return `information` (n, K, K) without curvature across the active constraints."""
    if problem.feasible_region is None:
        return information
    scaled = linalg.scale_by_metric(information, metric)
    scaled = decouple_active(problem, scaled, points, metric, is_at_bound, 0.0)
    return linalg.scale_by_metric(scaled, 1 / metric)


def invert_information(problem: Problem, information: Floats, solution: Solution) -> Floats:
    """Return N (N′ · information · N)⁻¹ N′ (n, K, K), for the active set of `solution`."""
    arguments = (solution.metric, solution.is_at_bound)
    restricted = restrict_information(problem, information, solution.point, *arguments)
    return linalg.compute_pseudoinverse(restricted, *arguments)


def separate_active_curvature(
    objective: BatchedObjective, information: Floats, points: Floats, metric: Floats
) -> Floats:
    """Remove the curvature between the active set's null space and its complement.

    A constrained optimum need not be concave across its constraints. After this, correcting that
    curvature leaves Newton's step along the constraints exact.
    """
    if objective.problem.feasible_region is None:
        return information
    is_at_bound = (points <= objective.lower) | (points >= objective.upper)
    projector = compute_projector(objective.problem, points, metric, is_at_bound)
    complement = np.eye(points.shape[1]) - projector
    scaled = linalg.scale_by_metric(information, metric)
    separated = projector @ scaled @ projector + complement @ scaled @ complement
    return linalg.scale_by_metric(separated, 1 / metric)


def solve_constrained_step(
    objective: BatchedObjective, point: Floats, gradient: Floats, matrix: Floats, metric: Floats
) -> tuple[Floats, Floats, Bools]:
    """Maximize the quadratic model from the feasible `point`, by the primal active-set method.

    Returns the step, the gradient including the lasso, and the mask of the parameters that the
    active set determines, each (n, K). See Nocedal and Wright, algorithm 16.3.
    """
    program = _QuadraticProgram(objective, point, gradient, matrix, metric)
    rows: Ints = np.arange(len(point))
    for _ in range(MAX_CHANGES_PER_CONSTRAINT * sum(program.normals.shape[1:])):
        if not (rows := program.iterate(rows)).size:
            break
    step = program.step / program.root
    step = np.where(program.step == program.min_step, program.lower - point, step)
    step = np.where(program.step == program.max_step, program.upper - point, step)
    step = np.where(program.is_at_zero, -point, step)
    step[rows] = np.nan  # A row that cycles must not be reported as converged.
    return step, program.slope * program.root, program.is_determined


class _QuadraticProgram:
    """The state of the active-set method. All arrays are in the metric's units."""

    def __init__(
        self,
        objective: BatchedObjective,
        point: Floats,
        gradient: Floats,
        matrix: Floats,
        metric: Floats,
    ) -> None:
        region = objective.problem.feasible_region
        assert region is not None
        self.root = np.sqrt(metric)
        self.matrix = linalg.scale_by_metric(matrix, metric)
        self.gradient = gradient / self.root
        self.l1 = np.zeros_like(point) if objective.l1 is None else objective.l1 / self.root
        normals = region.matrix / self.root[:, None]
        norms = np.linalg.norm(normals, axis=2).clip(1e-100)
        self.normals = normals / norms[..., None]
        self.slack = region.compute_slack(point).clip(0) / norms
        self.is_equality = region.is_equality
        self.lower = objective.lower
        self.upper = objective.upper
        self.min_step = (objective.lower - point) * self.root
        self.max_step = (objective.upper - point) * self.root
        self.zero_step = -point * self.root
        self.sign = np.sign(point)
        """The orthant of each parameter, in which the lasso is linear."""
        self.step = np.zeros_like(point)
        self.is_active = region.find_active(point)
        self.is_at_bound = (self.min_step == 0) | (self.max_step == 0) | self.is_at_zero
        self.is_determined = self.is_at_bound.copy()

    @property
    def slope(self) -> Floats:
        """(n, K): the gradient at the start, including the lasso."""
        return self.gradient - self.l1 * self.sign

    @property
    def is_at_zero(self) -> Bools:
        """(n, K): the parameters that the lasso shrinks and that the step leaves at 0."""
        return np.asarray((self.l1 > 0) & (self.step == self.zero_step))

    def iterate(self, rows: Ints) -> Ints:
        """Advance `rows` on their active sets, and return those whose active set then changed."""
        is_free = ~self.is_at_bound[rows]
        active_normals = self.normals[rows] * self.is_active[rows, :, None]
        norms = np.linalg.norm(active_normals * is_free[:, None], axis=2, keepdims=True)
        active_normals /= np.where(norms > 0, norms, np.inf)
        inverse, projector = _invert_rows(active_normals * is_free[:, None])
        is_determined = ~is_free | (view_diagonal(projector) == 0)
        projector = linalg.decouple_fixed(projector, is_determined, 0.0)
        self.is_determined[rows] = is_determined
        matrix = self.matrix[rows]
        residual = self.slope[rows] - matvec(matrix, self.step[rows])
        system = projector @ matrix @ projector + (np.eye(matrix.shape[1]) - projector)
        view_diagonal(system)[:] *= 1 + 1e-14
        update = np.linalg.solve(system, matvec(projector, residual)[..., None])[..., 0]
        is_changed = self._advance(rows, matvec(projector, update.astype(float)))
        residual = self.slope[rows] - matvec(matrix, self.step[rows])
        multipliers = -matvec(inverse.swapaxes(1, 2), residual)
        residual += matvec(active_normals.swapaxes(1, 2), multipliers)
        is_full = ~is_changed
        is_changed[is_full] = self._release(rows[is_full], multipliers[is_full], residual[is_full])
        return rows[is_changed]

    def _advance(self, rows: Ints, update: Floats) -> Bools:
        """Move along `update` up to the first constraint; return whether one was activated."""
        step = self.step[rows]
        is_toward_zero = (self.l1[rows] > 0) & (self.sign[rows] * update < 0)
        limit = np.where(update > 0, self.max_step[rows], self.min_step[rows])
        zero_step = self.zero_step[rows]
        limit = np.where(
            is_toward_zero & (abs(zero_step - step) < abs(limit - step)), zero_step, limit
        )
        rates = -matvec(self.normals[rows], update)
        slack = (self.slack[rows] + matvec(self.normals[rows], step)).clip(0)
        noise = 1e-12 * matvec(abs(self.normals[rows]), abs(update))
        with np.errstate(all="ignore"):
            bound_ratios = np.where(update != 0, (limit - step) / update, np.inf)
            ratios = np.where(~self.is_active[rows] & (rates > noise), slack / rates, np.inf)
        ratios = np.hstack([bound_ratios, ratios])
        fraction = ratios.min(axis=1, keepdims=True).clip(0.0, 1.0)
        is_blocking = (np.arange(ratios.shape[1]) == ratios.argmin(axis=1)[:, None]) & (
            fraction < 1
        )
        is_bound, is_constraint = np.hsplit(is_blocking, [step.shape[1]])
        self.step[rows] = np.where(is_bound, limit, step + fraction * update)
        self.is_at_bound[rows] |= is_bound
        self.is_active[rows] |= is_constraint
        return np.asarray(fraction[:, 0] < 1)

    def _release(self, rows: Ints, multipliers: Floats, residual: Floats) -> Bools:
        """Deactivate the constraint with the most negative multiplier; return whether one has."""
        step = self.step[rows]
        l1 = self.l1[rows]
        sign = self.sign[rows]
        # A parameter may change its orthant only if it started at 0, where the lasso is 0 in both.
        can_switch = (l1 > 0) & (self.zero_step[rows] == 0) & (step == 0)
        smooth = residual + l1 * sign
        new_sign = np.where(can_switch, np.sign(smooth), sign)
        gains = np.where(can_switch, np.sign(smooth) * (abs(smooth) - l1).clip(0), residual)
        is_blocked = np.where(gains > 0, step >= self.max_step[rows], step <= self.min_step[rows])
        is_blocked |= self.is_at_zero[rows] & (new_sign * gains < 0)
        gains = np.hstack(
            [
                abs(gains) * (self.is_at_bound[rows] & ~is_blocked),
                -multipliers * (self.is_active[rows] & ~self.is_equality),
            ]
        )
        threshold = MULTIPLIER_TOLERANCE * (1 + abs(self.gradient[rows]).max(axis=1, keepdims=True))
        is_released = np.arange(gains.shape[1]) == gains.argmax(axis=1)[:, None]
        is_released &= gains > threshold
        is_bound, is_constraint = np.hsplit(is_released, [step.shape[1]])
        self.sign[rows] = np.where(is_bound, new_sign, sign)
        self.is_at_bound[rows] &= ~is_bound
        self.is_active[rows] &= ~is_constraint
        return np.asarray(is_released.any(axis=1))
