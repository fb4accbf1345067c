"""Simulated models written `y ~ x`, on ten correlated terms."""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks.harness.workload import Workload
from benchmarks.workloads.generic import list_attribute_names

NOISE = {"logit": "logistic", "probit": "normal"}


def simulate_frame(outcome, seed, rows, terms=10):
    """`outcome(rng, index)` gives the columns to explain. At most ten terms matter."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, terms)) + 0.7 * rng.normal(size=(rows, 1))
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    index = 0.3 + x[:, :10] @ np.linspace(-0.4, 0.5, 10)
    return pd.DataFrame(x, columns=list_attribute_names(terms)).assign(**outcome(rng, index))


def draw_ordered(link, cuts, rng, index):
    return {"y": np.digitize(index + getattr(rng, NOISE[link])(size=len(index)), cuts)}


def draw_linear(rng, index):
    return {"y": rng.normal(index)}


def draw_tobit(rng, index):
    return {"y": rng.normal(index).clip(0)}


def censor_durations(rng, time):
    watched = rng.exponential(4, len(time))
    return {"y": np.minimum(time, watched), "ended": (time < watched).astype(int)}


def draw_weibull(rng, index):
    return censor_durations(rng, np.exp(index) * rng.weibull(1.5, len(index)))


def declare_workload(name, kind, outcome, rows, target, **spec):
    spec["variables"] = list_attribute_names(10)
    return Workload(
        name, f"{rows:,} rows × 10", kind, partial(simulate_frame, outcome), rows, spec, target
    )


WORKLOADS = [
    Workload(
        "small-script",
        "a binary logit of 900 rows × 10, with its summary and predictions",
        "small_script",
        partial(simulate_frame, partial(draw_ordered, "logit", [0])),
        900,
        {"variables": list_attribute_names(10)},
        process_targets={"second": 1},
    ),
    *(
        declare_workload(
            f"{kind}-{link}", kind, partial(draw_ordered, link, cuts), 100_000, target, link=link
        )
        for kind, cuts, target in [("binary", [0], 2), ("ordered", [-1, 0, 0.7, 1.5], 10)]
        for link in NOISE
    ),
    declare_workload("linear", "linear", draw_linear, 500_000, 1),
    declare_workload("tobit", "tobit", draw_tobit, 500_000, 5),
    declare_workload("weibull", "weibull", draw_weibull, 500_000, 10),
]
