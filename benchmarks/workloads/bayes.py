"""A hierarchical Bayes logit on a simulated panel, in seconds an effective sample.

The effective sample size is the median over the population's means, deviations and correlations.
The priors are the same. bayesm's for the mean is N(0, Σ/A): with A near 0 that is flat, and adds
one degree to the inverse Wishart, so ours has one more at the same scale matrix.
"""

import numpy as np
import pandas as pd

from benchmarks.harness.workload import Workload

TASKS = 12
ALTERNATIVES = 4
ATTRIBUTES = 6
NAMES = [f"x{k}" for k in range(ATTRIBUTES)]


def simulate_frame(seed, people):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(people, TASKS, ALTERNATIVES, ATTRIBUTES))
    covariance = 0.35 * np.eye(ATTRIBUTES) + 0.15
    own = rng.multivariate_normal(np.linspace(-1, 1, ATTRIBUTES), covariance, people)
    utility = np.einsum("ptak,pk->pta", values, own) + rng.gumbel(size=values.shape[:-1])
    table = pd.DataFrame(values.reshape(-1, ATTRIBUTES), columns=NAMES)
    table["task"], table["alternative"] = np.divmod(np.arange(len(table)), ALTERNATIVES)
    table["person"] = table["task"] // TASKS
    table["choice"] = (utility == utility.max(axis=-1, keepdims=True)).ravel().astype(int)
    return table


WORKLOADS = [
    Workload(
        name="bayes",
        about=f"Hierarchical Bayes, 300 people × {TASKS} tasks × {ALTERNATIVES} × {ATTRIBUTES} "
        "random; per effective sample",
        kind="bayes",
        frame=simulate_frame,
        size=300,
        spec={"attributes": NAMES, "df": ATTRIBUTES + 3, "warmup": 500, "samples": 10_000},
        target=2,
        tolerance=0.6,  # Both answers have Monte Carlo error.
    )
]
