"""The in-memory cache of executables. Every compiled program is called through `call_compiled`."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import jax
from jax.sharding import SingleDeviceSharding
from jax.stages import Compiled

from jaxchoice.backend.devices import use_float64
from jaxchoice.backend.executables import build_executable
from jaxchoice.backend.program_keys import is_opaque
from jaxchoice.core.trace_scope import get_trace_scope
from jaxchoice.threads import start_in_background

MAX_CACHE_ENTRIES = 512
CPU_COMPILER_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
}
"""Wide vectors and XLA's built-in reductions make a pass up to 1.5 times faster."""
if jax.__version_info__ < (0, 11):
    # The older code generator compiles a quarter faster. Later versions remove it.
    CPU_COMPILER_OPTIONS["xla_cpu_use_fusion_emitters"] = False

_config: Any = jax.config
"""JAX's settings, whose attributes type checkers do not know."""


def call_compiled(
    function: Callable[..., Any],
    static: tuple[Hashable, ...],
    *arguments: Any,
    platform: str | None = None,
) -> Any:
    """Return `function(*static, *arguments)`, compiled in float64 once for equal `static` values.

    `function` is part of the cache key, so it must be defined at module level. `arguments` are
    pytrees of arrays. `platform` selects compiler options that are tuned for passes over data.
    """
    with use_float64():
        if _config.jax_disable_jit:
            return function(*static, *jax.tree.map(jax.numpy.asarray, arguments))
        return _get_executable(function, static, arguments, platform)(*arguments)


def precompile(
    function: Callable[..., Any],
    static: tuple[Hashable, ...],
    *arguments: Any,
    platform: str | None = None,
) -> None:
    """Start building on another core what `call_compiled` will need for the same parameters.

    User code is skipped, as it may read values that change before the thread traces it. An error
    is discarded, since `call_compiled` raises it again.
    """
    with use_float64():
        entry = get_cache_entry(function, platform, _describe_call(arguments), *static)
    if entry.executable is not None or _config.jax_disable_jit or is_opaque((function, static)):
        return

    def build_in_float64() -> None:
        """Build the executable with the settings of `call_compiled`."""
        with use_float64():
            _get_executable(function, static, arguments, platform)

    start_in_background(build_in_float64)


def _get_executable(
    function: Callable[..., Any],
    static: tuple[Hashable, ...],
    arguments: tuple[Any, ...],
    platform: str | None,
) -> Compiled:
    """Return the executable for `arguments`, building it on a miss."""
    signature = _describe_call(arguments)
    entry = get_cache_entry(function, platform, signature, *static)
    with entry.lock:  # Otherwise each thread would compile a copy.
        if entry.executable is None:
            options = _get_compiler_options(platform)
            entry.executable = build_executable(function, static, arguments, signature[0], options)
        return entry.executable


@dataclass
class _CacheEntry:
    """The executable that equal calls share, once it is built."""

    executable: Compiled | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


@lru_cache(maxsize=MAX_CACHE_ENTRIES, typed=True)
def get_cache_entry(
    function: Callable[..., Any], platform: str | None, signature: Hashable, *static: Hashable
) -> _CacheEntry:
    """Return the cache entry for this key, creating it on a miss."""
    return _CacheEntry()


def _describe_call(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return what distinguishes the executables of one function with equal static values."""
    return _describe_arguments(arguments), _get_trace_settings()


def _describe_arguments(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return the structure of `arguments`, the types of its leaves and their shardings.

    A program on one device takes each argument from there or from the host alike.
    """
    leaves, structure = jax.tree.flatten(arguments)
    shardings = tuple(x.sharding if getattr(x, "committed", False) else None for x in leaves)
    distinct = tuple(set(shardings) - {None})
    is_single_device = len(distinct) == 1 and isinstance(distinct[0], SingleDeviceSharding)
    return structure, tuple(map(jax.typeof, leaves)), distinct if is_single_device else shardings


def _get_trace_settings() -> tuple[Hashable, ...]:
    """Return the thread's settings that change a result, and that `use_float64` does not set."""
    random_settings = (_config.jax_default_prng_impl, _config.jax_threefry_partitionable)
    return get_trace_scope(), _config.jax_default_device, random_settings


def _get_compiler_options(platform: str | None) -> dict[str, Any] | None:
    """Return XLA's options. Their names are not stable, so untested JAX versions get none."""
    return CPU_COMPILER_OPTIONS if platform == "cpu" and jax.__version_info__ < (0, 13) else None
