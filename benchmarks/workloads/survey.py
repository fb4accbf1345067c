"""The simulated 454,192-row survey: a weighted logit of four channels on 29 person variables."""

import jaxchoice as jc
from benchmarks.harness.workload import Workload

SIZE = 454_192
SPEC = {
    "variables": jc.datasets.TIME_USE_FORMULA.removeprefix("0 | ").split(" + "),
    "base": "none",
    "weight": "weight",
}


def simulate_frame(seed, size):
    return jc.datasets.time_use(size, seed).frame


def declare_workload(name, about, kind, spec=SPEC, **options):
    return Workload(name, about, kind, simulate_frame, SIZE, spec, **options)


WORKLOADS = [
    declare_workload("survey", "454,192 tasks, 90 parameters", "multinomial", target=20, csv=True),
    declare_workload(
        "survey-command",
        "the same, as a whole process from a CSV file",
        "command",
        target=2,
        process=True,
    ),
    declare_workload(
        "survey-bootstrap",
        "the same, per replication",
        "bootstrap",
        SPEC | {"replications": 256, "gpu_replications": 1000},
        target=60,
    ),
    declare_workload(
        "survey-holdout", "the same, per split", "holdout", SPEC | {"replications": 128}
    ),
]
