"""Annealed coordinate exchange, for a batch of R starts in one compiled program.

A sweep visits each task, and inverts the information M of the other tasks once. A candidate with
the factor G then costs a determinant of the size of the choice set, because
det(M + G Gᵀ) = det(M) · det(I + Gᵀ M⁻¹ G). The starts are on the last axis of every array.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxchoice.arrays import Floats, Ints
from jaxchoice.backend.compilation import call_compiled
from jaxchoice.core.kernel import Kernel
from jaxchoice.core.problem import Problem
from jaxchoice.experiments.information import Evaluation, compute_factors, prepare_evaluation
from jaxchoice.experiments.lookup import Lookup
from jaxchoice.experiments.restrictions import count_violations
from jaxchoice.experiments.space import TaskSpace

RIDGE = 1e-8
"""Keeps a singular design comparable. It is relative to each parameter's squared scale."""
VIOLATION_PENALTY = 1e4
"""In units of log det, so that satisfying a restriction outweighs any gain in efficiency."""
IMPROVEMENT_TOLERANCE = 1e-9
MAX_GREEDY_SWEEPS = 50
INITIAL_TEMPERATURE = 0.6
FINAL_TEMPERATURE = 0.05
SELECTION_INTERVAL = 3
"""After this many sweeps, the worst quarter of the starts is replaced by the best quarter."""


class Moves(NamedTuple):
    """The M candidates of each coordinate, shaped (C, M). The first changes nothing."""

    shifts: Any
    """The cyclic change of the level index."""
    partners: Any
    """The coordinate whose level is swapped with this one's; itself for a shift."""
    level_counts: Any
    """(C,)"""


def list_moves(space: TaskSpace) -> Moves:
    """List each coordinate's other levels, and its swaps with other alternatives of the task."""
    level_counts = space.level_counts
    own = np.arange(len(level_counts))
    shifts = [np.where(shift < level_counts, shift, 0) for shift in range(level_counts.max())]
    partners = [own] * len(shifts)
    for distance in range(1, len(space.labels) // 2 + 1):
        others = np.roll(space.coordinates, distance, axis=0).ravel()
        partners.append(np.where(level_counts[others] == level_counts, others, own))
        shifts.append(0 * own)
    return Moves(*(np.transpose(x).astype(np.int32) for x in (shifts, partners, level_counts)))


@dataclass(frozen=True, eq=False)
class Exchange:
    """The search on one design problem."""

    problem: Problem
    lookups: Mapping[str, Lookup]
    moves: Moves

    def optimize_designs(
        self, designs: Ints, points: Floats, sweep_count: int, rng: np.random.Generator
    ) -> Ints:
        """Anneal `designs` (T, C, R), then exchange greedily. Return them, the best first."""
        task_count, coordinate_count, start_count = designs.shape
        evaluation = prepare_evaluation(self.problem, points)
        ridge = RIDGE * np.diag(self.problem.scale**2)
        inputs = jax.tree.map(np.asarray, (evaluation, dict(self.lookups), self.moves, ridge))
        shape = (task_count, *self.moves.shifts.shape, start_count)
        is_change = (self.moves.shifts > 0) | (
            self.moves.partners != np.arange(coordinate_count)[:, None]
        )
        greedy = np.where(is_change, -IMPROVEMENT_TOLERANCE, -np.inf)[..., None] + np.zeros(shape)
        greedy[:, :, 0] = 0

        def run_sweep(designs: Any, factors: Any, bonuses: Floats) -> Any:
            arguments = (*inputs, designs, factors, bonuses)
            results = call_compiled(
                _sweep_tasks, (self.problem.kernel,), *arguments, platform="cpu"
            )
            return jax.tree.map(np.asarray, results)

        factors = np.zeros((task_count, *points.shape, self.problem.kernel.slot_count, start_count))
        hold = np.where(greedy == 0, 0.0, -np.inf)  # This sweep only computes the factors.
        designs, factors, scores = run_sweep(designs.astype(np.int32), factors, hold)
        best = (designs, factors, scores)
        for index, temperature in enumerate(self._list_temperatures(task_count, sweep_count), 1):
            if index % SELECTION_INTERVAL == 0:
                survivors = np.argsort(-scores)[: start_count - start_count // 4]
                survivors = np.resize(survivors, start_count)
                designs = designs[..., survivors]
                factors = factors[..., survivors]
            bonuses = greedy - temperature * np.log(rng.standard_exponential(shape))
            current = designs, factors, scores = run_sweep(designs, factors, bonuses)
            is_better = scores > best[2]
            best = tuple(np.where(is_better, *pair) for pair in zip(current, best, strict=True))
        designs, factors, scores = best
        for _ in range(MAX_GREEDY_SWEEPS):
            previous_scores = scores
            designs, factors, scores = run_sweep(designs, factors, greedy)
            if not (scores > previous_scores + IMPROVEMENT_TOLERANCE).any():
                break
        return np.asarray(designs[..., np.argsort(-scores, kind="stable")])

    def _list_temperatures(self, task_count: int, sweep_count: int) -> Floats:
        """Return a geometric schedule, in proportion to one task's effect on log det."""
        return np.geomspace(INITIAL_TEMPERATURE, FINAL_TEMPERATURE, sweep_count) / task_count


def _sweep_tasks(
    kernel: Kernel,
    evaluation: Evaluation,
    lookups: Mapping[str, Lookup],
    moves: Moves,
    ridge: Array,
    designs: Array,
    factors: Array,
    bonuses: Array,
) -> tuple[Array, Array, Array]:
    """Give each coordinate the move with the largest score plus bonus (T, C, M, R).

    Return the designs (T, C, R), their factors (T, D, K, J, R) and their scores (R,).
    """

    def visit_task(information: Array, task: Any) -> Any:
        levels, factor, task_bonuses = task
        information = information - _multiply_by_transpose(factor)
        inverse, log_determinant = _invert_matrices(information)

        def visit_coordinate(state: Any, step: Any) -> Any:
            coordinate, bonus = step
            candidates = _apply_moves(moves, state[0], coordinate)
            flattened = candidates.reshape(len(candidates), -1)
            arrays = {name: lookup.read_values(flattened) for name, lookup in lookups.items()}
            options = compute_factors(kernel, evaluation, arrays)
            options = options.reshape(*options.shape[:-1], *bonus.shape)
            scores = _score_candidates(inverse, log_determinant, options)
            penalties = VIOLATION_PENALTY * (count_violations(arrays) + jnp.zeros(bonus.size))
            penalties = penalties.reshape(bonus.shape)
            is_selected = jnp.arange(len(bonus))[:, None] == (scores - penalties + bonus).argmax(0)
            results = (candidates, options, scores, penalties)
            return tuple(jnp.where(is_selected, x, 0).sum(-2, dtype=x.dtype) for x in results), None

        zeros = jnp.zeros(levels.shape[-1])
        steps = (jnp.arange(len(levels)), task_bonuses)
        state, _ = jax.lax.scan(visit_coordinate, (levels, factor, zeros, zeros), steps)
        return information + _multiply_by_transpose(state[1]), state

    information = ridge[..., None] + _multiply_by_transpose(factors).sum(axis=0)
    _, results = jax.lax.scan(visit_task, information, (designs, factors, bonuses))
    designs, factors, scores, penalties = results
    return designs, factors, scores[-1] - penalties.sum(axis=0)


def _apply_moves(moves: Moves, levels: Array, coordinate: Array) -> Array:
    """Return the candidates (C, M, R) of one task's `levels` (C, R)."""
    partners = moves.partners[coordinate]
    shifted = levels[partners] + moves.shifts[coordinate][:, None]
    level_count = moves.level_counts[coordinate]
    shifted = jnp.where(shifted < level_count, shifted, shifted - level_count)
    coordinates = jnp.arange(len(levels))[:, None, None]
    swapped = jnp.where(coordinates == partners[:, None], levels[coordinate], levels[:, None])
    return jnp.where(coordinates == coordinate, shifted, swapped)


def _multiply_by_transpose(factor: Array) -> Array:
    """Return G Gᵀ (..., K, K, R) for G (..., K, J, R)."""
    return (factor[..., :, None, :, :] * factor[..., None, :, :, :]).sum(axis=-2)


def _invert_matrices(matrices: Array) -> tuple[Array, Array]:
    """Return the inverses (D, K, K, R) and log determinants (D, R), by the sweep operator."""

    def eliminate_pivot(matrix: Array, index: Array) -> tuple[Array, Array]:
        is_pivot = (jnp.arange(matrix.shape[1]) == index)[:, None]
        pivot = matrix[:, index, index]
        row = jnp.where(is_pivot, -1.0, matrix[:, index])
        remainder = jnp.where(is_pivot[:, None] | is_pivot, 0.0, matrix)
        return remainder - row[:, :, None] * (row / pivot[:, None])[:, None], pivot

    negated, pivots = jax.lax.scan(eliminate_pivot, matrices, jnp.arange(matrices.shape[1]))
    return -negated, jnp.log(pivots).sum(axis=0)


def _score_candidates(inverse: Array, log_determinant: Array, factors: Array) -> Array:
    """Return −K log(mean D-error) (M, R) of the designs completed by `factors` (D, K, J, M, R)."""
    _, parameter_count, slot_count, *_ = factors.shape
    solved = (inverse[:, :, :, None, None] * factors[:, :, None]).sum(axis=1)
    matrix = (solved[:, :, :, None] * factors[:, :, None]).sum(axis=1)
    matrix += jnp.eye(slot_count)[..., None, None]
    determinant = jnp.ones(())
    for _ in range(slot_count):
        determinant *= matrix[:, 0, 0]
        matrix = matrix[:, 1:, 1:] - matrix[:, 1:, :1] * matrix[:, :1, 1:] / matrix[:, :1, :1]
    errors = jnp.exp(-(log_determinant[:, None] + jnp.log(determinant)) / parameter_count)
    scores = -parameter_count * jnp.log(errors.mean(axis=0))
    return jnp.where(jnp.isnan(scores), -VIOLATION_PENALTY, scores)
