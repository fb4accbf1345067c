"""The interface of a study's batched work, and the size of its batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from jaxchoice.arrays import AnyArray
from jaxchoice.backend.blocks import floor_power_of_two
from jaxchoice.backend.devices import Devices

Records: TypeAlias = dict[str, AnyArray]
"""Arrays by name, each with one replication per row."""

BATCH_BYTES = {"cpu": 2**27, "gpu": 2**31}
"""The memory budget for a batch's per-row arrays, whatever the number of replications."""
MAX_BATCH_SIZE = 1024


class Job(Protocol):
    """Computes replications. The records of replication r must not depend on its batch."""

    def __call__(self, replications: range, capacity: int) -> Records:
        """Compute a batch, padded to `capacity` rows so that a short one reuses compiled code."""

    @property
    def max_batch_size(self) -> int:
        """The default batch size on the job's device."""


@dataclass(frozen=True, eq=False)
class JobGroup:
    """Several jobs on the same replications, which share one checkpoint and one cluster."""

    jobs: Sequence[Job]

    def __call__(self, replications: range, capacity: int) -> Records:
        """Run every job, and prefix each record's name with its job's index."""
        return merge_job_records([job(replications, capacity) for job in self.jobs])

    @property
    def max_batch_size(self) -> int:
        """The smallest default batch size among the jobs."""
        return min(job.max_batch_size for job in self.jobs)


def compute_batch_size(device: Devices, row_bytes: int) -> int:
    """Return the number of rows of `row_bytes` each that fit the device's memory budget."""
    budget = min(BATCH_BYTES[device.platform], device.memory_limit / 8)
    return min(floor_power_of_two(budget / row_bytes), MAX_BATCH_SIZE)


def merge_job_records(parts: Sequence[Records]) -> Records:
    """Merge the records of several jobs, prefixing each name with its job's index."""
    return {
        f"{job_index}.{name}": values
        for job_index, part in enumerate(parts)
        for name, values in part.items()
    }


def select_job_records(records: Records, job_index: int) -> Records:
    """Return one job's records from the result of `merge_job_records`."""
    prefix = f"{job_index}."
    return {name.removeprefix(prefix): x for name, x in records.items() if name.startswith(prefix)}


def concatenate_records(parts: Sequence[Records]) -> Records:
    """Concatenate the records of consecutive batches."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
