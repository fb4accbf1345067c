"""Compilation of one program, unless the disk cache has its executable.

A program of this package alone is found by its static values, without tracing. One that contains
user code is traced first, and found by its StableHLO text: nothing else shows what it computes.
"""

import pickle
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.stages import Compiled, Lowered

from jaxchoice.backend.disk_cache import DiskCache, open_disk_cache
from jaxchoice.backend.program_keys import (
    OpaqueValueError,
    compute_program_key,
    is_source_unchanged,
)

JAX_CACHE_HIT_EVENT = "/jax/compilation_cache/cache_hits"

_thread_state = threading.local()


def _record_jax_cache_hit(event: str, **_: Any) -> None:
    """Note that the current thread has loaded an executable from JAX's own persistent cache."""
    if event == JAX_CACHE_HIT_EVENT:
        _thread_state.has_jax_cache_hit = True


jax.monitoring.register_event_listener(_record_jax_cache_hit)


def build_executable(
    function: Callable[..., Any],
    static: tuple[Hashable, ...],
    arguments: tuple[Any, ...],
    signature: tuple[Any, ...],
    options: dict[str, Any] | None,
) -> Compiled:
    """Load or compile `function(*static, *arguments)` with XLA's `options`.

    `signature` describes the structure, types and shardings of `arguments`.
    """

    def run_program(*tracers: Any) -> Any:
        """Call `function` with its static values."""
        return function(*static, *tracers)

    @cache
    def lower_program() -> Lowered:
        """Trace the function and convert it to StableHLO."""
        return jax.jit(run_program, compiler_options=options).lower(*arguments)

    disk_cache = open_disk_cache()
    if disk_cache is None or not is_source_unchanged():
        return lower_program().compile()
    if (key := _find_key((function, static), lower_program, signature, options)) is None:
        return lower_program().compile()
    if (executable := _load_executable(disk_cache, key)) is not None:
        return executable
    lowered = lower_program()
    _thread_state.has_jax_cache_hit = False
    executable = lowered.compile()
    # An executable from JAX's cache serializes without its machine code, and then fails to run.
    if not _thread_state.has_jax_cache_hit and is_source_unchanged():
        _store_executable(disk_cache, key, executable)
    return executable


def _find_key(
    definition: tuple[Any, ...],
    lower_program: Callable[[], Lowered],
    signature: tuple[Any, ...],
    options: dict[str, Any] | None,
) -> str | None:
    """Return a program's key; None if its arguments or results are pytrees of the user's class."""
    with suppress(OpaqueValueError):
        return compute_program_key(definition, signature, options)
    lowered = lower_program()
    with suppress(OpaqueValueError):
        return compute_program_key(lowered.as_text(), lowered.out_tree, signature, options)
    return None


def _store_executable(disk_cache: DiskCache, key: str, executable: Compiled) -> None:
    """Write `executable` to the cache, unless it cannot be serialized, as with a host callback."""
    with suppress(Exception):
        devices = executable.runtime_executable().local_devices()  # type: ignore[union-attr]
        device_ids = [device.id for device in devices]
        entry = (devices[0].platform, device_ids, serialize(executable))
        disk_cache.write_entry(key, pickle.dumps(entry))


def _load_executable(disk_cache: DiskCache, key: str) -> Compiled | None:
    """Return the executable of `key`; None if there is none, or if the runtime rejects it."""
    if (payload := disk_cache.read_entry(key)) is None:
        return None
    with suppress(Exception):
        platform, device_ids, (code, in_tree, out_tree) = pickle.loads(payload)
        if b"lapack_" in payload:
            _initialize_lapack()
        devices_by_id = {device.id: device for device in jax.local_devices(backend=platform)}
        devices = [devices_by_id[device_id] for device_id in device_ids]
        executable: Compiled = deserialize_and_load(code, in_tree, out_tree, platform, devices)
        return executable
    return None


@cache
def _initialize_lapack() -> None:
    """Make JAX link LAPACK, which it does on lowering. A call to it would otherwise crash."""
    jax.jit(jnp.linalg.cholesky).trace(np.eye(2)).lower(lowering_platforms=("cpu",))
