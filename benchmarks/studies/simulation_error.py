"""How far simulation draws move the estimates of probits and mixed logits, on simulated choices.

    python benchmarks/studies/simulation_error.py [probit] [cross-section] [panel]

`probit` and `cross-section` (a mixed logit) fit one sample by default and with many draws.
`panel` sets the error that one mixed logit reports beside the spread of refits with other draws.
"""

import sys

import numpy as np
import pandas as pd

import jaxchoice as jc

MEANS = {"x1": 1.0, "x2": -1.0, "x3": 0.5, "x4": -0.5}
UTILITY = " + ".join(MEANS) + " | 0"
RANDOM = dict.fromkeys(MEANS, "normal")


def build_choices(x, utility, **options):
    """The data in which each task's highest utility is chosen; x is (tasks, alternatives, 4)."""
    columns = {f"{name}.{j}": x[:, j, k] for k, name in enumerate(MEANS) for j in range(x.shape[1])}
    frame = pd.DataFrame(columns).assign(choice=utility.argmax(axis=1), **options)
    attributes = {name: f"{name}.{{}}" for name in MEANS}
    named = {name: name for name in options}
    return jc.ChoiceData.from_wide(frame, choice="choice", attributes=attributes, **named)


def simulate_probit(tasks, alternatives):
    """Neighbouring alternatives' errors have a correlation of 0.5."""
    rng = np.random.default_rng(0)
    indices = np.arange(alternatives)
    x = rng.normal(size=(tasks, alternatives, len(MEANS)))
    errors = rng.multivariate_normal(0 * indices, 0.5 ** abs(indices[:, None] - indices), tasks)
    return build_choices(x, x @ [*MEANS.values()] + errors)


def simulate_mixed(people, tasks_each):
    rng = np.random.default_rng(0)
    person = np.arange(people).repeat(tasks_each)
    x = rng.normal(size=(len(person), 3, len(MEANS)))
    tastes = rng.normal([*MEANS.values()], 1, (people, len(MEANS)))[person]
    utility = np.einsum("tak,tk->ta", x, tastes) + rng.gumbel(size=x.shape[:2])
    return build_choices(x, utility, **({"person": person} if tasks_each > 1 else {}))


def describe_shift(coarse, fine):
    assert coarse.converged
    assert fine.converged
    largest = ((coarse.params - fine.params) / fine.std_errors).abs().max()
    return f"the largest shift is {largest:.2g} standard errors"


def study_probit(tasks=1000):
    for alternatives, finer in {4: 256, 5: 512}.items():
        data = simulate_probit(tasks, alternatives)
        coarse = jc.Probit(UTILITY).fit(data)
        fine = jc.Probit(UTILITY, draws=finer, start=coarse.params.to_dict()).fit(data)
        shift = describe_shift(coarse, fine)
        yield f"{alternatives} alternatives, default against {finer} draws: {shift}"


def study_cross_section(tasks=20_000, finer=4096):
    data = simulate_mixed(tasks, 1)
    logit = jc.Logit(UTILITY)
    default = jc.Mixed(logit, RANDOM).fit(data)
    fine = jc.Mixed(logit, RANDOM, draws=finer, starts=1, start=default.params.to_dict()).fit(data)
    yield f"default against {finer} draws: {describe_shift(default, fine)}"


def study_panel(people=300, refits=30):
    data = simulate_mixed(people, 10)
    logit = jc.Logit(UTILITY)
    for method in ("adaptive", "sobol"):
        models = (jc.Mixed(logit, RANDOM, method=method, draw_seed=k) for k in range(refits))
        fits = [model.fit(data) for model in models]
        reported = np.mean([fit.facts["loglik_simulation_error"] for fit in fits])
        spread = np.std([fit.loglik for fit in fits], ddof=1)
        yield f"{method}: the log-likelihood's error is {reported:.2f}; refits vary by {spread:.2f}"


if __name__ == "__main__":
    studies = {"probit": study_probit, "cross-section": study_cross_section, "panel": study_panel}
    for name in sys.argv[1:] or studies:
        for line in studies[name]():
            print(f"{name}: {line}", flush=True)
