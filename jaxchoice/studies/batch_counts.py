"""The counts of a batch of replications, drawn on the device that fits them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxchoice.arrays import AnyArray
from jaxchoice.backend.blocks import floor_power_of_two
from jaxchoice.backend.compilation import call_compiled
from jaxchoice.backend.devices import Devices
from jaxchoice.execution.options import COUNTER_GENERATOR
from jaxchoice.studies.draw_rules import DrawRule, Layout, map_to_tasks
from jaxchoice.studies.generators import SplitMixStream, derive_seed_key
from jaxchoice.studies.resampling import RandomScheme, Scheme
from jaxchoice.threads import map_in_threads

MIN_LARGE_TASK_COUNT = 20_000
"""From this size, threads and compiled code draw faster on a CPU than they take to start."""
MAX_DRAW_ELEMENTS = 2**22
MAX_SORT_ELEMENTS = 2**16
"""The counts drawn together. Totals then fit a GPU's cache, and long rows get its radix sort."""


def draw_batch_counts(
    scheme: Scheme, replications: range, capacity: int, device: Devices
) -> Sequence[Any]:
    """Return the training counts (capacity, tasks), and the test counts if the scheme has any.

    They are JAX arrays on an accelerator that can draw them, and otherwise NumPy arrays. Rows
    beyond the `replications` are padding.
    """
    is_large = len(scheme.clusters.of_task) > MIN_LARGE_TASK_COUNT
    compute_counts: Callable[[int], Sequence[AnyArray]] = scheme.compute_counts
    if isinstance(scheme, RandomScheme) and scheme.generator == COUNTER_GENERATOR:
        static = (scheme.rule, 1 + scheme.has_test_tasks)
        draw_rows = partial(call_compiled, _draw_rows, static, platform=device.platform)
        arrays = (derive_seed_key(scheme.seed), scheme.layout)
        if device.platform != "cpu":
            indices = replications.start + np.arange(capacity)
            counts = draw_rows(*device.transfer((*arrays, indices)))
            # An out-of-memory error must surface here, where it halves the batch and not a block.
            return [x.block_until_ready() for x in counts]
        if is_large and not scheme.rule.needs_sort:  # XLA sorts far slower than NumPy on a CPU.
            arrays = device.transfer(arrays)

            def compute_counts(replication: int) -> Sequence[AnyArray]:
                """Draw one row, so that each core draws its own."""
                return [np.asarray(x)[0] for x in draw_rows(*arrays, np.array([replication]))]

    first_counts = compute_counts(replications[0])[: 1 + scheme.has_test_tasks]
    matrices = [np.zeros((capacity, len(x)), x.dtype) for x in first_counts]

    def write_row(row: int) -> None:
        """Write one replication's counts into `matrices`."""
        counts = compute_counts(replications[row]) if row else first_counts
        for matrix, values in zip(matrices, counts, strict=False):
            matrix[row] = values

    list(map_in_threads(write_row, range(len(replications)), parallel=is_large))
    return matrices


def _draw_rows(
    rule: DrawRule, output_count: int, seed_key: Array, layout: Layout, replications: Array
) -> Any:
    """Return the first `output_count` of the training and test counts, (rows, tasks) each."""

    def draw_row(replication: Array) -> tuple[Array, ...]:
        """Return the counts of one replication."""
        copy_counts = rule(replication, partial(SplitMixStream.create, seed_key), layout)
        return map_to_tasks(copy_counts, layout)[:output_count]

    max_elements = MAX_SORT_ELEMENTS if rule.needs_sort else MAX_DRAW_ELEMENTS
    tile_size = min(floor_power_of_two(max_elements / rule.copy_count), len(replications))
    return jax.lax.map(draw_row, replications, batch_size=tile_size if tile_size > 1 else None)
