import jax.numpy as jnp
import numpy as np

import jaxchoice as jc
from tests.family_cases import Case
from tests.support import choice_frame, with_choices


def create_simulator(utility):
    def simulate_choices(task_count, seed):
        frame = choice_frame(task_count, "abc", seed=seed)
        frame["wave"] = np.where(frame["z"] > 0, "second", "first")
        return with_choices(frame, utility(frame), seed)

    return simulate_choices


def compute_saturating_utility(params, x):
    return params["slope"] * x["x1"] + params["curve"][0] * jnp.tanh(params["curve"][1] * x["z_x1"])


CASES = [
    Case(
        "scale",
        jc.Logit("x1 + x2 | 0", scale="wave"),
        {"x1": 0.8, "x2": -0.6, "scale:second": 1.7},
        create_simulator(lambda f: (0.8 * f["x1"] - 0.6 * f["x2"]) * np.where(f["z"] > 0, 1.7, 1)),
        simpler=(
            {"x1": 0.8, "x2": -0.6, "scale:second": 1.0},
            jc.Logit("x1 + x2 | 0"),
            {"x1": 0.8, "x2": -0.6},
        ),
    ),
    Case(
        "nonlinear",
        jc.Logit({"*": "b.price * (boxcox(x2, b.power) + b.worth * x1)", "c": "b.c"}),
        {"price": -1.5, "power": 0.3, "worth": -0.5, "c": 0.4},
        create_simulator(
            lambda f: -1.5 * ((f["x2"] ** 0.3 - 1) / 0.3 - 0.5 * f["x1"]) + 0.4 * (f["alt"] == "c")
        ),
        simpler=(
            {"price": -2.0, "power": 0.0, "worth": -0.5, "c": 0.0},
            jc.Logit("x1 + log(x2) | 0"),
            {"x1": 1.0, "log(x2)": -2.0},
        ),
    ),
    Case(
        "custom",
        jc.Custom(
            compute_saturating_utility,
            {"slope": 0.0, "curve": np.array([1.0, 0.5])},
            ["x1", "z_x1"],
            define={"z_x1": "z * x1"},
            utility="x2 | 0",
        ),
        {"x2": -0.6, "slope": 0.8, "curve[0]": 1.5, "curve[1]": 1.0},
        create_simulator(lambda f: 0.8 * f["x1"] - 0.6 * f["x2"] + 1.5 * np.tanh(f["z"] * f["x1"])),
        simpler=(
            {"x2": -0.6, "slope": 0.8, "curve[0]": 0.0, "curve[1]": 1.0},
            jc.Logit("x1 + x2 | 0"),
            {"x1": 0.8, "x2": -0.6},
        ),
    ),
]
