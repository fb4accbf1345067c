"""Simulated choices whose errors are correlated: in nests, or jointly normal."""

import numpy as np
from scipy.special import logsumexp

from benchmarks.harness.workload import Workload
from benchmarks.workloads.generic import add_choices, list_attribute_names, simulate_design

LAMBDAS = np.array([0.5, 0.7])


def simulate_nested(seed, tasks):
    rng = np.random.default_rng(seed)
    table, utility = simulate_design(rng, tasks, 6, 6)
    scaled = utility.reshape(tasks, 2, 3) / LAMBDAS[:, None]
    logs = scaled + ((LAMBDAS - 1) * logsumexp(scaled, axis=2))[..., None]
    return add_choices(table, logs.reshape(tasks, 6) + rng.gumbel(size=utility.shape))


def simulate_probit(seed, tasks):
    rng = np.random.default_rng(seed)
    table, utility = simulate_design(rng, tasks, 4, 4)
    factor = np.array([[0, 0, 0], [1, 0, 0], [0.5, 1, 0], [0.3, 0.2, 1.2]])
    return add_choices(table, utility / 2 + rng.normal(size=(tasks, 3)) @ factor.T)


WORKLOADS = [
    Workload(
        "nested",
        "100,000 × 6 × 6 in two nests",
        "nested",
        simulate_nested,
        100_000,
        {"attributes": list_attribute_names(6), "nests": {"left": [0, 1, 2], "right": [3, 4, 5]}},
        target=5,
        process_targets={"second": 4},
    ),
    Workload(
        "probit",
        "2,000 × 4 × 4",
        "probit",
        simulate_probit,
        2_000,
        {"attributes": list_attribute_names(4)},
        target=10,
        tolerance=1,  # Each simulates the probabilities with draws of its own.
    ),
]
