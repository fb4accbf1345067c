"""The keys of executables on disk. A key covers everything that determines the machine code."""

import hashlib
import os
import platform
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from importlib.metadata import version
from pathlib import Path
from types import FunctionType
from typing import Any

import jax
import jaxlib
import numpy as np
from jax.sharding import NamedSharding, SingleDeviceSharding
from jaxlib import xla_client

import jaxchoice
from jaxchoice.backend.tracing import is_user_defined
from jaxchoice.threads import count_cores

SOURCE_DIRECTORY = Path(jaxchoice.__file__).parent
IGNORED_SETTING_PREFIXES = (
    "jax_compilation_cache_",
    "jax_debug_log_",
    "jax_enable_compilation_cache",
    "jax_explain_",
    "jax_log",
    "jax_persistent_cache_",
    "jax_traceback_",
)
"""JAX's settings for logging and for its own cache. All others are part of the key."""
PLAIN_TYPES = (type(None), bool, int, float, str, bytes, range)


class OpaqueValueError(Exception):
    """A value, such as user code, whose effect on a program is known only by tracing it."""


def compute_program_key(*values: Any) -> str:
    """Hash `values` with the versions, settings and hardware of this process.

    Raises `OpaqueValueError` unless `values` consist of plain data and this package's own code.
    """
    description = (_describe_environment(), _describe_value(values))
    return hashlib.sha256(repr(description).encode()).hexdigest()


def is_opaque(value: Any) -> bool:
    """Whether `value` contains anything but plain data and this package's own code."""
    try:
        _describe_value(value)
    except OpaqueValueError:
        return True
    return False


def is_source_unchanged() -> bool:
    """Whether the source files exist and predate the import, and so are the code that runs."""
    try:
        statuses = [os.stat(path) for path in _list_source_files()]
    except OSError:
        return False
    change_times = [max(status.st_mtime, status.st_ctime) for status in statuses]
    import_time: float = jaxchoice._IMPORT_TIME  # type: ignore[attr-defined]
    return bool(change_times) and max(change_times) < import_time


@cache
def _list_source_files() -> list[str]:
    """Return the paths of the package's modules, sorted."""
    return sorted(
        os.path.join(directory, name)
        for directory, _, names in os.walk(SOURCE_DIRECTORY)
        for name in names
        if name.endswith(".py")
    )


@cache
def _describe_installation() -> tuple[Any, ...]:
    """Return the digest of the source, the versions of the libraries and the kind of processor."""
    digest = hashlib.sha256()
    for path in _list_source_files():
        with open(path, "rb") as file:
            digest.update(f"\0{path.removeprefix(str(SOURCE_DIRECTORY))}\0".encode() + file.read())
    jaxlib_version = jaxlib.__version__  # type: ignore[attr-defined]
    versions = (jax.__version__, jaxlib_version, np.__version__, version("scipy"))
    instruction_sets = np.show_config(mode="dicts")["SIMD Extensions"]
    system = (platform.python_version(), platform.system(), platform.machine())
    return digest.hexdigest(), versions, system, instruction_sets


def _describe_environment() -> tuple[Any, ...]:
    """Return what every program depends on. XLA divides loops by the number of cores."""
    settings = [
        (name, repr(value))
        for name, value in sorted(jax.config.values.items())
        if not name.startswith(IGNORED_SETTING_PREFIXES)
    ]
    flags = os.environ.get("XLA_FLAGS", "")
    default_device = _describe_device(jax.local_devices()[0])
    return _describe_installation(), settings, flags, count_cores(), default_device


@cache
def _describe_device(device: Any) -> tuple[Any, ...]:
    """Return a device's model and runtime, and the fingerprint by which JAX's cache knows it."""
    topology = xla_client.get_topology_for_devices([device])
    runtime = device.client.platform_version
    return device.platform, device.id, device.device_kind, runtime, topology.fingerprint()


def _describe_value(value: Any) -> Any:
    """Return nested lists of plain values that are equal in every process for equal `value`."""
    if type(value) in PLAIN_TYPES:
        return value
    if isinstance(value, type | FunctionType):
        return _describe_definition(value)
    if isinstance(value, np.dtype):
        return ["dtype", repr(value)]
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return ["array", repr(value.dtype), value.shape, value.tobytes()]
    if isinstance(value, jax.Device):
        return ["device", _describe_device(value)]
    return [
        type(value).__module__,
        type(value).__qualname__,
        *map(_describe_value, _iterate_members(value)),
    ]


def _describe_definition(definition: type | FunctionType) -> list[str]:
    """Return the name of a built-in class, or of a module-level definition in this package."""
    is_builtin = definition.__module__ == "builtins"
    if "<" in definition.__qualname__ or (is_user_defined(definition) and not is_builtin):
        raise OpaqueValueError(definition.__qualname__)
    return ["definition", definition.__module__, definition.__qualname__]


def _iterate_members(value: Any) -> Iterator[Any]:
    """Yield all that distinguishes `value` from other instances of its class."""
    if isinstance(value, jax.tree_util.PyTreeDef):
        yield from (value.node_data(), value.num_leaves, value.children())
    elif isinstance(value, jax.core.ShapedArray):
        yield from (value.shape, str(value.dtype), value.weak_type)
    elif isinstance(value, NamedSharding):
        yield from (repr(value), list(value.mesh.devices.flat))
    elif isinstance(value, SingleDeviceSharding):
        yield from (value.memory_kind, *value.device_set)
    elif type(value) is dict:
        yield from value.items()
    elif type(value) in (tuple, list):
        yield from value
    else:
        yield type(value)
        if isinstance(value, Enum):
            yield value.name
        elif is_dataclass(value):
            yield from (getattr(value, field.name) for field in fields(value))
        elif isinstance(value, tuple):
            yield from value
        else:
            raise OpaqueValueError(type(value).__qualname__)
