"""Choices in which x2 is endogenous, simulated in plain NumPy."""

import numpy as np

import jaxchoice as jc
from tests.family_cases import Case
from tests.family_cases.choices import LOGIT, SLOPES
from tests.support import choice_frame, with_choices

MODEL = jc.ControlFunction(LOGIT, endogenous={"x2": "x1 + cost"})


def simulate_endogenous(task_count, seed):
    frame = choice_frame(task_count, seed=seed, per_person=4)
    omitted = np.random.default_rng([seed, 2]).normal(size=len(frame))
    frame = frame.assign(cost=frame["x2"], x2=frame["x2"] + 0.4 * frame["x1"] + omitted)
    return with_choices(frame, 0.8 * frame["x1"] - 0.6 * frame["x2"] + omitted, seed)


CASES = [Case("control_function", MODEL, SLOPES | {"residual:x2": 1.0}, simulate_endogenous)]
