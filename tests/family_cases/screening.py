"""Screening rules, on simulated profiles whose levels are independently acceptable."""

from functools import partial

import numpy as np
import pandas as pd

import jaxchoice as jc
from tests.family_cases import Case

FORMULA = "y ~ a + b + c"
PROBABILITIES = {"a": [0.2, 0.5, 0.8], "b": [0.25, 0.75], "c": [0.7, 0.15, 0.45]}
BY_LEVEL = {
    f"{x}[{k}]": p
    for x, probabilities in PROBABILITIES.items()
    for k, p in enumerate(probabilities)
}


def simulate_profiles(at_least, task_count, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            x: rng.integers(len(probabilities), size=task_count)
            for x, probabilities in PROBABILITIES.items()
        }
    )
    acceptable = sum(
        rng.random(task_count) < np.take(probabilities, frame[x])
        for x, probabilities in PROBABILITIES.items()
    )
    return frame.assign(task=np.arange(task_count), y=acceptable >= at_least)


def compute_identified_params(sign):
    """The parameters of the disjunctive rule (1) or the conjunctive (−1)."""
    log_factors = {
        x: np.log(1 - np.array(probabilities) if sign > 0 else probabilities)
        for x, probabilities in PROBABILITIES.items()
    }
    ratios = {
        f"{x}[{k}]": sign * (probabilities[0] - probabilities[k])
        for x, probabilities in log_factors.items()
        for k in range(1, len(probabilities))
    }
    return {
        "Intercept": -sign * sum(probabilities.max() for probabilities in log_factors.values()),
        **ratios,
    }


def create_case(name, model, truth, at_least, **options):
    return Case(
        name, model, truth, partial(simulate_profiles, at_least), jc.Observations, **options
    )


CASES = [
    create_case(
        "disjunctive",
        jc.Disjunctive(FORMULA),
        compute_identified_params(1),
        1,
        simpler=(
            compute_identified_params(1),
            jc.SubsetConjunctive(FORMULA, at_least=1),
            compute_identified_params(1),
        ),
    ),
    create_case("conjunctive", jc.Conjunctive(FORMULA), compute_identified_params(-1), 3),
    create_case("subset", jc.SubsetConjunctive(FORMULA, at_least=2), BY_LEVEL, 2, tasks=8000),
]
