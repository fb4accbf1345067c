"""The path from fit to hit, beside a loop of SciPy's BFGS with analytic gradients."""

import jaxchoice as jc
from benchmarks.harness.workload import Workload
from benchmarks.workloads import survey

BLENDS = [0, 0.3, 0.5, 0.73, 0.8, 0.9, 0.95, 0.99, 0.999, 0.9999]


def shuffle_travel_mode(seed, size):
    """The same travellers in another order, which gives other splits."""
    frame = jc.datasets.travel_mode().frame
    order = frame["individual"].drop_duplicates().sample(size, random_state=seed)
    return frame.set_index("individual").loc[order].reset_index()


WORKLOADS = [
    Workload(
        "paper",
        "100 splits × 10 blends on TravelMode",
        "paper",
        shuffle_travel_mode,
        210,
        {"replications": 100, "blends": BLENDS},
        target=5,
        process_targets={"second": 2},
    ),
    Workload(
        "survey-frontier",
        "10 blends on the survey, ending in the hit-rate fit",
        "frontier",
        survey.simulate_frame,
        survey.SIZE,
        survey.SPEC | {"blends": BLENDS},
    ),
]
