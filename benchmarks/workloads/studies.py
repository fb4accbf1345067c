"""What follows a fit: marginal effects, a cross-validated lasso path and a Monte Carlo study."""

from functools import partial

import numpy as np
import pandas as pd

import jaxchoice as jc
from benchmarks.harness.workload import Workload
from benchmarks.workloads import paper, regression
from benchmarks.workloads.generic import list_attribute_names

binary = partial(regression.simulate_frame, partial(regression.draw_ordered, "logit", [0]))


def draw_four_choices(rng, index):
    utility = np.outer(index, [0, 1, -0.5, 0.4]) + rng.gumbel(size=(len(index), 4))
    return {"choice": np.array(list("abcd"))[utility.argmax(axis=1)]}


def simulate_with_folds(seed, rows, terms=40):
    """With the folds that jaxchoice will draw, for the peers."""
    table = binary(seed, rows, terms)
    weights = jc.cross_validate(jc.BinaryLogit("y ~ x0"), table).weights
    return table.assign(fold=np.argmin([weights(fold) for fold in range(10)], axis=0))


def build_travel_frame(seed, size):
    """The paper's nine terms as columns, in units that suit a solver that does not rescale."""
    frame = paper.shuffle_travel_mode(seed, size).sort_values(
        ["individual", "mode"], ignore_index=True
    )
    air, train, bus = (frame["mode"] == mode for mode in ("air", "train", "bus"))
    terms = [frame["invc"], frame["invt"], frame["ttme"], air, train, bus]
    terms += [frame["hinc"] * air, frame["psize"] * air, frame["hinc"] * train]
    table = pd.concat(terms, axis=1, keys=list_attribute_names(9)).astype(float)
    ids = {"task": frame["individual"], "alternative": frame["mode"].factorize()[0]}
    return (table / table.std()).assign(**ids, choice=frame["choice"].astype(int))


WORKLOADS = [
    Workload(
        "effects-binary",
        "average marginal effects with errors, 454,192 rows × 10",
        "effects",
        binary,
        454_192,
        {"variables": list_attribute_names(10)},
        target=10,
    ),
    Workload(
        "effects-multinomial",
        "the same, 100,000 tasks of 4 alternatives",
        "effects",
        partial(regression.simulate_frame, draw_four_choices),
        100_000,
        {"variables": list_attribute_names(10), "base": "a", "weight": None},
        target=10,
    ),
    Workload(
        "lasso-path",
        "10 folds × 50 strengths, 20,000 rows × 40",
        "lasso",
        simulate_with_folds,
        20_000,
        {"variables": list_attribute_names(40), "strengths": np.geomspace(0.2, 2e-5, 50).tolist()},
        target=2,
        tolerance=0.1,  # Of held-out log-likelihoods. Only we standardise within each fold.
    ),
    Workload(
        "monte-carlo",
        "a TravelMode logit, per fit",
        "monte_carlo",
        build_travel_frame,
        210,
        {"attributes": list_attribute_names(9), "replications": 100_000},
        target=30,
        tolerance=0.3,  # Of mean estimates, over different draws.
    ),
]
