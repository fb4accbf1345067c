"""Simulation of outcomes on the device, and construction of the samples to simulate for."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxchoice.arrays import Floats, Ints
from jaxchoice.backend.batch import Batch
from jaxchoice.backend.objective import create_likelihood_objective
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.family import Block
from jaxchoice.core.kernel import Kernel
from jaxchoice.data.dataset import Dataset
from jaxchoice.errors import ChoiceError
from jaxchoice.execution.jobs import Records
from jaxchoice.io.columns import Labels, combine_codes

MAX_TASKS = 50_000_000


def _simulate_block(kernel: Kernel, coefficients: Array, stream: Array, block: Block) -> Any:
    """Draw the outcomes of one block, with one random key per unit."""
    key = jax.random.wrap_key_data(block["simulation_seed"], impl="threefry2x32")
    key = jax.random.fold_in(key, stream.astype(jnp.uint32))
    unit_keys = jax.vmap(jax.random.fold_in, (None, 0))(key, block["simulation_unit"])

    def simulate_outcomes(linear_predictor: Array, auxiliary: Array, arrays: Block) -> Any:
        """Call the family's simulator with the units' keys."""
        return kernel.family.simulate(linear_predictor, auxiliary, arrays, unit_keys)

    return kernel.call_at_coefficients(simulate_outcomes, coefficients, block)


@dataclass(frozen=True, eq=False)
class Simulator:
    """Draws outcomes. A unit's random numbers depend only on the seed, stream and unit index."""

    bound_model: BoundModel
    batch: Batch

    @classmethod
    def create(cls, bound_model: BoundModel, seed: int, device: str | None) -> "Simulator":
        """Transfer the model's data to `device`, and return its simulator."""
        arrays = {"simulation_unit": np.arange(bound_model.problem.unit_count, dtype=np.uint32)}
        constants = {"simulation_seed": np.random.SeedSequence(seed).generate_state(2)}
        problem = bound_model.with_arrays(arrays, constants).problem
        return cls(bound_model, create_likelihood_objective(problem, device).batch)

    def __call__(self, point: Floats, streams: Ints) -> Records:
        """Return the outcome arrays (streams, ..., units) drawn at `point`, on the device."""
        points = np.tile(point, (len(streams), 1))
        rows = np.zeros_like(streams)
        outcomes: Records = self.batch.evaluate_rows_per_unit(
            _simulate_block, points, rows, streams, fetch=False
        )
        return outcomes

    def convert_layout(self, outcomes: Records, target: BoundModel) -> Records:
        """Convert `outcomes` to the units of `target`, which may be people or tasks."""
        if (self.bound_model.panel is None) == (target.panel is None):
            return outcomes
        outcomes = self.batch.blocks.device.fetch(outcomes)
        by_task = {name: self.bound_model.unit_map.to_task_order(x) for name, x in outcomes.items()}
        if target.panel is None:
            return by_task
        return {name: values[..., target.panel] for name, values in by_task.items()}


def expand_frequencies(data: Dataset) -> Dataset:
    """Replace each task of frequency f by f tasks, so that each draws an independent outcome."""
    if data.sample.frequency is None:
        return data
    _require_task_limit(data.sample.observation_count)
    task_indices = np.repeat(np.arange(len(data)), data.sample.frequencies.astype(np.intp))
    return _copy_tasks(data, task_indices, np.zeros_like(task_indices))


def resize_sample(data: Dataset, cluster_count: int, seed: int) -> Dataset:
    """Cycle through the clusters in random order; each repetition is a distinct cluster."""
    cluster_of_task = pd.factorize(data.sample.clusters.of_task)[0]
    sizes = np.bincount(cluster_of_task)
    _require_task_limit(cluster_count * sizes.mean())
    copy_indices, cycle_indices = np.divmod(np.arange(cluster_count), len(sizes))
    cluster_indices = np.random.default_rng(seed).permutation(len(sizes))[cycle_indices]
    new_sizes = sizes[cluster_indices]
    shifts = (np.cumsum(sizes) - sizes)[cluster_indices] - (np.cumsum(new_sizes) - new_sizes)
    sorted_indices = np.arange(new_sizes.sum()) + np.repeat(shifts, new_sizes)
    task_indices = np.argsort(cluster_of_task, kind="stable")[sorted_indices]
    return _copy_tasks(data, task_indices, np.repeat(copy_indices, new_sizes))


def _copy_tasks(data: Dataset, task_indices: Ints, copy_indices: Ints) -> Dataset:
    """Return the tasks at `task_indices`, with distinct people and clusters for each copy."""
    data = data.take_tasks(task_indices)
    sample = replace(data.sample, frequency=None, design=None)
    if sample.cluster is not None:
        sample = replace(sample, cluster=combine_codes([copy_indices, sample.cluster]))
    if sample.person is not None:
        codes = combine_codes([copy_indices, sample.person.codes])
        sample = replace(sample, person=Labels(codes, pd.RangeIndex(codes.max() + 1)))
    return data.replace_fields(sample=sample, tasks=pd.RangeIndex(len(task_indices)))


def _require_task_limit(task_count: float) -> None:
    """Raise if `task_count` exceeds `MAX_TASKS`."""
    if task_count > MAX_TASKS:
        raise ChoiceError(
            f"The sample would have {task_count:,.0f} tasks, and a Monte Carlo study simulates at "
            f"most {MAX_TASKS:,}. Give smaller `sizes` or frequencies."
        )
