"""Device selection, transfers, out-of-memory retries and thread-local float64 settings."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from threadpoolctl import ThreadpoolController

from jaxchoice.errors import ChoiceError, require_option

Result = TypeVar("Result")

MESH_AXIS = "devices"


@dataclass(frozen=True)
class Devices:
    """The local devices of one platform."""

    members: tuple[Any, ...]

    @property
    def platform(self) -> str:
        """Either "cpu" or, for any accelerator, "gpu"."""
        return "cpu" if self.members[0].platform == "cpu" else "gpu"

    @cached_property
    def mesh(self) -> Mesh:
        """A one-dimensional mesh of all members."""
        return Mesh(np.array(self.members), (MESH_AXIS,))

    @property
    def memory_limit(self) -> float:
        """The bytes that JAX may use on each member; infinite if unreported, as on a CPU."""
        return float((self.members[0].memory_stats() or {}).get("bytes_limit", np.inf))

    def transfer(self, arrays: Any, partition_spec: PartitionSpec | None = None) -> Any:
        """Put a pytree of arrays on the first member, or on all according to `partition_spec`."""
        target = self.members[0]
        if partition_spec is not None:
            target = NamedSharding(self.mesh, partition_spec)
        with use_float64():
            return jax.device_put(arrays, target, may_alias=True)

    def fetch(self, arrays: Any) -> Any:
        """Wait for a pytree of arrays, and return it on the host."""
        return jax.device_get(arrays)


def select_devices(name: str | None) -> Devices:
    """Return all devices of the platform `name`; by default the GPUs, if JAX finds any."""
    if name is not None:
        require_option("device", name, ("cpu", "gpu"))
    try:
        return Devices(tuple(jax.local_devices(backend=name)))
    except RuntimeError:
        raise ChoiceError(
            f'JAX sees no {name} device. Omit `device`, or install the "cuda" extra: '
            'pip install ".[cuda]" in the project directory.'
        ) from None


def create_partition_spec(axis: int | None) -> PartitionSpec:
    """Return the spec that shards `axis` over the devices or, for None, replicates the array."""
    axes = () if axis is None else (*[None] * axis, MESH_AXIS)
    return PartitionSpec(*axes)  # type: ignore[no-untyped-call]


def retry_on_out_of_memory(
    attempt: Callable[[], Result],
    reduce_memory: Callable[[], bool],
    *,
    include_host: bool = False,
    message: str | None = None,
) -> Result:
    """Return `attempt()`, retrying after each out-of-memory error while `reduce_memory()` is true.

    `include_host` also retries after a `MemoryError`. When no reduction remains, the error is
    raised again, as a `ChoiceError` if `message` is given.
    """
    while True:
        try:
            return attempt()
        except (MemoryError, jax.errors.JaxRuntimeError) as error:
            is_host_error = isinstance(error, MemoryError)
            if not (include_host if is_host_error else "RESOURCE_EXHAUSTED" in str(error)):
                raise
            if reduce_memory():
                continue
            if message is None:
                raise
            raise ChoiceError(message) from error


@contextmanager
def use_float64() -> Iterator[None]:
    """Apply the JAX settings that kernels assume. They are thread-local, so each thread must."""
    with (
        jax.enable_x64(True),
        jax.default_matmul_precision("highest"),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


@cache
def _get_threadpool_controller() -> Any:
    """Return the controller of the loaded BLAS libraries, which are slow to enumerate."""
    return ThreadpoolController()


class _BlasLimit:
    """A reference count of the callers that need BLAS at one thread.

    The setting is process-wide, so the first caller applies it and the last restores it.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.caller_count = 0
        self.limiter: Any = None

    def __enter__(self) -> None:
        with self.lock:
            if self.caller_count == 0:
                self.limiter = _get_threadpool_controller().limit(limits=1, user_api="blas")
            self.caller_count += 1

    def __exit__(self, *exception: object) -> None:
        with self.lock:
            self.caller_count -= 1
            if self.caller_count == 0:
                self.limiter.restore_original_limits()


_blas_limit = _BlasLimit()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, since its idle threads busy-wait on the cores that XLA needs."""
    with _blas_limit:
        yield
