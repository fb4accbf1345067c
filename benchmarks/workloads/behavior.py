"""Simulated days of time use, and simulated choices with an attitude and its indicators."""

import numpy as np
import pandas as pd

from benchmarks.harness.workload import Workload
from benchmarks.workloads.generic import add_choices, list_attribute_names, simulate_design

GOODS = ["work", "school", "shopping", "private", "leisure"]
QUESTIONS = ["q1", "q2", "q3", "q4"]
MINUTES = 1440


def simulate_time_use(seed, days):
    """The gamma profile. The multiplier is the largest over the sets of the best goods."""
    rng = np.random.default_rng(seed)
    weekend = (rng.random(days) < 2 / 7).astype(float)
    gammas = np.array([500, 300, 50, 70, 240])
    utility = np.array([-7, -9, -7.5, -8, -7.3]) + np.outer(weekend, [-2, -1, 0.3, 0, 0.2])
    psi = np.exp(utility + 0.7 * rng.gumbel(size=utility.shape))
    outside = np.exp(0.7 * rng.gumbel(size=(days, 1)))
    is_included = psi[:, None] >= psi[..., None]
    candidates = (outside + (is_included * psi[:, None]) @ gammas) / (
        MINUTES + is_included @ gammas
    )
    multiplier = np.maximum(candidates.max(axis=1, keepdims=True), outside / MINUTES)
    minutes = gammas * (psi / multiplier - 1).clip(0)
    return pd.DataFrame(minutes, columns=[f"t_{good}" for good in GOODS]).assign(weekend=weekend)


def simulate_attitudes(seed, people):
    """The attitude favors alternative 1, and four five-point questions measure it."""
    rng = np.random.default_rng(seed)
    table, utility = simulate_design(rng, people, 3, 4)
    z = rng.normal(size=people)
    attitude = 0.5 * z + rng.normal(size=people)
    responses = np.outer([1, 0.9, -1.8, -1], attitude) + rng.logistic(size=(4, people))
    columns = dict(zip(QUESTIONS, np.digitize(responses, [-2.5, -0.8, 0.6, 2.2]), strict=True))
    utility = utility + np.outer(attitude, [0, 0.7, 0]) + rng.gumbel(size=utility.shape)
    frame = add_choices(table, utility)
    return frame.assign(**{name: x[frame["task"]] for name, x in (columns | {"z": z}).items()})


WORKLOADS = [
    Workload(
        "mdcev",
        "3,000 days × 5 goods and an outside good",
        "mdcev",
        simulate_time_use,
        3_000,
        {"goods": GOODS, "budget": MINUTES},
        target=10,
        tolerance=0.05,  # Biogeme stops on a relative gradient.
        process_targets={"whole": 10},
    ),
    Workload(
        "hybrid",
        "2,000 × 3 × 4, one latent variable, four ordered indicators",
        "hybrid",
        simulate_attitudes,
        2_000,
        {"attributes": list_attribute_names(4), "questions": QUESTIONS},
        target=10,
        tolerance=0.05,
        calls=3,
        process_targets={"whole": 10},
    ),
]
