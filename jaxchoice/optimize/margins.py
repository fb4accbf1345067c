"""First-choice hits as linear inequalities: the input of every search for the most hits.

A margin is the chosen alternative's utility minus a rival's. A task is a hit if all its margins are
positive, and a tie of k alternatives is 1/k of a hit.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxchoice.arrays import Bools, Floats
from jaxchoice.core.array_keys import (
    ATTRIBUTES,
    AVAILABLE,
    CHOSEN,
    COUNT,
    OFFSET,
    TASK_COUNT,
    VARIABLES,
    WEIGHT,
)
from jaxchoice.core.problem import Arrays, Problem

MARGIN_TOLERANCE = 1e-9
"""A whitened margin, or a relative singular value, counts as 0 up to this magnitude."""
SHARP_MARGIN = 20.0
"""The margin at which a logit's probability is within 3e-9 of 0 or 1."""


@dataclass(frozen=True, eq=False)
class Margins:
    """The score `constant` + Σ weight · hit(x) of a point x (K,), which its length does not change.

    Every task has a rival, and its padding repeats the slopes of its first rival.
    """

    slopes: Floats
    """(K, rivals, tasks): the margins are x · slopes."""
    is_rival: Bools
    """(rivals, tasks): false in the padding."""
    weights: Floats
    tie_penalties: Floats
    """(tasks,): a task with t margins of 0 and none below is 1 / (1 + t · penalty) of a hit."""
    constant: float

    @classmethod
    def from_slopes(
        cls, slopes: Floats, weights: Floats, tie_penalties: Floats | float = 1.0
    ) -> "Margins":
        """Omit the slots of `slopes` (K, J, tasks) that are 0, and the tasks with no other slot."""
        is_rival = np.asarray(slopes.any(axis=0))
        has_rival = is_rival.any(axis=0)
        rival_count = is_rival.sum(axis=0).max(initial=1)
        order = np.argsort(~is_rival, axis=0, kind="stable")[:rival_count, has_rival]
        tasks = np.flatnonzero(has_rival)
        is_rival = is_rival[order, tasks]
        return cls(
            slopes[:, np.where(is_rival, order, order[0]), tasks],
            is_rival,
            weights[tasks],
            np.broadcast_to(tie_penalties, weights.shape)[tasks],
            float(weights[~has_rival].sum()),
        )

    @cached_property
    def matrix(self) -> Floats:
        """`slopes` as (K, rivals · tasks)."""
        return self.slopes.reshape(len(self.slopes), self.is_rival.size)

    @cached_property
    def _row_weights(self) -> Floats:
        """(rivals · tasks,): each task's share of the total weight, and 0 in the padding."""
        return np.asarray(self.is_rival * self.weights / self.weights.sum()).ravel()

    def multiply_by_moments(self, point: Floats) -> Floats:
        """Multiply `point` by the slopes' second moments, which a whitening then maps to z."""
        return self.matrix @ (point @ self.matrix * self._row_weights)

    def evaluate(self, points: Floats) -> Floats:
        """Return the margins (n, rivals, tasks) at `points` (n, K)."""
        return (points @ self.matrix).reshape(len(points), *self.is_rival.shape)

    def compute_scores(self, points: Floats) -> Floats:
        """Return the scores (n,) of whitened margins at `points` (n, K) of a length near 1."""
        margins = self.evaluate(points)
        tie_counts = ((abs(margins) <= MARGIN_TOLERANCE) & self.is_rival).sum(axis=1)
        hits = (margins.min(axis=1) >= -MARGIN_TOLERANCE) / (1 + tie_counts * self.tie_penalties)
        return np.asarray(self.constant + hits @ self.weights)

    def sharpen_points(self, points: Floats) -> Floats:
        """Scale `points` (n, K) until each task's smallest margin is beyond ±`SHARP_MARGIN`."""
        distances = abs(self.evaluate(points).min(axis=1))
        is_tied = distances <= 1e-12 * distances.max(axis=1, keepdims=True, initial=0.0)
        smallest = distances.min(axis=1, where=~is_tied, initial=np.inf)
        return np.asarray(points * (SHARP_MARGIN / smallest)[:, None])

    def whiten(self, *, has_units: bool = True) -> tuple["Margins", Floats]:
        """Return equivalent margins with uncorrelated slopes of length 1, and the whitening (r, K).

        A point z of the result, whose dimension r is the rank, has the score of z @ whitening.
        If `has_units`, the rank does not depend on the scale of each coordinate.
        """
        matrix = self.matrix * np.sqrt(self._row_weights if has_units else 1.0)
        norms = np.linalg.norm(matrix, axis=1) if has_units else np.ones(len(matrix))
        norms[norms == 0] = 1.0
        _, values, vectors = np.linalg.svd(np.linalg.qr(matrix.T / norms, "r"), full_matrices=False)
        is_kept = values > MARGIN_TOLERANCE * values[0]
        signs = np.where(vectors @ _create_probe(len(norms)) < 0, -1.0, 1.0)
        whitening = (vectors * signs[:, None])[is_kept] / values[is_kept, None] / norms
        slopes = np.tensordot(whitening, self.slopes, 1)
        slopes /= np.linalg.norm(slopes, axis=0).clip(1e-300)
        return replace(self, slopes=slopes), whitening

    def merge_tasks(self) -> "Margins":
        """Merge equal tasks of whitened margins, cancel opposite ones, and sort the remainder.

        The result does not depend on the order of the tasks, or on repeats in place of weights.
        """
        probe = _create_probe(len(self.slopes))
        is_binary = (self.is_rival.sum(axis=0) == 1) & (self.tie_penalties == 1)
        aligned = self._negate_tasks(is_binary & (probe @ self.slopes[:, 0] < 0))
        columns = [*aligned.slopes.round(12) + 0.0, self.is_rival, self.tie_penalties[None]]
        table = np.ascontiguousarray(np.concatenate(columns).T)
        _, first, inverse = np.unique(
            table.view(f"V{table.strides[0]}").ravel(), return_index=True, return_inverse=True
        )
        weights = np.bincount(inverse, aligned.weights)
        order = np.argsort(table[first] @ _create_probe(table.shape[1]), kind="stable")
        order = order[weights[order] != 0]
        tasks = first[order]
        merged = Margins(
            aligned.slopes[..., tasks],
            self.is_rival[:, tasks],
            weights[order],
            self.tie_penalties[tasks],
            aligned.constant,
        )
        return merged._negate_tasks(merged.weights < 0)

    def _negate_tasks(self, task_mask: Bools) -> "Margins":
        """Rewrite tasks of one rival by the identity hit(slopes) = 1 − hit(−slopes)."""
        signs = np.where(task_mask, -1.0, 1.0)
        constant = self.constant + self.weights[task_mask].sum()
        return replace(
            self, slopes=self.slopes * signs, weights=self.weights * signs, constant=constant
        )

    def pad_tasks(self, multiple: int = 32) -> tuple[Floats, Floats]:
        """Return `slopes` and `weights`, padded with tasks of weight 0 to a `multiple`."""
        tasks = np.arange(-(-len(self.weights) // multiple) * multiple)
        weights = np.zeros(len(tasks))
        weights[: len(self.weights)] = self.weights
        return self.slopes.take(tasks, axis=-1, mode="clip"), weights


def _create_probe(size: int) -> Floats:
    """Return a fixed vector that is orthogonal to no vector of small integers."""
    return np.sin(np.arange(1.0, size + 1) ** 2)


def has_linear_margins(problem: Problem) -> bool:
    """Whether the first choice is decided by utilities that are linear in the parameters."""
    kernel = problem.kernel
    return kernel.family.ranks_by_predictor and not kernel.stages and not kernel.auxiliary_count


def compute_task_weights(arrays: Arrays) -> Floats:
    """Return each task's weight times its count, from one row's `arrays`."""
    weights = np.asarray(arrays[COUNT]) * np.asarray(arrays[WEIGHT])
    return np.asarray(weights * arrays[TASK_COUNT] if TASK_COUNT in arrays else weights).ravel()


def compute_utility_slopes(problem: Problem) -> Floats:
    """Return (K + 1, outcomes, tasks): the utilities' slopes, and last their values at 0."""
    kernel = problem.kernel
    size = len(problem.free_parameters)
    coefficients = problem.expand_to_coefficients(np.eye(size + 1, size))
    coefficients[:-1] -= coefficients[-1]
    slopes = np.zeros((size + 1, kernel.slot_count, problem.unit_count))
    for row, position in zip(*np.nonzero(coefficients), strict=True):
        slot, index = kernel.locate_coefficient(position)
        target = slopes[row] if slot is None else slopes[row, slot]
        column = problem.arrays[ATTRIBUTES if slot is None else VARIABLES][index]
        target += coefficients[row, position] * np.asarray(column, dtype=float)
    slopes[-1] += problem.arrays.get(OFFSET, 0.0)
    return slopes if kernel.slot_count > 1 else np.concatenate([0 * slopes, slopes], axis=1)


def build_linear_margins(utility_slopes: Floats, arrays: Arrays) -> Margins:
    """Return the margins of one row's `arrays`, with a task for each chosen alternative."""
    weights = np.asarray(arrays[CHOSEN]) * compute_task_weights(arrays)
    slots, tasks = np.nonzero(weights)
    is_available = np.broadcast_to(arrays.get(AVAILABLE, True), weights.shape)[:, tasks]
    differences = utility_slopes[:, slots, tasks][:, None] - utility_slopes[..., tasks]
    slopes = np.where(is_available, differences, 0.0)
    # Alternatives that equal the chosen one are tied with it at every point.
    shares = 1 / (is_available & ~slopes.any(axis=0)).sum(axis=0)
    return Margins.from_slopes(slopes, weights[slots, tasks] * shares, shares)
