"""Two one-core Dask workers against one, on the loopback interface, and what that implies."""

import os
import time
from contextlib import contextmanager
from functools import partial
from unittest import mock

import jaxchoice as jc
from benchmarks.harness.measure import measure_cost
from benchmarks.harness.workload import scale_count
from benchmarks.scaling import Line
from benchmarks.workloads import generic
from jaxchoice.execution import dask_cluster

BATCH = 16
PROJECTED_WORKERS = 100
PROJECTED_REPLICATIONS = 100_000


def _pin_to_core(core):
    """XLA would otherwise spread one worker over every core."""
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), {core})


@contextmanager
def _start_cluster(size):
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=size,
            threads_per_worker=1,
            host="127.0.0.1",
            scheduler_port=0,
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_dashboard_address="127.0.0.1:0",
        ) as cluster,
        Client(cluster) as client,
    ):
        for address, core in zip(client.nthreads(), os.sched_getaffinity(0), strict=False):
            client.run(_pin_to_core, core, workers=[address])
        yield client


def _time_study(study, size):
    """Seconds on the clock, and on the CPU of this process, which is client and scheduler."""
    start = time.process_time()
    return measure_cost(partial(study, replications=size)).seconds, time.process_time() - start


def check_workers(scale):
    frame = generic.simulate_frame(
        0, scale_count(100_000, scale, 500), alternatives=4, attributes=6
    )
    data = jc.ChoiceData.from_long(frame, task="task", alternative="alternative", choice="choice")
    model = jc.Logit(" + ".join(generic.list_attribute_names(6)) + " | 0")
    size = scale_count(512, scale, 8 * BATCH)
    study = partial(jc.bootstrap, model, data, batch_size=BATCH)
    study(replications=BATCH)
    # One batch a task, which gives the cost of a task.
    with _start_cluster(1) as client, mock.patch.object(dask_cluster, "TASK_SECONDS_PER_THREAD", 0):
        runs = [_time_study(partial(study, client=client), count) for count in (BATCH, BATCH, size)]
    with _start_cluster(2) as client:
        _, (two, _) = (
            _time_study(partial(study, client=client), count) for count in (4 * BATCH, size)
        )
    (start, _), (short, short_cpu), (one, cpu) = runs
    work, handling = ((a - b) / (size / BATCH - 1) for a, b in [(one, short), (cpu, short_cpu)])
    batches = PROJECTED_REPLICATIONS / BATCH
    task_size = dask_cluster.count_task_batches(work, batches, PROJECTED_WORKERS)
    first_tasks = 2 * PROJECTED_WORKERS  # They have one batch each, as none has been timed.
    tasks = first_tasks + (batches - first_tasks) / task_size
    idle = task_size * work / 2  # A worker's mean wait for the last task.
    parallel = max(batches * work / PROJECTED_WORKERS, tasks * handling) + idle
    projected = (start + batches * work) / (start + parallel)
    yield Line(f"Two one-core workers against one, {size} bootstraps", one / two, "×", minimum=1.7)
    yield Line("Start: the full fit, sending the data, compiling", start, " s")
    yield Line(f"A batch of {BATCH} on a worker", 1e3 * work, " ms")
    yield Line("A task on the client and the scheduler", 1e3 * handling, " ms")
    yield Line(
        f"Projected, not measured: {PROJECTED_WORKERS} workers on {PROJECTED_REPLICATIONS:,}",
        projected,
        "×",
        minimum=80,
    )
