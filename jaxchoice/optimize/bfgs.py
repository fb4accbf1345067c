"""BFGS for many rows at once, for when a Hessian costs many passes over the data.

Each row stores its steps and gradient changes in place of a matrix, so an iteration costs the host
only a few operations on (n, K) arrays. Steps are projected onto the bounds.
"""

import numpy as np

from jaxchoice.arrays import Bools, Floats, Ints
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.optimize import linalg
from jaxchoice.optimize.linalg import matvec, vecdot
from jaxchoice.optimize.newton import MIN_GAIN_RATIO, ROUNDING_ERROR

FLOAT32_ROUNDING_ERROR = 3e-7
"""The relative error of a sum over the data with float32 blocks."""
MIN_STEP_LENGTH = 1e-9


class BFGS:
    """A resumable maximization from an `inverse` information, (K, K) or (n, K, K)."""

    def __init__(self, objective: BatchedObjective, start: Floats, inverse: Floats) -> None:
        self.objective = objective
        self.inverse = inverse
        self.point = start.clip(objective.lower, objective.upper)
        self.step = np.zeros_like(self.point)
        """The next step, not yet taken."""
        self.decrement = np.full(len(objective), np.inf)
        self.pass_count = np.zeros(len(objective), dtype=int)
        self._history: list[tuple[Ints, Floats, Floats, Floats]] = []

    @classmethod
    def from_information(
        cls, objective: BatchedObjective, start: Floats, information: Floats, metric: Floats
    ) -> "BFGS":
        """Start from any estimate (n, K, K) of the information, made positive semidefinite."""
        matrix = linalg.reflect_negative_curvature(information, metric)
        linalg.view_diagonal(matrix)[:] += 0.0 if objective.is_concave else 1e-4 * metric
        is_fixed = objective.lower == objective.upper
        return cls(objective, start, linalg.compute_pseudoinverse(matrix, metric, is_fixed))

    def run(
        self,
        rows: Ints | None = None,
        *,
        tolerance: float,
        divergence_threshold: float,
        max_passes: int = 200,
        use_float32: bool = False,
    ) -> "BFGS":
        """Iterate `rows`, by default all, until each decrement is at most `tolerance`.

        A row also stops if its decrement is below `divergence_threshold` while its steps no longer
        shrink, which indicates separation.
        """
        objective = self.objective
        point = self.point
        rows = np.arange(len(objective)) if rows is None else rows
        if not rows.size:
            return self
        value, gradient = self._resume_rows(rows, use_float32)
        rounding_error = FLOAT32_ROUNDING_ERROR if use_float32 else ROUNDING_ERROR
        step_length = np.ones(len(objective))
        utility_change = np.full(len(objective), np.inf)
        rows = rows[np.isfinite(value[rows])]
        for remaining_passes in reversed(range(max_passes)):
            step, is_free = self._update_step(rows, gradient[rows])
            decrement = self.decrement[rows]
            min_diverging_change = np.maximum(0.7 * utility_change[rows], 0.3)
            utility_change[rows] = objective.problem.compute_max_utility_change(step)
            is_diverging = decrement < divergence_threshold
            is_diverging &= utility_change[rows] > min_diverging_change
            trial = point[rows] + step_length[rows, None] * step
            trial = trial.clip(objective.lower[rows], objective.upper[rows])
            is_running = (decrement > tolerance) & ~is_diverging
            is_running &= step_length[rows] > MIN_STEP_LENGTH
            rows = rows[is_running]
            trial = trial[is_running]
            if not rows.size or not remaining_passes:
                break
            evaluation = objective[rows].evaluate(trial, use_float32=use_float32)
            self.pass_count[rows] += 1
            gain = evaluation.value - value[rows]
            predicted_gain = step_length[rows] * self.decrement[rows]
            noise = rounding_error * abs(value[rows])
            is_accepted = gain >= MIN_GAIN_RATIO * predicted_gain - noise
            changes = (gradient[rows] - evaluation.gradient) * is_free[is_running]
            self._record_step(rows, trial - point[rows], changes, is_accepted * predicted_gain)
            # After a rejection, backtrack to the maximum of the interpolating parabola.
            ratio = predicted_gain / np.maximum(2 * (predicted_gain - gain), 1e-300)
            factor = np.where(is_accepted, 4.0, ratio.clip(0.1, 0.5))
            step_length[rows] = np.minimum(1.0, factor * step_length[rows])
            utility_change[rows[~is_accepted]] = np.inf
            accepted_rows = rows[is_accepted]
            point[accepted_rows] = trial[is_accepted]
            value[accepted_rows] = evaluation.value[is_accepted]
            gradient[accepted_rows] = evaluation.gradient[is_accepted]
        return self

    def shift_points(self, rows: Ints, shifts: Floats) -> None:
        """Add `shifts` to the points of `rows`, and discard the pending steps of moved rows."""
        self.point[rows] += shifts
        self.step[rows] *= ~shifts.any(axis=1, keepdims=True)

    def _resume_rows(self, rows: Ints, use_float32: bool) -> tuple[Floats, Floats]:
        """Take the pending step of nearly converged `rows`; return the values and gradients."""
        objective = self.objective
        near_rows = rows[self.decrement[rows] < 1e-3]
        stepped = (self.point + self.step).clip(objective.lower, objective.upper)
        self.point[near_rows] = stepped[near_rows]
        value = np.full(len(objective), -np.inf)
        gradient = np.zeros_like(self.point)
        evaluation = objective[rows].evaluate(self.point[rows], use_float32=use_float32)
        value[rows] = evaluation.value
        gradient[rows] = evaluation.gradient
        self.pass_count[rows] += 1
        self.decrement[rows] = np.inf
        return value, gradient

    def _update_step(self, rows: Ints, gradient: Floats) -> tuple[Floats, Bools]:
        """Set `step` and `decrement` of `rows`; return the step and the unblocked parameters."""
        can_increase = self.point[rows] < self.objective.upper[rows]
        can_decrease = self.point[rows] > self.objective.lower[rows]
        is_free = np.where(gradient > 0, can_increase, can_decrease)
        step = self._compute_direction(rows, gradient * is_free) * is_free
        step *= np.where(step > 0, can_increase, can_decrease)
        self.step[rows] = step
        self.decrement[rows] = vecdot(step, gradient)
        return step, is_free

    def _record_step(
        self, rows: Ints, steps: Floats, changes: Floats, predicted_gain: Floats
    ) -> None:
        """Add to the history the steps that were accepted and satisfy the curvature condition."""
        curvature = vecdot(steps, changes)
        is_usable = (predicted_gain > 0) & (curvature > 1e-10 * predicted_gain)
        index_by_row = np.full(len(self.objective), -1)
        index_by_row[rows[is_usable]] = np.flatnonzero(is_usable)
        reciprocals = 1 / np.where(is_usable, curvature, 1.0)
        self._history.append((index_by_row, steps, changes, reciprocals))

    def _compute_direction(self, rows: Ints, gradient: Floats) -> Floats:
        """Run the two-loop recursion (Nocedal and Wright, algorithm 7.4) on the full history."""
        history = [
            (steps[indices], changes[indices], reciprocals[indices] * (indices >= 0))
            for index_by_row, steps, changes, reciprocals in self._history
            if ((indices := index_by_row[rows]) >= 0).any()
        ]
        vector = gradient.copy()
        alphas = []
        for step, change, reciprocal in reversed(history):
            alphas.append(reciprocal * vecdot(step, vector))
            vector -= alphas[-1][:, None] * change
        vector = self._multiply_inverse(rows, vector)
        for step, change, reciprocal in history:
            vector += (alphas.pop() - reciprocal * vecdot(change, vector))[:, None] * step
        return vector

    def _multiply_inverse(self, rows: Ints, vectors: Floats) -> Floats:
        """Multiply each of `vectors` by the initial inverse information of its row."""
        if self.inverse.ndim == 2:
            return vectors @ self.inverse
        if 4 * len(rows) < len(self.inverse):
            return matvec(self.inverse[rows], vectors)
        padded = np.zeros_like(self.point)  # Copying most of the matrices would cost more.
        padded[rows] = vectors
        return matvec(self.inverse, padded)[rows]
