"""Simulated choices that minimize random regret."""

import numpy as np

from benchmarks.harness.workload import Workload
from benchmarks.workloads.generic import add_choices, list_attribute_names, simulate_design

ALTERNATIVE_COUNT = 3
SLOPES = np.array([-1.0, -0.7, 0.4, 0.6])


def simulate_regret(seed, tasks):
    rng = np.random.default_rng(seed)
    table, _ = simulate_design(rng, tasks, ALTERNATIVE_COUNT, len(SLOPES))
    values = table.to_numpy().reshape(tasks, ALTERNATIVE_COUNT, -1) * SLOPES
    regrets = np.logaddexp(0, values[:, None] - values[:, :, None]).sum(axis=(2, 3))
    return add_choices(table, rng.gumbel(size=regrets.shape) - regrets)


WORKLOADS = [
    Workload(
        "regret",
        "7,000 × 3 × 4, classical regret",
        "regret",
        simulate_regret,
        7_000,
        {"attributes": list_attribute_names(len(SLOPES))},
        target=3,
        process_targets={"whole": 3},
    ),
]
