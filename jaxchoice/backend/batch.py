"""The rows of a batch over one copy of the data, and the passes that evaluate a quantity."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import cycle, product
from typing import Any

import jax
import numpy as np

from jaxchoice.arrays import AnyArray, Floats, Ints
from jaxchoice.backend.blocks import Blocks, Chunk
from jaxchoice.backend.compilation import call_compiled
from jaxchoice.backend.devices import retry_on_out_of_memory
from jaxchoice.backend.panel_lengths import merge_groups
from jaxchoice.backend.programs import (
    BLOCK_COUNT_COLUMN,
    ROW_INDEX_COLUMN,
    SETTING_COLUMN,
    Program,
)
from jaxchoice.backend.quantities import Quantity
from jaxchoice.core.problem import Arrays
from jaxchoice.threads import map_in_threads

MAX_UNTILED_ROWS = 16
"""On small data this many starts or folds use a single fit's programs."""


class Batch:
    """The data, and the `row_arrays` (R, ..., units) that replace its arrays in each row.

    A bootstrap replaces `count`, replicate weights replace `weight`, and a simulation `chosen`.
    Row arrays that were computed on the device stay there.
    """

    def __init__(self, blocks: Blocks, row_arrays: Mapping[str, Any] | None = None) -> None:
        self.blocks = blocks
        self.problem = blocks.problem
        self._row_arrays = row_arrays or {}
        self.row_count = max((len(x) for x in self._row_arrays.values()), default=1)
        self._chunks: list[Chunk] = []

    @cached_property
    def row_arrays(self) -> Mapping[str, AnyArray]:
        """The row arrays on the host."""
        fetched: Mapping[str, AnyArray] = self.blocks.device.fetch(dict(self._row_arrays))
        return fetched

    @cached_property
    def sample(self) -> "Batch | None":
        """The same rows on `Blocks.sample`, if the data is large enough to have one."""
        return None if self.blocks.sample is None else Batch(self.blocks.sample, self._row_arrays)

    def update_row_arrays(self, row_arrays: Mapping[str, AnyArray]) -> None:
        """Add or replace `row_arrays`. The next pass transfers all of the batch's again."""
        self._row_arrays = self.row_arrays = {**self.row_arrays, **row_arrays}
        self.row_count = max((len(x) for x in self.row_arrays.values()), default=1)
        self._chunks = []
        vars(self).pop("sample", None)

    def get_row_arrays(self, row: int) -> Arrays:
        """Return the problem's host arrays with the replacements of `row`."""
        replacements = {name: np.asarray(x)[row] for name, x in self.row_arrays.items()}
        return {**self.problem.arrays, **replacements}

    def precompile_sum(self, quantity: Quantity, point_count: int = 1) -> None:
        """Start compiling in the background what `sum_over_units` needs without `curvature`."""
        self._precompile(
            quantity, self._choose_tile_size(point_count, curvature=False), stack=False
        )

    def precompile_per_unit(self, quantity: Quantity, point_count: int) -> None:
        """Start compiling in the background what `evaluate_rows_per_unit` needs."""
        self._precompile(quantity, self._choose_tile_size(point_count, curvature=True), stack=True)

    def _precompile(self, quantity: Quantity, tile_size: int, *, stack: bool) -> None:
        """Start compiling the program of `quantity` for the first chunk."""
        self._update_layout()
        tile = np.zeros((tile_size, self.problem.kernel.coefficient_count - SETTING_COLUMN))
        self._create_program(quantity, stack=stack).precompile(*self._select_arguments(0, tile))

    def sum_over_units(
        self,
        quantity: Quantity,
        points: Floats,
        rows: Ints,
        settings: Any = 0.0,
        *,
        curvature: bool,
        uniform: bool = False,
    ) -> Any:
        """Sum `quantity` over all units, for each of `points` (n, K) with its row of the batch.

        `curvature` says that the quantity needs as much memory as second derivatives. Chunks are
        added in order, so the sum does not depend on the number of cores. If `uniform`, the tile
        size, and so the rounding error, does not depend on the number of points.
        """
        choose_size = partial(self._choose_tile_size, curvature=curvature, uniform=uniform)

        def run_pass() -> Any:
            """Run one pass with the current tile size."""
            results = self._run_programs(quantity, points, rows, settings, choose_size, stack=False)
            return self._sum_chunks(results, len(points))

        return self._retry_pass(run_pass, partial(choose_size, len(points)))

    def evaluate_per_unit(
        self, quantity: Quantity, point: Floats, row: int = 0, setting: float = 0.0
    ) -> Any:
        """Return `quantity` (..., units) at one `point` (K,)."""
        result = self.evaluate_rows_per_unit(quantity, point[None], np.array([row]), setting)
        return jax.tree.map(lambda x: x[0], result)

    def evaluate_rows_per_unit(
        self,
        quantity: Quantity,
        points: Floats,
        rows: Ints,
        settings: Any = 0.0,
        *,
        fetch: bool = True,
    ) -> Any:
        """Return `quantity` (n, ..., units) at each of `points` (n, K) with its row and setting.

        Unless `fetch`, a single accelerator keeps the result, as row arrays for another batch.
        """
        choose_size = partial(self._choose_tile_size, curvature=True)
        device = self.blocks.device

        def run_pass() -> Any:
            """Run one pass with the current tile size."""
            results = self._run_programs(quantity, points, rows, settings, choose_size, stack=True)
            outputs = [result for _, result in results]
            sizes = (tuple(chunk.unit_count for chunk in self._chunks), len(points))
            positions = [x.group.positions for x in self._chunks if x.group is not None]
            if fetch or positions or device.platform == "cpu" or self.blocks.split:
                return _merge_outputs(*sizes, device.fetch(outputs), positions)
            return jax.block_until_ready(call_compiled(_merge_outputs, sizes, outputs))  # type: ignore[no-untyped-call]

        return self._retry_pass(run_pass, partial(choose_size, len(points)))

    def _retry_pass(self, run_pass: Callable[[], Any], get_tile_size: Callable[[], int]) -> Any:
        """Return `run_pass()`, with smaller tiles and blocks after each out-of-memory error."""
        self._update_layout()  # If the row arrays do not fit, only a smaller batch helps.
        return retry_on_out_of_memory(run_pass, lambda: self.blocks.reduce_memory(get_tile_size()))

    def _choose_tile_size(self, point_count: int, *, curvature: bool, uniform: bool = False) -> int:
        """Return `Blocks.choose_tile_size`, or that of one point for a few rows of small data."""
        is_untiled = self.blocks.is_small and max(point_count, self.row_count) <= MAX_UNTILED_ROWS
        point_count = 1 if is_untiled else point_count
        return self.blocks.choose_tile_size(point_count, curvature=curvature, uniform=uniform)

    def _update_layout(self) -> None:
        """Split `row_arrays` like the data: on first use, and after the data's layout changes."""
        blocks = self.blocks
        if self._chunks is blocks.chunks:
            return
        is_grouped = any(chunk.group is not None for chunk in blocks.chunks)  # Split on the host.
        row_arrays = self.row_arrays if is_grouped else self._row_arrays
        self._chunk_row_arrays = blocks.split_row_arrays(row_arrays)
        self._chunks = blocks.chunks

    def _create_program(self, quantity: Quantity, *, stack: bool) -> Program:
        """Return the program of `quantity` for the current layout."""
        return Program(quantity, self.problem.kernel, stack, self.blocks.device, self.blocks.split)

    def _select_arguments(self, chunk_index: int, tile: Any) -> tuple[Any, ...]:
        """Return a program's arguments for a chunk and the inputs of a tile.

        Of row arrays in NumPy, only the tile's rows are passed, so that the program does not depend
        on the number of rows. A single row replaces the data's arrays, which gives a fit's program.
        """
        arrays = self.blocks.get_device_arrays(self._chunks[chunk_index])
        row_arrays = self._chunk_row_arrays[chunk_index]
        if isinstance(next(iter(row_arrays.values()), None), np.ndarray):
            rows = tile[:, ROW_INDEX_COLUMN].astype(int)
            row_arrays = {name: x.take(rows, axis=1) for name, x in row_arrays.items()}
            tile = tile.copy()
            tile[:, ROW_INDEX_COLUMN] = np.arange(len(tile))
            if len(tile) == 1:
                arrays = dict(arrays)
                for name, values in row_arrays.items():
                    arrays[name] = _convert_integers(values[:, 0], arrays.get(name))
                row_arrays = {}
        return arrays, row_arrays, self.blocks.constants, tile

    def _sum_chunks(self, results: Iterator[tuple[Chunk, Any]], point_count: int) -> Any:
        """Add the chunks' results on the device within each tile, and fetch the tiles at once."""
        device = self.blocks.device
        add = _add_results if device.platform == "cpu" else partial(call_compiled, _add_results, ())
        tiles: list[Any] = []
        for chunk, result in results:
            tiles.append(result if chunk is self._chunks[0] else add(tiles.pop(), result))

        def concatenate_tiles(*parts: AnyArray) -> AnyArray:
            """Concatenate one result's tiles, and add its shards."""
            if self.blocks.split == "blocks":
                return np.concatenate([part.sum(axis=0) for part in parts])[:point_count]
            return np.concatenate(parts)[:point_count]

        is_on_host = device.platform == "cpu"
        return jax.tree.map(concatenate_tiles, *(tiles if is_on_host else device.fetch(tiles)))

    def _run_programs(
        self,
        quantity: Quantity,
        points: Floats,
        rows: Ints,
        settings: Any,
        choose_tile_size: Callable[[int], int],
        *,
        stack: bool,
    ) -> Iterator[tuple[Chunk, Any]]:
        """Yield (chunk, result) for each tile of `points` and, within it, for each chunk."""
        self._update_layout()
        blocks = self.blocks
        kernel = self.problem.kernel
        inputs = np.empty((len(points), kernel.coefficient_count - SETTING_COLUMN))
        inputs[:, :SETTING_COLUMN] = self.problem.expand_to_coefficients(points)
        inputs[:, SETTING_COLUMN] = settings
        inputs[:, ROW_INDEX_COLUMN] = rows
        block_counts = [-(-chunk.unit_count // blocks.width) for chunk in self._chunks]
        tiles = []
        start = 0
        while start < len(points):
            tile_size = choose_tile_size(len(points) - start)
            tile = inputs.take(np.arange(start, start + tile_size), axis=0, mode="clip")
            tiles.append({count: _set_block_count(tile, count) for count in set(block_counts)})
            start += tile_size
        is_cpu = blocks.device.platform == "cpu"
        if len(block_counts) > 1 and not is_cpu:  # Otherwise each call would transfer its inputs.
            tiles = blocks.transfer_inputs(tiles)

        def run_job(job: tuple[Mapping[int, Any], int]) -> tuple[Chunk, Any]:
            """Evaluate one tile on one chunk. An accelerator's result is not waited for."""
            inputs_by_count, chunk_index = job
            chunk = self._chunks[chunk_index]
            tile = inputs_by_count[block_counts[chunk_index]]
            program = self._create_program(quantity, stack=stack)
            result = program(*self._select_arguments(chunk_index, tile))
            if chunk.is_streamed:  # Otherwise queued calls would keep every chunk on the device.
                jax.block_until_ready(result)  # type: ignore[no-untyped-call]
            return chunk, jax.tree.map(np.asarray, result) if is_cpu else result

        return map_in_threads(run_job, product(tiles, range(len(block_counts))), parallel=is_cpu)


def _set_block_count(tile: Floats, block_count: int) -> Floats:
    """Return a copy of a program's inputs for a chunk of `block_count` blocks."""
    tile = tile.copy()
    tile[:, BLOCK_COUNT_COLUMN] = block_count
    return tile


def _convert_integers(values: AnyArray, replaced: Any) -> AnyArray:
    """Convert integer `values`, such as counts, to float64 if `replaced` has that type."""
    is_converted = replaced is not None and replaced.dtype == float and values.dtype.kind in "biu"
    return values.astype(float) if is_converted else values


def _add_results(total: Any, result: Any) -> Any:
    """Add two pytrees of arrays."""
    return jax.tree.map(operator.add, total, result)


def _merge_outputs(
    unit_counts: tuple[int, ...], row_count: int, outputs: list[Any], positions: Sequence[Ints] = ()
) -> Any:
    """Join the `outputs` (blocks, rows, ..., B) of each tile and chunk to (rows, ..., units).

    `positions` are those of each chunk's units, if they are grouped by panel length.
    """

    def merge_arrays(*arrays: Any) -> Any:
        """Drop the padding, and concatenate chunks along units and tiles along rows."""
        namespace = arrays[0].__array_namespace__()
        parts = [
            namespace.moveaxis(x, 0, -2).reshape(*x.shape[1:-1], -1)[..., :unit_count]
            for x, unit_count in zip(arrays, cycle(unit_counts))
        ]
        chunk_count = len(unit_counts)
        tiles: list[Any] = [
            parts[start : start + chunk_count] for start in range(0, len(parts), chunk_count)
        ]
        if positions:
            tiles = [merge_groups(tile, np.concatenate(positions)) for tile in tiles]
        else:
            tiles = [namespace.concatenate(tile, axis=-1) for tile in tiles]
        return (namespace.concatenate(tiles) if len(tiles) > 1 else tiles[0])[:row_count]

    return jax.tree.map(merge_arrays, *outputs)
