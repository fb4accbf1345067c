"""A specification search over every subset of ten optional terms."""

from benchmarks.harness.workload import Workload
from benchmarks.workloads import generic

ATTRIBUTES = generic.list_attribute_names(12)


def simulate_frame(seed, tasks):
    return generic.simulate_frame(seed, tasks, alternatives=4, attributes=len(ATTRIBUTES))


WORKLOADS = [
    Workload(
        "select-terms",
        "1,024 specifications by BIC, 10,000 × 4 × up to 12",
        "select_terms",
        simulate_frame,
        10_000,
        {"attributes": ATTRIBUTES[:2], "optional": ATTRIBUTES[2:]},
        target=30,
        calls=1,
        process_targets={"whole": 30},
    ),
]
