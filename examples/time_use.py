"""Shopping channels in the Indian Time Use Survey, from cross-tabulations to diagnostics.

    python examples/time_use.py                    the simulated survey, 454,192 people
    python examples/time_use.py ITUS_IND_BD.csv    the real file

It follows lecture 22 of the course CE5540 (github.com/anmpahwa/CE5540), and then runs the checks
that the lecture only describes. Plots are written to the directory given by --output.
"""

import argparse
from pathlib import Path

import pandas as pd

import jaxchoice as jc

# The file holds each of these variables as a 0/1 column a level.
VARIABLES = {
    "quarter": ["q1", "q2", "q3", "q4"],
    "day": ["weekday", "weekend"],
    "sector": ["rural", "urban"],
    "tier": ["tierI", "tierII", "tierIII"],
}


def print_section(heading, result):
    print(f"\n## {heading}\n\n{result}")


def describe_data(data):
    frame = data.frame
    counts = frame["choice"].value_counts()
    print_section("Choices", pd.DataFrame({"count": counts, "share": counts / len(frame)}))
    for name, levels in VARIABLES.items():
        level = frame[levels].idxmax(axis=1).rename(name)
        print_section(f"Shares by {name}", pd.crosstab(frame["choice"], level, normalize="columns"))


def print_effects(fit, data):
    print_section("Odds ratios", jc.odds_ratios(fit).filter(regex="^(female|urban):", axis=0))
    print_section("Effects", jc.marginal_effects(fit, data, ["female", "urban", "household_size"]))
    print_section(
        "If everyone lived in a town", jc.shares(fit, data.assign(urban="1"), against=data)
    )
    print_section("Does the quarter matter?", jc.wald_test(fit, ["q1", "q2", "q3"]))


def run_diagnostics(fit, data, output):
    print_section("Multicollinearity: the largest VIFs", jc.vif(fit, data).nlargest(5))
    print_section("Influence", jc.diagnostics(fit, data).nlargest(5, "cooks_distance"))
    straight = jc.linearity(fit, data, "household_size")
    print_section("Linearity", straight)
    for channel in ("online", "both"):
        print_section("IIA", jc.hausman_mcfadden(fit, data, drop=[channel]))
    print_section("Calibration", jc.hosmer_lemeshow(fit, data))
    print_section("Confusion", jc.confusion(fit, data).round())
    print_section(
        "In store, at a threshold of 0.1",
        jc.confusion(fit, data, 0.1, alternative="instore").round(),
    )
    curves = jc.roc(fit, data)
    print_section("Discrimination", curves)
    figures = {
        "residuals": jc.plot_diagnostics(fit, data),
        "linearity": straight.plot(),
        "calibration": jc.calibration(fit, data).plot(),
        "roc": curves.plot(),
    }
    output.mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        figure.savefig(output / f"{name}.png", dpi=110)
    print(f"\nThe plots are in {output}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", nargs="?", help="the real file; by default a simulated survey")
    parser.add_argument("--people", type=int, default=454_192, help="in the simulated survey")
    parser.add_argument("--output", type=Path, default=Path("time_use_plots"))
    options = parser.parse_args()

    data = jc.datasets.time_use(options.people, path=options.path)
    print(data)
    describe_data(data)
    # The errors allow for the weights, and for the households in which people were sampled.
    fit = jc.Logit(jc.datasets.TIME_USE_FORMULA, base="none").fit(data)
    print_section("The model, against equal shares and market shares", fit.summary())
    print_effects(fit, data)
    run_diagnostics(fit, data, options.output)


if __name__ == "__main__":
    main()
