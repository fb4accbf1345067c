import numpy as np

import jaxchoice as jc
from tests.family_cases import Case
from tests.family_cases.mixtures import panel_data
from tests.support import choice_frame, with_choices

UTILITY = {"*": "b.x1 * x1", "b": "b.green * attitude"}
INDICATORS = {"attitude": {"q1": "ordered_logit", "q2": "linear"}}
HYBRID = {
    "x1": 0.8,
    "green": 1.0,
    "attitude:z": 0.6,
    "loading:q1": 1.5,
    "cut1:q1": -1.0,
    "cut2:q1": 1.0,
    "loading:q2": -0.8,
    "intercept:q2": 3.0,
    "sigma:q2": 0.7,
}
INTRA = {"x1": 0.8, "x2": -0.6, "sd:x1": 1.0, "intra_sd:x1": 1.2}
LOGIT = jc.Logit("x1 + x2 | 0")


def simulate_hybrid(tasks, seed):
    """A tenth of the people skip q2."""
    frame = choice_frame(tasks, "abc", seed=seed, per_person=6)
    rng = np.random.default_rng([seed, 2])
    person = frame["person"]
    attitude = 0.6 * frame["z"] + rng.normal(size=tasks)[person]
    q1 = 1 + np.digitize(1.5 * attitude + rng.logistic(size=tasks)[person], [-1, 1])
    q2 = (3 - 0.8 * attitude + rng.normal(0, 0.7, tasks)[person]).where(person % 10 > 0)
    utility = 0.8 * frame["x1"] + attitude * (frame["alt"] == "b")
    return with_choices(frame.assign(q1=q1, q2=q2), utility, seed)


def simulate_intra(tasks, seed):
    frame = choice_frame(tasks, "abc", seed=seed, per_person=6)
    between, within = np.random.default_rng([seed, 2]).normal(size=(2, tasks))
    slope = 0.8 + between[frame["person"]] + 1.2 * within[frame["task"]]
    return with_choices(frame, slope * frame["x1"] - 0.6 * frame["x2"], seed)


CASES = [
    Case(
        "hybrid",
        jc.Hybrid(jc.Logit(UTILITY), {"attitude": "z"}, INDICATORS),
        HYBRID,
        simulate_hybrid,
        panel_data,
        tasks=900,
    ),
    Case(
        "intra",
        jc.Mixed(LOGIT, ["x1"], draws=16, method="sobol", intra=["x1"], intra_draws=10),
        INTRA,
        simulate_intra,
        panel_data,
        tasks=1500,
        simpler=(INTRA | {"sd:x1": 0.0, "intra_sd:x1": 0.0}, LOGIT, {"x1": 0.8, "x2": -0.6}),
    ),
]
