import numpy as np
from scipy.optimize import brentq

import jaxchoice as jc
from tests.family_cases import Case
from tests.support import choice_frame

CONSTANTS = {"a": -2.0, "b": -2.5, "c": -1.5}
GAMMAS = {"a": 2.0, "b": 1.0, "c": 4.0}
UTILITY = {f"asc:{good}": x for good, x in CONSTANTS.items()} | {"x1": 0.5}
GAMMA_TRUTH = UTILITY | {f"gamma:{good}": x for good, x in GAMMAS.items()} | {"sigma": 0.7}


def solve_demands(psi, prices, gamma, alpha, budget, outside=None):
    """One task's quantities, by a root of the budget equation. `outside` is that good's (ψ, α)."""

    def compute_quantities(log_multiplier):
        ratios = np.log(psi / prices) - log_multiplier
        return gamma * np.expm1(ratios.clip(0) / (1 - alpha))

    def compute_excess(log_multiplier):
        rest = np.exp((np.log(outside[0]) - log_multiplier) / (1 - outside[1])) if outside else 0
        return prices @ compute_quantities(log_multiplier) + rest - budget

    return compute_quantities(brentq(compute_excess, -40, 40, xtol=1e-14))


def simulate_consumption(
    tasks, seed, gammas=GAMMAS, alphas=None, *, has_outside=True, slopes=0.5, per_person=1
):
    """Ragged sets of the goods a, b and c with prices x2. `slopes` is x1's, by person."""
    frame = choice_frame(tasks, "abc", seed=seed, per_person=per_person)
    rng = np.random.default_rng([seed, 3])
    alphas = alphas or dict.fromkeys([*"abc", "outside"], 0.0)
    slope = np.broadcast_to(slopes, tasks)[frame["person"]]
    utility = frame["alt"].map(CONSTANTS) + slope * frame["x1"] + 0.7 * rng.gumbel(size=len(frame))
    columns = [np.exp(utility), frame["x2"], frame["alt"].map(gammas), frame["alt"].map(alphas)]
    by_task = np.split(np.array(columns), np.flatnonzero(np.diff(frame["task"])) + 1, axis=1)
    budgets = rng.uniform(10, 40, tasks)
    outside = np.exp(0.7 * rng.gumbel(size=tasks))
    amounts = [
        solve_demands(*goods, budget, (psi, alphas["outside"]) if has_outside else None)
        for goods, budget, psi in zip(by_task, budgets, outside, strict=True)
    ]
    return frame.assign(amount=np.concatenate(amounts), income=budgets[frame["task"]])


def consumption_data(frame, **options):
    columns = {"quantity": "amount", "price": "x2", "budget": "income"}
    return jc.ChoiceData.from_long(frame, task="task", alternative="alt", **(columns | options))


CASES = [
    Case(
        "mdcev",
        jc.MDCEV("x1", draws=256),
        GAMMA_TRUTH,
        simulate_consumption,
        consumption_data,
        tasks=1200,
        discrete=False,
    )
]
