"""Simulated panels shaped like the Electricity data: 12 tasks a person, 4 × 6."""

import numpy as np

from benchmarks.harness.workload import Workload
from benchmarks.workloads.generic import add_choices, list_attribute_names, simulate_design

TASKS = 12
ALTERNATIVES = 4
MEANS = np.array([-1.0, -0.25, 1.2, 0.8, -0.9, 0.5])
DEVIATIONS = np.array([0.6, 0.5, 1.0, 0.8, 0.9, 0.7])
CLASSES = MEANS + DEVIATIONS * np.array(
    [[1, 1, -1, 0, 0, 1], [-1, 0, 1, 1, -1, 0], [0, -1, 0, -1, 1, -1]]
)


def simulate_panel(rng, tastes):
    table, _ = simulate_design(rng, len(tastes) * TASKS, ALTERNATIVES, len(MEANS))
    person = np.arange(len(table)) // (TASKS * ALTERNATIVES)
    utility = (table.to_numpy() * tastes[person]).sum(axis=1) + rng.gumbel(size=len(table))
    return add_choices(table, utility.reshape(-1, ALTERNATIVES)).assign(person=person)


def simulate_normal(seed, people):
    rng = np.random.default_rng(seed)
    return simulate_panel(rng, rng.normal(MEANS, DEVIATIONS, (people, len(MEANS))))


def simulate_classes(seed, people):
    rng = np.random.default_rng(seed)
    return simulate_panel(rng, rng.choice(CLASSES, people, p=[0.55, 0.3, 0.15]))


def declare_mixed(name, people, draws, target, **options):
    about = f"{people:,} people × 12 tasks × 4 × 6 random, {draws:,} draws"
    spec = {"attributes": list_attribute_names(6), "draws": draws}
    return Workload(name, about, "mixed", simulate_normal, people, spec, target, **options)


def list_specifications():
    """Eight logits, then six mixed logits, each as its attributes and its random ones."""
    names = list_attribute_names(6)
    subsets = [names[:size] for size in range(2, 6)] + [names[1:], names[2:], names[::2], names]
    return [[x, []] for x in subsets] + [[names, names[:size]] for size in range(1, 7)]


WORKLOADS = [
    declare_mixed("mixed", 361, 600, 8, process_targets={"second": 3}),
    declare_mixed("mixed-draws", 361, 1500, 15, gpu_only=True),
    # At this size our people share sets of draws, which are then no longer xlogit's.
    declare_mixed("mixed-people", 4000, 2000, 50, gpu_only=True, tolerance=1),
    # Its 8,192 draws from the population leave xlogit less accurate than our default.
    Workload(
        "mixed-accuracy",
        "361 people × 12 tasks × 4 × 6 random, our default against 8,192 draws",
        "mixed",
        simulate_normal,
        361,
        {"attributes": list_attribute_names(6), "draws": 8192},
        target=50,
        tolerance=0.5,
        jaxchoice_kind="default_mixed",
        calls=1,
    ),
    Workload(
        "specification-search",
        "275 people × 12 tasks, 8 logits and 6 mixed logits, default settings",
        "specification_search",
        simulate_normal,
        275,
        {"specifications": list_specifications()},
        target=7,
        tolerance=None,
        calls=1,
        process_targets={"whole": 5, "second": 7},
    ),
    Workload(
        "latent-class",
        "361 people × 12 tasks × 4 × 6, 3 classes, 20 starts",
        "latent_class",
        simulate_classes,
        361,
        {"attributes": list_attribute_names(6), "classes": 3, "starts": 20},
        target=10,
    ),
]
