"""Which two-part tariff, if any? Hierarchical Bayes models by marginal density and by hit rate.

The third illustration of "Fit or Hit in Choice Models" (Boughanmi, Kohli and Jedidi) and its
Figure 1, on data simulated to its design: 206 people, 21 pairs of plans with an opt-out, and two
pairs held out for each. The choices come from the exponential form with invented coefficients.
The forms are common ones for demand, not the paper's nine, so the figures are not the paper's.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxchoice as jc

PAIRS = 21
HELD_OUT = 2
# The last three are the surplus from using the plan, less its fee, under a curve of demand.
UTILITIES = {
    "linear": "b.money * (b.worth * (1 - b.decay*rate) - fee)",
    "logarithmic": "b.money * (b.worth * (1 - b.decay*log(rate / 0.3)) - fee)",
    "quadratic": "b.money * (b.worth * max(1 - b.decay*rate, 0)**2 - fee)",
    "power": "b.money * (b.worth * (rate / 0.3)**(-b.decay) - fee)",
    "exponential": "b.money * (b.worth * exp(-b.decay*rate) - fee)",
}
TYPICAL = {"money": 0.4, "worth": 55.0, "decay": 1.2}


def simulate_choices(people, rng):
    """Fees are euros a month, and rates euros an hour."""
    fee = rng.integers(11, 33, (PAIRS, 2))
    rate = rng.integers(3, 13, (PAIRS, 2)) / 10
    fee, rate = np.sort(fee), -np.sort(-rate)  # So that neither plan is cheaper in both.
    money, worth, decay = (x * rng.lognormal(0, 0.3, (people, 1, 1)) for x in TYPICAL.values())
    utility = money * (worth * np.exp(-decay * rate) - fee) + rng.gumbel(size=(people, PAIRS, 2))
    best = np.maximum(utility.max(axis=2, keepdims=True), rng.gumbel(size=(people, PAIRS, 1)))
    held_out = rng.random((people, PAIRS, 1)).argsort(axis=1) < HELD_OUT
    columns = {"fee": fee, "rate": rate, "choice": utility == best, "held_out": held_out}
    index = pd.MultiIndex.from_product([range(people), range(PAIRS), ["A", "B"]])
    cells = {name: np.broadcast_to(x, utility.shape).ravel() for name, x in columns.items()}
    return pd.DataFrame(cells, index).reset_index(names=["person", "pair", "plan"])


def evaluate_utility(utility, train, test, samples):
    base = jc.Logit({"*": utility}, start=TYPICAL | {"decay": 0.5})
    random = dict.fromkeys(TYPICAL, "lognormal")
    fit = jc.HierarchicalBayes(base, random, warmup=samples // 2, samples=samples).fit(train)
    later = fit.score(test, given=train)
    return {
        "status": fit.status,
        "log_marginal_density": fit.log_marginal_density,
        "error": fit.log_marginal_density_error,
        "harmonic_mean": fit.harmonic_mean,
        **{f"{name}_in": x for name, x in fit.in_sample.items()},
        **{f"{name}_out": later[name] for name in fit.in_sample.index},
    }


def plot_hit_rates(table):
    """Hit rates in and out of sample, with the models in order of marginal density."""
    drawn = Figure(figsize=(7.5, 5.5), layout="constrained")
    names = [f"{name}\n{x:,.0f}" for name, x in table["log_marginal_density"].items()]
    for axes, sample in zip(drawn.subplots(2, sharex=True), ("in", "out"), strict=True):
        axes.plot(names, table[f"hit_rate_{sample}"], "o-")
        axes.set_ylabel("In sample" if sample == "in" else "Out of sample")
        axes.yaxis.set_major_formatter("{x:.1%}")
    drawn.suptitle("Expected hit rate against log marginal density (simulated data)")
    return drawn


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--people", type=int, default=206)
    parser.add_argument("--samples", type=int, default=1000, help="in each of four chains")
    parser.add_argument("--forms", nargs="+", choices=UTILITIES, default=list(UTILITIES))
    parser.add_argument("--output", type=Path, default=Path("tariffs.png"))
    options = parser.parse_args(arguments)

    data = jc.ChoiceData.from_long(
        simulate_choices(options.people, np.random.default_rng(0)),
        task=["person", "pair"],
        alternative="plan",
        choice="choice",
        person="person",
        opt_out="neither",
    )
    train = data.where("not held_out")
    test = data.where("held_out")
    rows = {
        name: evaluate_utility(UTILITIES[name], train, test, options.samples)
        for name in options.forms
    }
    table = pd.DataFrame.from_dict(rows, orient="index").sort_values("log_marginal_density")
    print(f"Simulated data: {options.people} people.\n\n{table.round(3).to_string()}")
    plot_hit_rates(table).savefig(options.output, dpi=110)
    print(f"\nThe harmonic mean is unstable. The figure is in {options.output}.")


if __name__ == "__main__":
    main()
