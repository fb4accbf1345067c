"""How often each test rejects a true null at the 5% level, on simulated choices.

Run: python benchmarks/studies/null_sizes.py [replications] [design ...]

Each sample has 2,000 tasks. In the clustered design 250 people make 8 choices each; their
attributes and their noise are both correlated within the person, and they have sampling weights.
The noise keeps its Gumbel margin, so the logit is true for each task and only independence fails.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.special import ndtr

import jaxchoice as jc

PEOPLE = 250
TASKS = 8
ALTERNATIVES = ["a", "b", "c"]


def simulate_sample(seed, clustered):
    rng = np.random.default_rng([seed, clustered])
    share = 0.5 * clustered

    def normal():
        own = rng.normal(size=(PEOPLE, 1, 3))
        task = rng.normal(size=(PEOPLE, TASKS, 3))
        return (np.sqrt(share) * own + np.sqrt(1 - share) * task).reshape(-1, 3)

    columns = {name: normal() for name in ("x1", "x2", "idle1", "idle2")}
    utility = columns["x1"] - 0.5 * columns["x2"] + [0, 0.3, -0.3] - np.log(-np.log(ndtr(normal())))
    person = np.repeat(np.arange(PEOPLE), TASKS)
    frame = pd.DataFrame(
        {
            f"{k}.{x}": values[:, j]
            for k, values in columns.items()
            for j, x in enumerate(ALTERNATIVES)
        }
    ).assign(
        choice=np.array(ALTERNATIVES)[utility.argmax(axis=1)],
        a_over_b=utility[:, 0] > utility[:, 1],
        person=person,
        group=person % 2,
        weight=rng.lognormal(0, 0.3, PEOPLE)[person],
    )
    design = {"person": "person", "weight": "weight"} if clustered else {}
    attributes = {name: f"{name}.{{}}" for name in columns}
    data = jc.ChoiceData.from_wide(frame, choice="choice", attributes=attributes, **design)
    return data, jc.Observations(frame, **design)


def compute_p_values(data, rows):
    groups = jc.swait_louviere(jc.Logit("x1 + x2"), data, group="group")
    fit = groups.pooled
    larger = jc.Logit("x1 + x2 + idle1 + idle2").fit(data)
    binary = jc.BinaryLogit("a_over_b ~ x1.a + x1.b + x2.a + x2.b").fit(rows)
    tests = {
        "Likelihood ratio": jc.lr_test(fit, larger),
        "Likelihood ratio, of an equality": jc.lr_test(fit, jc.Logit("x2 | 1 | x1").fit(data)),
        "Wald": jc.wald_test(larger, "b.idle1 = b.idle2 = 0"),
        "Swait-Louviere, tastes": groups.tastes,
        "Swait-Louviere, scale": groups.scale,
        "Hosmer-Lemeshow, binary": jc.hosmer_lemeshow(binary, rows),
        "Hosmer-Lemeshow, multinomial": jc.hosmer_lemeshow(fit, data),
        "Hausman-McFadden": jc.hausman_mcfadden(fit, data, drop=["c"]),
    }
    raw = 2 * (larger.loglik - fit.loglik)
    negative = tests["Hausman-McFadden"].statistic < 0
    return {name: test.p_value < 0.05 for name, test in tests.items()} | {
        "(Hausman-McFadden is negative)": negative,
        "(Likelihood ratio, uncorrected)": raw > 5.9915,
    }


def main(replications=1000, *designs):
    warnings.filterwarnings("ignore", "The statistic is negative")
    for design in designs or ("independent", "clustered"):
        rows = [
            compute_p_values(*simulate_sample(r, design == "clustered"))
            for r in range(int(replications))
        ]
        print(f"{design}, {replications} true nulls: % rejected")
        print((100 * pd.DataFrame(rows).mean()).round(1).to_string(), end="\n\n", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
