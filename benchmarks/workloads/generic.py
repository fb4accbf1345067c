"""Simulated conditional logits: tasks × alternatives × attributes, in long form."""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks.harness.workload import Workload


def list_attribute_names(number):
    return [f"x{k}" for k in range(number)]


def simulate_design(rng, tasks, alternatives, attributes):
    """The attributes, and their utilities as tasks by alternatives."""
    table = pd.DataFrame(
        {x: rng.normal(size=tasks * alternatives) for x in list_attribute_names(attributes)}
    )
    utility = table.to_numpy() @ np.linspace(-1, 1, attributes) * 2 / np.sqrt(attributes)
    return table, utility.reshape(tasks, alternatives)


def add_choices(table, utility):
    """With ids and each task's best as its `choice`, and without the rows at −∞."""
    table["task"], table["alternative"] = np.divmod(np.arange(len(table)), utility.shape[1])
    table["choice"] = (utility == utility.max(axis=1, keepdims=True)).ravel().astype(int)
    return table[np.isfinite(utility).ravel()].reset_index(drop=True)


def simulate_frame(seed, tasks, *, alternatives, attributes, ragged=False):
    rng = np.random.default_rng(seed)
    table, utility = simulate_design(rng, tasks, alternatives, attributes)
    utility += rng.gumbel(size=utility.shape)
    if ragged:
        sizes = (1 + rng.geometric(0.12, tasks)).clip(2, alternatives)
        utility[rng.random(utility.shape).argsort(axis=1) >= sizes[:, None]] = -np.inf
    return add_choices(table, utility)


def declare_workload(name, shape, target=1, slow=("mlogit",), **options):
    tasks, alternatives, attributes = shape
    make = partial(simulate_frame, alternatives=alternatives, attributes=attributes, **options)
    about = f"{tasks:,} × {'2 to ' * bool(options)}{alternatives} × {attributes}"
    spec = {"attributes": list_attribute_names(attributes)}
    return Workload(name, about, "conditional", make, tasks, spec, target, slow)


WORKLOADS = [
    declare_workload("generic-small", (7_000, 3, 4), 2, slow=()),
    declare_workload("generic-medium", (100_000, 4, 6), 3),
    declare_workload("generic-many", (50_000, 35, 20), 10),
    declare_workload("shape-2-alternatives", (500_000, 2, 3)),
    declare_workload("shape-200-alternatives", (5_000, 200, 8)),
    declare_workload("shape-500-parameters", (10_000, 3, 500), slow=("mlogit", "torchdcm")),
    declare_workload("shape-ragged", (30_000, 80, 6), ragged=True),
]
