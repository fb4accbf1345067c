"""A bound model regrouped with the person as its unit, so that a family can mix over it.

Each base array (..., tasks) becomes (..., max tasks, people). `task_count` is a task's frequency
within its person, and 0 in the padding; `count` and `weight` multiply a person's log-likelihood.
Without a `person` column, each task is a separate person.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxchoice.arrays import AnyArray, Floats, Ints
from jaxchoice.backend.batch import Batch
from jaxchoice.backend.blocks import Blocks
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.core.array_keys import COUNT, NODE_SEED, TASK_COUNT, WEIGHT
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.family import Block
from jaxchoice.core.kernel import Kernel
from jaxchoice.data.dataset import Dataset
from jaxchoice.errors import ChoiceError
from jaxchoice.io.columns import to_key
from jaxchoice.models.seeds import hash_units
from jaxchoice.optimize.solvers import solve_likelihood

MAX_PADDING = 20_000_000
"""The maximum number of padding tasks in an unbalanced panel."""


@dataclass(frozen=True)
class PanelKernel:
    """The base model's kernel, and the keys of its arrays in a block of people."""

    kernel: Kernel
    array_names: tuple[str, ...]
    constant_names: tuple[str, ...]
    max_task_count: int

    @classmethod
    def from_bound_models(cls, base: BoundModel, panel: BoundModel) -> Self:
        """Describe `base`, where `panel` is `group_by_person(base)`."""
        assert panel.panel is not None
        names = tuple(name for name in base.problem.arrays if name not in (COUNT, WEIGHT))
        return cls(base.problem.kernel, names, tuple(base.problem.constants), len(panel.panel))

    @property
    def workspace_size(self) -> int:
        """The approximate number of values held for one person and one coefficient vector."""
        return self.max_task_count * self.kernel.estimate_workspace(curvature=False)

    def build_block(self, block: Block, arrange: Callable[[Array], Array]) -> dict[str, Array]:
        """Return a base block. `arrange` maps (..., tasks, people) to (..., units)."""
        ones = jnp.ones_like(arrange(block[TASK_COUNT]), dtype=block[WEIGHT].dtype)
        arrays = {name: arrange(block[name]) for name in self.array_names}
        constants = {name: block[name] for name in self.constant_names}
        return arrays | constants | {COUNT: ones, WEIGHT: ones}

    def flatten_block(self, block: Block) -> dict[str, Array]:
        """Return a base block whose units are all tasks of all people."""
        return self.build_block(block, lambda x: x.reshape(*x.shape[:-2], -1))

    def apply_shared(self, method: Callable[..., Any], coefficients: Array, block: Block) -> Any:
        """Return a base method (..., tasks, people) at one coefficient vector for all people."""
        result = self.kernel.call_at_coefficients(method, coefficients, self.flatten_block(block))
        return jax.tree.map(lambda x: x.reshape(*x.shape[:-1], *block[TASK_COUNT].shape), result)

    def map_people(self, function: Callable[..., Any], block: Block, *arguments: Array) -> Any:
        """Map `function(one person's block, *arguments)`, with people on each first axis."""

        def call_for_person(person_index: Array, *values: Array) -> Any:
            return function(self.build_block(block, lambda x: x[..., person_index]), *values)

        return jax.vmap(call_for_person)(jnp.arange(block[COUNT].shape[-1]), *arguments)

    def simulate(self, coefficients: Array, block: Block, keys: Array) -> dict[str, Array]:
        """Draw outcomes (..., tasks, people) at each person's coefficients (people, size)."""

        def simulate_person(tasks: Block, values: Array, key: Array) -> dict[str, Array]:
            task_keys = jax.random.split(key, len(block[TASK_COUNT]))
            method = partial(self.kernel.family.simulate, keys=task_keys)
            return self.kernel.call_at_coefficients(method, values, tasks)

        outcomes = self.map_people(simulate_person, block, coefficients, keys)
        return {name: jnp.moveaxis(x, 0, -1) for name, x in outcomes.items()}


def group_by_person(base: BoundModel) -> BoundModel:
    """Regroup the arrays by person. The caller replaces the kernel and the parameters."""
    if base.panel is not None:
        return base
    sample = base.data.sample
    panel = _build_task_indices(base.data)
    grouped = replace(base, panel=panel)
    # Padding repeats the person's first task, so that all its values are finite.
    indices = np.where(panel >= 0, panel, panel[0])
    arrays: dict[str, Any] = {
        name: x[..., indices] if isinstance(x, np.ndarray) else [row[..., indices] for row in x]
        for name, x in base.problem.arrays.items()
        if name not in (COUNT, WEIGHT)
    }
    has_people = sample.person is not None
    frequencies = sample.frequencies[indices] if has_people else 1.0
    arrays[TASK_COUNT] = np.where(panel >= 0, frequencies, 0.0)
    arrays[COUNT] = np.ones(panel.shape[1]) if has_people else sample.frequencies
    arrays[WEIGHT] = grouped.unit_map.to_unit_values(sample.normalized_weights, "The weight")
    problem = replace(base.problem, arrays=arrays, starts=None, canonicalize=None, align=None)
    problem = replace(problem, panel_lengths=(panel >= 0).sum(axis=0))
    return replace(grouped, problem=problem, dispersion_parameter=None)


def _build_task_indices(data: Dataset) -> Ints:
    """Return (max tasks, people), in order of first appearance and padded with −1."""
    if data.sample.person is None:
        return np.arange(len(data))[None]
    person_codes = pd.factorize(data.sample.person.codes)[0]
    task_counts = np.bincount(person_codes)
    if task_counts.max() * len(task_counts) - len(data) > MAX_PADDING:
        raise ChoiceError(
            f"One of the {len(task_counts):,} people has {task_counts.max():,} tasks, and all are "
            "padded to the longest. Check `person`, or keep fewer tasks of the longest panels."
        )
    order = np.argsort(person_codes, kind="stable")
    offsets = np.repeat(np.cumsum(task_counts) - task_counts, task_counts)
    panel = np.full((task_counts.max(), len(task_counts)), -1)
    panel[np.arange(len(data)) - offsets, person_codes[order]] = order
    return panel


def get_person_ids(bound_model: BoundModel) -> pd.Index:
    """Return the id of each unit of a panel."""
    assert bound_model.panel is not None
    person = bound_model.data.sample.person
    if person is None:
        return bound_model.data.tasks
    return pd.Index(person.levels[person.codes[bound_model.panel[0]]], name="person")


def build_node_arrays(panel: BoundModel, draw_seed: int) -> dict[str, AnyArray]:
    """Return the seed of each person's adaptive draws, which depends only on their id.

    Without `person` it depends only on the task's arrays, so a frequency equals a repeated task.
    """
    if panel.data.sample.person is None:
        arrays = panel.problem.arrays
        values = [arrays[name] for name in sorted(arrays) if name not in (COUNT, WEIGHT)]
    else:
        values = [np.array([to_key(label) for label in get_person_ids(panel)], dtype=object)]
    return {NODE_SEED: hash_units(values, draw_seed)}


def get_person_index(bound_model: BoundModel) -> pd.Index:
    """Return the row labels of a result that has one row for each person."""
    data = bound_model.data
    return data.index if data.sample.person is None else get_person_ids(bound_model)


def fit_base_model(
    base: BoundModel, panel: BoundModel, objective: BatchedObjective, seed: int
) -> Floats:
    """Return the base estimates (R, base parameters); an unidentified one keeps its start."""
    solution = solve_likelihood(_build_base_objective(base, panel, objective), None, seed).solution
    is_undetermined = solution.is_flat | ~np.isfinite(solution.point)
    points = np.where(is_undetermined, base.problem.start, solution.point)
    return base.problem.expand_to_parameters(points)


def _build_base_objective(
    base: BoundModel, panel: BoundModel, objective: BatchedObjective
) -> BatchedObjective:
    """Return the base model's likelihood under the weights and outcomes of each row."""
    row_arrays: dict[str, AnyArray] = dict(objective.batch.row_arrays)
    if base.panel is None and row_arrays:
        arrays = {**panel.problem.arrays, **row_arrays}
        task_counts = np.asarray(arrays[TASK_COUNT])
        if WEIGHT in row_arrays:
            row_arrays[WEIGHT] = row_arrays[WEIGHT][..., None, :] * np.ones(task_counts.shape[-2:])
        if row_arrays.keys() & {COUNT, TASK_COUNT}:
            row_arrays[COUNT] = np.asarray(arrays[COUNT])[..., None, :] * task_counts
        row_arrays = {
            name: panel.unit_map.to_task_order(values)
            for name, values in row_arrays.items()
            if name in base.problem.arrays
        }
    batch = Batch(Blocks(base.problem, objective.batch.blocks.device), row_arrays)
    return BatchedObjective.from_batch(batch, objective.rows.max() + 1)[objective.rows]
