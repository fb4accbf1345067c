"""The models written `y ~ x`, on simulated observations."""

from functools import partial

import numpy as np
import pandas as pd

import jaxchoice as jc
from tests.family_cases import Case

SLOPES = {"x1": 0.8, "x2": -0.6}
LINE = {"Intercept": 1.2, **SLOPES}
SCALED = LINE | {"sigma": 0.7}
CUTS = {"0|1": -1.8, "1|2": -1.0, "2|3": 0.1}


def simulate(draw_outcome, task_count, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "task": np.arange(task_count),
            "x1": rng.normal(size=task_count),
            "x2": rng.uniform(0.5, 3, task_count),
        }
    )
    return frame.assign(**draw_outcome(rng, (0.8 * frame["x1"] - 0.6 * frame["x2"]).to_numpy()))


def draw_binary(distribution, rng, linear_predictor):
    return {
        "y": 1.2 + linear_predictor + getattr(rng, distribution)(size=len(linear_predictor)) > 0
    }


def ordered(distribution, rng, linear_predictor):
    return {
        "y": np.digitize(
            linear_predictor + getattr(rng, distribution)(size=len(linear_predictor)),
            list(CUTS.values()),
        )
    }


def draw_linear(rng, linear_predictor):
    return {"y": rng.normal(1.2 + linear_predictor, 0.7)}


def draw_censored(rng, linear_predictor):
    return {"y": draw_linear(rng, linear_predictor)["y"].clip(0, 1.5)}


def draw_truncated(rng, linear_predictor):
    y = np.full(len(linear_predictor), -1.0)
    while (is_rejected := y < -0.5).any():
        y[is_rejected] = draw_linear(rng, linear_predictor[is_rejected])["y"]
    return {"y": y}


def draw_weibull(rng, linear_predictor):
    time = np.exp(1.2 + linear_predictor) * rng.weibull(1 / 0.7, len(linear_predictor))
    censoring_time = rng.exponential(3, len(linear_predictor))
    return {"y": np.minimum(time, censoring_time), "ended": time < censoring_time}


def create_case(name, model, truth, draw_outcome, **options):
    return Case(name, model, truth, partial(simulate, draw_outcome), jc.Observations, **options)


FORMULA = "y ~ x1 + x2"
CASES = [
    create_case("binary logit", jc.BinaryLogit(FORMULA), LINE, partial(draw_binary, "logistic")),
    create_case("binary probit", jc.BinaryProbit(FORMULA), LINE, partial(draw_binary, "normal")),
    create_case(
        "ordered logit", jc.OrderedLogit(FORMULA), SLOPES | CUTS, partial(ordered, "logistic")
    ),
    create_case(
        "ordered probit", jc.OrderedProbit(FORMULA), SLOPES | CUTS, partial(ordered, "normal")
    ),
    create_case(
        "linear",
        jc.Linear(FORMULA),
        SCALED,
        draw_linear,
        simpler=(SCALED, jc.Tobit(FORMULA, lower=-100), SCALED),
        discrete=False,
    ),
    create_case("tobit", jc.Tobit(FORMULA, upper=1.5), SCALED, draw_censored, discrete=False),
    create_case(
        "truncated", jc.Truncated(FORMULA, lower=-0.5), SCALED, draw_truncated, discrete=False
    ),
    create_case(
        "weibull",
        jc.Duration(FORMULA, event="ended"),
        SCALED,
        draw_weibull,
        simpler=(LINE | {"sigma": 1.0}, jc.Duration(FORMULA, "ended", "exponential"), LINE),
        discrete=False,
    ),
]
