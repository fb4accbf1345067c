"""A problem's arrays on a device, split into cache-sized blocks and chunks of blocks.

One call of a compiled program loops over one chunk. Shapes are rounded to powers of two, so data
of a similar size reuses compiled code. Padding repeats the last unit with a count of 0.
"""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxchoice.arrays import AnyArray, Ints
from jaxchoice.backend.compilation import call_compiled
from jaxchoice.backend.devices import Devices, create_partition_spec
from jaxchoice.backend.panel_lengths import LengthGroup, cut_task_axis, group_by_length
from jaxchoice.backend.programs import Split
from jaxchoice.core.array_keys import COUNT, DRAW_COUNT, TASK_COUNT
from jaxchoice.core.problem import Arrays, Problem
from jaxchoice.threads import count_cores, map_in_threads


@dataclass(frozen=True)
class DeviceLimits:
    """The sizes that suit a platform."""

    max_block_elements: int
    """The array elements of one row's second derivatives on a block."""
    max_tile_elements: int
    """The array elements of all rows that are evaluated on a block together."""
    width_range: tuple[int, int]
    """The minimum and maximum number of units in a block."""
    max_chunk_blocks: int
    max_tile_rows: int


DEVICE_LIMITS = {
    "cpu": DeviceLimits(2**16, 2**16, (16, 1024), max_chunk_blocks=64, max_tile_rows=64),
    "gpu": DeviceLimits(2**26, 2**28, (64, 65_536), max_chunk_blocks=64, max_tile_rows=1024),
}

MAX_SAMPLE_SIZE = 16_384
"""The maximum number of units in the sample on which a Hessian is estimated."""


def ceil_power_of_two(number: float) -> int:
    """Return the smallest power of two that is at least `number`, and at least 1."""
    return 1 << max(0, int(np.ceil(number)) - 1).bit_length()


def floor_power_of_two(number: float) -> int:
    """Return the largest power of two that is at most `number`, or 1 if there is none."""
    return 1 << max(0, int(number).bit_length() - 1)


@dataclass(frozen=True, eq=False)
class Chunk:
    """The blocks of one call of a compiled program."""

    units: slice | Ints
    """The indices of its units in the problem's arrays."""
    unit_count: int
    arrays: Mapping[str, Any]
    """Each is (blocks, ..., B)."""
    group: LengthGroup | None = None
    """If panels are grouped by length, its people's positions and its task axis's length."""

    @property
    def is_streamed(self) -> bool:
        """Whether the arrays are on the host, and are transferred for each call."""
        return isinstance(self.arrays[COUNT], np.ndarray)


class Blocks:
    """One copy of the data, shared by every row of every batch.

    With several devices the blocks are sharded or, if the data is small, it is replicated and the
    rows are sharded. Chunks beyond half of a device's memory stay on the host and are streamed.
    `width` is the number of units in a block, and `depth` the number of blocks in a chunk.

    A sample passes the indices of its `units`, and the full data's `depth` to reuse its programs.
    """

    def __init__(
        self, problem: Problem, device: Devices, units: Ints | None = None, depth: int = 0
    ) -> None:
        self.problem = problem
        self.device = device
        self.unit_count = problem.unit_count if units is None else len(units)
        self.limits = DEVICE_LIMITS[device.platform]
        self._unit_indices = units
        self._fixed_depth = depth if device.platform == "cpu" and len(device.members) == 1 else 0
        self._memory_budget = device.memory_limit / 2
        if self._memory_budget / 64 < self.limits.max_tile_elements:
            tile_elements = floor_power_of_two(self._memory_budget / 64)
            self.limits = replace(
                self.limits,
                max_tile_elements=tile_elements,
                max_block_elements=min(self.limits.max_block_elements, tile_elements),
            )
        self._build_layout()

    def _build_layout(self) -> None:
        """Choose `width`, `split` and `depth`, and transfer the data."""
        device_count = len(self.device.members)
        self.width = self._choose_width()
        block_count = ceil_power_of_two(self.unit_count / self.width)
        self.split: Split = None
        if device_count > 1:
            self.split = "blocks" if block_count >= 2 * device_count else "rows"
        unit_elements = sum(map(_count_elements_per_unit, self.problem.arrays.values()))
        self._block_bytes = 8 * self.width * unit_elements
        self.depth = self._fixed_depth or self._choose_depth(block_count)
        if self.split == "blocks":
            self.depth = device_count * min(self.depth, -(-block_count // device_count))
        self._build_chunks()
        self.constants = self.transfer_arrays(dict(self.problem.constants), replicate=True)

    def _choose_width(self) -> int:
        """Return the number of units whose second derivatives fit in a block."""
        kernel = self.problem.kernel
        max_elements = self.limits.max_block_elements
        min_width, max_width = self.limits.width_range
        if kernel.family.workspace_size > max_elements / 64:
            min_width = 1
        width = floor_power_of_two(max_elements / kernel.estimate_workspace(curvature=True))
        return min(max(width, min_width), max_width, ceil_power_of_two(max(self.unit_count, 32)))

    def _choose_depth(self, block_count: int) -> int:
        """Return the blocks in a chunk. A CPU gets several chunks, to evaluate them in threads."""
        max_blocks = self.limits.max_chunk_blocks
        affordable_count = self._memory_budget / 4 / self._block_bytes
        max_depth = min(max_blocks, floor_power_of_two(min(affordable_count, max_blocks)))
        if self.device.platform == "cpu" and self._unit_indices is None and block_count > 8:
            return min(max(8, block_count // 8), max_depth)
        return min(block_count, max_depth)

    def _build_chunks(self) -> None:
        """Split the arrays into chunks, and transfer those that fit in the memory budget."""
        if self.split is None and (groups := group_by_length(self.problem, self._unit_indices)):
            self.chunks = [chunk for group in groups for chunk in self._build_group_chunks(group)]
            return
        chunk_size = self.depth * self.width
        shard_count = len(self.device.members) if self.split == "blocks" else 1
        max_resident_units = self._memory_budget * shard_count / self._block_bytes * self.width

        # A CPU uses the host's buffers without a copy, and one large allocation gets huge pages.
        buffer_count = -(-self.unit_count // chunk_size) if self.device.platform == "cpu" else 0
        buffers = {
            k: self._allocate_chunks(x, buffer_count) for k, x in self.problem.arrays.items()
        }

        def build_chunk(start: int) -> Chunk:
            """Return the chunk whose first unit is `start`."""
            span = slice(start, min(start + chunk_size, self.unit_count))
            units = span if self._unit_indices is None else self._unit_indices[span]
            arrays: dict[str, Any] = {}
            for name, values in self.problem.arrays.items():
                buffer = buffers[name][start // chunk_size] if buffer_count else None
                arrays[name] = self.split_into_blocks(values, units, name, buffer)
            if start + chunk_size <= max_resident_units:
                arrays = self.transfer_arrays(arrays)
            return Chunk(units, span.stop - start, arrays)

        self.chunks = list(map_in_threads(build_chunk, range(0, self.unit_count, chunk_size)))

    def _build_group_chunks(self, group: LengthGroup) -> Iterator[Chunk]:
        """Yield the chunks of people with panels of similar length."""
        depth = min(self.depth, ceil_power_of_two(len(group.positions) / self.width))
        for start in range(0, len(group.positions), depth * self.width):
            positions = group.positions[start : start + depth * self.width]
            units = positions if self._unit_indices is None else self._unit_indices[positions]
            chunk = Chunk(units, len(units), {}, LengthGroup(positions, group.length))
            arrays = self._split_chunk_arrays(self.problem.arrays, chunk, depth)
            yield replace(chunk, arrays=self.transfer_arrays(arrays))

    def _split_chunk_arrays(self, arrays: Arrays, chunk: Chunk, depth: int) -> dict[str, AnyArray]:
        """Return the part of `arrays` that belongs to `chunk`, in `depth` blocks."""
        parts = {}
        for name, values in arrays.items():
            cut = values
            if chunk.group is not None:
                padded_length = len(self.problem.arrays[TASK_COUNT])
                cut = cut_task_axis(name, values, padded_length, chunk.group.length)
            buffer = self._allocate_chunks(cut, 1)[0, :depth]
            parts[name] = self.split_into_blocks(cut, chunk.units, name, buffer)
        return parts

    def select_units(self, units: Ints) -> "Blocks":
        """Return only `units`, in chunks of the same shape, so that nothing is recompiled."""
        subset = copy.copy(self)
        subset._unit_indices = units
        subset.unit_count = len(units)
        subset._build_chunks()
        return subset

    def reduce_memory(self, tile_size: int) -> bool:
        """Lower the limits after a tile of `tile_size` ran out of memory; False if none can be."""
        limits = self.limits
        if tile_size > self._min_tile_size:
            row_count = floor_power_of_two(tile_size / self._min_tile_size) // 2 or 1
            self.limits = replace(limits, max_tile_rows=row_count)
        elif self.width > 1:
            self.limits = replace(limits, width_range=(1, self.width // 2))
            self._memory_budget /= 2
            self.chunks = []
            self._build_layout()
        return self.limits != limits

    def split_row_arrays(self, row_arrays: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Return each chunk's part of a batch's `row_arrays` (R, ..., units), on the device.

        JAX arrays are already there, and are split without passing through the host. For a single
        CPU device, NumPy arrays stay NumPy arrays.
        """
        if not row_arrays:
            return [{} for _ in self.chunks]
        if all(isinstance(x, Array) for x in row_arrays.values()):
            unit_indices = self.device.transfer(self._unit_indices)
            static = (self.depth, self.width, self.unit_count)
            parts = call_compiled(_split_on_device, static, dict(row_arrays), unit_indices)
            return list(self.transfer_arrays(parts) if self.split else parts)

        def split_chunk(chunk: Chunk) -> dict[str, AnyArray]:
            """Return the part of `row_arrays` that belongs to `chunk`."""
            return self._split_chunk_arrays(row_arrays, chunk, len(chunk.arrays[COUNT]))

        parts = list(map_in_threads(split_chunk, self.chunks))
        is_single_cpu = self.device.platform == "cpu" and self.split is None
        return parts if is_single_cpu else list(self.transfer_arrays(parts))

    def get_device_arrays(self, chunk: Chunk) -> Mapping[str, Any]:
        """Return the arrays of `chunk` on the device, transferring them now if it is streamed."""
        return self.transfer_arrays(dict(chunk.arrays)) if chunk.is_streamed else chunk.arrays

    def transfer_inputs(self, inputs: Any) -> Any:
        """Put a pytree of programs' inputs (rows, ...) on the devices, sharded if the rows are."""
        axis = 0 if self.split == "rows" else None
        return self.device.transfer(inputs, create_partition_spec(axis) if self.split else None)

    def transfer_arrays(self, arrays: Any, *, replicate: bool = False) -> Any:
        """Put a pytree on the devices, sharded if the blocks are and `replicate` is false."""
        if not arrays:
            return {}
        axis = 0 if self.split == "blocks" and not replicate else None
        partition_spec = None if self.split is None else create_partition_spec(axis)
        return self.device.transfer(arrays, partition_spec)

    def _allocate_chunks(self, values: AnyArray | Sequence[AnyArray], chunk_count: int) -> AnyArray:
        """Return an uninitialized buffer (chunks, blocks, columns, ..., B) for `values`."""
        columns = _list_columns(values)
        dtype = np.result_type(*{column.dtype for column in columns})
        if columns is values and dtype.itemsize > 1:
            dtype = np.dtype(float)
        shape = (chunk_count, self.depth, len(columns), *columns[0].shape[:-1], self.width)
        return _allocate_aligned(shape, dtype)

    def split_into_blocks(
        self,
        values: AnyArray | Sequence[AnyArray],
        units: slice | Ints,
        name: str,
        buffer: AnyArray | None = None,
    ) -> AnyArray:
        """Return `values` for `units` as (blocks, ..., B), copied once into aligned memory."""
        is_single = isinstance(values, np.ndarray)
        columns = _list_columns(values)
        output = self._allocate_chunks(values, 1)[0] if buffer is None else buffer
        if name == DRAW_COUNT:  # A stacked program loops over these in the unused blocks too.
            output[:] = 0
        pairs = list(zip(np.moveaxis(output, 0, -2), columns, strict=True))
        is_large = output.nbytes > 2**24
        if is_large and is_single and columns[0].ndim > 1:
            pairs = list(zip(*(np.array_split(x, count_cores()) for x in pairs[0]), strict=True))

        def copy_column(pair: tuple[AnyArray, AnyArray]) -> None:
            """Copy a column into its blocks, and pad the last block."""
            target, column = pair
            source = column[..., units]
            full_count, remainder = divmod(source.shape[-1], self.width)
            full = source[..., : full_count * self.width]
            target[..., :full_count, :] = full.reshape(*full.shape[:-1], full_count, self.width)
            if remainder:
                target[..., full_count, :remainder] = source[..., -remainder:]
                target[..., full_count, remainder:] = 0 if name == COUNT else source[..., -1:]

        list(map_in_threads(copy_column, pairs, parallel=is_large))
        return output[:, 0] if is_single else output

    @cached_property
    def sample(self) -> "Blocks | None":
        """Evenly spaced units; None unless they can be far fewer than all and far more than K.

        They do not depend on the device, so neither do the solver's iterates.
        """
        unit_count = self.problem.unit_count
        parameter_count = len(self.problem.free_parameters)
        size = ceil_power_of_two(max(2048, 200 * parameter_count))
        size = min(MAX_SAMPLE_SIZE, size, floor_power_of_two(unit_count / 5))
        if size < max(1024, 40 * parameter_count):
            return None
        indices = np.arange(size) * unit_count // size
        jitter = np.random.default_rng(0).integers(unit_count // size, size=size)
        return Blocks(self.problem, self.device, indices + jitter, self.depth)

    @property
    def _min_tile_size(self) -> int:
        """One row, or one for each device if rows are sharded."""
        return len(self.device.members) if self.split == "rows" else 1

    @property
    def is_small(self) -> bool:
        """Whether the data is a few blocks on a CPU."""
        return self.device.platform == "cpu" and len(self.chunks) == 1 and self.depth <= 8

    def choose_tile_size(self, row_count: int, *, curvature: bool, uniform: bool = False) -> int:
        """Return how many of `row_count` rows to evaluate together. Each size is compiled."""
        row_elements = self.width * self.problem.kernel.estimate_workspace(curvature=curvature)
        max_elements = self.limits.max_tile_elements * (1 if curvature else 2)
        max_rows = floor_power_of_two(max_elements / row_elements)
        if self.is_small:
            max_rows *= 8  # On small data a call costs more than a cache miss.
        max_rows = min(max_rows, self.limits.max_tile_rows)
        max_untiled_rows = 1 if self.device.platform == "gpu" else max_rows // 8 + 1
        is_tiled = uniform or row_count > self._min_tile_size * max_untiled_rows
        return self._min_tile_size * (max_rows if is_tiled else 1)


def _split_on_device(
    depth: int, width: int, unit_count: int, arrays: dict[str, Array], unit_indices: Array | None
) -> list[dict[str, Array]]:
    """Return the chunks (blocks, ..., B) of `arrays` (..., units), or of their `unit_indices`."""
    chunk_count = -(-unit_count // (depth * width))
    chunked = {}
    for name, values in arrays.items():
        selected = values if unit_indices is None else values[..., unit_indices]
        padding = [*[(0, 0)] * (values.ndim - 1), (0, chunk_count * depth * width - unit_count)]
        padded = jnp.pad(selected, padding, "constant" if name == COUNT else "edge")
        blocks = padded.reshape(*values.shape[:-1], chunk_count, depth, width)
        chunked[name] = jnp.moveaxis(blocks, (-3, -2), (0, 1))
    return [{name: x[index] for name, x in chunked.items()} for index in range(chunk_count)]


def _list_columns(values: AnyArray | Sequence[AnyArray]) -> Sequence[AnyArray]:
    """Return `values` as a sequence of arrays."""
    return [values] if isinstance(values, np.ndarray) else values


def _count_elements_per_unit(values: AnyArray | Sequence[AnyArray]) -> int:
    """Return the number of elements that `values` has for each unit."""
    columns = _list_columns(values)
    return len(columns) * math.prod(columns[0].shape[:-1])


def _allocate_aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> AnyArray:
    """Return an array aligned to 64 bytes, which JAX on a CPU uses without a copy."""
    byte_count = math.prod(shape) * dtype.itemsize
    buffer = np.empty(byte_count + 64, dtype=np.uint8)
    offset = -buffer.ctypes.data % 64
    return buffer[offset : offset + byte_count].view(dtype).reshape(shape)
