import jaxchoice as jc
from tests.family_cases import Case
from tests.support import choice_frame, with_choices

TRUTH = {"asc:b": 0.5, "asc:c": -0.4, "x1": 0.8, "x2": -0.6, "z:b": 0.3, "z:c": -0.5}


def simulate_choices(task_count, seed):
    frame = choice_frame(task_count, "abc", seed=seed)
    specific_utility = frame["alt"].map({"a": 0, "b": 0.5, "c": -0.4})
    specific_utility += frame["z"] * frame["alt"].map({"a": 0, "b": 0.3, "c": -0.5})
    return with_choices(frame, specific_utility + 0.8 * frame["x1"] - 0.6 * frame["x2"], seed)


CASES = [
    Case(
        "logit",
        jc.Logit("x1 + x2 | z"),
        TRUTH,
        simulate_choices,
        simpler=(
            dict.fromkeys(TRUTH, 0.0) | {"x1": 0.8},
            jc.Logit({"*": "b.x1 * x1"}),
            {"x1": 0.8},
        ),
    )
]
