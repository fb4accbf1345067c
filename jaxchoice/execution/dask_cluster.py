"""Runs a study's batches on a Dask cluster.

The job is sent as a worker plugin. The scheduler delivers it once to every worker, including those
that join later, so losing a worker loses no data. A Dask task is then only a list of batches,
as many as keep the scheduler's share of the time small.
"""

import io
import math
import pickle
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate, islice
from typing import Any, TypeAlias

import jaxchoice
from jaxchoice.backend.batch import Batch
from jaxchoice.backend.blocks import Blocks
from jaxchoice.backend.devices import select_devices
from jaxchoice.core.problem import Problem
from jaxchoice.data.table import Table
from jaxchoice.errors import ChoiceError, require_extra
from jaxchoice.execution.jobs import Records, concatenate_records
from jaxchoice.execution.probes import Probe, create_probes, find_user_models, match_probes

with require_extra("dask", "`client=`"):
    import cloudpickle
    import distributed

BatchRunner: TypeAlias = Callable[[range], Records]

REGISTRATION_ATTEMPTS = 5
RETRY_DELAY_SECONDS = 0.5
TASK_SECONDS_PER_THREAD = 0.05
"""Times the worker threads, a task's duration. The scheduler then gets 20 tasks a second."""
MIN_TASKS_PER_THREAD = 8
"""With fewer, workers would idle for much of the study while the last tasks finish."""
THREAD_COUNT_REFRESH_SECONDS = 1.0

_deserialization_lock = threading.Lock()


@contextmanager
def connect_client(client: Any) -> Iterator[Any]:
    """Yield `client`, or a temporary client if `client` is a scheduler's address."""
    if isinstance(client, distributed.Client):
        if client.status != "running":
            raise ChoiceError(f"The Dask client is {client.status}. Pass a running `client`.")
        yield client
        return
    if not isinstance(client, str) or not client:
        raise ChoiceError(
            f"`client` must be a distributed.Client or a scheduler's address, not {client!r}."
        )
    try:
        temporary_client = distributed.Client(client, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ChoiceError(
            f"Cannot connect to a Dask scheduler at {client!r} ({error}). Check the address."
        ) from None
    with temporary_client:
        yield temporary_client


def count_worker_threads(client: Any) -> int:
    """Return the number of worker threads; at least 1, as queued workers may not have started."""
    return max(int(sum(client.nthreads().values())), 1)


def count_task_batches(batch_seconds: float, batch_count: int, thread_count: int) -> int:
    """Return how many of a study's `batch_count` batches to put in one task."""
    count_by_time = TASK_SECONDS_PER_THREAD * thread_count / max(batch_seconds, 1e-6)
    return max(1, round(min(count_by_time, batch_count / (MIN_TASKS_PER_THREAD * thread_count))))


def distribute_batches(
    client: Any, runner: BatchRunner, batches: Sequence[range], device: str | None
) -> Iterator[tuple[range, Records]]:
    """Yield each batch with its records on completion. Tasks are sized by the latest one's time."""
    plugin_name = f"jaxchoice-{secrets.token_hex(8)}"
    unsubmitted = iter(batches)
    probes = create_probes(find_user_models(runner), device)
    plugin = JobPlugin(serialize_job(runner, device), jaxchoice.__version__, probes, device)
    batches_by_future: dict[Any, list[range]] = {}
    completed = distributed.as_completed(loop=client.loop)

    def submit_tasks(batch_seconds: float, thread_count: int) -> None:
        """Submit tasks until each thread has one running and one waiting."""
        task_size = count_task_batches(batch_seconds, len(batches), thread_count)
        while len(batches_by_future) < 2 * thread_count and (
            task := list(islice(unsubmitted, task_size))
        ):
            key = f"{plugin_name}-{task[0].start}"
            future = client.submit(_run_task, plugin_name, task, key=key)
            batches_by_future[future] = task
            completed.add(future)

    try:
        _register_plugin(client, plugin, plugin_name)
        thread_count = count_worker_threads(client)
        refresh_time = time.monotonic()
        submit_tasks(math.inf, thread_count)
        for future in completed:
            records, batch_seconds = future.result()
            task = batches_by_future.pop(future)
            future.release()
            if time.monotonic() > refresh_time + THREAD_COUNT_REFRESH_SECONDS:
                thread_count = count_worker_threads(client)
                refresh_time = time.monotonic()
            submit_tasks(batch_seconds, thread_count)
            for batch, stop in zip(task, accumulate(map(len, task)), strict=True):
                yield batch, {name: x[stop - len(batch) : stop] for name, x in records.items()}
    except distributed.KilledWorker as error:
        raise ChoiceError(
            "Several workers terminated on the same batch, probably for lack of memory. "
            "Set a smaller `batch_size`; a checkpoint keeps the finished batches."
        ) from error
    finally:
        with suppress(Exception):  # If the scheduler is unreachable, keep the original error.
            client.cancel(list(batches_by_future))
            client.unregister_worker_plugin(plugin_name)


class JobPlugin(distributed.WorkerPlugin):  # type: ignore[misc]
    """A serialized job, which each worker deserializes for its first task."""

    def __init__(
        self, payload: bytes, version: str, probes: list[Probe], device: str | None
    ) -> None:
        """Store the job with the client's jaxchoice `version` and `probes` of its user code."""
        self.payload = payload
        self.version = version
        self.probes = probes
        self.device = device
        self.runner: BatchRunner | None = None

    def get_runner(self) -> BatchRunner:
        """Return the job's runner, deserializing it on the first call."""
        if self.version != jaxchoice.__version__:
            raise ChoiceError(
                f"A worker has jaxchoice {jaxchoice.__version__} and the client {self.version}. "
                "Install the same version on both."
            )
        with _deserialization_lock:
            if self.runner is None:
                self.runner = self._deserialize_runner()
                self.payload = b""
            return self.runner

    def _deserialize_runner(self) -> BatchRunner:
        """Unpickle and probe the job: a module's function reads the worker's own globals."""
        runner: BatchRunner = pickle.loads(self.payload)
        if not match_probes(find_user_models(runner), self.probes, self.device):
            raise ChoiceError(
                "The model's function returns different values on a Dask worker than on the "
                "client, because the worker's copy of its module or globals differs. Pass those "
                "values with functools.partial, or restart the workers with the same code."
            )
        return runner


def _register_plugin(client: Any, plugin: JobPlugin, name: str) -> None:
    """Register `plugin` with retries, as the broadcast fails if a worker is lost during it."""
    for attempt in range(1, REGISTRATION_ATTEMPTS + 1):
        try:
            client.register_plugin(plugin, name=name)
            return
        except OSError as error:
            if attempt == REGISTRATION_ATTEMPTS or client.status != "running":
                raise ChoiceError(
                    f"Sending the data to the Dask workers failed {attempt} times ({error}). "
                    "Check that the scheduler is running and that the data fits a worker's memory."
                ) from error
            time.sleep(attempt * RETRY_DELAY_SECONDS)


def _run_task(plugin_name: str, batches: Sequence[range]) -> tuple[Records, float]:
    """Return the records of `batches` from a worker, and the mean seconds that each took."""
    plugin: JobPlugin = distributed.get_worker().plugins[plugin_name]
    runner = plugin.get_runner()
    start_time = time.perf_counter()
    records = concatenate_records([runner(batch) for batch in batches])
    return records, (time.perf_counter() - start_time) / len(batches)


def serialize_job(runner: BatchRunner, device: str | None) -> bytes:
    """Pickle `runner` without the user's table, and without arrays that are on a device."""

    class JobPickler(cloudpickle.Pickler):  # type: ignore[misc]
        """Replaces device arrays by the calls that rebuild them on the worker."""

        def reducer_override(self, value: object) -> Any:
            if isinstance(value, Table):
                return type(None), ()
            if isinstance(value, Blocks):
                return _create_blocks, (value.problem, device)
            if isinstance(value, Batch):
                return Batch, (value.blocks, value.row_arrays)
            return super().reducer_override(value)

    buffer = io.BytesIO()
    JobPickler(buffer).dump(runner)
    return buffer.getvalue()


def _create_blocks(problem: Problem, device: str | None) -> Blocks:
    """Transfer the problem's arrays to the worker's device."""
    return Blocks(problem, select_devices(device))
