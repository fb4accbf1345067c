"""Where to fish for king salmon? A logit against nests of sites that one flies or drives to.

The second illustration of "Fit or Hit in Choice Models" (Boughanmi, Kohli and Jedidi), on data
simulated to its design: 1,327 trips by 440 anglers, 3 to 20 open sites and 100 splits. The choices
come from a nested logit with invented coefficients, so the figures are not the paper's.
"""

import argparse

import numpy as np
import pandas as pd

import jaxchoice as jc

NESTS = {"drive": [f"road {k}" for k in range(1, 16)], "fly": [f"air {k}" for k in range(1, 6)]}
COEFFICIENTS = pd.Series({"quality": 0.3, "crowding": -0.15, "cost": -0.012, "cabin": 1.5})
LAMBDAS = {"drive": 0.75, "fly": 0.6}
OPEN_BY_WEEK = [3, 6, 10, 14, 18, 20, 20, 17, 12, 7]


def simulate_sites(trips, rng):
    """A row for each trip and each site that was open in its week."""
    anglers = max(1, round(trips * 440 / 1327))
    weeks = len(OPEN_BY_WEEK)
    angler = np.arange(trips) % anglers
    week = rng.integers(weeks, size=trips)
    nest = np.repeat(list(NESTS), [len(x) for x in NESTS.values()])
    distance = np.where(nest == "fly", 190, 90) * rng.lognormal(0, 0.3, 20)
    columns = {
        "trip": np.arange(trips)[:, None],
        "site": np.concatenate(list(NESTS.values())),
        "nest": nest,
        "quality": rng.integers(1, 9, (weeks, 20))[week],
        "crowding": rng.integers(1, 6, (weeks, 20))[week],
        "cost": (distance * rng.lognormal(0, 0.4, (anglers, 20)))[angler],
        "cabin": (rng.random((anglers, 20)) < 0.02)[angler].astype(int),
    }
    is_open = (rng.random((weeks, 20)).argsort(axis=1) < np.c_[OPEN_BY_WEEK])[week]
    return pd.DataFrame({k: np.broadcast_to(x, is_open.shape)[is_open] for k, x in columns.items()})


def simulate_choices(trips, rng):
    table = simulate_sites(trips, rng)
    lambdas = table["nest"].map(LAMBDAS)
    scaled = table[COEFFICIENTS.index] @ COEFFICIENTS / lambdas
    inclusive = np.log(np.exp(scaled).groupby([table["trip"], table["nest"]]).transform("sum"))
    # These are the logs of the nested logit's probabilities, up to a constant for each trip.
    noisy = scaled + (lambdas - 1) * inclusive + rng.gumbel(size=len(table))
    return table.assign(choice=noisy == noisy.groupby(table["trip"]).transform("max"))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trips", type=int, default=1327)
    parser.add_argument("--splits", type=int, default=100)
    options = parser.parse_args(arguments)

    table = simulate_choices(options.trips, np.random.default_rng(0))
    # As in the paper, trips count as independent, so the data has no `person`.
    data = jc.ChoiceData.from_long(table, task="trip", alternative="site", choice="choice")
    print(f"Simulated data: {options.trips:,} trips.\n")
    utility = "quality + crowding + cost + cabin | 0"
    models = {"logit": jc.Logit(utility), "nested": jc.NestedLogit(utility, nests=NESTS)}
    fits = {name: model.fit(data) for name, model in models.items()}
    print(jc.compare(fits, data), jc.lr_test(fits["logit"], fits["nested"]), "", sep="\n\n")
    print(jc.holdout(models, data, replications=options.splits, test_size=0.1).summary())


if __name__ == "__main__":
    main()
