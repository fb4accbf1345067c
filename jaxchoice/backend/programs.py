"""The compiled program of a pass: one quantity, for a tile of rows, over the blocks of a chunk."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from jaxchoice.backend.compilation import call_compiled, precompile
from jaxchoice.backend.devices import MESH_AXIS, Devices, create_partition_spec
from jaxchoice.backend.quantities import Quantity
from jaxchoice.core.array_keys import COUNT
from jaxchoice.core.kernel import Kernel

Split: TypeAlias = Literal["blocks", "rows"] | None
"""The axis that is sharded over several devices. Neither needs communication between them."""

SETTING_COLUMN = -3
ROW_INDEX_COLUMN = -2
BLOCK_COUNT_COLUMN = -1
"""The columns of a program's `inputs` after the coefficients. One array needs one transfer."""


@dataclass(frozen=True)
class Program:
    """The static arguments of `_evaluate_chunk`, which key its compiled code."""

    quantity: Quantity
    kernel: Kernel
    stack: bool
    """Return the result of each block in place of their sum."""
    devices: Devices
    split: Split

    def __call__(self, *arguments: Any) -> Any:
        """Run `_evaluate_chunk` on `arguments`. If blocks are sharded, sums are by device."""
        return call_compiled(_evaluate_shards, (self,), *arguments, platform=self.devices.platform)

    def precompile(self, *arguments: Any) -> None:
        """Start compiling for `arguments` in the background."""
        precompile(_evaluate_shards, (self,), *arguments, platform=self.devices.platform)


def _evaluate_shards(program: Program, *arguments: Any) -> Any:
    """Run `_evaluate_chunk` on each device's shard of `arguments`."""
    evaluate_chunk = partial(_evaluate_chunk, program)
    if program.split is None:
        return evaluate_chunk(*arguments)
    sharded = create_partition_spec(0)
    replicated = create_partition_spec(None)
    if program.split == "blocks":
        in_specs = (sharded, sharded, replicated, replicated)
        out_specs = sharded
    else:
        in_specs = (replicated, replicated, replicated, sharded)
        out_specs = create_partition_spec(1) if program.stack else sharded
    mesh = program.devices.mesh
    return jax.shard_map(
        evaluate_chunk, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False
    )(*arguments)


def _evaluate_chunk(
    program: Program,
    arrays: Mapping[str, Array],
    row_arrays: Mapping[str, Array],
    constants: Mapping[str, Array],
    inputs: Array,
) -> Any:
    """Evaluate the quantity for each row of `inputs` on each block of `arrays` (blocks, ..., B)."""
    coefficients = inputs[:, :SETTING_COLUMN]
    settings = inputs[:, SETTING_COLUMN]
    row_indices = inputs[:, ROW_INDEX_COLUMN].astype(int)

    @jax.jit  # Not a separate program: `eval_shape` and the loop then share one trace.
    def evaluate_block(block_index: Array) -> Any:
        """Return the quantity of every row on one block."""
        block = {name: x[block_index] for name, x in arrays.items()} | dict(constants)

        def evaluate_row(row_coefficients: Array, setting: Array, overrides: Any) -> Any:
            """Return the quantity of one row, whose arrays are `overrides`."""
            return program.quantity(program.kernel, row_coefficients, setting, block | overrides)

        overrides = {name: x[block_index, row_indices] for name, x in row_arrays.items()}
        return jax.vmap(evaluate_row)(coefficients, settings, overrides)

    def add_block(block_index: Array, total: Any) -> Any:
        """Add one block's result to `total`."""
        return jax.tree.map(jnp.add, total, evaluate_block(block_index))

    depth = len(arrays[COUNT])
    first_index = jnp.array(0)
    block_count = inputs[0, BLOCK_COUNT_COLUMN].astype(int)
    if program.stack:
        return jax.lax.map(evaluate_block, jnp.arange(depth))
    if depth == 1 and program.split != "blocks":
        return evaluate_block(first_index)
    if program.split == "blocks":
        block_count = (block_count - jax.lax.axis_index(MESH_AXIS) * depth).clip(0, depth)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(evaluate_block, first_index))
    total = jax.lax.fori_loop(first_index, block_count, add_block, zeros)
    return jax.tree.map(lambda x: x[None], total) if program.split == "blocks" else total
