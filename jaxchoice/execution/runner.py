"""Runs a study's batches locally or on a cluster, resuming from a checkpoint if there is one."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np

from jaxchoice.arrays import Bools
from jaxchoice.backend.blocks import ceil_power_of_two
from jaxchoice.backend.devices import limit_blas_threads, retry_on_out_of_memory
from jaxchoice.errors import ChoiceError
from jaxchoice.execution import probes
from jaxchoice.execution.checkpoints import Checkpoint
from jaxchoice.execution.jobs import Job, Records, concatenate_records
from jaxchoice.execution.options import StudyOptions
from jaxchoice.execution.provenance import Provenance
from jaxchoice.report.progress import track_progress

MAX_REPLICATIONS = 100_000_000
REFIT_TOLERANCE = 1e-5
"""For a refitted replication, relative to the largest value of each record in its batch."""


@dataclass(eq=False)
class AdaptiveBatchRunner:
    """Runs a job's batches, halving `capacity` permanently after each out-of-memory error."""

    job: Job
    capacity: int

    def __call__(self, batch: range) -> Records:
        """Compute `batch` in parts of at most `capacity` replications."""
        parts: list[Records] = []
        while batch:
            part, batch = retry_on_out_of_memory(
                partial(self._run_prefix, batch),
                self._halve_capacity,
                include_host=True,
                message="One replication does not fit in the device's memory. "
                'Use device="cpu", fewer draws, or a machine with more memory.',
            )
            parts.append(part)
        return concatenate_records(parts)

    def _run_prefix(self, batch: range) -> tuple[Records, range]:
        """Run the first `capacity` replications of `batch`; return their records and the rest."""
        capacity = self.capacity
        with limit_blas_threads():
            return self.job(batch[:capacity], capacity), batch[capacity:]

    def _halve_capacity(self) -> bool:
        """Halve `capacity`; return False if it is already 1."""
        if self.capacity == 1:
            return False
        self.capacity //= 2
        return True


def run_replications(
    job: Job,
    replication_count: int,
    options: StudyOptions,
    provenance: Provenance,
    *,
    verify_by_refit: bool = False,
) -> Records:
    """Return the records of every replication, in order.

    With `verify_by_refit`, a checkpoint is resumed only if its first replication is reproduced.
    """
    if replication_count > MAX_REPLICATIONS:
        raise ChoiceError(f"A study can have at most {MAX_REPLICATIONS:,} replications. Use fewer.")
    records: Records = {}
    is_done = np.zeros(replication_count, dtype=bool)

    def store_batch(start: int, batch_records: Records) -> None:
        """Copy a batch into `records`, and mark its replications as done."""
        for name, values in batch_records.items():
            if name not in records:
                records[name] = np.empty((replication_count, *values.shape[1:]), values.dtype)
            records[name][start : start + len(values)] = values
            is_done[start : start + len(values)] = True

    checkpoint = None
    if options.checkpoint is not None:
        checkpoint = Checkpoint(options.checkpoint, provenance)
        _verify_checkpoint(checkpoint, job, replication_count, options.device, verify_by_refit)
        for start, batch_records in checkpoint.iterate_batches(replication_count):
            store_batch(start, batch_records)
    with (
        track_progress(provenance["study"], replication_count) as report_progress,
        closing(_compute_batches(job, is_done.copy(), options)) as batches,
    ):
        for batch, batch_records in batches:
            if checkpoint is not None:
                checkpoint.write_batch(batch, batch_records)
            store_batch(batch.start, batch_records)
            report_progress(int(np.count_nonzero(is_done)))
    return records


def _verify_checkpoint(
    checkpoint: Checkpoint,
    job: Job,
    replication_count: int,
    device: str | None,
    verify_by_refit: bool,
) -> None:
    """Refuse a checkpoint that was written when the job computed different values."""
    models = probes.find_user_models(job)
    stored_probes = checkpoint.read_probes() if models else []
    if stored_probes and not probes.match_probes(models, stored_probes, device):
        checkpoint.raise_mismatch(
            "model: its function, or a value that the function reads, has changed"
        )
    if verify_by_refit or stored_probes is None or probes.has_unprobed_code(job):
        stored_batch = next(checkpoint.iterate_batches(replication_count), None)
        if stored_batch is not None and not _is_reproducible(job, *stored_batch):
            checkpoint.raise_mismatch(
                f"model, classifier or solver: replication {stored_batch[0]} now has other "
                "results, so a function, a value that it reads, or a starting value has changed"
            )
    if stored_probes is None:
        checkpoint.write_probes(probes.create_probes(models, device))


def _is_reproducible(job: Job, replication: int, stored: Records) -> bool:
    """Return whether refitting `replication` gives the first row of `stored`."""
    refitted = AdaptiveBatchRunner(job, 1)(range(replication, replication + 1))
    for name in stored.keys() & refitted.keys():
        finite_values = np.where(np.isfinite(stored[name]), stored[name], 0.0)
        tolerance = REFIT_TOLERANCE * abs(finite_values).max(axis=0) + 1e-12
        actual = refitted[name][0]
        expected = stored[name][0]
        if actual.shape != expected.shape:
            return False
        if not np.isclose(actual, expected, rtol=0, atol=tolerance, equal_nan=True).all():
            return False
    return True


def _compute_batches(
    job: Job, is_done: Bools, options: StudyOptions
) -> Generator[tuple[range, Records], None, None]:
    """Yield each pending batch with its records, in order of completion."""
    if is_done.all():
        return
    size_limit = ceil_power_of_two(len(is_done))
    if options.client is None:
        batch_size = min(options.batch_size or job.max_batch_size, size_limit)
        runner = AdaptiveBatchRunner(job, batch_size)
        yield from ((batch, runner(batch)) for batch in _iterate_pending(is_done, batch_size))
        return
    from jaxchoice.execution import dask_cluster

    with dask_cluster.connect_client(options.client) as client:
        if options.batch_size:
            batch_size = min(options.batch_size, size_limit)
        else:  # About four batches per worker thread.
            batch_count = 4 * dask_cluster.count_worker_threads(client)
            batch_size = min(job.max_batch_size, ceil_power_of_two(len(is_done) / batch_count))
        runner = AdaptiveBatchRunner(job, batch_size)
        batches = list(_iterate_pending(is_done, batch_size))
        yield from dask_cluster.distribute_batches(client, runner, batches, options.device)


def _iterate_pending(is_done: Bools, batch_size: int) -> Iterator[range]:
    """Yield unfinished batches, aligned to `batch_size` so that resuming repeats the rounding."""
    for start in range(0, len(is_done), batch_size):
        pending = start + np.flatnonzero(~is_done[start : start + batch_size])
        if pending.size:
            yield range(pending[0], pending[-1] + 1)
