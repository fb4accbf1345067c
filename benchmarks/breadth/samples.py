"""The simulated tables that the jobs run on, each with the keywords that make it into data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.workloads import behavior, correlated, generic, mixtures, regression, studies
from tests.family_cases import list_cases

ATTRIBUTES = generic.list_attribute_names(5)
VARIABLES = generic.list_attribute_names(12)
LONG = {"task": "task", "alternative": "alternative", "choice": "choice"}
PANEL = LONG | {"person": "person"}
REPLICATES = 16


@dataclass(frozen=True)
class Sample:
    frame: Callable[[int, int], pd.DataFrame]
    """From a seed and a number of tasks."""
    keys: Mapping[str, Any] = field(default_factory=dict)

    @property
    def layout(self) -> str:
        return "long" if "task" in self.keys else "wide" if "choice" in self.keys else "rows"


def simulate_choices(seed: int, tasks: int) -> pd.DataFrame:
    """With a `brand`, and with `z` and `half`, which describe the task."""
    frame = generic.simulate_frame(seed, tasks, alternatives=5, attributes=len(ATTRIBUTES))
    z = np.random.default_rng([seed, 1]).normal(size=tasks)[frame["task"]]
    brand = np.array(["own", "rival", "new"])[np.digitize(frame["x4"], [-0.5, 0.5])]
    return frame.assign(z=z, half=frame["task"] % 2, brand=brand)


def declare_panel(make: Callable[[int, int], pd.DataFrame]) -> Sample:
    return Sample(lambda seed, tasks: make(seed, tasks // mixtures.TASKS), PANEL)


def declare_observations(outcome: Callable[..., Any], **keys: str) -> Sample:
    return Sample(partial(regression.simulate_frame, outcome, terms=len(VARIABLES)), keys)


def draw_respondent_columns(rng: np.random.Generator, index: Any) -> dict[str, Any]:
    return studies.draw_four_choices(rng, index) | {"region": rng.integers(8, size=len(index))}


def draw_replicate_weights(rng: np.random.Generator, index: Any) -> dict[str, Any]:
    weights = {f"repwt{k}": rng.choice([0.5, 1.5], len(index)) for k in range(REPLICATES)}
    return regression.draw_ordered("logit", [0], rng, index) | weights


def declare_durations(noise: Callable[[np.random.Generator, int], Any]) -> Sample:
    """`noise` draws the error of the logarithm of a duration."""
    return declare_observations(
        lambda rng, x: regression.censor_durations(rng, np.exp(x + noise(rng, len(x))))
    )


def declare_family_case(name: str, keys: Mapping[str, Any]) -> Sample:
    """The tests' simulation of a family that no workload has."""
    (case,) = (case for case in list_cases() if case.name == name)
    return Sample(
        lambda seed, n: case.simulate(n, seed).rename(columns={"alt": "alternative"}), keys
    )


SAMPLES = {
    "choices": Sample(simulate_choices, LONG),
    "nests": Sample(correlated.simulate_nested, LONG),
    "tastes": declare_panel(mixtures.simulate_normal),
    "classes": declare_panel(mixtures.simulate_classes),
    "respondents": declare_observations(draw_respondent_columns, choice="choice"),
    "replicated": declare_observations(draw_replicate_weights),
    "folded": Sample(partial(studies.simulate_with_folds, terms=len(VARIABLES))),
    "linear": declare_observations(regression.draw_linear),
    "tobit": declare_observations(regression.draw_tobit),
    "weibull": declare_observations(regression.draw_weibull),
    "exponential": declare_durations(lambda rng, size: -rng.gumbel(size=size)),
    "lognormal": declare_durations(lambda rng, size: rng.normal(0, 0.7, size)),
    "loglogistic": declare_durations(lambda rng, size: rng.logistic(0, 0.5, size)),
    **{
        f"{kind}_{link}": declare_observations(partial(regression.draw_ordered, link, cuts))
        for kind, cuts in [("binary", [0]), ("ordered", [-1, 0.2, 1])]
        for link in regression.NOISE
    },
    **{
        x: declare_family_case(x, LONG)
        for x in ("cross_nested", "probit", "scale", "nonlinear", "custom")
    },
    **{x: declare_family_case(x, PANEL) for x in ("mixed", "latent_class")},
    **{
        x: declare_family_case(x, {}) for x in ("truncated", "disjunctive", "conjunctive", "subset")
    },
    "attitudes": Sample(behavior.simulate_attitudes, LONG),
    "mdcev": declare_family_case(
        "mdcev",
        {"task": "task", "alternative": "alternative", "quantity": "amount"}
        | {"price": "x2", "budget": "income"},
    ),
    "ranked": declare_family_case(
        "ranked", {"task": "task", "alternative": "alternative", "rank": "rank"}
    ),
    "best_worst": declare_family_case("best_worst", LONG | {"worst": "worst"}),
}
