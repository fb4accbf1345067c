"""Random regret choices, simulated in plain NumPy."""

from functools import partial

import numpy as np

import jaxchoice as jc
from tests.family_cases import Case
from tests.family_cases.choices import UTILITY
from tests.support import choice_frame, with_choices

SLOPES = {"x1": 0.8, "x2": -0.6}


def compute_regrets(frame, mu):
    pairs = frame.reset_index().merge(frame, on="task", suffixes=("", "_other"))
    pairs = pairs[pairs["alt"] != pairs["alt_other"]]
    terms = (
        mu * np.logaddexp(0, slope * (pairs[f"{name}_other"] - pairs[name]) / mu)
        for name, slope in SLOPES.items()
    )
    return sum(terms).groupby(pairs["index"]).sum()


def simulate_regret(mu, task_count, seed):
    frame = choice_frame(task_count, seed=seed)
    return with_choices(frame, -compute_regrets(frame, mu), seed)


CASES = [
    Case(
        "mu_regret",
        jc.Regret(UTILITY, mu=True),
        SLOPES | {"mu": 0.5},
        partial(simulate_regret, 0.5),
        simpler=(SLOPES | {"mu": 1}, jc.Regret(UTILITY), SLOPES),
    ),
]
