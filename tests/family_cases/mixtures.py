import numpy as np

import jaxchoice as jc
from tests.family_cases import Case
from tests.support import choice_frame, long_data, outside_file, with_choices

BASE = jc.Logit("x1 + x2 | 0")
MIXED = {"x1": 0.8, "x2": -0.6, "sd:x1": 1.0}
CLASSES = {
    "x1:class1": 1.5,
    "x2:class1": -0.6,
    "x1:class2": -1.0,
    "x2:class2": 0.4,
    "class_const:class2": -0.8,
    "class_z:class2": 0.7,
}


def panel_data(frame, **options):
    return long_data(frame, person="person", **options)


def electricity():
    """The data, and the logit that the reference models wrap."""
    attributes = {name: name + "{}" for name in ("pf", "cl", "loc", "wk", "tod", "seas")}
    path = outside_file("electricity.csv")
    data = jc.ChoiceData.from_wide(path, choice="choice", attributes=attributes, person="id")
    return data, jc.Logit(" + ".join(attributes) + " | 0")


def simulate_mixed(tasks, seed):
    frame = choice_frame(tasks, "abc", seed=seed, per_person=6)
    slope = np.random.default_rng([seed, 2]).normal(0.8, 1.0, tasks)[frame["person"]]
    return with_choices(frame, slope * frame["x1"] - 0.6 * frame["x2"], seed)


def simulate_classes(tasks, seed):
    frame = choice_frame(tasks, "abc", seed=seed, per_person=6)
    noise = np.random.default_rng([seed, 2]).logistic(size=tasks)[frame["person"]]
    second = noise < -0.8 + 0.7 * frame["z"]
    utility = np.where(second, -1.0, 1.5) * frame["x1"] + np.where(second, 0.4, -0.6) * frame["x2"]
    return with_choices(frame, utility, seed)


SLOPES = {"x1": 0.8, "x2": -0.6}
CASES = [
    Case(
        "mixed",
        jc.Mixed(BASE, {"x1": "normal"}, draws=32, method="sobol"),
        MIXED,
        simulate_mixed,
        panel_data,
        tasks=1500,
        simpler=(MIXED | {"sd:x1": 0.0}, BASE, SLOPES),
    ),
    Case(
        "latent_class",
        jc.LatentClass(BASE, classes=2, membership="z", starts=4),
        CLASSES,
        simulate_classes,
        panel_data,
        tasks=1500,
        simpler=(
            CLASSES | {f"{x}:class{c}": SLOPES[x] for x in SLOPES for c in "12"},
            BASE,
            SLOPES,
        ),
    ),
]
