"""Would you consider this battery? A latent-class logit against a disjunctive rule.

The first illustration of "Fit or Hit in Choice Models" (Boughanmi, Kohli and Jedidi), on data
simulated to its design: 175 people, 32 concepts, three classes and 50 splits. The answers come
from a latent-class logit with invented coefficients, so the figures are not the paper's.
"""

import argparse

import numpy as np
import pandas as pd

import jaxchoice as jc

FORMULA = "consider ~ C(price) + meter + safe + rapid + long_life + brand"
# By class: a constant, the prices 25 and 50, the four features, and the brands B, C and D.
COEFFICIENTS = np.array(
    [
        [3.2, -0.4, -1.0, 0.4, 0.6, 0.4, 0.6, 0.0, -0.2, -0.3],
        [2.2, -1.6, -3.2, 0.3, 0.5, 0.4, 1.2, 0.2, 0.0, -0.2],
        [-0.6, -0.3, -0.6, 0.6, 1.8, 0.9, 1.0, -0.4, -0.7, -1.0],
    ]
)
SHARES = [0.5, 0.3, 0.2]


def build_concepts():
    """An orthogonal design for main effects, from the columns of a 2⁵ factorial."""
    a, b, c, d, e = np.arange(32) >> np.arange(5)[:, None] & 1
    features = {"meter": e, "safe": a ^ c ^ e, "rapid": b ^ d ^ e, "long_life": a ^ b ^ c}
    price = np.array([0, 25, 50, 25])[2 * c + d]
    brand = np.array(list("ABCD"))[2 * a + b]
    return pd.DataFrame({"price": price, **features, "brand": brand})


def simulate_choices(people, rng):
    shown = build_concepts()
    columns = ["price_25", "price_50", "meter", "safe", "rapid", "long_life"]
    coded = pd.get_dummies(shown, columns=["price", "brand"], dtype=float)
    design = np.column_stack([np.ones(32), coded[[*columns, "brand_B", "brand_C", "brand_D"]]])
    utility = COEFFICIENTS[rng.choice(3, people, p=SHARES)] @ design.T
    table = pd.concat([shown.assign(person=k) for k in range(people)], ignore_index=True)
    return table.assign(consider=(rng.logistic(size=utility.shape) < utility).ravel())


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--people", type=int, default=175)
    parser.add_argument("--splits", type=int, default=50)
    parser.add_argument("--starts", type=int, default=10, help="of every fit")
    options = parser.parse_args(arguments)

    table = simulate_choices(options.people, np.random.default_rng(0))
    data = jc.Observations(table, person="person")
    print(f"Simulated data: {len(table):,} answers, {table['consider'].mean():.0%} of them yes.\n")
    rules = {"logit": jc.BinaryLogit(FORMULA), "disjunctive": jc.Disjunctive(FORMULA)}
    models = {name: jc.LatentClass(x, 3, starts=options.starts) for name, x in rules.items()}
    print(jc.compare({name: model.fit(data) for name, model in models.items()}, data), "\n")
    # A tenth of each person's answers is held out. The conditional rates know the other answers.
    study = jc.holdout(models, data, replications=options.splits, test_size=0.1, split="task")
    print(study.summary())


if __name__ == "__main__":
    main()
