"""A task's arrays as table lookups on its level indices, so that the search binds no model.

Each array element has a table over only the coordinates that it depends on. So the size grows
with the largest interaction, and not with the full factorial.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxchoice.arrays import AnyArray, Bools, Ints
from jaxchoice.errors import ChoiceError
from jaxchoice.experiments.space import TaskSpace

PROBE_TASK_COUNT = 128
MAX_COMBINATIONS = 200_000


class Lookup(NamedTuple):
    """An array of shape S, whose elements each depend on at most W coordinates."""

    values: Any
    """All tables, concatenated."""
    offsets: Any
    """(*S, 1): where each element's table starts."""
    coordinates: Any
    """(W, *S)"""
    strides: Any
    """(W, *S, 1), with 0 in the padding."""

    def read_values(self, level_indices: Any) -> Any:
        """Return (*S, B) for `level_indices` (C, B)."""
        steps = (x * level_indices[k] for k, x in zip(self.coordinates, self.strides, strict=True))
        return self.values[sum(steps, self.offsets)]


def draw_probe_tasks(space: TaskSpace) -> Ints:
    """Return (C, 1 + C, tasks): random tasks, then a copy with each coordinate changed."""
    rng = np.random.default_rng(0)
    level_counts = space.level_counts[:, None]
    tasks = space.draw_tasks(PROBE_TASK_COUNT, rng)
    changed = (tasks + rng.integers(1, level_counts.clip(2), tasks.shape)) % level_counts
    is_changed = np.eye(len(tasks), len(tasks) + 1, k=1, dtype=bool)[..., None]
    return np.where(is_changed, changed[:, None], tasks[:, None])


def find_dependencies(values: AnyArray) -> Bools:
    """Return (*S, C): the coordinates that change `values` (*S, tasks) of `draw_probe_tasks`."""
    values = values.reshape(*values.shape[:-1], values.shape[-1] // PROBE_TASK_COUNT, -1)
    return np.asarray((values[..., 1:, :] != values[..., :1, :]).any(axis=-1))


def build_lookups(
    space: TaskSpace,
    compute_arrays: Callable[[Ints], Mapping[str, AnyArray]],
    dependencies: Mapping[str, Bools],
) -> dict[str, Lookup]:
    """Tabulate `compute_arrays`, a function of level indices, given `dependencies` (*S, C)."""
    level_counts = space.level_counts
    subsets = {
        name: [tuple(np.flatnonzero(row).tolist()) for row in mask.reshape(-1, len(level_counts))]
        for name, mask in dependencies.items()
    }
    grids = {}
    ranges = {}
    task_count = 0
    for subset in dict.fromkeys(x for entry in subsets.values() for x in entry):
        shape = level_counts[list(subset)]
        size = int(np.prod(shape, dtype=float))
        if task_count + size > MAX_COMBINATIONS:
            raise ChoiceError(
                f"The terms or exclusions combine over {MAX_COMBINATIONS:,} levels. Use fewer "
                "attributes in each term, and split `exclude` into a list of shorter expressions."
            )
        grids[subset] = np.zeros((len(level_counts), size), dtype=int)
        grids[subset][list(subset)] = np.indices(tuple(shape)).reshape(len(subset), size)
        ranges[subset] = slice(task_count, task_count + size)
        task_count += size
    arrays = compute_arrays(np.concatenate(list(grids.values()), axis=1))
    return {
        name: _build_lookup(arrays[name], entry, ranges, level_counts)
        for name, entry in subsets.items()
    }


def _build_lookup(
    values: AnyArray,
    subsets: list[tuple[int, ...]],
    ranges: Mapping[tuple[int, ...], slice],
    level_counts: Ints,
) -> Lookup:
    """Collect the table of each element of `values` (*S, tasks) from its subset's range."""
    shape = values.shape[:-1]
    rows = values.reshape(len(subsets), -1)
    tables = [row[ranges[subset]] for row, subset in zip(rows, subsets, strict=True)]
    coordinates = np.zeros((max(1, *map(len, subsets)), len(subsets)), dtype=np.int32)
    strides = np.zeros_like(coordinates)
    for index, subset in enumerate(subsets):
        coordinates[: len(subset), index] = subset
        strides[: len(subset), index] = len(tables[index]) // level_counts[list(subset)].cumprod()
    offsets = np.cumsum([0, *map(len, tables[:-1])], dtype=np.int32)
    return Lookup(
        np.concatenate(tables),
        offsets.reshape(*shape, 1),
        coordinates.reshape(-1, *shape),
        strides.reshape(-1, *shape, 1),
    )
